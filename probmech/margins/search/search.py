"""Climb through the levels until some deviation pays, and close in on the best ones there.

The best of many sample means looks better than it is, so a search only proposes. What it finds is
tested on fresh draws, and nothing here can affect the error rate of an upper end.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from probmech.core.numerics import power_of_two_below, spaced
from probmech.engine.execution.sampler import seed_stream
from probmech.game.reasoning import standard_error
from probmech.game.spaces import Interval, Rankings
from probmech.margins.search import moves, thresholds
from probmech.margins.search.landscape import ACTIONS, TYPES, Landscape, Pair, ranked
from probmech.protocol import Floats, ModelError
from probmech.tables.estimates import REPLICATES

PARENTS = np.array([0, 1, 2, 3, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3])  # of a generation's types
SURVIVORS, APART = 4, 0.15  # all but the best must be this far from those before them
EXPLORED, SCANNED = 16, 4  # levels that get a fresh look, and of those, a scan for thresholds
# The length of steps in each generation, as a share of the spread.
EXPLORING, FOLLOWING = (0.3, 0.08), 0.05
POLISHING, FINISHING = (0.1, 0.03, 0.01), (0.03, 0.01, 0.003, 0.001, 2e-4)
SURE = 4  # standard errors
MAX_COVERED = 128  # members of a finite space, all of which are tried at an explored level
USUAL_WIDTH = 0.01
HEAVY = 4  # times the work of a usual call


class Visit(NamedTuple):
    level: float
    pairs: list[Pair]


class Search:
    def __init__(self, landscape: Landscape, seed: np.random.SeedSequence, effort: float) -> None:
        self.landscape, self._effort, self._seeds = landscape, effort, seed_stream(seed)
        self._rng = np.random.default_rng(next(self._seeds))
        self._noise = next(self._seeds)  # common to all generations, so that they can be compared
        self._landmarks: list[thresholds.Candidates] = []

    def _calls(self, factor: float) -> int:
        affordable = factor * self._effort / max(self.landscape.heaviness, 1)
        return REPLICATES * power_of_two_below(affordable)

    # One level

    def _best(self, level: float, types: Iterable, actions: Iterable, factor: float) -> list[Pair]:
        lists = np.array([*types]), np.array([*actions])
        return self.landscape.best_pairs(level, *lists, self._noise, self._calls(factor))

    def _survivors(self, pairs: list[Pair]) -> list[Pair]:
        """The best pair, and the best of other regions, in which the gain may yet rise faster."""
        landscape, chosen = self.landscape, pairs[:1]

        def is_apart(pair: Pair, other: Pair) -> bool:
            by_type = moves.distance(landscape.types, pair.own_type, other.own_type)
            return (
                max(by_type, moves.distance(landscape.actions, pair.action, other.action)) > APART
            )

        for pair in pairs[1:]:
            if len(chosen) < SURVIVORS and all(is_apart(pair, other) for other in chosen):
                chosen.append(pair)
        return chosen

    def _breed(self, level: float, pairs: list[Pair], scale: float, factor: float) -> list[Pair]:
        """One generation. Every type is tried with every action."""
        landscape, rng, survivors = self.landscape, self._rng, self._survivors(pairs)
        parents = [survivors[number % len(survivors)] for number in PARENTS]
        old, best = np.array([p.own_type for p in parents]), np.array([p.action for p in parents])
        heirs = moves.nearby(landscape.types, rng, old[SURVIVORS:], scale)
        newcomers = moves.anywhere(landscape.types, rng, TYPES - len(parents))
        types = np.concatenate([old[:SURVIVORS], heirs, newcomers])
        starts = [best, best[[0] * 4]]
        if landscape.has_desired and landscape.part.actions is None:
            desired = landscape.desired(np.concatenate([types, old]))[:, :, 0].astype(best.dtype)
            agents = [pair.agent for pair in parents]
            was = desired[agents, TYPES + np.arange(len(parents))]
            now = desired[[*agents, *[0] * len(newcomers)], np.arange(TYPES)]
            carried = moves.carried(landscape.actions, best, was, now[: len(parents)])
            starts, best = (
                [carried, best[[0] * 4], now],
                np.concatenate([best[:SURVIVORS], carried]),
            )
        near = moves.nearby(landscape.actions, rng, np.concatenate(starts), scale)
        actions = np.concatenate([best, near])
        others = moves.anywhere(landscape.actions, rng, ACTIONS - len(actions))
        return self._best(level, types, [*actions, *others], factor) or pairs

    def _cover(self, level: float, types: int) -> list[Pair]:
        """Pairs from all over the spaces."""
        landscape, found = self.landscape, []
        for terrain, usual in (landscape.types, types), (landscape.actions, ACTIONS):
            is_listed = not isinstance(terrain.space, Interval | Rankings)
            count = min(terrain.space.size, MAX_COVERED) if is_listed else usual
            found.append(moves.anywhere(terrain, self._rng, count))
        return self._best(level, found[0], found[1], 1)

    def _scan(self, level: float, pairs: list[Pair]) -> None:
        landscape = self.landscape
        found = thresholds.where_the_utility_jumps(
            landscape, level, pairs[0].action, self._rng, self._noise
        )
        if not self._landmarks:
            self._landmarks = [thresholds.where_the_strategy_jumps(landscape, self._rng), found]
        else:  # thresholds that the others' actions make come and go
            self._landmarks[2:] = [found]

    def explore(self, level: float, pairs: list[Pair], scan: bool) -> list[Pair]:
        """A fresh look at a level, beside the best `pairs` of another."""
        many = scan and isinstance(self.landscape.types.space, Interval)
        found = self._cover(level, 4 * TYPES if many else TYPES)
        if pairs:
            found = ranked(found + self._breed(level, pairs, FOLLOWING, 1))
        if not found:
            return []
        if scan:
            self._scan(level, found)
        types, actions = (
            [x for each in own for x in each] for own in zip(*self._landmarks, strict=True)
        )
        if types or actions:
            types += [pair.own_type for pair in found[: -len(types) % TYPES or TYPES]]
            actions += [
                *moves.anywhere(self.landscape.actions, self._rng, -len(actions) % ACTIONS or 1)
            ]
            found = ranked(found + self._best(level, types, actions, 1))
        return self._evolve(level, found, EXPLORING, 1)

    def _evolve(
        self, level: float, pairs: list[Pair], scales: Iterable[float], factor: float
    ) -> list[Pair]:
        for scale in scales:
            pairs = self._breed(level, pairs, scale, factor)
        return pairs

    def finish(self, level: float, pairs: list[Pair], width: float = USUAL_WIDTH) -> list[Pair]:
        """Split hairs, with more draws for a narrower bracket."""
        pairs = self._evolve(level, pairs, POLISHING, 4)
        return self._evolve(level, pairs, FINISHING, 8 * np.clip(USUAL_WIDTH / width, 0.5, 8))

    def gains(self, level: float, pairs: list[Pair], factor: float) -> Floats:
        """Over (replicate, pair), on fresh draws; the best of the focal agents for each pair."""
        types, actions = np.array([p.own_type for p in pairs]), np.array([p.action for p in pairs])
        found = self.landscape.estimate(
            level, types, actions, next(self._seeds), self._calls(factor)
        )
        own = found.gains.diagonal(axis1=2, axis2=3)
        best = np.where(found.possible, own.mean(0), -np.inf).argmax(0)
        return own[:, best, np.arange(len(pairs))]

    def _pays(self, level: float, pair: Pair, epsilon: float) -> bool | None:
        """Whether a pair surely gains more than `epsilon`; None if that cannot be told."""
        if pair.gain + SURE * pair.error <= epsilon:
            return False
        for factor in (4, 32):
            gains = self.gains(level, [pair], factor)
            if abs(gains.mean() - epsilon) >= SURE * standard_error(gains)[0]:
                return bool(gains.mean() > epsilon)
        return None

    def improvement(self, level: float, known: list[Pair], width: float) -> float:
        """How much more a pair that is found afresh gains than any of the `known`."""
        if not (found := self.explore(level, [], scan=True)):
            return 0.0
        gains = self.gains(level, [self.finish(level, found, width)[0], *known], 32).mean(0)
        return max(float(gains[0] - gains[1:].max()), 0.0)

    # All levels

    def run(self, levels: Floats, epsilon: float, width: float) -> list[Pair]:
        """The pairs that are worth testing, the most important first."""
        if len(levels) > 1 and (plain := self._plain_failure(levels[0], epsilon)):
            return plain
        count = int(np.clip(EXPLORED / np.sqrt(max(self.landscape.heaviness, 1)), 5, EXPLORED))
        explored = levels[[*spaced(len(levels), count), -1]]
        scanned = explored[[0, *1 + spaced(len(explored) - 1, SCANNED - 1)]]
        visits: list[Visit] = []
        pairs: list[Pair] = []
        for level in levels if count == EXPLORED else np.unique(explored):
            if level in explored or not pairs:
                pairs = self.explore(level, pairs, scan=level in scanned or not pairs)
            else:
                pairs = self._breed(level, pairs, FOLLOWING, 1)
            if not pairs:
                continue
            if pairs[0].score > epsilon - (0.2 * abs(epsilon) if level in explored else 0):
                pairs = self._evolve(level, pairs, POLISHING, 4)
                if self._pays(level, pairs[0], epsilon):
                    return self._close_in(visits, Visit(level, pairs), epsilon, width)
            visits.append(Visit(level, pairs))
        if not visits:
            raise ModelError(
                "The search met no type that can occur and has a deviation. Declare types that the "
                "world produces, or give the game a `given` function."
            )
        worst = max(visits, key=lambda visit: visit.pairs[0].score)
        return self._shortlist(self.finish(*worst, width), visits, [])

    def _plain_failure(self, level: float, epsilon: float) -> list[Pair]:
        """Where draws are dear, a first look at the lowest level, if it leaves nothing to find."""
        if self.landscape.heaviness <= HEAVY or not (pairs := self._cover(level, TYPES)):
            return []
        return pairs if self._pays(level, pairs[0], epsilon + abs(epsilon)) else []

    def _close_in(
        self, visits: list[Visit], failing: Visit, epsilon: float, width: float
    ) -> list[Pair]:
        safe, close, last = visits[-1].level if visits else failing.level, [failing], failing
        while failing.level - safe > min(width, safe) / 2 and len(close) < 6:
            middle = (safe + failing.level) / 2
            last = Visit(middle, self._evolve(middle, last.pairs, POLISHING, 4))
            close.insert(0, last)
            if (pays := self._pays(middle, last.pairs[0], epsilon)) is None:
                break
            safe, failing = (safe, last) if pays else (middle, failing)
        pairs = self.explore(last.level, last.pairs, scan=True) if visits else last.pairs
        return self._shortlist(self.finish(last.level, pairs, width), visits, close)

    def _shortlist(self, best: list[Pair], visits: list[Visit], close: list[Visit]) -> list[Pair]:
        """The best pairs at the crossing, then near misses at other levels, then the rest."""
        scores = np.array([-np.inf, *(visit.pairs[0].score for visit in visits), np.inf])
        is_peak = (scores[1:-1] > scores[:-2]) & (scores[1:-1] >= scores[2:])
        tops = [visit.pairs[0] for visit in visits]
        peaks = ranked([pair for pair, peak in zip(tops, is_peak, strict=True) if peak])
        nearly = [visit.pairs[0] for visit in close]
        return [
            *best[:1],
            *nearly[:2],
            *peaks[:2],
            *self._survivors(best)[1:],
            *nearly,
            *ranked(tops),
            *best,
        ]
