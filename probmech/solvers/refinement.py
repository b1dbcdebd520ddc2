"""Keep a bracket about the model that was declared, not about a grid or a sample beneath it.

Before a solve, a margin's deviations are searched and its policies are refined. After it, the
bracket is widened by what error is left. That is measured by *rivals*, the same margin with coarser
policies from fresh samples, on common random numbers. All these draws are apart from the solver's.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from probmech.core import validation
from probmech.protocol import Batch, Floats, Margin, ModelError, Refinable
from probmech.solvers.outcome import Outcome
from probmech.solvers.request import Request

STREAM = 2**31  # apart from the solvers' streams, which count from 0
SEARCH, PILOT, SECOND_LOOK = range(3)
SAFETY = 1.3  # the error is this times the usual difference from a rival, or the largest one
REACH_BACK = 1.8  # a lead is sure at 5 standard errors, and its estimate may be off by 4 more
SOLVERS_ERRORS = 12  # the least width of a bracket, in standard errors of a mean of all its draws
SURE = 3  # standard errors of a pilot's mean
FIRST_DRAWS, GROWTH = 2**12, 8  # of a pilot at one level
MAX_VALUES = 2**25  # its draws times its constraints
# By how much an end may move, as shares of the width that was asked for.
OFFSETS = np.r_[np.arange(1, 4) / 16, 2 ** np.arange(-2, 7, 0.5)]
ROOM, MAX_ROOM = 1 / 8, 0.4  # of the width, that is kept for widening: after a search, and at most
MAX_BLUR = 1 / 2  # of the width; a bracket's own slack takes up about half of it
SAME_PAIRS = 4  # widths. Finer policies move R by less, and the second look covers what that adds.
SEARCH_FLOOR = 1 / 16  # of the width; a search finds the best pair only so closely


class Reading(NamedTuple):
    """For each constraint, at one level."""

    mean: Floats
    noise: Floats  # the standard error of that
    error: Floats  # how far the policies' errors may move the true mean


class Blur(NamedTuple):
    """What the policies' errors do to a bracket."""

    widening: float  # roughly
    reach: float = 0.0  # about the least width of a bracket, times the root of the solver's draws
    earliest: float = 1.0  # where a mean jumps below 0, the levels between which it may truly do so
    latest: float = 0.0


