"""An agent's log probabilities, interpolated between the settings at which they were computed.

Strategic agents are solved on the host, and inner sites are integrated there, so neither has the
derivatives that NUTS needs. The axes are the level's logit and the fitted numbers that the agent
reads. Knots are added where the posterior lies, until each is predicted by its neighbours.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.inference.likelihood.scoring import IMPOSSIBLE, POSSIBLE, Numbers
from probmech.protocol import Floats, Mask, ModelError

MAX_AXES = 3  # besides the level
MAX_SOLVES, MAX_VALUES = 2**16, 2**26
TOLERANCE = 0.1  # in the log likelihood, for a knot that is left out and predicted
FINEST = 1 / 16  # of a posterior standard deviation; a jump is located no better than this
MAX_PROBES = 3
REACH = 3  # knots beyond a point that are read, when one of them is left out
MAX_SLOPE = 2  # times that of a chord
MAX_LOGIT = 27.6  # a level of 1e-12

# (the parameters' coordinates, logits of levels) -> log probabilities over (level, choice)
Solve = Callable[[tuple[float, ...], Sequence[float]], Floats]
# (two sets of log probabilities of the cases) -> how far each subject's log likelihood differs
Discrepancy = Callable[[Floats, Floats], Floats]


class Grid(NamedTuple):
    """Padded, so that a few more knots need no new compilation."""

    knots: list[Floats]
    sizes: np.ndarray
    values: Floats  # over (*axes, choice), as log(1 - log probability), which tails keep straight


def interpolate(
    grid: Grid, point: Sequence[Array | Floats], choice: Array | np.ndarray, xp: ModuleType = jnp
) -> Numbers:
    """The log probability of each `choice`. Each coordinate is one number, or one for each."""
    stencils = [_stencil(*axis, xp) for axis in zip(grid.knots, grid.sizes, point, strict=True)]
    count = len(stencils)
    places = [
        xp.reshape(own, (1,) * axis + (len(own),) + (1,) * (count - axis - 1) + (-1,))
        for axis, own in enumerate(stencil.places for stencil in stencils)
    ]
    values = grid.values[(*places, choice)]
    for stencil in stencils:
        values = values[0] if len(values) == 1 else _limited_cubic(values, stencil, xp)
    return xp.maximum(-xp.expm1(xp.maximum(values, 0)), IMPOSSIBLE)


class _Stencil(NamedTuple):
    places: Numbers  # of four knots around each x
    knots: Numbers
    interval: Numbers  # which of their three holds x
    x: Numbers


def _stencil(knots: Numbers, size: Numbers, x: Numbers, xp: ModuleType) -> _Stencil:
    x = xp.clip(xp.atleast_1d(x), knots[0], knots[size - 1])
    if len(knots) == 1:
        return _Stencil(xp.zeros((1, 1), int), knots, 0, x)
    below = xp.minimum(xp.searchsorted(knots, x, side="right") - 1, size - 2)
    first = xp.clip(below - 1, 0, size - 4)
    places = first + np.arange(4)[:, None]
    return _Stencil(places, knots[places], below - first, x)


def _limited_cubic(values: Numbers, stencil: _Stencil, xp: ModuleType) -> Numbers:
    """The cubic through four values along the first axis, with its slopes held in check.

    Beside a jump it would otherwise ring, and invent a mode.
    """

    def pick(options: Numbers) -> Numbers:
        later = xp.where(stencil.interval == 1, options[1], options[2])
        return xp.where(stencil.interval == 0, options[0], later)

    k = stencil.knots
    secants = [(values[i + 1] - values[i]) / (k[i + 1] - k[i]) for i in range(3)]
    bends = [(secants[i + 1] - secants[i]) / (k[i + 2] - k[i]) for i in range(2)]
    twist = (bends[1] - bends[0]) / (k[3] - k[0])
    secant, sizes = pick(secants), [abs(own) for own in secants]
    gentlest = pick([xp.minimum(sizes[i - 1], sizes[i - 2]) for i in range(3)])
    limit = MAX_SLOPE * xp.maximum(abs(secant), gentlest)

    def excess_slope(x: Numbers) -> Numbers:
        a, b, c = (x - k[i] for i in range(3))
        slope = secants[0] + bends[0] * (a + b) + twist * (a * b + a * c + b * c)
        return xp.clip(slope, -limit, limit) - secant

    start, end = pick(k), pick(k[1:])
    behind, ahead = stencil.x - start, end - stencil.x
    bow = (excess_slope(start) * ahead - excess_slope(end) * behind) / (end - start) ** 2
    return pick(values) + behind * (secant + ahead * bow)


def _zone(draws: Floats, final: bool) -> tuple[Floats, Floats]:
    """Where each column of draws lies; with room to spare, if they are not the final ones."""
    low, high = np.quantile(draws, [0.005, 0.995], axis=0)
    room = 0 if final else draws.std(0) + 1e-6
    return low - room, high + room


class Surrogate:
    """The first axis is the level's logit, which has one knot if the level is fixed."""

    def __init__(self, solve: Solve, knots: Sequence[Floats], limits: tuple[float, float]) -> None:
        """No knot of the level lies beyond `limits`."""
        self._solve, self._limits = solve, limits
        self.knots = [np.asarray(own, float) for own in knots]
        self._solved: dict[tuple[float, ...], Floats] = {}
        self._solve_at(self.knots)
        rows = [self._solved[point] for point in itertools.product(*self.knots)]
        self._values = np.reshape(rows, (*map(len, self.knots), -1))

    @property
    def solves(self) -> int:
        return len(self._solved)

    def _solve_at(self, knots: Sequence[Floats]) -> None:
        for setting in itertools.product(*knots[1:]):
            if new := [x for x in knots[0] if (x, *setting) not in self._solved]:
                for x, logs in zip(new, self._solve(setting, new), strict=True):
                    self._solved[x, *setting] = np.log1p(-np.minimum(logs, 0))

    def _insert(self, axis: int, new: Sequence[float] | Floats) -> None:
        """Add knots, whose values are linear in their neighbours' until they are solved."""
        old, merged = self.knots[axis], np.union1d(self.knots[axis], new)
        if self.solves > MAX_SOLVES or self._values.size / len(old) * len(merged) > MAX_VALUES:
            raise ModelError(
                f"After {self.solves:,} solves this agent's likelihood still cannot be "
                "interpolated, because it changes abruptly or reads several fitted parameters. "
                "Fix one of them, or smooth the agent with pb.agents.noisy."
            )
        position = np.interp(merged, old, np.arange(len(old)))
        below, above = (
            self._values.take(f(position).astype(int), axis) for f in (np.floor, np.ceil)
        )
        share = np.expand_dims(position % 1, [a for a in range(below.ndim) if a != axis])
        self.knots[axis], self._values = merged, below + share * (above - below)

    def _fill(self, zones: Sequence[tuple[float, float]]) -> None:
        """Solve at every knot that interpolation reads within `zones`, one for each axis."""
        places = [
            np.arange(len(own))[
                max(int((own < low).sum()) - REACH, 0) : (own <= high).sum() + REACH
            ]
            for own, (low, high) in zip(self.knots, zones, strict=True)
        ]
        knots = [own[kept] for own, kept in zip(self.knots, places, strict=True)]
        self._solve_at(knots)
        rows = [self._solved[point] for point in itertools.product(*knots)]
        self._values[np.ix_(*places)] = np.reshape(rows, (*map(len, knots), -1))

    @property
    def grid(self) -> Grid:
        roomy = len(self.knots) <= 3 and self._values.size < 2**16
        steps = [64, *[32 if roomy else 8] * (len(self.knots) - 1)]
        extra = [
            -len(k) % step if len(k) > 1 else 0 for k, step in zip(self.knots, steps, strict=True)
        ]
        knots = [np.r_[k, np.full(n, np.inf)] for k, n in zip(self.knots, extra, strict=True)]
        values = np.pad(self._values, [*((0, n) for n in extra), (0, 0)])
        return Grid(knots, np.array([*map(len, self.knots)]), values)

    def solved_by(self, solve: Solve, draws: Sequence[Floats]) -> Grid:
        """The grid, with the values that another solver gives where `draws` lie."""
        other = copy.copy(self)
        other._solve, other._solved, other._values = solve, {}, self._values.copy()
        other._fill([(own.min(), own.max()) for own in draws])
        return other.grid

    def add_levels(self, logits: Floats) -> None:
        self._insert(0, logits)
        self._fill([(-np.inf, np.inf)] * len(self.knots))

    def possible(self) -> Mask:
        """Over (knot of the level, choice): whether any setting of the other axes allows it."""
        others = tuple(range(1, len(self.knots)))
        return (self._values < np.log(-POSSIBLE)).any(others)

    def refine(
        self,
        draws: Sequence[Floats],
        cases: tuple[np.ndarray, np.ndarray],
        discrepancy: Discrepancy,
        final: bool,
    ) -> None:
        """Add knots where `draws` need them.

        `draws` holds the logits over (draw, subject), and then each other axis over (draw, 1).
        `cases` holds each case's subject and choice. Unless the draws are `final`, this reaches
        further and demands more, so that the final ones will pass.
        """
        zones = [(low.min(), high.max()) for low, high in (_zone(own, final) for own in draws)]
        self._fill(zones)
        added = True
        while added:
            added = False
            for axis in range(len(self.knots)):
                if new := [*self._wanted(axis, draws, cases, discrepancy, final)]:
                    self._insert(axis, new)
                    self._fill(zones)
                    added = True

    def _wanted(
        self,
        axis: int,
        draws: Sequence[Floats],
        cases: tuple[np.ndarray, np.ndarray],
        discrepancy: Discrepancy,
        final: bool,
    ) -> Iterator[float]:
        knots, own, leeway = self.knots[axis], draws[axis], 2 if final else 1
        if len(knots) == 1:
            return
        sd = np.maximum(own.std(0), 1e-6)
        low, high = _zone(own, final)
        least, most = self._limits if axis == 0 else (-np.inf, np.inf)
        if max(low.min(), least) < knots[0]:
            yield max(knots[0] - 2 * max(knots[1] - knots[0], 0.5), least)
        if min(high.max(), most) > knots[-1]:
            yield min(knots[-1] + 2 * max(knots[-1] - knots[-2], 0.5), most)
        errors: dict[int, Floats] = {}
        for left, (start, end) in enumerate(itertools.pairwise(knots)):
            if not (
                near := (low < end) & (high > start) & (end - start > leeway * FINEST * sd)
            ).any():
                continue
            inner = {min(max(knot, 1), len(knots) - 2) for knot in (left, left + 1)}
            for knot in inner - errors.keys():
                errors[knot] = self._error_without(axis, knot, draws, cases, discrepancy)
            if any((near & (errors[knot] > leeway * TOLERANCE)).any() for knot in inner):
                yield (start + end) / 2

    def _error_without(
        self,
        axis: int,
        knot: int,
        draws: Sequence[Floats],
        cases: tuple[np.ndarray, np.ndarray],
        discrepancy: Discrepancy,
    ) -> Floats:
        """How badly the other knots predict one, for the draws that come nearest to it."""
        at, (subject, choice) = self.knots[axis][knot], cases
        window = np.arange(max(knot - 4, 0), min(knot + 5, len(self.knots[axis])))
        grids = []
        for kept in window, window[window != knot]:
            knots = [own[kept] if a == axis else own for a, own in enumerate(self.knots)]
            grids.append(Grid(knots, np.array([*map(len, knots)]), self._values.take(kept, axis)))
        probes = np.argsort(abs(draws[axis] - at).min(1))[: MAX_PROBES if len(draws) > 1 else 1]
        errors = []
        for probe in probes:
            point = [draws[0][probe][subject], *(own[probe] for own in draws[1:])]
            point[axis] = np.array([at])
            errors.append(discrepancy(*(interpolate(grid, point, choice, np) for grid in grids)))
        worst = np.max(errors, axis=0)
        return worst if axis == 0 else np.sqrt(np.square(worst).sum(keepdims=True))
