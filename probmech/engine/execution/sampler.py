"""Serve a solver's batches from calls of one fixed size, on all cores, in constant memory."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import jax
import numpy as np

from probmech.engine.execution.kernel import Call, Kernel
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.tracing.compile_cache import unshared
from probmech.engine.tracing.forks import refuse_forked
from probmech.engine.tracing.program import Tables
from probmech.protocol import Batch, Draws, Floats, Mask, Sums

NUMBERS_IN_CACHE = 2**16
WORK_PER_COMPILATION = 4e9  # a smaller kernel is worth compiling after this much


class Plan(NamedTuple):
    """A kernel that computes some of a margin's constraints."""

    kernel: Kernel
    inputs: PyTree
    rows: np.ndarray  # for each constraint, its row of the kernel's output, or -1

    def placed(self) -> Plan:
        """With its inputs handed to JAX once, and not at every call."""
        refuse_forked()
        with jax.enable_x64(True):
            return self._replace(inputs=jax.device_put(unshared(self.inputs)))


class Source(Protocol):
    """What the sampler needs of a compiled margin."""

    @property
    def offset(self) -> float: ...

    def plan(self) -> Plan: ...

    def narrower_plan(self, wanted: Mask, current: Plan) -> Plan: ...

    def tables(self, level: float) -> Tables: ...


class Piece(NamedTuple):
    """The draws of one call that belong to one batch."""

    batch: int
    draws: slice


def pack(batches: Sequence[Batch], batch_size: int, mix_levels: bool) -> Iterator[list[Piece]]:
    """Cut batches into calls. Those in one call have one block size."""

    def kind(number: int) -> tuple[int, float]:
        return batches[number].block, 0 if mix_levels else batches[number].level

    for _, numbers in itertools.groupby(sorted(range(len(batches)), key=kind), kind):
        call: list[Piece] = []
        for number in numbers:
            left = int(batches[number].size)
            while left:
                start = call[-1].draws.stop if call else 0
                size = min(left, batch_size - start)
                call.append(Piece(number, slice(start, start + size)))
                left -= size
                if start + size == batch_size:
                    yield call
                    call = []
        if call:
            yield call


