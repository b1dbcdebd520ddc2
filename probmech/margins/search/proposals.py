"""The pairs that a search proposes, as a short list of types and a short list of deviations."""

from typing import NamedTuple, Self

import numpy as np

from probmech.game.spaces import Interval
from probmech.margins.search.landscape import Landscape, Pair
from probmech.protocol import Mask

MAX_TYPES, MAX_ACTIONS = 8, 10
MAX_TESTED = 10  # pairs, unless the deviations are so few that all are tested


class Proposals(NamedTuple):
    """The lists are padded to sizes that depend on the game alone, so they compile once."""

    types: np.ndarray
    actions: np.ndarray
    chosen: Mask  # (type, action)
    pairs: list[Pair]

    @classmethod
    def of(cls, pairs: list[Pair], landscape: Landscape) -> Self:
        """From `pairs` in order of importance."""
        rows, columns = (
            most if isinstance(space, Interval) else min(space.size, most)
            for space, most in [
                (landscape.types.space, MAX_TYPES),
                (landscape.actions.space, MAX_ACTIONS),
            ]
        )
        space = landscape.actions.space
        takes_all = bool(landscape.part.rules) or (
            not isinstance(space, Interval) and space.size == columns
        )
        types: dict[bytes, np.ndarray] = {}
        actions = {own.tobytes(): own for own in np.asarray(space.values)} if takes_all else {}
        kept: dict[tuple[bytes, bytes], Pair] = {}
        for pair in pairs:
            own_type, action = key = pair.own_type.tobytes(), pair.action.tobytes()
            if len(kept) < MAX_TESTED and (own_type in types or len(types) < rows):
                types[own_type], actions[action], kept[key] = pair.own_type, pair.action, pair
        chosen = np.zeros((rows, max(columns, len(actions))), bool)
        for own_type, action in kept:
            chosen[
                [*types].index(own_type), slice(None) if takes_all else [*actions].index(action)
            ] = True
        return cls(
            _padded(types, rows), _padded(actions, chosen.shape[1]), chosen, [*kept.values()]
        )


def _padded(members: dict[bytes, np.ndarray], size: int) -> np.ndarray:
    return np.array([*members.values()]).take(range(size), 0, mode="clip")
