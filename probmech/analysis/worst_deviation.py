"""The search for the (type, deviation) pairs that break an incentive first.

The best of many sample means looks better than it is, so a search only proposes. What it finds is
tested on fresh draws, and nothing here can affect the error rate.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.analysis import moves
from probmech.core import validation as checks
from probmech.engine.execution.sampler import seed_stream
from probmech.game.game import Game
from probmech.game.spaces import Interval
from probmech.margins.incentive import IncentiveMargin, check_epsilon, incentive_margin
from probmech.play import steps
from probmech.play.constraint_filter import desired_actions
from probmech.play.steps import Agent
from probmech.protocol import Batch, ModelError
from probmech.solvers.robustness import check_options, robustness

TYPES, DEVIATIONS = 16, 8  # in one generation
SURVIVORS, NEWCOMERS = 4, 4  # types
MAX_LISTED = 256  # so few pairs are all checked, with no search
MAX_TESTED = 32
SCANNED = np.linspace(0, 1, 9)
HALVINGS = 3
GENERATIONS = 6  # at each level
GENERATION_WORK = 4e8
MIN_DRAWS, MAX_DRAWS = 2**9, 2**18
SEARCH_STREAM = 2**31  # apart from the solvers' streams, which count from 0


def worst_deviation(
    game: Game,
    agent: Agent,
    *,
    epsilon: float = 0.0,
    focal: Iterable[int] | int | None = None,
    effort: float = 1.0,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket incentive robustness where types or actions are continuous, or too many to list.

    An evolutionary search, which ignores the spaces' grids, finds the pairs of a type and a
    deviation that pay soonest. `robustness` then tests them on fresh draws. So `upper` is
    rigorous, while `lower` covers only the pairs examined.

    Parameters
    ----------
    epsilon, focal
        As for `incentive_margin`.
    effort
        A factor on the draws that the search takes.
    **options
        For `robustness`: `delta`, `width` and the rest.

    Returns
    -------
    xarray.Dataset
        As from `robustness`, whose `binding_type` and `binding_deviation` name the worst pair.
        `search_draws` counts the runs of the search; `draws` does not include them.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2))
    >>> result = pb.worst_deviation(game, pb.agents.constant(0.0), epsilon=0.05, effort=0.02)
    >>> result.lower.item() <= 0.4633 <= result.upper.item()  # gamma**2 / (8 - 8 * gamma) = 0.05
    True
    """
    steps.require_game(game, agent)
    request = check_options(seed=seed, **options)
    effort = checks.number("effort", effort, 0, above=True)
    spaces = steps.settled(game, game.params)
    if spaces.types is None or spaces.actions is None:
        raise ModelError("A search needs a game that declares its types and actions.")
    check_epsilon(epsilon, on_grid=isinstance(spaces.actions, Interval))
    continuous = isinstance(spaces.types, Interval) or isinstance(spaces.actions, Interval)
    if not continuous and spaces.types.size * spaces.actions.size <= MAX_LISTED:
        margin, searched = incentive_margin(game, agent, epsilon=epsilon, focal=focal), 0
    else:
        rng = np.random.default_rng(checks.seed_sequence(seed, SEARCH_STREAM))
        types, actions = (moves.anywhere(space, rng, 1) for space in (spaces.types, spaces.actions))
        first = incentive_margin(
            game, agent, epsilon=epsilon, focal=focal, types=types, deviations=actions
        )
        assert isinstance(first, IncentiveMargin)
        search = Search(first, rng, checks.seed_sequence(seed, SEARCH_STREAM + 1), effort)
        margin, searched = search.run(request.gamma_max, progress), search.draws
    result = robustness(margin, seed=seed, progress=progress, **options)
    return result.assign(search_draws=searched)


class Generation(NamedTuple):
    """Pairs, with the most profitable type first, and in each row its best deviation first."""

    types: np.ndarray  # (TYPES, ...)
    actions: np.ndarray  # (TYPES, DEVIATIONS, ...)
    scores: np.ndarray  # a cautious estimate of each margin; inf where there is no constraint


