"""The game as a strategic agent sees it, at one step of accuracy."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax.typing import ArrayLike

from probmech.agents.responses import against_desired
from probmech.engine.execution.sampler import child
from probmech.game.keywords import Params
from probmech.game.policy import PolicyCall
from probmech.game.reasoning import SURE, ByRole, Policy, Transform, Worth
from probmech.policies.accuracy import Accuracy
from probmech.policies.action_nodes import Rivals
from probmech.policies.equilibrium.branches import Branch, branch_of
from probmech.policies.equilibrium.equations import Equations, NoEquilibrium
from probmech.policies.finite_choice import FiniteChoice
from probmech.policies.interval_choice import IntervalChoice
from probmech.policies.role_grid import RoleGrid
from probmech.policies.sampling import Sampling, TablesFor
from probmech.policies.situation import Beliefs, Situation
from probmech.policies.smooth import Interpolant
from probmech.protocol import Floats, ModelError

T = TypeVar("T")
TIES = (
    "Some actions' estimated utilities are within their errors of the best, and strategic agents "
    "treat them as tied."
)
# As shares of the stakes: what draws that never came could add, and a lead that passes for a tie.
MOST_UNSEEN, MOST_TIED = 0.1, 0.25
UNSEEN_DRAWS = 3  # of an outcome, that may well be missing from a sample
TOO_RARE = (
    "Outcomes that are too rare to estimate could decide what strategic agents do. If the "
    "utility_bounds are far wider than any utility, tighten them. Otherwise let the utility return "
    "the expected value of a rare event, or make the game finite, so that utilities are exact."
)


class Remark(NamedTuple):
    text: str
    is_doubt: bool = False  # whether it says that the policy may be far from the true one
    is_lasting: bool = False  # whether a larger sample would leave that doubt


class GameView:
    """A `Reasoner`. `solves` lists, for each role, those of the PolicyAgents that it calls.

    What solving has to say goes to `remarks`, which the caller empties for each level.
    """

    def __init__(
        self,
        situation: Situation,
        samplings: Sequence[Sampling],
        solves: Sequence[Sequence[Callable[..., Any]]],
        step: int,
        seed: np.random.SeedSequence,
        even_step: int | None = None,
        purpose: Accuracy = Accuracy(),  # noqa: B008
    ) -> None:
        self.situation, self.params, self.step, self.seed = situation, situation.params, step, seed
        self._solves = solves
        self.grids = [
            RoleGrid(situation, role, sampling, step, child(seed, role), even_step, purpose)
            for role, sampling in enumerate(samplings)
        ]
        self.remarks: list[Remark] = []
        self.has_estimated = False
        self._kept: dict[Hashable, tuple[Any, list[Remark]]] = {}

    def grid_of(self, call: PolicyCall) -> int:
        return [own.role for own in self.situation.roles].index(call.role)

    @cached_property
    def desired(self) -> Policy:
        return ByRole(grid.choice.desired for grid in self.grids)

    @cached_property
    def uniform(self) -> Policy:
        return ByRole(grid.choice.uniform for grid in self.grids)

    def following(self, rule: Callable[..., Any]) -> Policy:
        return self.kept(rule, lambda: ByRole(grid.following(rule) for grid in self.grids))

    def tables(self, policy: Policy) -> TablesFor:
        @cache
        def table_for(call: PolicyCall) -> Floats:
            role = self.grid_of(call)
            return self.grids[role].table(policy[role], call.layout)

        return table_for

    def utilities(
        self,
        policy: Policy,
        *,
        params: Mapping[str, ArrayLike] | None = None,
        transform: Transform | None = None,
        strength: ArrayLike = 0.0,
    ) -> Worth:
        beliefs = Beliefs(self.situation, params, transform, strength)
        try:
            return self._utilities(policy, beliefs)
        except ModelError as error:
            if not params:
                raise
            raise ModelError(
                f"{error} This is in the game as a strategic agent believes it to be, with the "
                f"parameters {Params(params)!r}."
            ) from None

    def _utilities(self, policy: Policy, beliefs: Beliefs) -> Worth:
        if self.situation.exact:
            return self.situation.exact_under(beliefs)(policy)
        self.situation.require_alike_under(beliefs)
        self._place_actions()
        rivals = self._rivals(policy)
        return ByRole(grid.utilities(beliefs, rivals, grid.choice) for grid in self.grids)

    def _rivals(self, policy: Policy) -> Rivals:
        atoms = tuple(filter(None, map(RoleGrid.atoms, self.grids, policy, strict=True)))
        name = b"" if policy is self.desired else b"".join(own.places.tobytes() for own in atoms)
        return Rivals(self.tables(policy), name, atoms)

    def _place_actions(self) -> None:
        if not self.has_estimated:
            reach = np.concatenate([own.reach for own in self.grids])
            uniform = Rivals(self.tables(self.uniform), "uniform")
            for grid in self.grids:
                grid.place_actions(self._rivals(self.desired), uniform, reach)
        self.has_estimated = True

    def logit(self, utilities: Worth, temperature: float) -> Policy:
        self._doubt_rare_outcomes(utilities, temperature)
        pairs = zip(self.grids, utilities, strict=True)
        return ByRole(grid.choice.logit(own, temperature) for grid, own in pairs)

    def best_response(self, utilities: Worth) -> Policy:
        return self._best_among([grid.choice for grid in self.grids], utilities)

    def best_response_to(self, policy: Policy) -> Policy:
        if self.situation.exact:
            return self.best_response(self.utilities(policy))
        self._place_actions()
        beliefs, rivals = Beliefs(self.situation, None, None, 0.0), self._rivals(policy)
        choices = [grid.choice_against(rivals) for grid in self.grids]
        pairs = zip(self.grids, choices, strict=True)
        return self._best_among(
            choices, ByRole(grid.utilities(beliefs, rivals, own) for grid, own in pairs)
        )

    def _best_among(self, choices: list[FiniteChoice | IntervalChoice], utilities: Worth) -> Policy:
        self._doubt_rare_outcomes(utilities, 0.0)
        pairs = [*zip(choices, utilities, strict=True)]
        for choice, own in pairs:
            by_noise = own.tied & (own.shortfalls[0] > 2 * own.rounding.max(1, keepdims=True))
            if isinstance(choice, FiniteChoice) and not choice.flagged and by_noise.any():
                self.remarks.append(Remark(TIES))
        return ByRole(choice.best_response(own) for choice, own in pairs)

    def _doubt_rare_outcomes(self, utilities: Worth, temperature: float) -> None:
        """Every sample would miss them alike, so no rival would show the error."""
        if self.situation.exact:
            return
        stakes = max(temperature, *(own.shortfalls[0].max() for own in utilities))
        unseen = UNSEEN_DRAWS * max(grid.precision for grid in self.grids)
        tied = 0 if temperature else max((own.tied * own.shortfalls[1]).max() for own in utilities)
        if unseen > MOST_UNSEEN * stakes or SURE * tied > MOST_TIED * stakes:
            self.remarks.append(Remark(TOO_RARE, True))

    def logit_equilibrium(self, solve: Callable[..., Policy], gamma: float) -> Policy:
        solves = [[own for own in each if hasattr(own, "scale_at")] for each in self._solves]
        chosen: list[Any] = [solve if solve in each else next(iter(each), None) for each in solves]
        scales = tuple(own and own.scale_at(self.params) for own in chosen)
        if None in scales:
            others = [
                own.role
                for own, scale in zip(self.situation.roles, scales, strict=True)
                if not scale
            ]
            self.remarks.append(Remark(f"The logit equilibrium expects desired play of {others}."))
        try:
            branch: Branch = self.kept(
                (branch_of, scales), lambda: branch_of(Equations(self, scales))
            )
            policy, notes, doubt = branch.at(temperature := gamma / (1 - gamma))
        except NoEquilibrium:
            raise ModelError(
                f"The logit equilibrium did not converge at gamma = {gamma:.6g}. Use a larger "
                "scale=, fewer types and actions, or logit_response, which needs no fixed point."
            ) from None
        if not self.situation.exact:
            coldest = temperature * min(filter(None, scales))
            self._doubt_rare_outcomes(against_desired(self), coldest)
        self.remarks += [*map(Remark, notes), *([Remark(doubt, True, True)] if doubt else [])]
        return policy

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._kept:
            start = len(self.remarks)
            self._kept[key] = compute(), self.remarks[start:]
        found, remarks = self._kept[key]
        self.remarks += remarks
        return found

    def interpolated(self, key: Hashable, compute: Callable[[float], Worth], gamma: float) -> Worth:
        exact = self.situation.exact is not None
        return self.kept((Interpolant, key), lambda: Interpolant(compute, exact))(gamma)

    @property
    def tables_for_levels(self) -> int:
        """How many `interpolated` has made. Where utilities jump with the level, that is many."""
        kept = (found for found, _ in self._kept.values())
        return sum(own.tables_made for own in kept if isinstance(own, Interpolant))
