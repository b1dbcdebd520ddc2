"""Where the nodes of a catalogue agent's actions go, on an interval or in a box."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from probmech.engine.execution.sampler import child
from probmech.policies.interval_choice import IntervalChoice
from probmech.policies.narrow_peaks import NarrowPeaks
from probmech.policies.sampling import Sampling, TablesFor
from probmech.policies.situation import Beliefs
from probmech.protocol import Floats, ModelError
from probmech.tables.spikes import Spike

JUST_INSIDE = 1e-7  # of the spread: nodes beside the ends, to outbid those who bid the least
NODES_PER_ATOM = 12
SCAN_SHARE = 1 / 4  # of a table's work, for finding the jumps that another policy makes


class Atoms(NamedTuple):
    places: Floats  # (atom, side)
    masses: Floats


class Rivals(NamedTuple):
    """How the others play."""

    table_for: TablesFor
    name: Hashable  # empty if they can raise no spike that desired or uniform play does not
    atoms: tuple[Atoms, ...] = ()


class ActionNodes:
    """About `count` along each side, and more on spikes. `thinning` scales the ordinary ones."""

    def __init__(
        self,
        sampling: Sampling,
        peaks: NarrowPeaks,
        count: int,
        seed: np.random.SeedSequence,
        thinning: float,
    ) -> None:
        self._sampling, self._peaks, self._count, self._seed = sampling, peaks, count, seed
        self._terrain, self._thinning = sampling.terrains[1], thinning
        self._special: list[Floats] = []  # along each side, nodes that always stay
        self._spikes: list[Spike] = []
        self._on_spikes = np.zeros(0)

    def usual(
        self, desired: Rivals, uniform: Rivals, reach: Floats, rng: np.random.Generator
    ) -> list[Floats]:
        """Utilities jump at thresholds, and bend at the `reach` of the others' desired actions."""
        terrain, count = self._terrain, self._count
        for jumps in self._sampling.thresholds(desired.table_for):
            special = np.concatenate([[], *jumps[: count // 9]])
            if not terrain.space.shape:
                step = JUST_INSIDE * terrain.spread[0]
                low, high = terrain.low[0] + step, terrain.high[0] - step
                bends = np.unique(reach[(low < reach) & (reach < high)])
                special = np.r_[special, low, high, bends[::-1][: count // 8]]
            self._special.append(special)
        self._add_spikes(desired)
        with suppress(ModelError):  # the bounds need not hold where nobody ever plays
            self._add_spikes(uniform)
        return [
            np.union1d(self._laid(side, count - len(own), rng), np.r_[own, self._on_spikes])
            for side, own in enumerate(self._special)
        ]

    def _laid(self, side: int, count: int, rng: np.random.Generator) -> Floats:
        return self._terrain.nodes(side, max(round(count * self._thinning), 3), rng)

    def _add_spikes(self, rivals: Rivals) -> None:
        spikes, nodes = self._peaks.with_nodes(rivals.name, rivals.table_for)
        self._spikes, self._on_spikes = self._spikes + spikes, np.r_[self._on_spikes, nodes]

    def against(self, rivals: Rivals, work: float) -> list[Floats]:
        """With nodes where the utility may jump or bend against another policy.

        To match or to undercut those who all take one action, a node must lie just there.
        `work` is that of a table.
        """
        terrain, count, sampling = self._terrain, self._count, self._sampling
        alike = [own for own in rivals.atoms if own.places.shape[1] == len(terrain.low)]
        places, masses = map(np.concatenate, zip(*alike, strict=True))
        heaviest = places[np.argsort(-masses, kind="stable")]
        seed, rng = child(self._seed, 3), np.random.default_rng(child(self._seed, 4))
        nodes, on_spikes = [], self._on_spikes
        if rivals.name:
            on_spikes = np.r_[on_spikes, self._peaks.with_nodes(rivals.name, rivals.table_for)[1]]
        for side, own in enumerate(heaviest.T):
            inner = own[(terrain.low[side] < own) & (own < terrain.high[side])]
            atoms, jumps = inner[: count // NODES_PER_ATOM], []
            if not terrain.space.shape:
                calls = SCAN_SHARE * work / sampling.work(1, 1, 1)
                jumps = sampling.jumps_along(side, rivals.table_for, atoms, calls, seed)
            special = np.unique(np.concatenate([self._special[side], atoms, *jumps]))
            laid = self._laid(side, max(count - len(special), count // 2), rng)
            # With another node just beside it, a kink would pass for a smooth peak.
            crowding = 1 + abs(laid[1:-1] - atoms[:, None]).argmin(1) if len(atoms) else []
            nodes.append(np.union1d(np.delete(laid, crowding), np.r_[special, on_spikes]))
        return nodes

    def check(self, choice: IntervalChoice, beliefs: Beliefs, rivals: Rivals) -> None:
        """Tell `choice` of the spikes that its nodes miss."""
        spikes = self._spikes
        if rivals.name or beliefs.has_other_params:
            spikes = spikes + self._peaks.find(rivals.name, beliefs.plain, rivals.table_for)
        if spikes:
            choice.missed |= self._peaks.missed(spikes, beliefs, rivals.table_for, choice.actions)
