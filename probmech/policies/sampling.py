"""What estimating one role's utilities needs, at any step of accuracy."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probmech.core.numerics import power_of_two_below
from probmech.engine.execution.sampler import child
from probmech.engine.tracing.program import Tables
from probmech.game.policy import PolicyAgent, PolicyCall, StrategicAgent
from probmech.game.policy_table import spaces_of
from probmech.game.spaces import Finite, Interval, Space
from probmech.play import steps
from probmech.play.conditioning import Conditioning, choose
from probmech.play.deviation_utility import Gains
from probmech.play.rule_actions import Played, RuleActions, sample_play
from probmech.policies.accuracy import MAX_TABLE_WORK
from probmech.policies.exact_utilities import first_seats
from probmech.policies.situation import Beliefs, Situation
from probmech.protocol import Floats
from probmech.tables.estimates import REPLICATES, Estimates, Estimator
from probmech.tables.jumps import find_jumps, gap_of
from probmech.tables.landmarks import Landmarks
from probmech.tables.spikes import Spike
from probmech.tables.terrain import Terrain

TYPES_IN_TILE, ACTIONS_IN_TILE, LISTED_IN_TILE = 16, 64, 128
# Along each side of the actions. A scan for jumps takes more points where they are cheap.
LEAST_SCANNED, MOST_SCANNED, MAX_JUMPS = 256, 4096, 3
SCAN_WORK, SCAN_CALLS = 2e9, 2  # numbers computed against desired play; calls for each tile
LEAST_JUMP = 1e-5  # as a share of the gains; less may be a steep slope

TablesFor = Callable[[PolicyCall], Floats]


class Finding(NamedTuple):
    """Of one search for narrow peaks."""

    spikes: list[Spike]
    settled: Floats  # the landmarks of those that get nodes


def _given(view: object, gamma: float) -> None:
    """The others play a policy that comes with each request, so there is nothing to solve."""


FOLLOWERS = {True: PolicyAgent(_given), False: StrategicAgent(_given)}


def tile_of(space: Space, usual: int) -> int:
    """How many members of a space one call of an estimator takes."""
    return min(space.size, LISTED_IN_TILE) if isinstance(space, Finite) else usual


class Sampling:
    """`on_declared_grids` says whether the policies are a user's tables."""

    def __init__(
        self, situation: Situation, role: int, seed: np.random.SeedSequence, on_declared_grids: bool
    ) -> None:
        self._situation, self.seed = situation, seed
        self._game, self._cache = situation.roles[role], situation.cache_of(role)
        self._follower, self.seats = (
            FOLLOWERS[on_declared_grids],
            first_seats(situation.classes[role]),
        )
        self.types, self.actions = spaces_of(situation.settled[role])
        # Among finite actions an exact tie is common, and a few replicates may all lean one way.
        self.replicates = REPLICATES * (2 if isinstance(self.actions, Finite) else 1)
        self.true_beliefs = Beliefs(situation, None, None, 0.0)
        self._jumps: list[list[Floats]] | None = None
        self.findings: dict[Hashable, Finding] = {}  # by policy and beliefs; desired play first

    @cached_property
    def play(self) -> tuple[np.ndarray, np.ndarray]:
        return sample_play(self._game, self._situation.params, self._cache, child(self.seed, 0))

    @cached_property
    def terrains(self) -> list[Terrain]:
        """Of the types, and of the desired actions."""
        pairs = zip((self.types, self.actions), self.play, strict=True)
        return [Terrain(space, sample.reshape(-1, *space.shape)) for space, sample in pairs]

    @cached_property
    def conditioning(self) -> Conditioning:
        params = self._situation.params.copy()
        return self._cache.get("conditioning", params, lambda: choose(self._game))

    def played(self, rule: Callable[..., Any], types: np.ndarray, seed: Any) -> Played:
        """Over (class, type, draw)."""
        actions = RuleActions(self._game, rule, self._situation.params, self._cache, seed)
        return actions(self.seats, types)

    @cached_property
    def _example_types(self) -> np.ndarray:
        """A tile of types, all of which can occur."""
        # The others' play is worked out anew for each tile, so few actions leave room for types.
        is_short = tile_of(self.actions, ACTIONS_IN_TILE) <= TYPES_IN_TILE
        count = tile_of(self.types, ACTIONS_IN_TILE if is_short else TYPES_IN_TILE)
        drawn = self.play[0][:, self.seats[0]]
        like = self.types.values.dtype if isinstance(self.types, Finite) else float
        return np.resize(drawn, (count, *self.types.shape)).astype(like)

    def _part(self, beliefs: Beliefs) -> Gains:
        steps.require_utility(self._game)
        count = tile_of(self.actions, ACTIONS_IN_TILE)
        actions = np.zeros((count, *self.actions.shape))
        return Gains(
            game=beliefs.game.of_role(self._game.role),
            agent=self._follower,
            focal=self.seats,
            conditioning=self.conditioning,
            types=self._example_types,
            actions=actions if isinstance(self.actions, Interval) else self.actions.values[:count],
            cache=self._cache,
        )

    def _built[Built](self, name: str, beliefs: Beliefs, build: Callable[[Gains], Built]) -> Built:
        key = name, beliefs.transform, beliefs.pinned, self._follower, *self.seats
        return self._cache.get(key, beliefs.params.copy(), lambda: build(self._part(beliefs)))

    def estimator(self, beliefs: Beliefs) -> Estimator:
        bounded = beliefs.transform is None
        return self._built(
            "estimator", beliefs, lambda own: Estimator(own, beliefs.params, bounded)
        )

    def landmarks(self, beliefs: Beliefs) -> Landmarks:
        return self._built("landmarks", beliefs, lambda own: Landmarks(own, beliefs.params))

    def tables(self, beliefs: Beliefs, table_for: TablesFor) -> Tables:
        policies = self.estimator(beliefs).program.policies
        return {slot: table_for(call) for slot, (call, _) in policies.items()}

    def calls(self, step: int, types: int, actions: int) -> int:
        """For each tile of a table of this size."""
        affordable = MAX_TABLE_WORK / self.work(self.replicates, types, actions)
        return self.replicates * min(
            power_of_two_below(affordable / 4 ** max(3 - step, 0)), 4**step
        )

    def work(self, calls: int, types: int, actions: int) -> float:
        estimator = self.estimator(self.true_beliefs)
        return calls * estimator.tiles(types, actions) * estimator.work

    def estimate(
        self,
        beliefs: Beliefs,
        table_for: TablesFor,
        types: np.ndarray,
        actions: np.ndarray,
        seed: np.random.SeedSequence,
        calls: int,
    ) -> Estimates:
        estimator, tables = self.estimator(beliefs), self.tables(beliefs, table_for)
        inputs = estimator.inputs(beliefs.params, self._example_types)
        actual, replicates = self._situation.params.copy(), min(calls, self.replicates)
        return estimator(0.0, tables, inputs, types, actions, seed, calls, replicates, actual)

    def thresholds(self, desired_table: TablesFor) -> Sequence[list[Floats]]:
        """For each side of the actions, nodes at the jumps of the utility against desired play."""
        if self._jumps is None:
            calls, seed = SCAN_WORK / self.work(1, 1, 1), child(self.seed, 1)
            self._jumps = [
                self.jumps_along(side, desired_table, np.zeros(0), calls, seed)
                for side in range(len(self.terrains[1].low))
            ]
        return self._jumps

    def jumps_along(
        self,
        side: int,
        table_for: TablesFor,
        atoms: Floats,
        calls: float,
        seed: np.random.SeedSequence,
    ) -> list[Floats]:
        """As `find_jumps`, from a scan of about so many `calls`. Each of `atoms` is tried too."""
        terrain, beliefs = self.terrains[1], self.true_beliefs

        def gains(points: Floats, calls: int = SCAN_CALLS) -> Floats:
            actions = np.tile(terrain.centre, (len(points), 1))
            actions[:, side] = points
            actions = actions.reshape(-1, *self.actions.shape)
            found = self.estimate(beliefs, table_for, self._example_types, actions, seed, calls)
            return found.gains.reshape(len(found.gains), -1, len(points))

        def is_real(three: Floats) -> bool:
            """Every single draw makes a small jump, but in one replicate only."""
            rises = np.diff(gains(three, self.replicates))
            return bool(((rises != 0) & (abs(rises) > abs(rises).max() / 100)).all(0).any())

        count = int(np.clip(ACTIONS_IN_TILE * calls / SCAN_CALLS, LEAST_SCANNED, MOST_SCANNED))
        points = terrain.nodes(side, count - len(atoms), np.random.default_rng(seed))
        scanned = find_jumps(lambda at: gains(at).mean(0), np.union1d(points, atoms), MAX_JUMPS)
        found = [*filter(is_real, scanned)]
        if len(atoms):
            threes = np.clip(atoms[:, None] + gap_of(points) * np.r_[-1, 0, 1], *points[[0, -1]])
            values = gains(threes.ravel()).mean(0)
            rises = np.ptp(values.reshape(len(values), -1, 3), axis=2).max(0)
            found += [*threes[rises > LEAST_JUMP * abs(values).max()]]
        return found
