"""A model traced once into a pure function of its level, its inputs and its noise."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike

from probmech.core.free_variables import Snapshot
from probmech.engine.jaxpr import queries, suspects
from probmech.engine.jaxpr.dependence import Dependence
from probmech.engine.jaxpr.structure import PyTree, with_own_constants
from probmech.engine.jaxpr.widening import needed_widths, widened
from probmech.engine.tracing.compile_cache import (
    HEAVY,
    LIGHT,
    Compiled,
    Options,
    compile_once,
    unshared,
)
from probmech.engine.tracing.context import forget_helpers_of, forget_traces, locked
from probmech.engine.tracing.context import tracing as tracing
from probmech.engine.tracing.handler import MAX_STATES
from probmech.engine.tracing.output import Output as Output
from probmech.engine.tracing.output import any_failed as any_failed
from probmech.engine.tracing.output import first_failure as first_failure
from probmech.engine.tracing.refusals import MAX_WIDTH, refuse_effects, refuse_fixed_keys, too_wide
from probmech.engine.tracing.suspect_checks import Traced, deciding, screening
from probmech.engine.tracing.trace_state import NoiseRequest, Slot, TraceState
from probmech.engine.vectorize import batch_last
from probmech.engine.vectorize.interpreter import Interpreter
from probmech.engine.vectorize.reductions import REPLACEMENTS
from probmech.protocol import ModelError, NotEnumerable

Model = Callable[[TraceState, Array, PyTree], PyTree]  # (trace, gamma, inputs) -> a tree of arrays
Tables = Mapping[Slot, Any]  # NumPy's or JAX's arrays: the solved policies of one level

# The program whose kernel is being traced for `Screened`, if any.
_SCREENING: ContextVar[Program | None] = ContextVar("screening", default=None)


def trace_abstractly(
    model: Model, inputs: PyTree, exact: bool
) -> tuple[TraceState, ClosedJaxpr, Dependence]:
    """Trace `model` without noise, to learn what it needs. Call this under `tracing`."""
    trace = TraceState(exact)
    failures: list[ModelError] = []

    # JAX never frees a trace that ends in an exception, nor the user's arrays in it.
    def guarded(gamma: Array, inputs: PyTree) -> PyTree:
        try:
            return model(trace, gamma, inputs)
        except NotEnumerable as reason:
            failures.append(reason.with_traceback(None))
        except ModelError as mistake:
            failures.append(mistake)

    closed, results = jax.make_jaxpr(guarded, return_shape=True)(0.0, unshared(inputs))
    if failures:
        forget_traces()
        raise failures.pop()
    forget_helpers_of(closed.jaxpr)
    return trace, closed, Dependence(closed, (0.0, inputs), results)


def abstract_trace(model: Model, inputs: PyTree, exact: bool) -> tuple[TraceState, ClosedJaxpr]:
    """As `trace_abstractly`, less the dependence."""
    return trace_abstractly(model, inputs, exact)[:2]


def dependence_of(model: Model, inputs: PyTree) -> Dependence:
    """How the results of a sampled `model` depend on the arguments (gamma, inputs)."""
    with tracing():
        return trace_abstractly(model, inputs, exact=False)[2]


def split(requests: Sequence[NoiseRequest], noise: Array) -> dict[NoiseRequest, Array]:
    """Share out a vector of noise among `requests`."""
    ends = np.cumsum([0, *(math.prod(request.shape) for request in requests)])
    return {
        request: noise[start:end].reshape(request.shape)
        for request, start, end in zip(requests, ends, ends[1:], strict=False)
    }


def radices(requests: Sequence[NoiseRequest]) -> list[int]:
    """The number of values of each digit of a state."""
    if sum(math.prod(request.shape) * math.log(request.radix) for request in requests) > math.log(
        MAX_STATES
    ):
        raise NotEnumerable(f"The model has more than {MAX_STATES:.0e} states.")
    return [request.radix for request in requests for _ in range(math.prod(request.shape))]


def digits(states: Array, bases: Sequence[int]) -> Array:
    """The noise of each numbered state, one a column."""
    places = np.cumprod([1, *bases])[:-1, None]
    return states // places % np.array(bases, int)[:, None]


class Program:
    """One draw, or one state, of a model: `program(gamma, tables, inputs, noise)`.

    The user's functions run only here. Compiling maps the jaxpr, not their Python.
    """

    def __init__(self, model: Model, inputs: PyTree, *, exact: bool, x64: bool = True) -> None:
        """`x64` is off only for a program that runs inside a user's own 32-bit trace."""
        self.x64 = x64
        with tracing(x64):
            trace, _ = abstract_trace(model, inputs, exact)
            # Blocks stratify the first rows best, so those go to the noise that matters most: not
            # to large arrays, nor to tags that a sampler has marked as minor with a leading "_".
            self.requests = sorted(
                trace.requests,
                key=lambda request: (request.path[-1][0] == "_", math.prod(request.shape) > 32),
            )
            self.bases = radices(self.requests) if exact else []
            self.rows = sum(math.prod(request.shape) for request in self.requests)
            self.policies = trace.policies
            self.tables = {slot: np.zeros(shape) for slot, (_, shape) in trace.policies.items()}

            self._refuse_width(self.rows, exact)

            def draw(gamma: Array, tables: Tables, inputs: PyTree, noise: Array) -> Output:
                trace = TraceState(exact, split(self.requests, noise), tables)
                result = model(trace, gamma, inputs)
                return Output.of(result, trace.probability, trace.log_probability, trace.checks)

            noise = jax.ShapeDtypeStruct((self.rows,), jnp.result_type(int if exact else np.uint32))
            closed, shapes = jax.make_jaxpr(draw, return_shape=True)(
                *unshared((np.float64(0), self.tables, inputs, noise))
            )
        with jax.enable_x64(x64):
            self.as_traced = Traced(with_own_constants(closed), shapes)
            refuse_fixed_keys(closed)
            refuse_effects(closed)
            callbacks = queries.callbacks(closed.jaxpr)
            self._guard = partial(Snapshot(callbacks).running, callbacks) if callbacks else None
            self._widths = needed_widths(closed) if x64 else None
            self.suspects = suspects.find(closed, jax.tree.leaves((0, self.tables, inputs, 0)))
            watched = screening(self.as_traced, self.suspects) if self.suspects else self.as_traced
            (self.closed, self.shapes), self.single_precision = self._widened(watched)
        # For estimates of work. Few callers use the last output, the state's log probability.
        self.jaxpr = queries.pruned(self.closed.jaxpr, self.closed.jaxpr.outvars[:-1])
        # How the `Output` depends on the arguments (gamma, tables, inputs, noise).
        self.dependence = Dependence(self.closed, (0, self.tables, inputs, 0), self.shapes)
        self._refuse_width(queries.widest(self.jaxpr), exact)

    @staticmethod
    def _refuse_width(numbers: int, exact: bool) -> None:
        if numbers > MAX_WIDTH:
            raise (NotEnumerable if exact else ModelError)(too_wide(numbers))

    def _widened(self, traced: Traced) -> tuple[Traced, bool]:
        if self._widths is None:
            return traced, not self.x64
        closed, rounded = widened(traced.closed, self._widths)
        leaves = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.out_avals]
        return Traced(
            closed, jax.tree.unflatten(jax.tree.structure(traced.shapes), leaves)
        ), rounded

    def _deciding(self, one_by_one: bool) -> ClosedJaxpr:
        """The jaxpr that fails only if a made-up value matters. `one_by_one` also says which."""
        if not self.suspects:
            return self.closed
        with jax.enable_x64(self.x64):
            return self._widened(deciding(self.as_traced, self.suspects, one_by_one))[0].closed

    @cached_property
    def _thorough(self) -> ClosedJaxpr:
        return self._deciding(one_by_one=False)

    def _to_run(self) -> ClosedJaxpr:
        return self.closed if _SCREENING.get() is self else self._thorough

    def _output(self, flat: Sequence[Array]) -> Output:
        return jax.tree.unflatten(jax.tree.structure(self.shapes), flat)

    def __call__(
        self, gamma: ArrayLike, tables: Tables, inputs: PyTree, noise: ArrayLike
    ) -> Output:
        # The replacements have no derivatives, which `action_probs` needs.
        interpreter = Interpreter(self._to_run(), {})
        return self._output(interpreter(*jax.tree.leaves((gamma, tables, inputs, noise))))

    def across(self, gammas: Array, tables: Tables, inputs: PyTree, noise: Array) -> Output:
        """Many runs, along the last axis of `gammas` and `noise`. See `batch_last`."""
        shared = map(batch_last.unbatched, jax.tree.leaves((tables, inputs)))
        return self._output(
            Interpreter(self._to_run(), REPLACEMENTS).across(gammas, *shared, noise)
        )

    @cached_property
    def digest(self) -> str:
        with jax.enable_x64(self.x64):
            return queries.digest(self.closed)

    def compile(
        self,
        purpose: str,
        kernel: Callable[..., PyTree],
        *examples: PyTree,
        options: Options = HEAVY,
    ) -> Compiled:
        """Compile `kernel`, which must be determined by this program and its `purpose`.

        Equal programs share one compilation, whichever margin they came from.
        """
        with locked(), jax.enable_x64(self.x64):
            layout = jax.tree.structure((examples, self.shapes.result, [*self.shapes.checks]))
            types = [
                (np.shape(x), str(getattr(x, "dtype", type(x)))) for x in jax.tree.leaves(examples)
            ]
            key = f"{purpose} {self.x64} {self.digest} {layout} {types}"
            # A jaxpr does not say what a callback does.
            afresh = queries.has_primitive(self.jaxpr, "callback")
            compiled = compile_once(key, kernel, examples, options, afresh=afresh)
            return compiled._replace(guard=self._guard)

    def explain(self, gamma: float, tables: Tables, inputs: PyTree, noise: ArrayLike) -> ModelError:
        """The error for a draw that is known to fail a check."""
        arguments = jax.tree.leaves((np.float64(gamma), tables, inputs, noise))
        interpreter = Interpreter(self._deciding(one_by_one=True), {})
        flat = self.compile("one draw", interpreter, *arguments, options=LIGHT)(*arguments)
        return first_failure(self._output(flat).checks, gamma) or ModelError(
            f"At gamma = {gamma:g} a draw is at the very edge of its bounds or its space. "
            "Widen them a little."
        )


