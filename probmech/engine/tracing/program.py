"""A model traced once into a pure function of its level, its inputs and its noise."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import HEAVY, Compiled, compile_once, unshared
from probmech.engine.tracing.handler import MAX_STATES
from probmech.engine.tracing.refusals import refuse_fixed_keys
from probmech.engine.tracing.trace_state import (
    Check,
    NoiseRequest,
    Rule,
    Slot,
    TraceState,
    unnumbered,
)
from probmech.engine.vectorize import batch_last
from probmech.engine.vectorize.interpreter import Interpreter
from probmech.engine.vectorize.reductions import REPLACEMENTS
from probmech.protocol import ModelError, NotEnumerable

Model = Callable[[TraceState, Array, Any], Any]  # (run, gamma, inputs) -> a tree of arrays
Tables = Mapping[Slot, Any]  # the solved policies of one level
Built = TypeVar("Built")

_TRACING = threading.RLock()  # NumPyro has one handler stack for all threads


class Output(NamedTuple):
    result: Any
    probability: Array
    checks: dict[Rule, Check]
    failed: Array
    masks: list[Array]  # `failed` in pieces, for when NumPy can search them
    log_probability: Array  # accurate where `probability` underflows; -inf if impossible


@contextmanager
def tracing(x64: bool = True) -> Iterator[None]:
    """NumPyro's own checks are off, because `laws.requirements` replaces them."""
    with _TRACING, jax.enable_x64(x64), numpyro.validation_enabled(False):
        yield


def abstract_trace(model: Model, inputs: Any, exact: bool) -> tuple[TraceState, Any]:
    """Trace `model` without noise, to learn what it needs. Call this under `tracing`."""
    trace = TraceState(exact)
    failures: list[ModelError] = []

    # JAX never frees a trace that ends in an exception, and so `graphs.own_copy` could not help.
    def guarded(gamma: Array, inputs: Any) -> Any:
        try:
            return model(trace, gamma, inputs)
        except NotEnumerable as reason:
            failures.append(reason.with_traceback(None))
        except ModelError as mistake:
            failures.append(mistake)

    graph = jax.make_jaxpr(guarded)(0.0, unshared(inputs))
    if failures:
        raise failures.pop()
    return trace, graph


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

    The user's functions run only here. Compiling maps the traced graph, not their Python.
    """

    def __init__(self, model: Model, inputs: Any, *, exact: bool, x64: bool = True) -> None:
        """`x64` is off only for a program that runs inside a user's own 32-bit trace."""
        self.x64 = x64
        with tracing(x64):
            trace, _ = abstract_trace(model, inputs, exact)
            # Blocks stratify the first rows best, so those go to the noise that matters most.
            self.requests = sorted(
                trace.requests,
                key=lambda request: (request.path[-1][0] == "_", math.prod(request.shape) > 32),
            )
            self.bases = radices(self.requests) if exact else []
            self.rows = sum(math.prod(request.shape) for request in self.requests)
            self.policies = trace.policies
            self.tables = {slot: np.zeros(shape) for slot, (_, shape) in trace.policies.items()}

            def draw(gamma: Array, tables: Tables, inputs: Any, noise: Array) -> Output:
                trace = TraceState(exact, split(self.requests, noise), tables)
                result, checks = model(trace, gamma, inputs), trace.checks
                probability, log = map(jnp.asarray, (trace.probability, trace.log_probability))
                return Output(result, probability, checks, any_failed(checks), _masks(checks), log)

            noise = np.zeros(self.rows, int if exact else np.uint32)
            closed, self.shapes = jax.make_jaxpr(draw, return_shape=True)(
                *unshared((np.float64(0), self.tables, inputs, noise))
            )
        self.closed = queries.with_own_constants(closed)
        # Estimates of work go by this, and few callers use the last output, the logarithm.
        self.jaxpr = queries.pruned(self.closed.jaxpr, self.closed.jaxpr.outvars[:-1])
        self.single_precision = queries.has_single_precision(closed)
        refuse_fixed_keys(self.closed.jaxpr, self.jaxpr.invars[-1])

    def __call__(self, gamma: Any, tables: Tables, inputs: Any, noise: Any) -> Output:
        # The replacements have no derivatives, which `action_probs` needs.
        flat = Interpreter(self.closed, {})(*jax.tree.leaves((gamma, tables, inputs, noise)))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), flat)

    def across(self, gammas: Array, tables: Tables, inputs: Any, noise: Array) -> Output:
        """Many runs, along the last axis of `gammas` and `noise`. See `batch_last`."""
        shared = map(batch_last.unbatched, jax.tree.leaves((tables, inputs)))
        flat = Interpreter(self.closed, REPLACEMENTS).across(gammas, *shared, noise)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), flat)

    @cached_property
    def digest(self) -> str:
        return queries.digest(self.closed)

    def compile(
        self, purpose: str, kernel: Callable[..., Any], *examples: Any, options: Any = HEAVY
    ) -> Compiled:
        """Compile `kernel`, which must be determined by this program and its `purpose`.

        Equal programs share one compilation, whichever margin they came from.
        """
        with _TRACING, jax.enable_x64(self.x64):
            layout = jax.tree.structure((examples, self.shapes.result, [*self.shapes.checks]))
            sizes = [np.shape(leaf) for leaf in jax.tree.leaves(examples)]
            key = f"{purpose} {self.x64} {self.digest} {layout} {sizes}"
            # The graph does not say what a callback does.
            afresh = queries.has_primitive(self.jaxpr, "callback")
            return compile_once(key, kernel, examples, options, afresh=afresh)

    def explain(self, gamma: float, tables: Tables, inputs: Any, noise: Any) -> ModelError:
        """The error for a draw that is known to be at fault."""
        with jax.enable_x64(self.x64):
            checks = jax.jit(self)(*unshared((np.float64(gamma), tables, inputs, noise))).checks
        return first_failure(checks, gamma) or ModelError(
            f"At gamma = {gamma:g} a draw is at the very edge of its bounds or its space. "
            "Widen them a little."
        )


def any_failed(checks: Mapping[Rule, Check]) -> Array:
    found = jnp.zeros((), bool)
    for check in checks.values():
        found |= check.broken.any()
    return found


def _masks(checks: Mapping[Rule, Check]) -> list[Array]:
    """XLA is slow to search along several axes, so masks that have them are left whole."""
    whole = {rule for rule, check in checks.items() if sum(n > 1 for n in check.broken.shape) > 1}
    rest = any_failed({rule: check for rule, check in checks.items() if rule not in whole})
    return [rest, *(checks[rule].broken for rule in sorted(whole))]


def first_failure(checks: Mapping[Rule, Check], gamma: Any) -> ModelError | None:
    """The earliest broken rule, since later ones may be its consequences."""
    for rule, (broken, value) in sorted(checks.items()):
        if np.any(broken):
            quoted = f"{float(np.asarray(value)[np.asarray(broken)][0]):.7g}"
            text = unnumbered(rule).replace("{value}", f"{quoted} at gamma = {gamma:g}")
            return ModelError(text)
    return None


class Cache:
    """What has been built for one declaration. Copies share it; pickling empties it."""

    def __init__(self) -> None:
        self._built: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    def get(self, purpose: Any, inputs: Any, build: Callable[[], Built]) -> Built:
        """The result of `build`, made once for each purpose and each shape and type of inputs."""
        leaves, layout = jax.tree.flatten(inputs)
        key = purpose, layout, *((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)
        if key not in self._built:
            with _TRACING:
                if key not in self._built:
                    self._built[key] = build()
        return self._built[key]
