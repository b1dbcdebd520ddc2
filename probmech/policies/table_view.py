"""The view that a user's own PolicyAgent gets: plain tables, on even grids."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.game.policy_table import AS_DESIRED
from probmech.game.reasoning import ByRole, Policy, Transform, Worth
from probmech.policies.game_view import GameView, Remark
from probmech.policies.interval_choice import IntervalChoice, Mixable, pieces
from probmech.policies.role_grid import RoleGrid
from probmech.policies.situation import Beliefs
from probmech.protocol import Floats, ModelError

MAX_KEPT = 64  # tables of utilities


class RowTypes(NamedTuple):
    """Stands for `game.types` where players differ. A type recurs in each block of rows."""

    values: np.ndarray
    size: int
    shape: tuple[int, ...]


class TableView:
    """A `View`."""

    def __init__(self, view: GameView) -> None:
        self.view = view
        self._desired = [grid.desired_shares for grid in view.grids]
        self.desired = self._stacked(self._desired)
        self.uniform = self._stacked(
            [np.full(own.shape, 1 / own.shape[1]) for own in self._desired]
        )
        self._utilities: dict[Any, Worth] = {}

    @cached_property
    def game(self) -> Game:
        grids = self.view.grids
        game = copy.copy(grids[0].game if len(grids) == 1 else grids[0].game.of_role(None))
        types, actions = zip(*(grid.even_spaces for grid in grids), strict=True)
        listed = [np.asarray(own.values) for own in actions]
        shared = actions[0] if all(np.array_equal(own, listed[0]) for own in listed) else None
        rows = [grid.types for grid in grids for _ in grid.sampling.seats]
        stacked = None
        if len({own.shape for own in types}) == 1:
            stacked = RowTypes(np.concatenate(rows), len(self.desired), types[0].shape)
        vars(game).update(types=types[0] if len(rows) == 1 else stacked, actions=shared)
        return game

    @cached_property
    def error(self) -> float:
        against = (self._worth(policy, None, None, 0.0) for policy in (self.desired, self.uniform))
        return max(float(own.shortfalls[1].max()) for worth in against for own in worth)

    @cached_property
    def precision(self) -> float:
        return 0.0 if self.view.situation.exact else self.view.grids[0].precision

    def note(self, text: str) -> None:
        self.view.remarks.append(Remark(text))

    def expected_utility(
        self,
        policy: ArrayLike,
        *,
        params: Mapping[str, ArrayLike] | None = None,
        transform: Transform | None = None,
        strength: float = 0.0,
    ) -> Floats:
        worth = self._worth(self.checked(policy, "the policy"), params, transform, strength)
        columns = self.desired.shape[1]
        tables = [
            own.base + own.mean[:, : like.shape[1]]
            for own, like in zip(worth, self._desired, strict=True)
        ]
        return np.vstack(
            [np.pad(own, [(0, 0), (0, columns - own.shape[1])], "minimum") for own in tables]
        )

    def _worth(self, table: Floats, params: Any, transform: Any, strength: float) -> Worth:
        key = Beliefs(self.view.situation, params, transform, strength).key, table.tobytes()
        known = self._utilities.pop(key, None)
        self._utilities[key] = known or self.view.utilities(
            self.policy(table), params=params, transform=transform, strength=strength
        )
        if len(self._utilities) * table.size > MAX_KEPT * 2**12 and len(self._utilities) > 2:
            del self._utilities[next(iter(self._utilities))]
        return self._utilities[key]

    def _stacked(self, tables: list[Floats]) -> Floats:
        columns = max(own.shape[1] for own in tables)
        return np.vstack([np.pad(own, [(0, 0), (0, columns - own.shape[1])]) for own in tables])

    def by_role(self, table: Floats) -> list[Floats]:
        blocks = np.split(table, np.cumsum([len(own) for own in self._desired])[:-1])
        return [
            block[:, : like.shape[1]] for block, like in zip(blocks, self._desired, strict=True)
        ]

    def checked(self, given: Any, source: str) -> Floats:
        """A table for one block of rows serves every block, if all have that size."""
        table, shape = np.asarray(given, float), self.desired.shape
        blocks = {len(grid.types) for grid in self.view.grids}
        if table.ndim == 2 and blocks == {len(table)}:
            table = np.tile(table, (shape[0] // len(table), 1))
        if table.shape != shape:
            raise ModelError(
                f"{source} must have shape {shape}, (type, action); got {table.shape}."
            )
        used = np.where(self.uniform > 0, np.maximum(table, 0), 0)
        sums_to_one = np.allclose(table.sum(1), 1, rtol=0, atol=1e-6) and used.any(1).all()
        if not ((table >= -1e-9).all() and sums_to_one):
            raise ModelError(
                f"Each row of {source} must be probabilities that sum to 1, got:\n{table}"
            )
        return used / used.sum(1, keepdims=True)

    def policy(self, table: Floats) -> Policy:
        """What a checked table means."""
        return ByRole(
            map(_policy, self.view.grids, self.by_role(table), self._desired, strict=False)
        )


def _policy(grid: RoleGrid, table: Floats, desired: Floats) -> Floats | Mixable:
    """As much of each row as can be read as the desired strategy is played as that, exactly."""
    choice = grid.choice
    if not choice.flagged:
        return table
    loyal = np.min(table / np.maximum(desired, 1e-300), 1, where=desired > 0, initial=1)[:, None]
    rest = table - loyal * desired
    masses = np.hstack([np.where(rest > 1e-12 * table, rest, 0), loyal])
    if not isinstance(choice, IntervalChoice):
        return masses
    points = choice.actions.reshape(table.shape[1], -1)
    low = np.hstack([np.broadcast_to(points, (len(table), *points.shape)), choice.desired.low])
    # A box's rows are mixed, not interpolated, unless their pieces are points.
    width = np.r_[np.full(len(points), 1e-300 if choice.space.shape else 0.0), AS_DESIRED]
    found = pieces(masses, low, width[:, None])
    order = -np.indices(masses.shape)[1] if choice.space.shape else low[..., 0]
    at = np.arange(len(table))[:, None], order.argsort(1, kind="stable")
    return Mixable(*(part[at] for part in found))
