"""Exact expectations, by running a program on every state of its noise, in float64."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import power_of_two_below
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT
from probmech.engine.tracing.program import Output, Program, Tables, digits
from probmech.protocol import Floats, NotEnumerable

SCANNED_LEVELS = 1025
LEVELS_PER_CALL = 64
QUICK_COST, MAX_COST = 4e10, 1e12  # numbers computed in a whole scan: seconds, and minutes
CALL_WIDTH = 2**20
LIGHT_WORK = 1e6  # in one call


class Moments(NamedTuple):
    """Sums over the states, for one term. Each is (settings, levels, *the term's shape)."""

    total: Any  # of chance * weight * value
    size: Any  # the same of |value|, which tells how large rounding errors can be
    mass: Any  # of chance * weight


def _at_states(program: Program, gamma: Any, tables: Tables, inputs: Any, states: Array) -> Output:
    """What `program` gives in each numbered state, along a last axis."""
    noise = jnp.asarray(digits(states, program.bases))
    output = program.across(jnp.reshape(gamma, 1), tables, inputs, noise)
    return jax.tree.map(
        lambda x, like: jnp.broadcast_to(x, (*like.shape, len(states))), output, program.shapes
    )


def at_every_state(program: Program, gamma: Any, tables: Tables, inputs: Any) -> Output:
    """As `_at_states` for all states, along a first axis. It is slower, but has derivatives."""
    noise = digits(jnp.arange(math.prod(program.bases)), program.bases)
    return jax.vmap(lambda state: program(gamma, tables, inputs, state), 1)(noise)


def _explain(program: Program, gamma: float, tables: Tables, inputs: Any, states: Any) -> NoReturn:
    def failed(*args: Any) -> Array:
        return _at_states(program, *args).failed

    arguments = np.float64(gamma), tables, inputs, states
    first = program.compile("faulty states", failed, *arguments, options=LIGHT)(*arguments).argmax()
    raise program.explain(gamma, tables, inputs, digits(states[first, None], program.bases)[:, 0])


def every_state(program: Program, inputs: Any, checked: bool) -> Callable[[Any], Any]:
    """Compile a function of the inputs that gives each state's result and chance, at level 0."""
    states = np.arange(math.prod(program.bases))

    def kernel(inputs: Any) -> Any:
        output = _at_states(program, 0.0, {}, inputs, jnp.arange(len(states)))
        return output.result, output.probability, output.failed.any() & checked

    options = LIGHT if len(states) * queries.work(program.jaxpr) < LIGHT_WORK else HEAVY
    compiled = program.compile(f"every state {checked}", kernel, inputs, options=options)

    def call(inputs: Any) -> Any:
        result, probability, failed = compiled(inputs)
        if failed:
            _explain(program, 0.0, {}, inputs, states)
        return result, probability

    return call


class Enumerator:
    """Sums over all states of a program that returns `Term`s."""

    def __init__(self, program: Program) -> None:
        self.program, levels = program, LEVELS_PER_CALL
        self.states = math.prod(program.bases)
        jaxpr = program.jaxpr
        # What does not depend on the level is computed once for all the levels of a call.
        by_state = queries.reached(jaxpr, jaxpr.invars[-1:])
        varying = by_state & queries.reached(jaxpr, jaxpr.invars[: 1 + len(program.tables)])
        outputs = sum(math.prod(term.value.shape) for term in program.shapes.result)
        per_level = (
            queries.work(jaxpr, varying) + outputs / 4 + queries.work(jaxpr, by_state) / levels
        )
        self.cost = (self.states * per_level + queries.work(jaxpr)) * SCANNED_LEVELS
        if self.cost > MAX_COST:
            raise NotEnumerable(f"The model's {self.states:,} states would take too long.")
        self._width = max(queries.widest(jaxpr, varying) * levels, queries.widest(jaxpr, by_state))
        # A constant that was made in float32 carries its rounding into the means.
        self.rounding = 1.5e-7 if program.single_precision else 1e-12
        self._compiled: dict[int, Any] = {}

    def _sum(self, gamma: Array, tables: Tables, inputs: Any, states: Array) -> Any:
        output = _at_states(self.program, gamma, tables, inputs, states % self.states)
        probability = jnp.where(
            (states < self.states) & (output.probability > 0), output.probability, 0
        )
        moments = []
        for value, weight in output.result:
            # States that cannot occur may hold anything, and 0 * NaN is NaN.
            weight = jnp.broadcast_to(jnp.where(weight > 0, weight, 0), value.shape)
            value = jnp.where(jnp.isfinite(value), value, 0) * weight
            moments.append(
                Moments(value @ probability, abs(value) @ probability, weight @ probability)
            )
        return moments, output.failed.any()

    def _span(self, settings: int) -> int:
        return min(self.states, power_of_two_below(CALL_WIDTH / (self._width * settings)))

    def settings_per_call(self, wanted: int) -> int:
        room = power_of_two_below(CALL_WIDTH / (self._width * self.states))
        return min(room, 128) if wanted > 1 else 1

    def moments(self, levels: Floats, tables: Tables, inputs: Any) -> list[Moments]:
        """For `levels` (settings, LEVELS_PER_CALL), with `tables` and `inputs` stacked to match."""
        span = self._span(len(levels))

        def kernel(levels: Array, tables: Tables, inputs: Any, start: Array) -> Any:
            over_levels = jax.vmap(self._sum, in_axes=(0, 0, None, None))
            over_settings = jax.vmap(over_levels, in_axes=(0, 0, 0, None))
            return over_settings(levels, tables, inputs, start + jnp.arange(span))

        if len(levels) not in self._compiled:
            arguments = levels, tables, inputs, np.int64(0)
            work = self.cost / SCANNED_LEVELS * levels.size
            self._compiled[len(levels)] = self.program.compile(
                "moments", kernel, *arguments, options=LIGHT if work < LIGHT_WORK else HEAVY
            )
        found = None
        for start in range(0, self.states, span):
            part, failed = self._compiled[len(levels)](levels, tables, inputs, np.int64(start))
            if failed.any():
                setting, level = np.argwhere(failed)[0]
                _explain(
                    self.program,
                    levels[setting, level],
                    jax.tree.map(lambda x, at=(setting, level): x[at], tables),
                    jax.tree.map(lambda x, at=setting: x[at], inputs),
                    np.arange(start, start + span) % self.states,
                )
            found = part if found is None else jax.tree.map(np.add, found, part)
        return found  # type: ignore[return-value]


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


class Summand(NamedTuple):
    """One part of a margin, at each of several settings."""

    enumerator: Enumerator
    inputs: Any  # stacked over settings
    tables: Callable[[int, float], Tables]  # for a setting and a level


class Enumeration:
    """Exact means of a margin. Its parts are enumerated apart, since expectations add."""

    def __init__(
        self, summands: Sequence[Summand], offsets: Floats, spans: Floats, columns: Any
    ) -> None:
        self._summands, self._offsets, self._spans = summands, offsets, spans
        self._columns = columns
        self.batch = LEVELS_PER_CALL

    def means(self, settings: np.ndarray, levels: Floats) -> tuple[Floats, Floats]:
        settings, levels = np.asarray(settings), np.asarray(levels, float)
        mean, error = self._offsets[settings, None], 4e-15 * self._spans[settings, None]
        error = error + 1e-15 * abs(mean)
        for summand in self._summands:
            terms = self._moments(summand, settings, levels)
            with np.errstate(invalid="ignore", divide="ignore"):
                value = sum(term.total / term.mass for term in terms)
                size = sum(term.size / term.mass for term in terms)
            mean = mean + np.reshape(value, (*levels.shape, -1))
            error = error + np.reshape(size, (*levels.shape, -1)) * summand.enumerator.rounding
        absent = np.isnan(mean)  # a type of probability 0
        mean, error = np.where(absent, np.inf, mean), np.where(absent, 0, error)
        return mean[..., self._columns], error[..., self._columns]

    def _moments(self, summand: Summand, settings: np.ndarray, levels: Floats) -> list[Moments]:
        """Pad to whole calls by repeating the last setting and level, and cut the result back."""
        enumerator = summand.enumerator
        rows = enumerator.settings_per_call(len(self._offsets))

        def pieces(count: int, size: int) -> list[np.ndarray]:
            return [np.minimum(np.arange(at, at + size), count - 1) for at in range(0, count, size)]

        def call(some: np.ndarray, columns: np.ndarray) -> list[Moments]:
            at, chosen = levels[np.ix_(some, columns)], settings[some]
            tables = enumerator.program.tables and stack(
                [
                    stack([summand.tables(setting, level) for level in row])
                    for setting, row in zip(chosen, at, strict=True)
                ]
            )
            return enumerator.moments(at, tables, jax.tree.map(lambda x: x[chosen], summand.inputs))

        def join(axis: int, trees: list[Any]) -> Any:
            kept = (slice(None),) * axis + (slice(levels.shape[axis]),)
            return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis)[kept], *trees)

        across = pieces(levels.shape[1], LEVELS_PER_CALL)
        return join(
            0, [join(1, [call(some, c) for c in across]) for some in pieces(len(settings), rows)]
        )