class Pilot:
    """A margin's means at a few levels, all on the same noise."""

    def __init__(self, margin: Refinable, seed: np.random.SeedSequence, most_draws: float) -> None:
        self._margin, self._seed, self._rivals = margin, seed, margin.rivals()
        self._exact = margin.expectation() if margin.small else None
        self.most_draws = most_draws  # at one level
        self._means, self._read = cache(self._sampled_means), cache(self._reading)

    @property
    def _sizes(self) -> list[int]:
        most = min(self.most_draws, MAX_VALUES / max(len(self._margin.constraints.labels), 1))
        sizes = [FIRST_DRAWS]
        while sizes[-1] * GROWTH <= most and not self._exact:
            sizes.append(sizes[-1] * GROWTH)
        return sizes

    def _sampled_means(self, rival: int | None, level: float, size: int) -> tuple[Floats, Floats]:
        if self._exact:
            mean, rounding = self._exact.means(np.zeros(1, np.intp), np.array([[level]]))
            return mean[0, 0], rounding[0, 0]
        sampler = (self._margin if rival is None else self._rivals[rival]).sampler(self._seed)
        block = sampler.blocks[-1]
        total, squares, weight, _ = (own[0] for own in sampler.sums([Batch(level, size, block)]))
        spread = np.sqrt(np.maximum(squares - total**2 * block / size, 0))
        occurs = weight > 0
        weight = np.where(occurs, weight, 1)
        return np.where(occurs, total / weight, self._margin.constraints.high), spread / weight

    def _reading(self, level: float, size: int) -> Reading:
        mean, noise = self._means(None, level, size)
        if level == 0 or not self._rivals:
            return Reading(mean, noise, np.zeros(len(mean)))
        with suppress(ModelError):  # such as an equilibrium that a coarse grid cannot find
            if not self._margin.doubt(level):
                gaps = abs(
                    np.array([self._means(n, level, size)[0] for n in range(len(self._rivals))])
                    - mean
                )
                error = np.maximum(gaps.max(0), SAFETY * np.sqrt((gaps**2).mean(0)))
                return Reading(mean, noise, error)
        return Reading(mean, noise, np.full(len(mean), np.inf))

    def error(self, level: float) -> Floats:
        """How far the policies' errors may move each mean."""
        return self._read(level, self._sizes[-1]).error

    def holds(self, level: float, known: float, overlooked: float = 0.0) -> bool:
        """Whether the error leaves every mean at least 0, given that they are up to `known`."""
        for size in self._sizes:
            mean, noise, error = self._read(level, size)
            # On common noise, a difference between two levels is better known than either mean.
            least = mean - np.minimum.reduce([SURE * noise, self._read(known, size).mean, mean])
            if (least >= error + overlooked).all():
                return True
            if (mean + 2 * SURE * noise < error + overlooked).any():
                break
        return False

    def fails(self, level: float, known: float, binding: int) -> bool:
        """Whether the error leaves a mean negative, given that the `binding` one is at `known`."""
        for size in self._sizes:
            mean, noise, error = self._read(level, size)
            most = mean + SURE * noise
            most[binding] = min(
                most[binding], mean[binding] - self._read(known, size).mean[binding]
            )
            if (most + error < 0).any() or most[binding] + error[binding] <= 0:
                return True
            if (mean - 2 * SURE * noise + error > 0).all():
                break
        return False

    def lower(self, known: float, grid: Floats, width: float, overlooked: float = 0.0) -> float:
        """The level up to which the true means hold, if these do up to `known`."""
        levels = np.union1d(grid[grid < known], np.maximum(known - width * np.r_[0, OFFSETS], 0))
        if self._rivals:
            unsafe = (n for n, level in enumerate(levels.tolist()) if not self.holds(level, known))
            levels = levels[: max(next(unsafe, len(levels)), 1)]
        if not overlooked:
            return float(levels[-1])
        return next((x for x in levels[::-1].tolist() if self.holds(x, known, overlooked)), 0.0)

    def upper(self, known: float, binding: int, grid: Floats, width: float) -> float | None:
        """A level by which a true mean has failed, if the `binding` one of these has by `known`."""
        near = np.minimum(known + width * np.r_[0, OFFSETS[OFFSETS <= 4]], grid[-1])
        levels = np.union1d(grid[grid > known], near).tolist()
        return next((level for level in levels if self.fails(level, known, binding)), None)

    def blur(self, grid: Floats, width: float) -> Blur:
        safe, size = 0.0, self._sizes[min(1, len(self._sizes) - 1)]
        for level in grid.tolist():
            mean, noise = self._means(None, level, FIRST_DRAWS)
            if (mean + SURE * noise < 0).any():
                break
            safe = level if (mean >= 0).all() else safe
        else:
            return Blur(grid[-1] - self.lower(float(grid[-1]), grid, width))
        while level - safe > width / 16:
            middle = (safe + level) / 2
            passes = (self._means(None, middle, size)[0] >= 0).all()
            safe, level = (middle, level) if passes else (safe, middle)
        binding = int(self._read(level, size).mean.argmin())
        around = max(safe - width / 2, 0.0), safe, level, min(level + width / 2, grid[-1])
        before, above, below, after = (self._means(None, x, size)[0][binding] for x in around)
        jumps = above - below > abs(before - after) / 2 and not self._margin.doubt(level)
        if jumps:
            self._rivals = [*self._rivals, self._margin.hesitant()]
            self._read = cache(self._reading)
        lower, found = self.lower(safe, grid, width), self.upper(level, binding, grid, width)
        upper = 1.0 if found is None else found
        # A solver must also get through the flat part before a step.
        overall = abs(self._means(None, level / 2, size)[0][binding] - below) / max(
            level / 2, width
        )
        slope = max(min(abs(before - after) / width, overall), 1e-300)
        reach = SOLVERS_ERRORS * self._read(level, size).noise[binding] * np.sqrt(size) / slope
        if not jumps:
            return Blur(safe - lower + upper - level, reach)
        # A policy keeps a tie until a lead is sure, so every estimate switches on one side of the
        # truth. How far shows in how much further a more hesitant one is out.
        earliest = max(min(lower, safe - REACH_BACK * (upper - safe)), 0.0)
        latest = min(max(upper, level + REACH_BACK * (safe - lower)), 1.0)
        return Blur(latest - earliest, reach, earliest, latest)


