"""Place levels by how fast behaviour changes. With small stakes, all of it changes below 1/32."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import jax
import numpy as np

from probmech.engine.execution.trial import Trial
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.dependence import any_of
from probmech.engine.tracing.program import Program, Tables
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.spaces import Finite
from probmech.margins.level_notes import MAX_DRAWS, MAX_WORK
from probmech.margins.parts import Played
from probmech.play.desired_play import playing
from probmech.protocol import Floats

LARGEST_SHARE = 1 / 16  # of all the change in behaviour, between two levels
CROWD_STEP = (
    0.8  # among n agents, means change over about 1 / √n in the arcsine of the share's root
)
NARROWEST, NARROWEST_SHARE = 1e-7, 1e-3  # a cell, and as a share of its distance from an end
MAX_TRIED = 200  # levels
REMEMBERED = 8  # settings of the parameters


class _Observer:
    """A trial of one role's members, and the changes that it showed at recent parameters."""

    def __init__(self, game: Game, part: Played, params: dict[str, np.ndarray]) -> None:
        program = Program(playing(game, part.agent, "strategy"), params, exact=False)
        draws = int(np.clip(MAX_WORK // (queries.work(program.jaxpr) + 1), 1, MAX_DRAWS))
        self.trial = Trial(program, params, draws)
        self._read = [name for name in params if _moves_actions(program, name)]
        self._repeats = not program.tables and not queries.callbacks(program.jaxpr)
        self._changes = lru_cache(REMEMBERED)(lambda *_: {})

    def changes(
        self, params: dict[str, np.ndarray], top: float
    ) -> dict[tuple[float, float], float]:
        """Many solves differ only in a mechanism's parameters, which move nobody."""
        if not self._repeats:
            return {}
        return self._changes(top, *(np.asarray(params[name]).tobytes() for name in self._read))


def _moves_actions(program: Program, name: str) -> bool:
    moved = program.dependence.on(lambda gamma, tables, params, noise: params[name])
    return any_of(moved.result[2])


class Behaviour:
    """What one role's members do at any level, on common random numbers."""

    def __init__(
        self, part: Played, game: Game, params: Params, tables: Callable[[float], Tables]
    ) -> None:
        self._values, self._tables = params.copy(), tables
        observer = part.cache.get(
            ("behaviour", game.role), self._values, partial(_Observer, game, part, self._values)
        )
        self._trial, self._changes = observer.trial, cache(partial(observer.changes, self._values))
        self._is_finite = isinstance(game.actions, Finite)
        self._actions = cache(self._play)
        self.members = jax.tree.leaves(self._trial.program.shapes.result[2])[0].shape[0]

    def _play(self, level: float) -> list[np.ndarray]:
        by_path = {path: table for (_, path), table in self._tables(level).items()}
        tables = {slot: by_path[slot[1]] for slot in self._trial.program.tables}
        leaves = jax.tree.leaves(self._trial.unchecked(level, self._values, tables)[2])
        return [np.nan_to_num(leaf.reshape(*leaf.shape[:2], -1) * 1.0) for leaf in leaves]

    def change(self, first: float, second: float, top: float) -> float:
        """How far the members move in all. Beyond the spread of their actions, less counts."""
        known = self._changes(top)
        if (first, second) not in known:
            known[first, second] = self._change(first, second, top)
        return known[first, second]

    def _change(self, first: float, second: float, top: float) -> float:
        total = 0.0
        for before, after, start, end in zip(
            *map(self._actions, (first, second, 0.0, top)), strict=True
        ):
            if self._is_finite:
                total += (before != after).any(2).mean()
                continue
            spread = start.std((0, 1))
            spread = np.where(
                spread > 1e-9 * abs(start).max(), spread, abs(end - start).mean() / 10 or 1
            )
            moved = np.arcsinh((after - start) / spread) - np.arcsinh((before - start) / spread)
            total += abs(moved).mean()
        return total * self.members


def with_more_levels(grid: Floats, roles: list[Behaviour]) -> Floats:
    """`grid`, and enough levels between that behaviour changes little from each to the next."""
    agents, top = sum(role.members for role in roles), float(grid[-1])

    def change(first: float, second: float) -> float:
        return sum(role.change(first, second, top) for role in roles)

    def too_far(first: Floats, second: Floats) -> np.ndarray:
        turn = np.arcsin(np.sqrt(second)) - np.arcsin(np.sqrt(first))
        return (second - first > LARGEST_SHARE) | (turn > CROWD_STEP / np.sqrt(agents))

    # A fine grid needs only a few of its levels looked at.
    levels = np.union1d(grid[:: max(len(grid) // 32, 1)], top)
    while True:
        totals = np.cumsum(
            [0, *map(change, levels[:-1].tolist(), levels[1:].tolist(), strict=False)]
        )
        if totals[-1] <= 1e-9:
            return grid
        shares, low, high = np.minimum(totals / totals[-1], 1), levels[:-1], levels[1:]
        narrowest = np.maximum(NARROWEST, NARROWEST_SHARE * np.minimum(low, 1 - high))
        wide = too_far(shares[:-1], shares[1:]) & (high - low > narrowest)
        if not wide.any() or len(levels) > MAX_TRIED:
            break
        levels = np.union1d(levels, _between(low[wide], high[wide]))
    # Closing in on a jump leaves many levels behind, of which only the last two are needed.
    kept = [0]
    for number in range(1, len(levels) - 1):
        if levels[number] in grid or too_far(shares[kept[-1]], shares[number + 1]):
            kept.append(number)
    return np.union1d(grid, levels[kept])


def _between(low: Floats, high: Floats) -> Floats:
    """The middle, or near an end of [0, 1], a point that is a few times nearer to it."""
    middle = np.where(low < high / 4, np.maximum(high / 4, np.sqrt(low * high)), (low + high) / 2)
    return np.where(high == 1, 1 - (1 - low) / 4, middle).round(12)