class Screened:
    """A kernel of a program, compiled so that its suspects cost next to nothing.

    At first a draw fails if JAX made up any value in it. After a failure, call `look_closer`. If
    that returns True, run the draws again: they now fail only if the value mattered.
    """

    def __init__(
        self,
        program: Program,
        purpose: str,
        kernel: Callable[..., PyTree],
        *examples: PyTree,
        options: Options = HEAVY,
    ) -> None:
        self._compile = lambda stage: program.compile(
            purpose + stage, lambda *args: kernel(*args), *examples, options=options
        )
        self._is_final = not program.suspects
        token = _SCREENING.set(program)
        try:
            self.compiled = self._compile(", screening")
        finally:
            _SCREENING.reset(token)

    def look_closer(self, failed: Compiled) -> bool:
        """Whether there is a more careful compilation than the one that `failed`."""
        if not self._is_final:
            self.compiled, self._is_final = self._compile(""), True
        return self.compiled is not failed

    def run(self, failed: Callable[[PyTree], bool], *args: PyTree) -> PyTree:
        """The kernel's results. If `failed` is true of them, a check has truly failed."""
        compiled = self.compiled
        results = compiled(*args)
        return self.compiled(*args) if failed(results) and self.look_closer(compiled) else results


class Cache:
    """What has been built for one declaration. Copies share it; pickling empties it."""

    def __init__(self) -> None:
        self._built: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Cache, ()

    def get[Built](self, purpose: Hashable, inputs: PyTree, build: Callable[[], Built]) -> Built:
        """The result of `build`, made once for each purpose and each shape and type of inputs.

        An infinite input gets a build of its own, which watches for the NaN that it may give.
        """
        leaves, layout = jax.tree.flatten(inputs)
        kinds = ((np.shape(x), np.result_type(x), suspects.is_not_finite(x)) for x in leaves)
        key = purpose, layout, *kinds
        if key not in self._built:
            with locked():
                if key not in self._built:
                    self._built[key] = build()
        return self._built[key]
