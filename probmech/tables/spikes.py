"""Peaks of expected utility that are too narrow for a grid or a scan to meet.

Any such peak lies at a landmark. From each, a ladder of actions runs out to both sides, at
distances from a rounding error to half the range. At a spike, the best rung within some distance
beats the rungs at that distance by more than the utility changes over the next few beyond them.
A jump, a kink and a smooth peak all fail that test at every distance.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probmech.core.numerics import spaced
from probmech.game.reasoning import standard_error
from probmech.protocol import Floats
from probmech.tables.estimates import REPLICATES
from probmech.tables.terrain import Terrain, lattice

RUNGS = 2.0 ** -np.r_[1:12, 12:49:4]  # as shares of the range, and a last one at rounding
BEYOND = 3  # rungs
SURE = 3  # standard errors
MAX_TYPES, MAX_TYPES_IN_BOX, MAX_CORNERS = 16, 4, 512
SCANS, POINTS_PER_SPIKE = (64, 512, 4096), 16  # a scan with fewer points may have passed some by
MAX_SPIKES = SCANS[-1] // POINTS_PER_SPIKE
PARTS, MAX_REFINEMENTS = 8, 6  # of a cell of an outline

# Types, actions over (action, side), and a number of replicates -> (replicate, agent, type, action)
GainsAt = Callable[[np.ndarray, Floats, int], Floats]
LandmarksOf = Callable[[np.ndarray, Floats, int, int], list[Floats]]  # types, bases, side, points


class Spike(NamedTuple):
    own_type: np.ndarray
    side: int
    is_fixed: bool  # whether its landmark is another type's too
    top: Floats  # the best action that was seen on it
    foot: Floats  # the better of the two actions beside it
    ladder: Floats  # along the side, from foot to foot
    reach: Floats  # the nearest rungs, on either side, that are below half its height
    width: float  # the least that it has at that height; 0 for a single action


def find_spikes(
    gains_at: GainsAt, landmarks_of: LandmarksOf, terrain: Terrain, types: np.ndarray, all_: bool
) -> list[Spike]:
    """Landmarks are sought for a spread of the `types`, or for `all_` of them."""
    for points in SCANS:
        found = _in_one_scan(gains_at, landmarks_of, terrain, types, all_, points)
        if most_for_a_type(found) * POINTS_PER_SPIKE <= points:
            break
    return found


def most_for_a_type(spikes: list[Spike]) -> int:
    """Those that stay where they are count for every type."""
    moving = Counter(own.own_type.tobytes() for own in spikes if not own.is_fixed)
    return sum(own.is_fixed for own in spikes) + max(moving.values(), default=0)


def _in_one_scan(
    gains_at: GainsAt,
    landmarks_of: LandmarksOf,
    terrain: Terrain,
    types: np.ndarray,
    all_: bool,
    points: int,
) -> list[Spike]:
    sides = range(len(terrain.low))
    most = len(types) if all_ else MAX_TYPES if len(sides) == 1 else MAX_TYPES_IN_BOX
    some = types[np.unique(spaced(len(types), most))]
    bases = np.tile(terrain.centre, (len(some), 1))
    marks = [landmarks_of(some, bases, side, points) for side in sides]
    if len(sides) > 1:
        each = zip(some, bases, zip(*marks, strict=True), strict=True)
        bases = np.array([_best_corner(gains_at, *own) for own in each])
        marks = [landmarks_of(some, bases, side, points) for side in sides]
    found = []
    for side, own in enumerate(marks):
        starts = np.repeat(bases, [*map(len, own)], 0)
        starts[:, side] = np.concatenate(own)
        starts, owners = np.unique(starts, axis=0, return_counts=True)
        for tried, chosen in (types, owners > 1), (some, owners == 1):
            if chosen.any():
                found += _climb(gains_at, terrain, tried, starts[chosen], side, tried is types)
    return found


def _best_corner(
    gains_at: GainsAt, own_type: np.ndarray, base: Floats, marks: tuple[Floats, ...]
) -> Floats:
    """A spike in a box may lie on no line through the base, but where the sides' landmarks meet."""
    nodes = [np.r_[own, (own[1:] + own[:-1]) / 2, at] for own, at in zip(marks, base, strict=True)]
    corners = lattice(nodes, base.shape)
    corners = corners[np.random.default_rng(0).permutation(len(corners))[: MAX_CORNERS * len(base)]]
    return corners[gains_at(own_type[None], corners, 1).max((0, 1, 2)).argmax()]


