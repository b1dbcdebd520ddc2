"""Margins that are declared in NumPyro: sums of traced parts, plus a constant."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from probmech.agents.adversary import worst_case
from probmech.engine.execution.enumeration import stack
from probmech.engine.execution.kernel import Kernel
from probmech.engine.execution.sampler import BatchSampler, Plan
from probmech.engine.execution.state_sums import LEVELS_PER_CALL, EnumeratedMeans, Enumerator
from probmech.engine.tracing.program import Cache, Program, Tables
from probmech.engine.tracing.trace_state import Kind, Term, TraceState
from probmech.game.game import rational
from probmech.game.keywords import Params, changed
from probmech.game.spaces import Listed
from probmech.margins import level_notes
from probmech.margins.base import foregone
from probmech.margins.exact import attack
from probmech.margins.exact.counted import CountedMeans, Counter
from probmech.margins.exact.means import INSTANT_COST, ExactMeans, Method, Summand, choose_method
from probmech.margins.fingerprint import of_program
from probmech.margins.parts import Part, Played, declared_agent, run_parts
from probmech.margins.refinable import RefinableMargin
from probmech.margins.symmetry_hint import symmetry_hint
from probmech.margins.vetting import vet
from probmech.play.steps import OneAgent, agent_name, models_in
from probmech.protocol import Attack, Constraints, Floats, Mask, ModelError, NotEnumerable
from probmech.tables.payoff_table import Group

# Numbers that a trial of betting computes, for each that enumeration would. Draws compute theirs
# about 12 times faster, so the trial takes a quarter of enumeration's time.
TRIAL_WORK = 3


class Listing(NamedTuple):
    constraints: Constraints
    columns: np.ndarray  # which of the computed values are constraints


class CompiledMargin(RefinableMargin):
    weighted = False
    _planned_for: tuple[Params, ...] = ()

    def __init__(self, parts: Sequence[Part], params: Params) -> None:
        self.parts, self.params, self.cache = tuple(parts), params, Cache()

    @abstractmethod
    def _list(self) -> Listing: ...

    def offset_at(self, params: Params) -> float:
        """What is added to every value, in float64."""
        return 0.0

    def _validate(self, params: Params) -> None:
        """Refuse parameters at which what was declared of the model is false."""

    def _remarks(self) -> Iterable[str]:
        return ()

    def _check(self, also: Iterable[Any] = ()) -> None:
        """Find the mistakes that show without drawing. `also` may read parameters too."""
        functions = [*(f for part in self.parts for f in part.functions), *also]
        model = partial(run_parts, dict(enumerate(self.parts)))
        self.vetted = vet(model, self._sampling_inputs, filter(callable, functions), self.params)
        self.vetted.try_out(self.plan, self.constraints)
        if self._refusal:
            self.expectation()

    def inputs_at(self, params: Params, exact: bool) -> list[Any]:
        inputs = [
            part.inputs(self.params_of_part(params, number), exact)
            for number, part in enumerate(self.parts)
        ]
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Listed) else x, inputs)

    @cached_property
    def _sampling_inputs(self) -> list[Any]:
        return self.inputs_at(self.params, exact=False)

    @cached_property
    def listing(self) -> Listing:
        return self._list()

    @property
    def constraints(self) -> Constraints:
        return self.listing.constraints

    @property
    def notes(self) -> tuple[str, ...]:
        # Whoever chose `rational` knows that the level has no effect.
        is_meant = self.agents and all(model is rational for model in self.agents)
        unmoved = () if is_meant else self.vetted.notes
        mistakes = *foregone(self.constraints), *self._irrationality, *unmoved
        solved = [note for policies in self.policies if policies for note in policies.notes]
        return (*mistakes, *self._remarks(), *self._on_worst_cases(), *dict.fromkeys(solved))

    def _on_symmetry(self, slow: bool = False) -> Iterable[str]:
        def is_slow_to_enumerate() -> bool:
            return not self.small or self.trial_draws() > 0

        params = self.params_of_part(self.params, 0)
        return symmetry_hint(self._played[0], params, slow, is_slow_to_enumerate)

    def _on_worst_cases(self) -> Iterable[str]:
        if self.concave:
            yield (
                "Each agent is faulty with probability γ. The faulty see the world and the honest "
                "agents' actions, and do what is worst for each constraint in turn."
            )

    @cached_property
    def _irrationality(self) -> tuple[str, ...]:
        part, params = self.parts[0], self.params_of_part(self.params, 0)
        # A policy is solved only at the levels that were asked about.
        if self.vetted.has_policies or not isinstance(part, Played):
            return ()
        return tuple(
            note if game.role is None else f"In the role {game.role!r}: {note}"
            for game in part.game.role_games
            for note in level_notes.at_zero(
                game, part.agent, params, self.cache.get(game.role, (), Cache)
            )
        )

    @property
    def agents(self) -> list[OneAgent]:
        """The models that the main game's participants follow."""
        return [model for part in self._played[:1] for model in models_in(declared_agent(part))]

    def _settings(self) -> dict[str, str]:
        part = self.parts[0]
        return {"agent": agent_name(declared_agent(part))} if isinstance(part, Played) else {}

    def fingerprint(self) -> str:
        plan = self.plan()
        functions = [f for part in self.parts for f in part.functions]
        attacked = [part.faulty.roles for part in self._played if part.faulty]
        facts = self.constraints, self.offset, plan.inputs, attacked
        return of_program(plan.kernel.program, functions, facts)

    # Sampling

    def sampler(self, seed: np.random.SeedSequence) -> BatchSampler:
        self._require_sampling()
        return BatchSampler(self, seed)

    @cached_property
    def offset(self) -> float:
        return np.float64(self.offset_at(self.params))

    def plan(self) -> Plan:
        inputs = self._sampling_inputs
        return Plan(self._kernel(inputs), inputs, self.listing.columns)

    def narrower_plan(self, wanted: Mask, current: Plan) -> Plan:
        """A plan for the `wanted` constraints that is much cheaper, or else `current`."""
        return current

    def model(self, trace: TraceState, gamma: Array, inputs: Any) -> list[Term]:
        return run_parts(dict(enumerate(self.parts)), trace, gamma, inputs)

    def cases(self) -> Sequence[np.ndarray]:
        """The (agent, type, deviation) of each constraint, or one case that serves them all."""
        self._require_sampling()
        return [np.zeros(3, int)]

    def _kernel(self, inputs: Any) -> Kernel:
        def build() -> Kernel:
            self.vetted.refuse_changes()
            return Kernel(Program(self.model, inputs, exact=False), inputs, self.weighted)

        return self.cache.get("kernel", inputs, build)

    # Exact means

    def _methods(self, params: Params, patient: bool) -> list[Method]:
        vet = self.vetted.refuse_changes
        pairs = enumerate(zip(self.parts, self.inputs_at(params, exact=True), strict=True))
        return [choose_method(n, part, own, self.cache, vet, patient) for n, (part, own) in pairs]

    def programs(self) -> list[Program]:
        """The traced programs behind the exact means."""
        return [
            program
            for method in self._methods(self.params, patient=True)
            for program in (method.programs if isinstance(method, Counter) else [method.program])
        ]

    @cached_property
    def small(self) -> bool:
        if self._refusal:
            return True  # there is no other way
        if self.searches or self.estimated:
            return False
        try:
            self._methods(self.params, patient=False)
        except NotEnumerable:
            return False
        rules = (rule for program in self.programs() for rule in program.shapes.checks)
        return all(rule.kind is not Kind.TOO_WIDE for rule in rules) or self._lists_every_value()

    def _lists_every_value(self) -> bool:
        try:
            self.expectation().means(np.zeros(1, int), np.linspace(0, 1, LEVELS_PER_CALL)[None])
        except ModelError:
            return False  # sampling finds any mistake that is the model's own
        return True

    def trial_draws(self) -> int:
        methods = [] if self._refusal else self._methods(self.params, patient=True)
        cost = sum(method.cost for method in methods if isinstance(method, Enumerator))
        return 0 if cost <= INSTANT_COST else int(TRIAL_WORK * cost / self.plan().kernel.work)

    def _absent(self, every: Sequence[Params]) -> Mask | None:
        """Over (setting, value), those that would pass for failed constraints, but are none."""
        return None

    def _summands(self, every: Sequence[Params], policies: Sequence[Any]) -> list[Summand]:
        try:
            methods = self._methods(every[0], patient=True)
            if any(own.estimated for own in policies[0] if own):
                raise NotEnumerable(
                    "Strategic agents' utilities in this game can only be estimated."
                )
        except NotEnumerable as reason:
            advice = "use method='betting' or 'auto'"
            if self._refusal:
                cure = "Use fewer agents or actions, and finite sites"
                if not self._played[0].game.symmetric:
                    cure += "; and declare symmetric=True if that is so"
                advice = f"nor can the worst case be sampled. {self._refusal} {cure}"
            raise NotEnumerable(f"{reason} It cannot be enumerated; {advice}.") from None

        def tables(number: int, setting: int, level: float) -> Tables:
            own = policies[setting][number]
            return self._tables_of(own, level) if own else {}

        by_part = zip(*(self.inputs_at(params, exact=True) for params in every), strict=True)
        offsets = np.array([self.offset_at(params) for params in every], float)
        planned = self._planned_for and self.inputs_at(self._planned_for[0], exact=True)
        summands: list[Summand] = []
        for number, (method, inputs) in enumerate(zip(methods, by_part, strict=True)):
            solved, shift = partial(tables, number), offsets * (number == 0)
            if isinstance(method, Counter):
                plan = planned[number] if planned else None
                summands.append(CountedMeans(method, inputs, solved, shift, plan))
                continue
            if planned and getattr(self.parts[number], "faulty", None):
                raise NotEnumerable("An attack can be fixed only on a table of payoffs.")
            stacked = stack(inputs)
            spans = abs(np.array(stacked["bounds"])).max(0).reshape(len(every), -1)
            summands.append(EnumeratedMeans(method, [stacked], solved, shift, spans))
        return summands

    def expectation(self, settings: Sequence[Mapping[str, Any]] | None = None) -> ExactMeans:
        if not settings:
            summands = self._summands([self.params], [self.policies])
            return ExactMeans(summands, self.listing.columns, None)
        every = _of_one_type([changed(self.params, own) for own in settings])
        for params in every:
            self._validate(params)
        summands = self._summands(every, [self._policies_at(params) for params in every])
        return ExactMeans(summands, slice(None), self._absent(every))

    # Worst-case agents

    @property
    def _played(self) -> list[Played]:
        return [part for part in self.parts if isinstance(part, Played)]

    @property
    def _refusal(self) -> str:
        """Why the margin cannot be sampled, if it cannot."""
        return " ".join(part.faulty.refusal for part in self._played if part.faulty).strip()

    @property
    def can_be_sampled(self) -> bool:
        return not self._refusal

    def _require_sampling(self) -> None:
        if self._refusal:
            raise ModelError(
                f"This worst case cannot be sampled. {self._refusal} Its means are known exactly: "
                "use method='exact' or 'auto', in pb.robustness or pb.margin_curve."
            )

    @property
    def concave(self) -> bool:
        """Whether the means are minima over attacks, and so concave where payoffs are affine."""
        return any(part.faulty for part in self._played)

    @property
    def monotone(self) -> bool:
        """A faulty agent may behave, so more of them never help, unless others change too."""
        models = (
            model
            for part in self._played
            if part.level is None
            for model in models_in(declared_agent(part))
        )
        return self.concave and all(model is worst_case or model is rational for model in models)

    def tangent(self, level: float) -> Self:
        """This margin, with the attack fixed at the one that is worst at today's parameters.

        That attack is the worst in every situation, and so at every `level`.
        """
        other = copy.copy(self)
        other._planned_for = (self.params,)
        return other

    def attack(self, constraint: int, level: float) -> Attack | None:
        from probmech.margins.site_recorder import SiteRecorder  # which imports this module

        part = self.parts[0]
        if not (isinstance(part, Played) and part.faulty and level > 0):
            return None
        method = self._methods(self.params, patient=True)[0] if self.small else None
        if not isinstance(method, Counter):
            if self._refusal:
                return None
            recorder = SiteRecorder(self, np.random.SeedSequence(0))
            return attack.from_draws(recorder, part, self.cases()[constraint], self.offset, level)
        means: Any = self._summands([self.params], [self.policies])[0]
        inputs, value = self.inputs_at(self.params, exact=True)[0], self.listing.columns[constraint]

        def moving(group: Group) -> Floats:
            return means.policy(0, group, np.array([level]))[0]

        return attack.from_table(method, inputs, self.offset, value, level, moving)


def _of_one_type(settings: list[Params]) -> list[Params]:
    """One program serves all settings, so a parameter that is a float in any is one in all."""
    values = [own.copy() for own in settings]
    kinds = {name: np.result_type(*{own[name].dtype for own in values}) for name in values[0]}
    return [Params({name: own[name].astype(kinds[name]) for name in own}) for own in values]
