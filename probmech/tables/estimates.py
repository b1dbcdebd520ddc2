"""Expected utilities from one fixed sample, for games that are too large to enumerate."""

from typing import Any, NamedTuple

import numpy as np

from probmech.engine.execution.kernel import Call, Kernel
from probmech.protocol import Floats

ESTIMATE_WORK = 2e8  # for one table
MIN_DRAWS, MAX_DRAWS = 2**10, 2**17


class Estimate(NamedTuple):
    table: Floats  # (type, action)
    error: float  # the largest standard error of an action's shortfall from its type's best


def draws_for(kernel: Kernel) -> int:
    affordable = np.clip(ESTIMATE_WORK / kernel.work, MIN_DRAWS, MAX_DRAWS)
    return int(np.ceil(affordable / kernel.batch_size)) * kernel.batch_size


def estimate(kernel: Kernel, inputs: Any) -> Estimate:
    """The table against `inputs["policy"]`, pooled over the focal agents, always on one noise."""
    block = kernel.noise.blocks[-1]

    def by_block(draws: Any) -> Floats:
        split = draws.reshape(-1, *inputs["policy"].shape, kernel.batch_size // block, block)
        return split.sum(-1, dtype=float).sum(0)

    def use(value: Any, weight: Any) -> list[Floats]:
        return [by_block(value * weight), by_block(weight)]

    calls = (Call(0.0, {}, n, block, use) for n in range(draws_for(kernel) // kernel.batch_size))
    totals, masses = np.concatenate(list(kernel.run(inputs, calls, np.random.SeedSequence)), -1)
    mass = np.maximum(masses.sum(-1, keepdims=True), 1e-300)
    table = totals.sum(-1, keepdims=True) / mass
    # Blocks are independent, so their shares of a ratio's error add in squares.
    errors = (totals - table * masses) / mass
    errors -= np.take_along_axis(errors, table.argmax(1, keepdims=True), 1)
    return Estimate(table[..., 0], float(np.sqrt(errors.shape[-1] * errors.var(-1, ddof=1).max())))
