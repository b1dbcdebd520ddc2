"""A program compiled to take a fixed number of draws at once."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import power_of_two_below
from probmech.engine.execution import threads
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.exact_sums import rounded
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.noise import Noise, aligned
from probmech.engine.tracing.compile_cache import SPREAD, Compiled
from probmech.engine.tracing.program import Program, Screened, Tables
from probmech.engine.tracing.refusals import MAX_WIDTH
from probmech.engine.tracing.trace_state import Term
from probmech.engine.vectorize.strips import in_strips

CALL_WORK = 2**26  # a millisecond or two, which hides the cost of a call and wastes little
CACHED_WIDTH = 2**21  # numbers in the widest array of a call, if it is to stay in the cache
CALL_WIDTH = 2**23  # the same, if memory is to stay small
ONE_VECTOR, MIN_BATCH, MAX_BATCH = 16, 64, 2**15
MAX_BATCH_AT_ONE_LEVEL = 2**12  # levels cannot share a call where each has its own policies
STRIP_WIDTH = 2**17  # numbers in the widest array of a strip, to stay in a core's own cache
MIN_STRIP, MAX_STRIP = 2**7, 2**12

SeedOf = Callable[[int], np.random.SeedSequence]


class Call(NamedTuple):
    """One call of a kernel, and what to make of its values and weights (constraints, draws)."""

    level: float
    tables: Tables
    number: int  # which fixes its noise
    block: int  # draws that are stratified together
    use: Callable[[np.ndarray, np.ndarray | None], Any]
    other_levels: Sequence[tuple[slice, float | np.ndarray]] = ()  # for some of the draws
    draws: int | None = None  # how many of the first are used, if not all
    offset: float = 0.0  # is added to every value


class _FailedDraw(Exception):
    """Its arguments are the level, the tables and the noise of a draw that failed a check."""


def _work(program: Program) -> int:
    return queries.work(program.jaxpr) + program.rows + 1


def _widest(program: Program) -> int:
    return max(queries.widest(program.jaxpr), program.rows)


def batch_size_for(program: Program) -> int:
    """How many draws one call should take."""
    widest = _widest(program)
    most = MAX_BATCH_AT_ONE_LEVEL if program.tables else MAX_BATCH
    by_work = np.clip(CALL_WORK / _work(program), MIN_BATCH, most)
    by_cache = max(CACHED_WIDTH / widest, ONE_VECTOR)
    return power_of_two_below(min(by_work, by_cache, CALL_WIDTH / widest))


def _strip_for(program: Program, batch_size: int) -> int:
    """How many of a call's draws are computed at a time."""
    by_cache = np.clip(STRIP_WIDTH / _widest(program), MIN_STRIP, MAX_STRIP)
    return min(power_of_two_below(by_cache), batch_size)


class Kernel:
    """Draws of a program that returns `Term`s: their sum, and the weight of the first.

    Draws lie along the last axis, so that vector units work across them. Nothing is added across
    draws here, so the results do not depend on the number of cores.
    """

    def __init__(self, program: Program, inputs: PyTree, weighted: bool) -> None:
        self.program, self.weighted, self._example = program, weighted, inputs
        self.work = _work(program)
        self.batch_size = batch_size_for(program)
        self._strip = _strip_for(program, self.batch_size)
        self._shape = np.broadcast_shapes(*(term.value.shape for term in program.shapes.result))
        self.outputs = int(np.prod(self._shape))
        # Calls that are under way at once must fit in memory together.
        self._at_once = max(MAX_WIDTH // (2 * _widest(program) * self.batch_size), 1)
        self.noise = Noise(program.rows, self.batch_size)

    def _draw(
        self,
        draws: Array,
        gammas: Array,
        tables: Tables,
        inputs: PyTree,
        random_bits: Array,
        offset: Array,
    ) -> PyTree:
        def rows(x: Array | float) -> Array:
            return jnp.broadcast_to(x, (*self._shape, self._strip)).reshape(-1, self._strip)

        def of_strip(gammas: Array, random_bits: Array) -> PyTree:
            output = self.program.across(gammas, tables, inputs, random_bits)
            terms: Sequence[Term] = output.result
            value, weight = sum(term.value for term in terms), terms[0].weight
            if self.weighted:
                value = jnp.where(weight > 0, value, 0)
            # Rounded first, so that a value which equals its threshold gives exactly 0.
            value = rounded(jnp.asarray(value, float)) + offset
            return rows(value), rows(weight) if self.weighted else None, output.failed

        return in_strips(of_strip, self._strip, draws, gammas, random_bits)

    @cached_property
    def _screened(self) -> Screened:
        return Screened(
            self.program,
            f"draws {self.weighted}",
            self._draw,
            np.uint32(0),
            np.zeros(self.batch_size),
            self.program.tables,
            self._example,
            np.zeros((self.program.rows, self.batch_size), np.uint32),
            np.float64(0),
            options=SPREAD,
        )

    @property
    def compiled(self) -> Compiled:
        return self._screened.compiled

    def run(self, inputs: PyTree, calls: Iterable[Call], seed_of: SeedOf) -> Iterator[Any]:
        """What each call makes of its draws, on all cores. A failed check raises `ModelError`."""
        unanswered: deque[Call] = deque()

        def noted(call: Call) -> Call:
            unanswered.append(call)
            return call

        fresh = map(noted, calls)
        while True:
            compiled = self.compiled  # here, so that threads do not race to compile
            start = partial(self._start, compiled, inputs, seed_of)
            waiting = itertools.chain(list(unanswered), fresh)
            try:
                for result in threads.in_order(start, waiting, self.outputs, self._at_once):
                    unanswered.popleft()
                    yield result
                return
            except _FailedDraw as failure:
                if not self._screened.look_closer(compiled):
                    level, tables, noise = failure.args
                    raise self.program.explain(level, tables, inputs, noise) from None

    def _start(
        self, compiled: Compiled, inputs: PyTree, seed_of: SeedOf, call: Call
    ) -> Callable[[], object]:
        levels = aligned((self.batch_size,), np.float64)
        for at, level in [(slice(None), call.level), *call.other_levels]:
            levels[at] = level
        draws = call.draws or self.batch_size
        random_bits = self.noise.random_bits(seed_of(call.number), call.block)
        value, weight, failed = compiled.start(
            np.uint32(draws), levels, call.tables, inputs, random_bits, np.float64(call.offset)
        )

        def finish() -> object:
            if (broken := np.asarray(failed)).any():
                first = broken.argmax()
                raise _FailedDraw(levels[first], call.tables, random_bits[:, first])
            return call.use(np.asarray(value), None if weight is None else np.asarray(weight))

        return finish
