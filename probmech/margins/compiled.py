"""Margins that are declared in NumPyro: sums of traced parts, plus a constant."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax import Array

from probmech.engine.execution.enumeration import (
    LEVELS_PER_CALL,
    QUICK_COST,
    Enumeration,
    Enumerator,
    Summand,
    stack,
)
from probmech.engine.execution.kernel import Kernel
from probmech.engine.execution.sampler import BatchSampler, Plan
from probmech.engine.tracing.handler import TOO_WIDE
from probmech.engine.tracing.program import Cache, Program, Tables
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, changed
from probmech.game.spaces import Listed
from probmech.margins import level_notes
from probmech.margins.base import BaseMargin, foregone
from probmech.margins.fingerprint import of_program
from probmech.margins.vetting import vet
from probmech.play.steps import agent_name
from probmech.policies.solve import Policies
from probmech.protocol import Constraints, Mask, ModelError, NotEnumerable


class Part(Protocol):
    """One summand of a margin."""

    @property
    def functions(self) -> Iterable[Any]:
        """Everything of the user's that may ask for a parameter."""

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        """The arrays that a run needs, with "params" and "bounds" among them."""

    def __call__(
        self, trace: TraceState, gamma: Array, params: Params, inputs: Any
    ) -> list[Term]: ...

    def policies(self, params: Params, number: int) -> Policies | None: ...


@runtime_checkable
class Played(Protocol):
    """A part in which agents play a game."""

    @property
    def game(self) -> Game: ...

    @property
    def agent(self) -> Any: ...


class Listing(NamedTuple):
    constraints: Constraints
    columns: np.ndarray  # which of the computed values are constraints


def _run_parts(
    parts: Mapping[int, Part], trace: TraceState, gamma: Array, inputs: Any
) -> list[Term]:
    terms = []
    for (trace.part, part), own in zip(parts.items(), inputs, strict=True):
        params = Params(own["params"])
        terms += part(trace, gamma, params, own)
        trace.read |= params.read
    return terms


