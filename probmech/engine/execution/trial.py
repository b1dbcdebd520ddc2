"""Run a program on a little noise, to look at a few of its draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT, Compiled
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
        self._draws, self._example = draws, inputs
        self._compiled: dict[bool, Compiled] = {}

    def __call__(self, gamma: float, inputs: PyTree, tables: Tables | None = None) -> Output:
        """NumPy arrays, each led by the draw. By default every policy is uniform."""
        return self._run(gamma, inputs, tables, whole=True)

    def unchecked(self, gamma: float, inputs: PyTree, tables: Tables | None = None) -> PyTree:
        """The result alone, which compiles in half the time."""
        return self._run(gamma, inputs, tables, whole=False)

    def checked(self, gamma: float, inputs: PyTree, tables: Tables | None = None) -> PyTree:
        """The result alone. A failed check raises `ModelError`."""
        output = self(gamma, inputs, tables)
        if error := first_failure(output.checks, gamma):
            raise error
        return output.result

    def _run(self, gamma: float, inputs: PyTree, tables: Tables | None, whole: bool) -> PyTree:
        program, draws = self.program, self._draws
        shapes = program.shapes if whole else program.shapes.result

        def kernel(gamma: Array, tables: Tables, inputs: PyTree, noise: Array) -> list[Array]:
            output = program.across(gamma[None], tables, inputs, noise)
            found = jax.tree.leaves(output if whole else output.result)
            return [
                jnp.moveaxis(jnp.broadcast_to(x, (*like.shape, draws)), -1, 0)
                for x, like in zip(found, jax.tree.leaves(shapes), strict=True)
            ]

        if whole not in self._compiled:
            options = LIGHT if draws * queries.work(program.jaxpr) < MAX_LIGHT_WORK else HEAVY
            examples = np.float64(0), program.tables, self._example, self._noise
            purpose = f"trial {whole}"
            self._compiled[whole] = program.compile(purpose, kernel, *examples, options=options)
        if tables is None:
            sizes = {slot: table.shape for slot, table in program.tables.items()}
            tables = {slot: np.full(size, 1 / size[1]) for slot, size in sizes.items()}
        flat = self._compiled[whole](np.float64(gamma), tables, inputs, self._noise)
        return jax.tree.unflatten(jax.tree.structure(shapes), flat)