def _climb(
    gains_at: GainsAt, terrain: Terrain, types: np.ndarray, starts: Floats, side: int, fixed: bool
) -> list[Spike]:
    """The spikes, at most one for each start, along one side."""
    low, high = terrain.low[side], terrain.high[side]
    rounding = 2 * np.spacing(max(abs(low), abs(high)))
    rungs = np.maximum(np.r_[RUNGS * (high - low), 0], rounding)
    ladders = starts[:, side, None] + np.r_[-rungs, 0, rungs[::-1]]
    actions = starts[:, None].repeat(ladders.shape[1], 1)
    actions[..., side] = ladders.clip(low, high)
    inside = (low <= ladders) & (ladders <= high)
    gains = gains_at(types, actions.reshape(-1, len(terrain.low)), 1).reshape(-1, *ladders.shape)
    gains = np.where(inside, gains, np.nan)

    leads = np.stack([_lead(gains, rung) for rung in range(BEYOND, len(rungs))], 2)
    leads[leads <= 1e-9 * np.nanmax(abs(gains), (1, 2), keepdims=True)] = 0
    by_row: dict[int, list[Spike]] = defaultdict(list)
    for start in np.flatnonzero(leads.any((0, 2))):
        row, rung = divmod(int(leads[:, start].argmax()), leads.shape[2])
        rung, (agent, own_type) = BEYOND + rung, divmod(row, len(types))
        # A window has a landmark at each edge, and one in the middle.
        top = ladders[start, rung + np.nanargmax(gains[row, start, rung:-rung])]
        if any(own.reach[0] < top < own.reach[1] for own in by_row[row]):
            continue
        # Single draws make little spikes too, which more draws smooth away.
        again = gains_at(types[own_type, None], actions[start], REPLICATES)[:, agent, 0]
        again = np.where(inside[start], again, np.nan)
        if spike := _measured(again, actions[start], rung, side, rounding):
            by_row[row].append(Spike(types[own_type], side, fixed, *spike))
    return [spike for own in by_row.values() for spike in own]


def _measured(
    gains: Floats, actions: Floats, rung: int, side: int, rounding: float
) -> tuple[Floats, Floats, Floats, Floats, float] | None:
    """The last fields of a `Spike`, if a ladder's replicates surely pass the test at `rung`."""
    lead, gains, actions = _lead(gains.mean(0), rung), gains[:, rung:-rung], actions[rung:-rung]
    mean, places = np.nan_to_num(gains.mean(0), nan=-np.inf), actions[:, side]
    top, foot = mean.argmax(), 0 if mean[0] > mean[-1] else -1
    if not lead > SURE * standard_error(gains[:, top] - gains[:, foot]):
        return None
    lows = np.flatnonzero(mean <= (mean[top] + mean[foot]) / 2)
    before, after = lows[lows < top][-1], lows[lows > top][0]
    width = places[after - 1] - places[before + 1]
    reach, ladder = places[[before, after]], np.unique(places)
    return actions[top], actions[foot], ladder, reach, width if width > 2 * rounding else 0.0


def _lead(gains: Floats, rung: int) -> Floats:
    """By how much a ladder passes the test at a rung. It has NaN beyond the ends of the range."""
    outer = np.stack([own[..., rung - BEYOND : rung + 1] for own in (gains, gains[..., ::-1])])
    change = np.nansum(np.fmax.reduce(outer, -1) - np.fmin.reduce(outer, -1), 0)
    return np.fmax.reduce(gains[..., rung:-rung], -1) - np.fmax(*outer[..., -1]) - change


def outline(gains_at: GainsAt, spike: Spike, tolerance: float) -> Floats:
    """Nodes on an interval, between which a spike is straight to a share of its height."""

    def gains(points: Floats) -> Floats:
        return gains_at(spike.own_type[None], points[:, None], 1)[0, :, 0]

    points, values = spike.ladder, gains(spike.ladder)
    allowed = tolerance * np.ptp(values, axis=1).max()
    for _ in range(MAX_REFINEMENTS):
        steep = np.flatnonzero(abs(np.diff(values)).max(0) > 10 * allowed)
        between = np.linspace(points[steep], points[steep + 1], PARTS + 1)
        if not len(more := np.setdiff1d(between, points)):
            break
        order = np.argsort(np.r_[points, more])
        points, values = np.r_[points, more][order], np.hstack([values, gains(more)])[:, order]
    kept = np.isin(points, [points[0], spike.top[0], points[-1]])
    while True:
        misfit = np.max(
            [abs(np.interp(points, points[kept], own[kept]) - own) for own in values], 0
        )
        if misfit.max() <= allowed:
            return points[kept]
        kept[misfit.argmax()] = True