def child(seed: np.random.SeedSequence, number: int) -> np.random.SeedSequence:
    """As `seed.spawn` would give, leaving `seed` as it is."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, number))


def seed_stream(seed: np.random.SeedSequence) -> Iterator[np.random.SeedSequence]:
    return map(partial(child, seed), itertools.count())


class BatchSampler:
    """Each call's noise follows from the seed and the call's number, never from timing."""

    def __init__(self, source: Source, seed: np.random.SeedSequence) -> None:
        self._source, self._seed_of, self._numbers = source, partial(child, seed), itertools.count()
        self._plan = self._full = source.plan().placed()
        self._work = 0.0
        self.blocks = self._full.kernel.noise.blocks
        self.at_once = 1 if self._full.kernel.program.tables else self._full.kernel.batch_size

    def _plan_for(self, wanted: Mask, draws: int) -> Plan:
        if (self._plan.rows[wanted] < 0).any():
            self._plan, self._work = self._full, 0
        self._work += draws * self._plan.kernel.work
        if self._work > WORK_PER_COMPILATION:
            narrower = self._source.narrower_plan(wanted, self._plan)
            if narrower is not self._plan and narrower.kernel.batch_size >= self.blocks[-1]:
                self._plan, self._work = narrower.placed(), 0
        return self._plan

    def sums(self, batches: Sequence[Batch], wanted: Mask | None = None) -> Sums:
        wanted = np.ones(len(self._full.rows), bool) if wanted is None else wanted
        if any(batch.block not in self.blocks or batch.size % batch.block for batch in batches):
            raise ValueError(f"A batch must be whole blocks of one of {self.blocks} draws.")
        kernel, inputs, every_row = self._plan_for(wanted, sum(batch.size for batch in batches))
        rows, kept = _covering(every_row[wanted])
        offset = self._source.offset

        def call(pieces: list[Piece]) -> Call:
            first = batches[pieces[0].batch]

            def use(value: np.ndarray, weight: np.ndarray | None) -> list[tuple[int, np.ndarray]]:
                return [
                    (batch, add_up(value[rows, at], _part(weight, rows, at), first.block))
                    for batch, at in pieces
                ]

            tables = self._source.tables(first.level)
            others = [(at, batches[batch].level) for batch, at in pieces[1:]]
            number, draws = next(self._numbers), pieces[-1].draws.stop
            return Call(first.level, tables, number, first.block, use, others, draws, offset)

        packed = pack(batches, kernel.batch_size, mix_levels=not kernel.program.tables)
        results = kernel.run(inputs, map(call, packed), self._seed_of)
        found = np.zeros((len(Sums._fields), len(batches), wanted.sum()))
        for batch, sums in itertools.chain.from_iterable(results):
            found[:, batch] += sums[:, kept]
        everything = np.zeros((*found.shape[:2], len(wanted)))
        everything[..., wanted] = found
        return Sums(*everything)

    def draws(self, levels: Floats) -> Draws:
        kernel, inputs, rows = self._full
        levels = np.asarray(levels, float)
        result = Draws(*np.ones((2, len(levels), len(rows))))

        def keep(at: np.ndarray, value: np.ndarray, weight: np.ndarray | None) -> None:
            result.value[at] = value[rows, : len(at)].T
            if weight is not None:
                result.weight[at] = weight[rows, : len(at)].T

        def call(at: np.ndarray) -> Call:
            first, each = levels[at[0]], [(slice(len(at)), levels[at])]
            tables = self._source.tables(first)
            number, use = next(self._numbers), partial(keep, at)
            return Call(first, tables, number, 1, use, each, len(at), self._source.offset)

        # Draws that share a call share its policies, and so their level.
        groups = levels if kernel.program.tables else np.zeros(len(levels))
        order = np.argsort(groups, kind="stable")
        calls = (
            call(at)
            for group in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
            for at in np.split(group, range(kernel.batch_size, len(group), kernel.batch_size))
            if len(at)
        )
        list(kernel.run(inputs, calls, self._seed_of))
        return result


def _covering(rows: np.ndarray) -> tuple[slice | np.ndarray, slice | np.ndarray]:
    """Rows to add up, and which of those are `rows`. A slice selects without copying."""
    if len(rows) and np.ptp(rows) < 1.5 * len(rows):
        return slice(rows.min(), rows.max() + 1), rows - rows.min()
    return rows, slice(None)


def _part(weight: np.ndarray | None, rows: slice | np.ndarray, draws: slice) -> np.ndarray | None:
    return None if weight is None else weight[rows, draws]


def add_up(value: np.ndarray, weight: np.ndarray | None, block: int) -> np.ndarray:
    """The fields of `Sums` for draws that lie along the last axis, in float64."""
    step = max(NUMBERS_IN_CACHE // max(value.shape[1], 1), 1)
    if len(value) > step:
        pieces = (np.s_[start : start + step] for start in range(0, len(value), step))
        return np.hstack([add_up(value[at], _part(weight, at, np.s_[:]), block) for at in pieces])
    draws = np.asarray(value, float)
    if weight is None:
        mass = np.full(len(draws), draws.shape[1])
    else:
        draws = draws * weight
        mass = weight.sum(1, dtype=float)
    if block > 1:
        draws = np.einsum("kbd->kb", draws.reshape(len(draws), -1, block))
    squares = np.einsum("kb,kb->k", draws, draws)
    # Single draws come near their bounds anyway, so they are not worth another pass.
    fourths = np.einsum("kb,kb->k", *[draws**2] * 2) if block > 1 else squares**2
    return np.array([np.einsum("kb->k", draws), squares, mass, fourths])
