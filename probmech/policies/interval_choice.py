"""Policies on an interval or a box of actions: densities, points, and the desired action."""

import copy
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from probmech.game.policy_table import AS_DESIRED, MAX_PIECES, Pieces, sides_of
from probmech.game.reasoning import Utilities
from probmech.game.spaces import Interval
from probmech.policies.finite_choice import log_odds
from probmech.policies.narrow_peaks import Missed
from probmech.policies.peaks import Peaks, best_places, find_peaks
from probmech.protocol import Floats, Mask, ModelError
from probmech.tables.terrain import lattice

SHRUNK = 1e-9  # a rival's cells in a box, as a share of their widths


class Mixable(Pieces):
    """A mixture lists its parts in turn. One quantile then picks the same part in every row."""

    __array_ufunc__ = None

    def __add__(self, other: Self) -> Mixable:  # type: ignore[override]
        joined = Mixable(*map(np.hstack, zip(self, other, strict=True)))
        return joined.compact(2 * MAX_PIECES) if joined.mass.shape[1] > 8 * MAX_PIECES else joined

    def __rmul__(self, factor: float) -> Self:  # type: ignore[override]
        return self._replace(mass=factor * self.mass)

    def _taken(self, columns: np.ndarray) -> Mixable:
        return Mixable(*(part[np.arange(len(columns))[:, None], columns] for part in self))

    def compact(self, most: int = MAX_PIECES) -> Mixable:
        """Without the pieces of no mass. If more than `most` are left, those at even quantiles."""
        count = int((self.mass > 0).sum(1).max())
        if count == self.mass.shape[1] <= most:
            return self
        if count <= most:
            return self._taken(np.argsort(self.mass <= 0, axis=1, kind="stable")[:, :count])
        places = np.where(self.width < 0, -np.inf, self.low + self.width / 2)[..., 0]
        ordered = self._taken(places.argsort(1))
        totals, shares = ordered.mass.cumsum(1), (np.arange(most) + 0.5) / most
        found = ordered._taken(np.array([own.searchsorted(shares * own[-1]) for own in totals]))
        return found._replace(mass=np.repeat(totals[:, -1:] / most, most, 1))


def pieces(
    mass: Floats, low: Floats, width: Floats | float = 0.0, slope: Floats | float = 0.0
) -> Mixable:
    """From arrays that broadcast. The mass of each row is scaled to 1."""
    shape = *mass.shape, low.shape[-1]
    total = np.maximum(mass.sum(1, keepdims=True), 1e-300)
    spans = (np.broadcast_to(part, shape) for part in (low, width))
    return Mixable(mass / total, np.broadcast_to(slope, mass.shape), *spans)