class Prepared(NamedTuple):
    margin: Margin
    pilot: Pilot | None = None  # unless the margin has no approximation beneath it
    levels: Floats = np.zeros(1)
    was_searched: bool = False
    is_estimated: bool = False
    room: float = 0.0  # the share of the width to keep for widening
    blur: Blur = Blur(0.0)


def stream(seed: int, purpose: int, number: int) -> np.random.SeedSequence:
    return validation.seed_sequence(seed, STREAM, purpose, number)


def prepare(margin: Margin, grid: Floats, request: Request, seed: int, number: int) -> Prepared:
    """The margin to solve in place of `margin`, which is the `number`-th of a question."""
    if not isinstance(margin, Refinable):
        return Prepared(margin)
    own = margin.for_question(seed)
    if not (own.searches or own.estimated):
        return Prepared(own)
    levels, width = own.levels(grid), request.width
    found, draws = own.searched(levels, width, stream(seed, SEARCH, number)), GROWTH * FIRST_DRAWS
    while True:
        pilot = Pilot(found, stream(seed, PILOT, number), draws)
        blur = pilot.blur(levels, width) if own.estimated else Blur(0.0)
        share = blur.widening / width
        # A finer sample does not settle a choice between branches that are exactly tied.
        is_hopeless = share > 10 and found.doubt(levels[-2], lasting=True)
        is_enough = blur.widening <= MAX_BLUR * max(width, blur.reach / np.sqrt(request.max_draws))
        if is_enough or is_hopeless or (refined := found.refined()) is None:
            room = min(ROOM * own.searches + share, MAX_ROOM)
            return Prepared(found, pilot, levels, own.searches, own.estimated, room, blur)
        found, draws = refined, min(4 * draws, request.max_draws // GROWTH)
        if share > SAME_PAIRS:
            found = found.searched(levels, width, stream(seed, SEARCH, number))


class Widened(NamedTuple):
    outcome: Outcome
    notes: list[str]


def widen(outcome: Outcome, prepared: Sequence[Prepared], width: float, seed: int) -> Widened:
    """`outcome`, with what the margins' searches and policies leave open."""
    lower, upper, notes = outcome.lower, outcome.upper, []
    if_tied = outcome.ties.lower_if_tied if outcome.ties else lower
    first_column, crossed = 0, outcome.binding is not None
    for number, (margin, pilot, grid, was_searched, is_estimated, _, blur) in enumerate(prepared):
        columns = range(first_column, first_column := first_column + len(margin.constraints.labels))
        if pilot is None or outcome.status == "fails_at_zero":
            continue
        assert isinstance(margin, Refinable)
        pilot.most_draws = max(pilot.most_draws, outcome.draws / 4)
        overlooked = margin.overlooked(outcome.lower, width, stream(seed, SECOND_LOOK, number))
        lower = min(lower, blur.earliest, pilot.lower(outcome.lower, grid, width, overlooked))
        if_tied = min(
            if_tied, pilot.lower(if_tied, grid, width) if if_tied > outcome.lower else lower
        )
        if outcome.binding in columns and was_searched:
            lower = min(lower, max(outcome.upper - SEARCH_FLOOR * width, 0))
        if outcome.binding is not None and outcome.binding in columns and is_estimated:
            found = pilot.upper(outcome.upper, outcome.binding - columns.start, grid, width)
            upper, crossed = 1.0 if found is None else max(found, blur.latest), found is not None
        notes += [*filter(None, [margin.doubt(min(outcome.upper, grid[-1]))])]
    if (lower, upper) == (outcome.lower, outcome.upper) and crossed == (
        outcome.binding is not None
    ):
        return Widened(outcome, notes)
    top = max(own.levels[-1] for own in prepared)
    too_wide = outcome.stopped == "width" and min(upper, top) - lower > width * (1 + 1e-9)
    widened = replace(
        outcome,
        lower=lower,
        upper=upper,
        status="crossed" if crossed else "undecided",
        stopped="approximation" if too_wide else outcome.stopped,
        binding=outcome.binding if crossed else None,
        ties=outcome.ties and outcome.ties._replace(lower_if_tied=max(min(if_tied, upper), lower)),
        widening=outcome.lower - lower + upper - outcome.upper,
    )
    return Widened(widened, notes)