class CompiledMargin(BaseMargin):
    weighted = False

    def __init__(self, parts: Sequence[Part], params: Params) -> None:
        self.parts, self.params, self._cache = tuple(parts), params, Cache()

    @abstractmethod
    def _list(self) -> Listing: ...

    def _offset(self, params: Params) -> float:
        """What is added to every value, in float64 on the host."""
        return 0.0

    def _own_params(self, params: Params, number: int) -> Params:
        return params

    def _validate(self, params: Params) -> None:
        """Refuse parameters at which what was declared of the model is false."""

    def _remarks(self) -> Iterable[str]:
        return ()

    def _check(self, also: Iterable[Any] = ()) -> None:
        """Find the mistakes that show without drawing. `also` may read parameters too."""
        functions = [*(f for part in self.parts for f in part.functions), *also]
        model = partial(_run_parts, dict(enumerate(self.parts)))
        self._vetted = vet(model, self._sampling_inputs, filter(callable, functions), self.params)
        self._vetted.try_out(self.plan, self.constraints)

    def _inputs(self, params: Params, exact: bool) -> list[Any]:
        inputs = [
            part.inputs(self._own_params(params, number), exact)
            for number, part in enumerate(self.parts)
        ]
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Listed) else x, inputs)

    def _policies_at(self, params: Params) -> list[Policies | None]:
        return [
            part.policies(self._own_params(params, number), number)
            if self._vetted.has_policies
            else None
            for number, part in enumerate(self.parts)
        ]

    @cached_property
    def _sampling_inputs(self) -> list[Any]:
        return self._inputs(self.params, exact=False)

    @cached_property
    def _policies(self) -> list[Policies | None]:
        return self._policies_at(self.params)

    @cached_property
    def _listing(self) -> Listing:
        return self._list()

    @property
    def constraints(self) -> Constraints:
        return self._listing.constraints

    @property
    def notes(self) -> tuple[str, ...]:
        mistakes = *foregone(self.constraints), *self._irrationality, *self._vetted.notes
        solved = [note for policies in self._policies if policies for note in policies.notes]
        return (*mistakes, *self._remarks(), *dict.fromkeys(solved))

    @cached_property
    def _irrationality(self) -> tuple[str, ...]:
        part, params = self.parts[0], self._own_params(self.params, 0)
        # A policy is solved only at the levels that were asked about.
        if self._vetted.has_policies or not isinstance(part, Played):
            return ()
        return tuple(
            note if game.role is None else f"In the role {game.role!r}: {note}"
            for game in part.game.role_games
            for note in level_notes.at_zero(
                game, part.agent, params, self._cache.get(game.role, (), Cache)
            )
        )

    def _settings(self) -> dict[str, str]:
        part = self.parts[0]
        return {"agent": agent_name(part.agent)} if isinstance(part, Played) else {}

    def fingerprint(self) -> str:
        plan = self.plan()
        functions = [f for part in self.parts for f in part.functions]
        facts = self.constraints, self.offset, plan.inputs
        return of_program(plan.kernel.program, functions, facts)

    # Sampling

    def sampler(self, seed: np.random.SeedSequence) -> BatchSampler:
        return BatchSampler(self, seed)

    @cached_property
    def offset(self) -> float:
        return np.float64(self._offset(self.params))  # a plain float would leave draws in float32

    def tables(self, level: float) -> Tables:
        return {k: v for own in self._policies if own for k, v in own.tables(level).items()}

    def plan(self) -> Plan:
        inputs = self._sampling_inputs
        return Plan(self._kernel(inputs), inputs, self._listing.columns)

    def narrower_plan(self, wanted: Mask, current: Plan) -> Plan:
        """A plan for the `wanted` constraints that is much cheaper, or else `current`."""
        return current

    def model(self, trace: TraceState, gamma: Array, inputs: Any) -> list[Term]:
        return _run_parts(dict(enumerate(self.parts)), trace, gamma, inputs)

    def cases(self) -> Sequence[np.ndarray]:
        """The (agent, type, deviation) of each constraint, or one case that serves them all."""
        return [np.zeros(3, int)]

    def _kernel(self, inputs: Any) -> Kernel:
        def build() -> Kernel:
            self._vetted.refuse_changes()
            return Kernel(Program(self.model, inputs, exact=False), inputs, self.weighted)

        return self._cache.get("kernel", inputs, build)

    # Enumeration

    def _enumerators(self, inputs: Sequence[Any]) -> list[Enumerator]:
        def build() -> list[Enumerator] | str:
            try:
                programs = [
                    Program(partial(_run_parts, {n: part}), [own], exact=True)
                    for n, (part, own) in enumerate(zip(self.parts, inputs, strict=True))
                ]
                self._vetted.refuse_changes()
                return [Enumerator(program) for program in programs]
            except NotEnumerable as reason:
                return str(reason)

        found = self._cache.get("enumerators", inputs, build)
        if isinstance(found, str):
            raise NotEnumerable(f"{found} It cannot be enumerated; use method='betting' or 'auto'.")
        return found

    @property
    def small(self) -> bool:
        try:
            enumerators = self._enumerators(self._inputs(self.params, exact=True))
        except NotEnumerable:
            return False
        quick = sum(enumerator.cost for enumerator in enumerators) <= QUICK_COST
        guessed = any(TOO_WIDE in rule for own in enumerators for rule in own.program.shapes.checks)
        return quick and (not guessed or self._lists_every_value())

    def _lists_every_value(self) -> bool:
        try:
            self.expectation().means(np.zeros(1, int), np.linspace(0, 1, LEVELS_PER_CALL)[None])
        except ModelError:
            return False  # sampling finds any fault that is the model's own
        return True

    def expectation(self, settings: Sequence[Mapping[str, Any]] | None = None) -> Enumeration:
        every = [changed(self.params, own) for own in settings] if settings else [self.params]
        for params in every if settings else ():
            self._validate(params)
        inputs = stack([self._inputs(params, exact=True) for params in every])
        policies = [self._policies_at(p) for p in every] if settings else [self._policies]

        def tables(number: int, setting: int, level: float) -> Tables:
            own = policies[setting][number]
            return own.tables(level) if own else {}

        enumerators = self._enumerators(jax.tree.map(lambda leaf: leaf[0], inputs))
        summands = [
            Summand(enumerator, [own], partial(tables, number))
            for number, (enumerator, own) in enumerate(zip(enumerators, inputs, strict=True))
        ]
        offsets = np.array([[self._offset(params)] for params in every], float)
        spans: Any = sum(
            abs(np.array(own["bounds"])).max(0).reshape(len(every), -1) for own in inputs
        )
        columns = slice(None) if settings else self._listing.columns
        return Enumeration(summands, offsets, spans, columns)
