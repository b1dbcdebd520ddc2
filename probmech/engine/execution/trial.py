"""Run a program on a little noise, to look at a few of its draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT
from probmech.engine.tracing.output import Output, first_failure
from probmech.engine.tracing.program import Program, Tables

MAX_LIGHT_WORK = 2**24  # numbers computed in all the draws; more are worth optimising for


class Trial:
    """The same few draws of a sampled program, at any level and inputs.

    Examples
    --------
    >>> program = Program(lambda trace, gamma, inputs: gamma * inputs, 4.0, exact=False)
    >>> Trial(program, 4.0, draws=3)(0.5, 4.0).result.tolist()
    [2.0, 2.0, 2.0]
    """

    def __init__(
        self,
        program: Program,
        inputs: PyTree,
        draws: int,
        seed: np.random.SeedSequence | None = None,
    ) -> None:
        self.program = program
        self._noise = Noise(program.rows, draws).random_bits(seed or np.random.SeedSequence(0))

        def kernel(gamma: Array, tables: Tables, inputs: PyTree, noise: Array) -> list[Array]:
            output = program.across(gamma[None], tables, inputs, noise)
            return [
                jnp.moveaxis(jnp.broadcast_to(found, (*like.shape, draws)), -1, 0)
                for found, like in zip(*map(jax.tree.leaves, (output, program.shapes)), strict=True)
            ]

        light = draws * queries.work(program.jaxpr) < MAX_LIGHT_WORK
        examples = np.float64(0), program.tables, inputs, self._noise
        self._compiled = program.compile(
            "trial", kernel, *examples, options=LIGHT if light else HEAVY
        )

    def __call__(self, gamma: float, inputs: PyTree, tables: Tables | None = None) -> Output:
        """NumPy arrays, each led by the draw. By default every policy is uniform."""
        if tables is None:
            tables = {
                slot: np.full(np.shape(t), 1 / np.shape(t)[1])
                for slot, t in self.program.tables.items()
            }
        flat = self._compiled(np.float64(gamma), tables, inputs, self._noise)
        return jax.tree.unflatten(jax.tree.structure(self.program.shapes), flat)

    def checked(self, gamma: float, inputs: PyTree, tables: Tables | None = None) -> PyTree:
        """The result alone. A failed check raises `ModelError`."""
        output = self(gamma, inputs, tables)
        if error := first_failure(output.checks, gamma):
            raise error
        return output.result
