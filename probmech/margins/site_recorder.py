"""Draws of a margin together with everything that happened in them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.execution.kernel import lanes_for
from probmech.engine.execution.sampler import seed_stream
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.program import Program
from probmech.engine.tracing.trace_state import Run
from probmech.margins.compiled import CompiledMargin
from probmech.protocol import Floats

MOST_LANES = 2**10


class Stories:
    """An incentive margin has a story for each constraint; any other has one for all of them."""

    def __init__(self, margin: CompiledMargin, seed: np.random.SeedSequence) -> None:
        self._margin, self._seeds = margin, seed_stream(seed)
        kernel, self._inputs, _ = margin.plan()
        self.cases: Sequence[np.ndarray] = margin.cases()

        def model(run: Run, gamma: Array, inputs: Any) -> Any:
            run.case = inputs[0]
            terms = margin.model(run, gamma, inputs[1])
            return sum(term.value for term in terms), terms[0].weight * jnp.ones(()), run.shown

        example = np.zeros(3, int), self._inputs
        self._program = program = Program(model, example, exact=False, x64=kernel.program.x64)
        self._noise = Noise(program.rows, min(lanes_for(program), MOST_LANES))

        def draw(gamma: Array, tables: Any, inputs: Any, words: Array) -> Any:
            output = jax.vmap(program, in_axes=(None, None, None, 1))(gamma, tables, inputs, words)
            return output.result, output.faulty

        words = np.zeros((program.rows, self._noise.lanes), np.uint32)
        self._draw = program.compile("stories", draw, np.float64(0), program.tables, example, words)

    def tell(self, level: float, case: np.ndarray) -> tuple[Floats, Floats, dict[str, np.ndarray]]:
        """Values less the margin's offset, weights, and named details, each led by the draw."""
        arguments = np.float64(level), self._margin.tables(level), (case, self._inputs)
        words = self._noise.words(next(self._seeds))
        (value, weight, shown), faulty = self._draw(*arguments, words)
        if faulty.any():
            raise self._program.explain(*arguments, words[:, faulty.argmax()])
        details = {
            jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
            for path, leaf in jax.tree.leaves_with_path(shown)
        }
        return value.reshape(len(value), -1), weight.reshape(len(value), -1)[:, :1], details
