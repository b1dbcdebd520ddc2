"""Where a utility peaks between the nodes of a grid, from a polynomial that is fitted around it.

Estimates are rough from node to node, so the best node is a poor guess at the best action. The fit
uses the widest window in which the polynomial explains the estimates to within their own errors.
At a jump or a kink no window does, and the nodes are left to speak for themselves.
"""

import itertools
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from probmech.game.reasoning import SURE, Utilities, standard_error
from probmech.protocol import Floats, Mask
from probmech.tables.terrain import lattice

MISFIT = 3.0  # the most that squared residuals may be, as a multiple of what noise explains
SLIGHT = 3e-3  # residuals this small beside the rise within the narrowest window also pass
MOVES = 3  # standard errors of a lead; a wrong move is only as long as the noise
MAX_PEAKS = 4  # that share a best response
SAME_HEIGHT = 1e-5  # relative; a peak is located only so closely
CLOSE_UP = np.sinh(np.linspace(-3, 3, 17)) / np.sinh(3) * 2  # in node spacings from a peak


class Peaks(NamedTuple):
    """One for each row. A lead over the desired action that is within its error counts as none."""

    fitted: Mask
    loyal: Mask  # whether the desired action is as good as any
    place: Floats  # (row, side)
    gains: Floats  # (row, point): the estimates, with those in the window replaced by the fit
    near: Floats  # (row, close-up point, side): more points, for a density narrower than the grid
    near_gains: Floats
    height: Floats  # (row, replicate)
    slack: Floats  # how far the height may be off, apart from noise
    explained: Mask  # (row, point): those for which the peak speaks


class _Window:
    """A least-squares polynomial for each row, on the points from `low` to `high`."""

    def __init__(self, points: Floats, gains: Floats, low: Floats, high: Floats) -> None:
        self.low, self.high, sides = low[:, None], high[:, None], points.shape[2]
        self.inside = np.asarray(((points >= self.low) & (points <= self.high)).all(2))
        degree = 3 if sides == 1 else 2
        powers = itertools.product(range(degree + 1), repeat=sides)
        self._powers = [own for own in powers if sum(own) <= degree]
        terms = self._terms(np.nan_to_num(points)) * self.inside[..., None]
        across = terms.swapaxes(1, 2)
        normal = across @ terms + 1e-12 * np.eye(len(self._powers))
        self._coefficients = np.linalg.solve(normal, across @ gains.transpose(1, 2, 0))
        self.fitted = (terms @ self._coefficients).transpose(2, 0, 1)
        residuals, count = (gains - self.fitted) * self.inside, self.inside.sum(1)
        self.residual = np.sqrt((residuals.mean(0) ** 2).sum(1) / count)
        self.noise = np.sqrt((standard_error(residuals) ** 2).sum(1) / count)

    def _terms(self, points: Floats) -> Floats:
        scaled = 2 * (points - self.low) / (self.high - self.low) - 1
        by_power = [np.ones(scaled.shape), scaled, scaled * scaled, scaled * scaled * scaled]
        products = [
            reduce(np.multiply, [by_power[power][..., side] for side, power in enumerate(own)])
            for own in self._powers
        ]
        return np.stack(products, -1)

    def at(self, points: Floats) -> Floats:
        """Over (replicate, row, point), for points over (row, point, side)."""
        return (self._terms(points) @ self._coefficients).transpose(2, 0, 1)


def _spans(nodes: list[Floats]) -> Iterator[tuple[int, int]]:
    """How many nodes each window has before and after the best one, the widest first."""
    reaches = [3 if len(nodes) == 1 else 1]
    while 8 * reaches[0] <= max(map(len, nodes)):
        reaches.insert(0, 2 * reaches[0])
    for reach in reaches:
        yield reach, reach
        if len(nodes) == 1 and reach <= 6:  # a kink may lie just to one side
            yield from [(2 * reach - 1, 1), (1, 2 * reach - 1)]


