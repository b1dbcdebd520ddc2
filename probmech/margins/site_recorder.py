"""Draws of a margin together with everything that happened in them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.execution.kernel import batch_size_for
from probmech.engine.execution.sampler import seed_stream
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.program import Program, Tables
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.margins.compiled import CompiledMargin
from probmech.play.deviation_utility import DEVIATIONS
from probmech.protocol import Floats

MAX_BATCH = 2**10


class _OneCase:
    """Follows one (agent, type, deviation), and names values as `pb.sample` shows them."""

    def __init__(self, case: Array) -> None:
        self._case, self._deviating = case, False

    def pick(self, axis: int, cases: PyTree) -> PyTree:
        self._deviating = axis == DEVIATIONS
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[self._case[axis]], cases)

    def label(self, part: int, step: str, name: str) -> str:
        prefixes = ["baseline"] * part
        if self._deviating:
            prefixes.append("deviating")
        if step not in ("", "world", "given", "model"):
            prefixes.append(step)
        return ".".join([*prefixes, name])


class SiteRecorder:
    """An incentive margin records each constraint's sites apart; any other, once for all."""

    def __init__(self, margin: CompiledMargin, seed: np.random.SeedSequence) -> None:
        self._margin, self._seeds = margin, seed_stream(seed)
        self._inputs = margin.plan().inputs
        self.cases: Sequence[np.ndarray] = margin.cases()

        def model(trace: TraceState, gamma: Array, inputs: PyTree) -> PyTree:
            trace.recorder = _OneCase(inputs[0])
            terms = margin.model(trace, gamma, inputs[1])
            value = jnp.asarray(sum(term.value for term in terms))
            return Term(value, terms[0].weight * jnp.ones(())), trace.shown

        example = np.zeros(3, int), self._inputs
        self._program = program = Program(model, example, exact=False)
        self._noise = Noise(program.rows, min(batch_size_for(program), MAX_BATCH))

        def draw(gamma: Array, tables: Tables, inputs: PyTree, random_bits: Array) -> PyTree:
            output = jax.vmap(program, in_axes=(None, None, None, 1))(
                gamma, tables, inputs, random_bits
            )
            return output.result, output.failed

        random_bits = np.zeros((program.rows, self._noise.batch_size), np.uint32)
        self._draw = program.compile(
            "recorded sites", draw, np.float64(0), program.tables, example, random_bits
        )

    def record(
        self, level: float, case: np.ndarray
    ) -> tuple[Floats, Floats, dict[str, np.ndarray]]:
        """Values less the margin's offset, weights, and named details, each led by the draw."""
        arguments = np.float64(level), self._margin.tables(level), (case, self._inputs)
        random_bits = self._noise.random_bits(next(self._seeds))
        ((value, weight), shown), failed = self._draw(*arguments, random_bits)
        if failed.any():
            raise self._program.explain(*arguments, random_bits[:, failed.argmax()])
        details = {
            jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
            for path, leaf in jax.tree.leaves_with_path(shown)
        }
        return value.reshape(len(value), -1), weight.reshape(len(value), -1)[:, :1], details