class IntervalChoice:
    """Utilities are known at every combination of `nodes`, and last at the desired action.

    `desired_actions` is over (row, draw, side), with one draw unless the strategy is mixed.
    `at_nodes` is for one rival in a box.
    """

    flagged = True
    missed = Missed()

    def __init__(
        self, space: Interval, nodes: list[Floats], desired_actions: Floats, at_nodes: bool = False
    ) -> None:
        self._at_nodes = at_nodes
        self.space, self.nodes, self._sides = space, nodes, sides_of(space)
        self.desired_at, self._pure = desired_actions.mean(1), desired_actions.shape[1] == 1
        self.desired_range = np.hstack([desired_actions.min(1), desired_actions.max(1)])
        one = np.ones((len(desired_actions), 1))
        self.desired = pieces(one, self.desired_at[:, None], AS_DESIRED)
        low, high = (np.broadcast_to(end * 1.0, self._sides) for end in (space.low, space.high))
        self.uniform = pieces(one, low, high - low)
        self._peaks: WeakKeyDictionary[Utilities, dict[bool, Peaks]] = WeakKeyDictionary()

    def with_nodes(self, nodes: list[Floats]) -> Self:
        other = copy.copy(self)
        other.nodes, other.missed = nodes, Missed()
        return other

    @property
    def actions(self) -> Floats:
        return lattice(self.nodes, self.space.shape)

    @property
    def _edges(self) -> list[Floats]:
        return [np.r_[own[0], (own[1:] + own[:-1]) / 2, own[-1]] for own in self.nodes]

    def _cells(self) -> tuple[Floats, Floats]:
        """The low corner and the widths of the region that is nearest to each node."""
        lows, widths = [own[:-1] for own in self._edges], [*map(np.diff, self._edges)]
        return lattice(lows, (self._sides,)), lattice(widths, (self._sides,))

    @property
    def measure(self) -> Floats:
        return self._cells()[1].prod(1)

    def off_spikes(self, gains: Floats) -> Floats:
        """A node that happens to be a row's desired action, and so on a spike, takes the next's."""
        if self.missed.has_spikes and not self.space.shape:
            rows, at = np.nonzero(self.nodes[0] == self.desired_at)
            gains[:, rows, at] = gains[:, rows, np.where(at > 0, at - 1, 1)]
        return gains

    def points(self, actions: Floats) -> Mixable:
        """An even choice among `actions`, which are over (row, draw[, side])."""
        actions = actions.reshape(*actions.shape[:2], -1) * 1.0
        ordered = np.sort(actions, 1) if self._sides == 1 else actions
        return pieces(np.ones(actions.shape[:2]), ordered)

    def with_log_odds(self, logs: Floats) -> Mixable:
        """The density with these logarithms at the nodes."""
        _refuse(self.missed.by_density)
        if not self.space.shape:
            return _exponential(self.nodes[0], logs)
        low, width = self._cells()
        if self._at_nodes:
            # A cell may straddle a jump that no node follows, and so may those of any other grid.
            # Play that stays beside the nodes shows what comes of that.
            mass = np.exp(logs - logs.max(1, keepdims=True)) * width.prod(1)
            nodes = lattice(self.nodes, (self._sides,))
            return pieces(mass, nodes + SHRUNK * (low - nodes), SHRUNK * width)
        logs = logs.reshape(-1, *map(len, self.nodes))
        for side, (own, edges) in enumerate(zip(self.nodes, self._edges, strict=True)):
            # A node lies off the middle of its cell, so the density is interpolated to there.
            middles = (edges[1:] + edges[:-1]) / 2
            weights = np.array([np.interp(middles, own, unit) for unit in np.eye(len(own))])
            logs = np.moveaxis(np.tensordot(logs, weights, (1 + side, 0)), -1, 1 + side)
        logs = logs.reshape(len(logs), -1)
        return pieces(np.exp(logs - logs.max(1, keepdims=True)) * width.prod(1), low, width)

    def logit(self, utilities: Utilities, temperature: float) -> Mixable:
        if self.space.shape:
            return self.with_log_odds(log_odds(utilities.mean[:, :-1], temperature))
        _refuse(self.missed.by_density)
        if self._pure and not self.missed.has_spikes:
            peaks, known = self._peaks_of(utilities), slice(None)
        else:
            peaks, known = self._peaks_of(utilities, with_desired=False), slice(-1)
        grid = np.broadcast_to(self.nodes[0], (len(self.desired_at), len(self.nodes[0])))
        places = np.hstack([np.hstack([grid, self.desired_at])[:, known], peaks.near[..., 0]])
        gains = np.hstack([peaks.gains[:, known], peaks.near_gains])
        order = np.arange(len(places))[:, None], places.argsort(1, kind="stable")
        return _exponential(places[order], log_odds(gains[order], temperature))

    def best_response(self, utilities: Utilities) -> Mixable:
        _refuse(self.missed.by_best_response)
        peaks, tied = self._peaks_of(utilities), utilities.tied
        loyal = peaks.loyal
        plateaus = self._plateaus(tied[:, :-1] & ~(loyal | peaks.fitted)[:, None])
        at_points = ~plateaus.mass.any(1)
        places, chosen = best_places(self.nodes, utilities, peaks, at_points & ~loyal)
        places = np.where(loyal[:, None, None], self.desired_at[:, None], places)
        width = np.where(loyal, AS_DESIRED, 0.0)[:, None, None]
        return (pieces(1.0 * chosen * at_points[:, None], places, width) + plateaus).compact()

    def _plateaus(self, tied: Mask) -> Mixable:
        """An even choice among the actions between tied nodes. A row without any has no mass."""
        if self.space.shape:
            low, width = self._cells()
            return pieces(tied * (tied.sum(1, keepdims=True) > 1) * width.prod(1), low, width)
        nodes = self.nodes[0]
        # A run of tied nodes is one piece, which reaches back from its last node to its first.
        starts = tied & ~np.pad(tied, [(0, 0), (1, 0)])[:, :-1]
        ends = tied & ~np.pad(tied, [(0, 0), (0, 1)])[:, 1:]
        low = np.maximum.accumulate(np.where(starts, nodes, nodes[0]), 1)
        return pieces(ends * (nodes - low), low[..., None], (nodes - low)[..., None])

    def _peaks_of(self, utilities: Utilities, with_desired: bool = True) -> Peaks:
        known, with_desired = self._peaks.setdefault(utilities, {}), with_desired and self._pure
        if with_desired not in known:
            desired_at = self.desired_at if with_desired else None
            known[with_desired] = find_peaks(self.nodes, desired_at, utilities)
        return known[with_desired]


def _refuse(reason: str) -> None:
    if reason:
        raise ModelError(reason)


def _exponential(places: Floats, logs: Floats) -> Mixable:
    """The density whose logarithm runs in straight lines between ascending `places`."""
    slope, width = np.diff(logs), np.diff(places)
    fall = np.maximum(abs(slope), 1e-12)
    # A single action has no mass, however good it is, though it stands between two nodes.
    is_cell = width > 4 * np.spacing(abs(places).max())
    top = np.where(is_cell, np.maximum(logs[:, 1:], logs[:, :-1]), -np.inf)
    mass = width * np.exp(top - top.max(1, keepdims=True)) * -np.expm1(-fall) / fall
    return pieces(mass, places[..., :-1, None], width[..., None], slope)