def find_peaks(
    nodes: list[Floats],
    desired_at: Floats | None,
    utilities: Utilities,
    around: np.ndarray | None = None,
) -> Peaks:
    """The peak `around` a node of each row, by default the best.

    The last column of `utilities` is the desired action, at `desired_at` unless it is mixed.
    """
    mean, sides = utilities.mean, len(nodes)
    grid = np.broadcast_to(lattice(nodes, (sides,)), (len(mean), mean.shape[1] - 1, sides))
    own = np.full((len(mean), sides), np.nan) if desired_at is None else desired_at
    points = np.hstack([grid, own[:, None]])
    best = mean[:, :-1].argmax(1) if around is None else around
    loyal = utilities.sure_shortfall(MOVES)[:, -1] <= 0
    unused = [0] * len(CLOSE_UP)
    gains = np.where(loyal[:, None] & (desired_at is not None), -abs(mean), mean)
    fitted = np.zeros(len(mean), bool)
    every = np.arange(len(mean))
    peaks = Peaks(
        fitted=fitted,
        loyal=loyal,
        place=grid[0, best],
        gains=gains,
        near=grid[:, unused],
        near_gains=gains[:, unused],
        height=utilities.gains[:, every, best].T,
        slack=utilities.rounding[every, best],
        explained=np.arange(mean.shape[1]) == best[:, None],
    )

    places, spans = np.unravel_index(best, [*map(len, nodes)]), [*_spans(nodes)]
    for before, after in spans:
        if not len(rows := np.flatnonzero(~fitted)):
            break
        starts = [
            np.clip(at[rows] - before, 0, max(len(own) - 1 - before - after, 0))
            for own, at in zip(nodes, places, strict=True)
        ]
        low, high = (
            np.stack(
                [own.take(at + step, mode="clip") for own, at in zip(nodes, starts, strict=True)], 1
            )
            for step in (0, before + after)
        )
        window = _Window(points[rows], utilities.gains[:, rows], low, high)
        slight = SLIGHT if before + after == sum(spans[-1]) else 0.0
        passes, rounding = _passes(window, utilities.rounding[rows], slight)
        if passes.any():
            found = _peaks_in(
                window, points[rows], utilities.gains[:, rows], before + after, rounding
            )
            for known, new in zip(peaks, found, strict=True):
                known[rows[passes]] = new[passes]
    return peaks._replace(loyal=peaks.loyal & (utilities.plain_shortfall[:, -1] <= 0))


def best_places(
    nodes: list[Floats], utilities: Utilities, first: Peaks, wanted: Mask
) -> tuple[Floats, Mask]:
    """Ascending places over (row, peak, side), and which of them are as high as any.

    Beside the `first` peak, others are looked for in the `wanted` rows.
    """
    places, heights, slacks = (
        np.repeat(own[:, None], MAX_PEAKS, 1) for own in (first.place, first.height, first.slack)
    )
    exists = np.tile(np.arange(MAX_PEAKS) == 0, (len(places), 1))
    left = _summits(nodes, utilities) & wanted[:, None] & ~first.explained[:, :-1]
    for number in range(1, MAX_PEAKS):
        if not len(rows := np.flatnonzero(left.any(1))):
            break
        some = Utilities(utilities.gains[:, rows], utilities.rounding[rows], utilities.base[rows])
        around = np.where(left[rows], some.mean[:, :-1], -np.inf).argmax(1)
        peaks, at = find_peaks(nodes, None, some, around), (rows, number)
        places[at], heights[at], slacks[at] = peaks.place, peaks.height, peaks.slack
        exists[at] = True
        left[rows] &= ~peaks.explained[:, :-1]

    every = np.arange(len(places))[:, None]
    top = every, np.where(exists, heights.mean(2), -np.inf).argmax(1)[:, None]
    behind = np.moveaxis(heights[top] - heights, 2, 0)
    slack = slacks + slacks[top] + SAME_HEIGHT * abs(heights[top].mean(2))
    surely = np.maximum(behind.mean(0) - SURE * standard_error(behind), behind.min(0))
    tied = exists & (surely <= slack)
    order = every, places[..., 0].argsort(1, kind="stable")
    return places[order], tied[order]