class Search:
    def __init__(
        self, margin: IncentiveMargin, rng: np.random.Generator, seed: Any, effort: float
    ) -> None:
        self._margin, self._rng, self._seeds = margin, rng, seed_stream(seed)
        self._game, self._effort = steps.settled(margin.part.game, margin.params), effort
        self.draws = 0

    def run(self, gamma_max: float, progress: bool | None) -> IncentiveMargin:
        """Climb to the first level at which some pair pays, close in, and keep the best pairs."""
        found: list[Generation] = []
        with checks.progress_bar(progress, desc="Searching", unit=" levels") as bar:

            def pays_at(level: float, effort: float = 1.0) -> bool:
                found.append(self._evolve(level, found[-1] if found else None, effort))
                bar.update()
                return bool(found[-1].scores[0, 0] < 0)

            safe = unsafe = 0.0
            for unsafe in SCANNED * gamma_max:
                if pays_at(unsafe):
                    break
                safe = unsafe
            for _ in range(HALVINGS if safe < unsafe else 0):
                middle = (safe + unsafe) / 2
                safe, unsafe = (safe, middle) if pays_at(middle) else (middle, unsafe)
            pays_at(unsafe, effort=4)
        return self._finalists(found)

    def _finalists(self, found: list[Generation]) -> IncentiveMargin:
        """The last generation's best pairs, and the best of each earlier level."""
        last = found[-1]
        best = np.argsort(last.scores, axis=None, kind="stable")[:MAX_TESTED]
        picks: list[Any] = [(last, *np.unravel_index(flat, last.scores.shape)) for flat in best]
        picks[MAX_TESTED // 2 : MAX_TESTED // 2] = [(earlier, 0, 0) for earlier in found[::-1]]
        pairs = {
            (own.types[row].tobytes(), own.actions[row, column].tobytes()): (own, row, column)
            for own, row, column in picks
            if np.isfinite(own.scores[row, column])
        }
        if not pairs:
            raise ModelError(
                "The search met no type that can occur. Declare types that the world produces, or "
                "give the game a `given` function."
            )
        chosen = list(pairs.values())[:MAX_TESTED]
        types = np.array([own.types[row] for own, row, _ in chosen])
        actions = np.array([own.actions[row, column, None] for own, row, column in chosen])
        return self._margin.with_pairs(types, actions)

    def _evolve(self, level: float, parents: Generation | None, effort: float) -> Generation:
        # Early generations need only tell good from bad; later ones must split hairs.
        for share in np.geomspace(1 / 8, 1, GENERATIONS):
            parents = self._score(*self._breed(parents), level, share * effort)
        return parents  # type: ignore[return-value]

    def _desired(self, types: np.ndarray) -> np.ndarray:
        part = self._margin.part
        inputs = {
            "params": self._margin.params.copy(),
            "focal": np.array(part.focal),
            "types": types,
        }
        return desired_actions(part.game, inputs, part.cache)

    def _breed(self, parents: Generation | None) -> tuple[np.ndarray, np.ndarray]:
        rng, kinds, space = self._rng, self._game.types, self._game.actions
        types = moves.anywhere(kinds, rng, TYPES)
        heirs = np.arange(TYPES - NEWCOMERS if parents else 0)
        source = np.where(heirs < SURVIVORS, heirs, heirs % SURVIVORS // 2)
        if parents:
            types[heirs] = moves.nearby(kinds, rng, parents.types[source])
            types[:SURVIVORS] = parents.types[:SURVIVORS]
        desired = self._desired(types)[0].astype(moves.anywhere(space, rng, 1).dtype)
        best = moves.nearby(space, rng, desired)
        if parents:
            old = self._desired(parents.types)[0].astype(desired.dtype)[source]
            best[heirs] = moves.carried(space, parents.actions[source, 0], old, desired[heirs])
        steps = [
            moves.nearby(space, rng, start) for start in [best] * (DEVIATIONS - 4) + [desired] * 2
        ]
        return types, np.stack([best, *steps, moves.anywhere(space, rng, TYPES)], 1)

    def _score(self, types: Any, actions: Any, level: float, effort: float) -> Generation:
        margin = self._margin.with_pairs(types, actions)
        kernel, sampler = margin.plan().kernel, margin.sampler(next(self._seeds))
        wanted = np.clip(GENERATION_WORK / kernel.work, MIN_DRAWS, MAX_DRAWS)
        size = int(np.ceil(wanted * effort * self._effort / kernel.batch_size)) * kernel.batch_size
        block = max(block for block in sampler.blocks if block == 1 or 32 * block <= size)
        total, squares, weight, _ = (x[0] for x in sampler.sums([Batch(level, size, block)]))
        self.draws += size

        error = np.sqrt(np.maximum(squares - total**2 * block / size, 0))
        cautious = np.where(weight > 0, (total + error) / np.maximum(weight, 1e-300), np.inf)
        scores = np.full(margin.part.shape(), np.inf)
        scores[tuple(np.reshape(margin.cases(), (-1, 3)).T.astype(int))] = cautious
        is_desired = np.isclose(actions, self._desired(types)[:, :, None], rtol=1e-9, atol=0)
        scores[is_desired.reshape(*scores.shape, -1).all(-1)] = np.inf
        return _ranked(types, actions, scores.min(0))


def _ranked(types: np.ndarray, actions: np.ndarray, scores: np.ndarray) -> Generation:
    rows = scores.min(1).argsort(kind="stable")
    # Copies of a type go last, so that the survivors differ.
    is_first = np.isin(np.arange(len(rows)), np.unique(types[rows], axis=0, return_index=True)[1])
    rows = np.r_[rows[is_first], rows[~is_first]][:, None]
    columns = scores[rows[:, 0]].argsort(1, kind="stable")
    return Generation(types[rows[:, 0]], actions[rows, columns], scores[rows, columns])
