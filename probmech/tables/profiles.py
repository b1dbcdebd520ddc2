"""Run a program on profiles that we choose, in place of random noise."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import power_of_two_below
from probmech.engine.execution.enumeration import any_state_failed
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT
from probmech.engine.tracing.program import Program, Screened
from probmech.engine.tracing.trace_state import TraceState

# Numbers in the widest array of a call: to stay in the cache, and at most.
CACHED_WIDTH, CALL_WIDTH = 2**19, 2**21
LIGHT_WORK = 1e7  # in all calls together
MIN_BATCH, FULL_SPEED_BATCH = 16, 128


def profile_of(trace: TraceState, length: int) -> Array:
    """Inside a model, the column of whole numbers that a `ProfileRunner` was given."""
    return trace.noise(("profile",), (length,)).astype(int)


def batch_size(program: Program, count: int) -> int:
    widest = max(queries.widest(program.jaxpr), program.rows)
    by_cache = max(CACHED_WIDTH / widest, FULL_SPEED_BATCH)
    room = power_of_two_below(min(by_cache, CALL_WIDTH / widest))
    return min(room, max(1 << (count - 1).bit_length(), MIN_BATCH))


class ProfileRunner:
    """A program that reads `profile_of`, compiled for about `count` profiles in all."""

    def __init__(self, program: Program, inputs: object, count: int) -> None:
        self.program, self.batch = program, batch_size(program, count)

        def kernel(inputs: object, profiles: Array) -> tuple[object, Array]:
            output = program.across(jnp.zeros(1), {}, inputs, profiles)
            results = jax.tree.map(
                lambda x, like: jnp.broadcast_to(x, (*like.shape, self.batch)),
                output.result,
                program.shapes.result,
            )
            return results, jnp.broadcast_to(output.failed, self.batch)

        light = count * queries.work(program.jaxpr) < LIGHT_WORK
        example = np.zeros((program.rows, self.batch), np.uint32)
        self._compiled = Screened(
            program, "profiles", kernel, inputs, example, options=LIGHT if light else HEAVY
        )

    def __call__(self, inputs: object, profiles: np.ndarray) -> list[np.ndarray]:
        """The program's list of results, each with a last axis for the rows of `profiles`."""
        found = []
        for start in range(0, len(profiles), self.batch):
            some = np.minimum(np.arange(start, start + self.batch), len(profiles) - 1)
            columns = np.ascontiguousarray(profiles[some].T, np.uint32)
            results, failed = self._compiled.run(any_state_failed, inputs, columns)
            if failed.any():
                raise self.program.explain(0.0, {}, inputs, columns[:, failed.argmax()])
            found.append(results)
        return [np.concatenate(each, -1)[..., : len(profiles)] for each in zip(*found, strict=True)]