def _summits(nodes: list[Floats], utilities: Utilities) -> Mask:
    """The nodes that no neighbour beats, and beside which the utility may equal the best."""
    mean, sides = utilities.mean[:, :-1], len(nodes)
    padded = np.pad(mean.reshape(-1, *map(len, nodes)), [(0, 0)] + [(1, 1)] * sides, "edge")
    views = sliding_window_view(padded, (3,) * sides, tuple(range(1, 1 + sides)))
    around = [views[..., *at].reshape(mean.shape) for at in np.ndindex((3,) * sides)]
    # A smooth peak rises above its best node by less than that node above its worst neighbour.
    rise = mean - reduce(np.minimum, around)
    may_tie = utilities.sure_shortfall()[:, :-1] <= rise
    return may_tie & (mean >= reduce(np.maximum, around))


def _passes(window: _Window, rounding: Floats, slight: float) -> tuple[Mask, Floats]:
    """Whether the fit is good, and is no plateau; and the rounding error within the window."""
    rows, fitted = np.arange(len(rounding)), window.fitted.mean(0)
    top = np.where(window.inside, fitted, -np.inf).argmax(1)
    bottom = np.where(window.inside, fitted, np.inf).argmin(1)
    rises = window.fitted[:, rows, top] - window.fitted[:, rows, bottom]
    rise = rises.mean(0)
    rounding = np.where(window.inside, rounding, 0).max(1) + 1e-10 * rise
    is_good = window.residual <= np.sqrt(MISFIT) * window.noise + rounding + slight * rise
    return is_good & (rise > SURE * standard_error(rises) + 4 * rounding), rounding


def _peaks_in(
    window: _Window, points: Floats, gains: Floats, cells: int, rounding: Floats
) -> Peaks:
    rows, sides = np.arange(len(points)), points.shape[2]
    spacing, count = (window.high - window.low) / cells, {1: 33, 2: 9}.get(sides, 5)
    offsets = lattice([np.linspace(-1.5, 1.5, count)] * sides, (sides,))
    place = points[rows, np.where(window.inside, window.fitted.mean(0), -np.inf).argmax(1)]
    for zoom in range(3 if sides == 1 else 5):
        tried = place[:, None] + spacing * offsets * (2 / count) ** zoom
        tried = np.clip(tried, window.low, window.high)
        place = tried[rows, window.at(tried).mean(0).argmax(1)]

    # A misfit that the test overlooks can tilt the polynomial, by about its size over the window.
    desired_at, desired_inside = np.nan_to_num(points[:, -1]), window.inside[:, -1]
    height = window.at(place[:, None])[..., 0]
    lead = height - np.where(desired_inside, window.fitted[..., -1], gains[..., -1])
    apart = abs((place - desired_at) / (cells / 2 * spacing[:, 0])).max(1)
    tilt = window.residual / 2 * np.where(desired_inside, np.minimum(apart, 1), 1)
    loyal = lead.mean(0) <= MOVES * standard_error(lead) + tilt + rounding

    shift = np.where((loyal & desired_inside)[:, None], place - desired_at, 0)[:, None]
    near = np.clip(place[:, None] - shift + spacing * CLOSE_UP[:, None], window.low, window.high)
    smoothed = np.where(
        window.inside, window.at(np.nan_to_num(points) + shift).mean(0), gains.mean(0)
    )
    return Peaks(
        fitted=np.ones(len(rows), bool),
        loyal=loyal,
        place=place,
        gains=smoothed,
        near=near,
        near_gains=window.at(near + shift).mean(0),
        height=height.T,
        slack=MISFIT * window.residual + rounding,
        explained=window.inside,
    )
