"""Exact means, as sums over every state of a program's noise.

A quick pass gives each mean with a generous bound on its rounding error. Where that leaves a sign
in doubt, a careful pass subtracts before it weights, keeps probabilities as logarithms, and follows
the rounding through the program.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from probmech.core.numerics import MIN_LOG_SCALE, power_of_two_below, weight_rounding
from probmech.engine.execution.enumeration import (
    LIGHT_WORK,
    any_state_failed,
    at_states,
    explain_states,
    stack,
)
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.rounding_error import error_bounds
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT
from probmech.engine.tracing.program import Output, Program, Screened, Tables, digits
from probmech.engine.tracing.trace_state import Term
from probmech.protocol import Floats, Mask, NotEnumerable

SCANNED_LEVELS = 1025
LEVELS_PER_CALL = 64
MAX_COST = 1e12  # numbers computed in a whole scan; minutes
CALL_WIDTH = 2**20


class Shift(NamedTuple):
    """Constants for a sum."""

    offset: Any  # is added to every value
    origin: Any  # is near the first term's values, and is taken from it and given to the second


class Means(NamedTuple):
    """Each over (setting, level, value). A mean is NaN for a type that cannot occur."""

    mean: Floats
    error: Floats
    never_negative: Mask | bool = False  # in any state
    rough: bool = False  # whether a careful pass would give a smaller error


class QuickSums(NamedTuple):
    totals: list[Any]  # for each term, of probability * weight * value
    masses: list[Any]  # for each term, of probability * weight
    losing: Any  # how many states, possible or not, add something negative

    def plus(self, other: QuickSums) -> QuickSums:
        return jax.tree.map(np.add, self, other)


class CarefulSums(NamedTuple):
    """The sum is `total * exp(log_scale)`, and its error is on the same scale."""

    total: Any
    error: Any
    log_scale: Any

    def plus(self, other: CarefulSums) -> CarefulSums:
        scale = np.maximum(self.log_scale, other.log_scale)
        ours, theirs = np.exp(self.log_scale - scale), np.exp(other.log_scale - scale)
        total = self.total * ours + other.total * theirs
        return CarefulSums(total, self.error * ours + other.error * theirs, scale)


def _cleaned(term: Term) -> Term:
    """States that cannot occur may hold anything, and 0 * NaN is NaN."""
    weight = jnp.broadcast_to(jnp.where(term.weight > 0, term.weight, 0), term.value.shape)
    return Term(jnp.where(jnp.isfinite(term.value), term.value, 0), weight)


def _pieces(terms: Sequence[Term], shift: Shift) -> list[Array]:
    """What each state adds, in pieces. One piece is enough where the terms have equal weights."""
    first, origin = terms[0], shift.origin[..., None]
    if len(terms) == 1:
        return [first.weight * (first.value + shift.offset)]
    (second,) = terms[1:]
    together = first.weight == second.weight
    gain = first.value + jnp.where(together, second.value, -origin) + shift.offset
    return [first.weight * gain, jnp.where(together, 0, second.weight * (second.value + origin))]


class Enumerator:
    """Sums over all states of a program that returns one `Term`, or a term and minus its rivals."""

    def __init__(self, program: Program) -> None:
        self.program, levels = program, LEVELS_PER_CALL
        self.states = math.prod(program.bases)
        jaxpr = program.jaxpr
        # What does not depend on the level is computed once for all the levels of a call.
        by_state = queries.reached(jaxpr, jaxpr.invars[-1:])
        varying = by_state & queries.reached(jaxpr, jaxpr.invars[: 1 + len(program.tables)])
        outputs = sum(math.prod(term.value.shape) for term in program.shapes.result)
        per_level = queries.work(jaxpr, varying) + outputs / 4
        per_level += queries.work(jaxpr, by_state) / levels
        self.cost = (self.states * per_level + queries.work(jaxpr)) * SCANNED_LEVELS
        if self.cost > MAX_COST:
            raise NotEnumerable(f"The model's {self.states:,} states would take too long.")
        widest = queries.widest(jaxpr, by_state)
        self._width = {False: max(queries.widest(jaxpr, varying) * levels, widest)}
        self._width[True] = max(self._width[False], outputs * levels // 4)
        self.rounding = weight_rounding(program.single_precision)
        self._compiled: dict[tuple[int, bool], Screened] = {}

    def _quick(self, output: Output, counted: Array, shift: Shift) -> QuickSums:
        terms = [*map(_cleaned, output.result)]
        probability = jnp.where(counted & (output.probability > 0), output.probability, 0)
        return QuickSums(
            [(value * weight) @ probability for value, weight in terms],
            [weight @ probability for _, weight in terms],
            jnp.sum(sum(_pieces(terms, shift)) < 0, -1),
        )

    def _careful(
        self, output: Output, counted: Array, shift: Shift, errors: Sequence[Array]
    ) -> CarefulSums:
        terms = [*map(_cleaned, output.result)]
        pieces = _pieces(terms, shift)
        size = sum(map(abs, pieces))
        error = self.rounding * size + 1e-15 * abs(shift.offset) * terms[0].weight
        error += sum(term.weight * own for term, own in zip(terms, errors, strict=True))
        # A state that gains exactly 0 is a tie. It adds no error, and does not set the scale.
        logs = output.log_probability
        logs = jnp.where(counted & (size > 0) & (logs > -jnp.inf), logs, -jnp.inf)
        scale = jnp.maximum(logs.max(-1), -1e300)
        weights = jnp.exp(logs - scale[..., None])
        return CarefulSums((weights * sum(pieces)).sum(-1), (weights * error).sum(-1), scale)

    def _value_errors(
        self, gamma: Array, tables: Tables, inputs: Any, states: Array
    ) -> list[Array]:
        program = self.program
        values = range(0, 2 * len(program.shapes.result), 2)  # each is followed by its weight
        bounds = jaxpr_as_fun(error_bounds(program.closed, values))
        shared, noise = jax.tree.leaves((gamma, tables, inputs)), digits(states, program.bases)
        return jax.vmap(partial(bounds, *shared), 1, -1)(jnp.asarray(noise))

    def _sum(
        self, careful: bool, gamma: Array, tables: Tables, inputs: Any, shift: Shift, states: Array
    ) -> Any:
        counted, states = states < self.states, states % self.states
        output = at_states(self.program, gamma, tables, inputs, states)
        if careful:
            errors = self._value_errors(gamma, tables, inputs, states)
            return self._careful(output, counted, shift, errors), jnp.zeros((), bool)
        return self._quick(output, counted, shift), output.failed.any()

    def settings_per_call(self, wanted: int, careful: bool) -> int:
        room = power_of_two_below(CALL_WIDTH / (self._width[careful] * self.states))
        return min(room, 128) if wanted > 1 else 1

    def sums(self, levels: Floats, tables: Tables, inputs: Any, shift: Shift, careful: bool) -> Any:
        """For `levels` (settings, LEVELS_PER_CALL), with the other arguments stacked to match."""
        room = power_of_two_below(CALL_WIDTH / (self._width[careful] * len(levels)))
        span = min(self.states, room)

        def kernel(levels: Array, tables: Tables, inputs: Any, shift: Shift, start: Array) -> Any:
            one: Callable[..., Any] = partial(self._sum, careful)
            over_levels = jax.vmap(one, in_axes=(0, 0, None, None, None))
            settings, states = (levels, tables, inputs, shift), start + jnp.arange(span)
            if len(levels) > 1:
                return jax.vmap(over_levels, in_axes=(0, 0, 0, 0, None))(*settings, states)
            # A second vmap is slow to trace.
            found = over_levels(*jax.tree.map(lambda x: x[0], settings), states)
            return jax.tree.map(lambda x: x[None], found)

        arguments, key = (levels, tables, inputs, shift), (len(levels), careful)
        if key not in self._compiled:
            light = self.cost / SCANNED_LEVELS * levels.size < LIGHT_WORK
            self._compiled[key] = Screened(
                self.program,
                f"sums {careful}",
                kernel,
                *arguments,
                np.int64(0),
                options=LIGHT if light else HEAVY,
            )
        found = None
        for start in range(0, self.states, span):
            part, failed = self._compiled[key].run(any_state_failed, *arguments, np.int64(start))
            if failed.any():
                setting, level = np.argwhere(failed)[0]
                explain_states(
                    self.program,
                    levels[setting, level],
                    jax.tree.map(lambda x, at=(setting, level): x[at], tables),
                    jax.tree.map(lambda x, at=setting: x[at], inputs),
                    np.arange(start, start + span) % self.states,
                )
            found = part if found is None else found.plus(part)
        return found


class EnumeratedMeans:
    """The means of one program, at each of several settings.

    `inputs`, `offsets` and `spans`, the sizes of the bounds, are stacked over the settings.
    """

    def __init__(
        self,
        enumerator: Enumerator,
        inputs: Any,
        tables: Callable[[int, float], Tables],
        offsets: Floats,
        spans: Floats,
    ) -> None:
        self._enumerator, self._inputs, self._tables = enumerator, inputs, tables
        self._offsets, self._spans = offsets, spans

    def plus(self, amount: float) -> EnumeratedMeans:
        offsets = self._offsets + amount
        return EnumeratedMeans(self._enumerator, self._inputs, self._tables, offsets, self._spans)

    def means(self, settings: np.ndarray, levels: Floats, careful: bool) -> Means:
        first = self._enumerator.program.shapes.result[0].value
        origins = np.zeros((len(settings), *first.shape))
        quick: QuickSums = self._sums(settings, levels, origins, careful=False)
        with np.errstate(invalid="ignore", divide="ignore"):
            each = [total / mass for total, mass in zip(quick.totals, quick.masses, strict=True)]
            if careful:
                found = self._sums(settings, levels, np.nan_to_num(each[0][:, 0]), careful=True)
                factor = np.exp(np.maximum(found.log_scale, MIN_LOG_SCALE)) / quick.masses[0]
                return Means(_flat(found.total * factor), _flat(found.error * factor))
        offsets = self._offsets[settings, None, None]
        mean = _flat(sum(each)) + offsets
        error = 4 * self._enumerator.rounding * (self._spans[settings, None] + abs(offsets))
        return Means(mean, np.broadcast_to(error, mean.shape), _flat(quick.losing) == 0, rough=True)

    def _sums(self, settings: np.ndarray, levels: Floats, origins: Floats, careful: bool) -> Any:
        """Pad to whole calls by repeating the last setting and level, and cut the result back."""
        enumerator = self._enumerator

        def pieces(count: int, size: int) -> list[np.ndarray]:
            return [np.minimum(np.arange(at, at + size), count - 1) for at in range(0, count, size)]

        def call(some: np.ndarray, columns: np.ndarray) -> Any:
            at, chosen = levels[np.ix_(some, columns)], settings[some]
            tables = enumerator.program.tables and stack(
                [
                    stack([self._tables(setting, level) for level in row])
                    for setting, row in zip(chosen, at, strict=True)
                ]
            )
            inputs = jax.tree.map(lambda x: x[chosen], self._inputs)
            return enumerator.sums(
                at, tables, inputs, Shift(self._offsets[chosen], origins[some]), careful
            )

        def join(axis: int, trees: list[Any]) -> Any:
            kept = (slice(None),) * axis + (slice(levels.shape[axis]),)
            return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis)[kept], *trees)

        across = pieces(levels.shape[1], LEVELS_PER_CALL)
        down = pieces(len(settings), enumerator.settings_per_call(len(self._offsets), careful))
        return join(0, [join(1, [call(some, columns) for columns in across]) for some in down])


def _flat(values: Any) -> Floats:
    return np.reshape(values, (*np.shape(values)[:2], -1))
