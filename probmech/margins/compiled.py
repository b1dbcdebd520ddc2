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
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.handler import TOO_WIDE
from probmech.engine.tracing.program import Cache, Program, Tables, abstract_trace, tracing
from probmech.engine.tracing.refusals import frozen_randomness
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, changed, keywords, name_of
from probmech.game.spaces import Listed
from probmech.guards import foreign_rng, numpy_idioms, out_of_range, precision
from probmech.margins import level_notes
from probmech.margins.base import BaseMargin, foregone, refuse_unread
from probmech.margins.fingerprint import fingerprint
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

    def _remarks(self) -> Iterable[str]:
        return ()

    def _check(self, also: Iterable[Any] = ()) -> None:
        """Find the mistakes that show without drawing. `also` may read parameters too."""
        functions = [f for part in self.parts for f in part.functions if callable(f)]
        read = {name for f in [*functions, *filter(callable, also)] for name in keywords(f)}

        self._as_made = dict(enumerate(self.parts)), self._sampling_inputs
        with foreign_rng.watching(functions):
            trace, graph = self._abstract_trace()
        self._digest = queries.digest(graph)
        numpy_idioms.refuse_mistakes(graph.jaxpr)
        self._unmoved = level_notes.unmoved(graph.jaxpr, trace)
        doubtful = bool(out_of_range.suspects(graph.jaxpr))
        self._cache.get("arithmetic", self._sampling_inputs, lambda: precision.Arithmetic(graph))
        graph = None  # see `graphs.own_copy`
        if queries.digest(self._abstract_trace()[1]) != self._digest:
            raise frozen_randomness()
        solvers = [agent.solve for agent, _ in trace.policies.values()]
        refuse_unread(self.params, read.union(trace.read, *map(keywords, solvers)))
        self._has_policies = bool(solvers)
        spans = self.constraints.high - self.constraints.low
        if self._arithmetic.needs_64_bits(self._sampling_inputs):
            precision.Arithmetic(self._abstract_trace(x64=True)[1]).refuse_overflow(
                self._sampling_inputs
            )
        if doubtful:
            out_of_range.refuse_harmful(self.plan(), spans)

    def _abstract_trace(self, made: Any = None, x64: bool = False) -> tuple[TraceState, Any]:
        parts, inputs = made or self._as_made
        with tracing(x64):
            return abstract_trace(
                lambda trace, *x: (_run_parts(parts, trace, *x), trace.checks), inputs, False
            )

    @property
    def _arithmetic(self) -> precision.Arithmetic:
        now = dict(enumerate(self.parts)), self._sampling_inputs
        return self._cache.get(
            "arithmetic", now[1], lambda: precision.Arithmetic(self._abstract_trace(now)[1])
        )

    @cached_property
    def _wide(self) -> bool:
        inputs = self._sampling_inputs
        return precision.are_extreme(inputs) or self._arithmetic.needs_64_bits(inputs)

    def _refuse_changes(self) -> None:
        """Sampling and enumeration are traced on first use, and must see one and the same model."""
        if queries.digest(self._abstract_trace()[1]) != self._digest:
            raise ModelError(
                "A variable that the model reads has changed since this margin was made. Make the "
                "margin again, or pass the value through params. In a loop, bind it with "
                "functools.partial."
            )

    def _inputs(self, params: Params, exact: bool) -> list[Any]:
        inputs = [
            part.inputs(self._own_params(params, number), exact)
            for number, part in enumerate(self.parts)
        ]
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Listed) else x, inputs)

    def _policies_at(self, params: Params) -> list[Policies | None]:
        return [
            part.policies(self._own_params(params, number), number) if self._has_policies else None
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
        mistakes = *foregone(self.constraints), *self._irrationality, *self._unmoved
        solved = [note for policies in self._policies if policies for note in policies.notes]
        return (*mistakes, *self._remarks(), *dict.fromkeys(solved))

    @cached_property
    def _irrationality(self) -> tuple[str, ...]:
        part, params = self.parts[0], self._own_params(self.params, 0)
        # A policy is solved only at the levels that were asked about.
        if self._has_policies or not isinstance(part, Played):
            return ()
        return level_notes.at_zero(part.game, part.agent, params, self._cache, self._wide)

    def _settings(self) -> dict[str, str]:
        part = self.parts[0]
        return {"agent": name_of(part.agent)} if isinstance(part, Played) else {}

    def fingerprint(self) -> str:
        program = self.plan().kernel.program
        on_host = [agent.solve for agent, _ in program.policies.values()]
        if queries.has_primitive(program.jaxpr, "callback"):
            on_host += [f for part in self.parts for f in part.functions]
        facts = self.constraints, self.offset, self.plan().inputs
        return fingerprint(program.digest, facts, on_host)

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
        x64 = bool(jax.enable_x64.value) or self._wide

        def build() -> Kernel:
            self._refuse_changes()
            return Kernel(Program(self.model, inputs, exact=False, x64=x64), inputs, self.weighted)

        return self._cache.get(("kernel", x64), inputs, build)

    # Enumeration

    def _enumerators(self, inputs: Sequence[Any]) -> list[Enumerator]:
        def build() -> list[Enumerator] | str:
            try:
                programs = [
                    Program(partial(_run_parts, {n: part}), [own], exact=True, x64=True)
                    for n, (part, own) in enumerate(zip(self.parts, inputs, strict=True))
                ]
                self._refuse_changes()
                return [Enumerator(program) for program in programs]
            except NotEnumerable as reason:
                return str(reason)
            except ModelError as error:
                if not isinstance(error.__cause__, TypeError):
                    raise
                # It was traced with 32 bits when it was made, so it asks for float32 or int32.
                return f"The model does not run in 64 bits. {error}\n"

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
