"""Run a program on numbered states of its noise."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import HEAVY, LIGHT
from probmech.engine.tracing.program import Output, Program, Tables, digits

LIGHT_WORK = 1e6  # in one call


def at_states(program: Program, gamma: Any, tables: Tables, inputs: Any, states: Array) -> Output:
    """What `program` gives in each numbered state, along a last axis."""
    noise = jnp.asarray(digits(states, program.bases))
    output = program.across(jnp.reshape(gamma, 1), tables, inputs, noise)
    return jax.tree.map(
        lambda x, like: jnp.broadcast_to(x, (*like.shape, len(states))), output, program.shapes
    )


def any_state_failed(results: tuple[object, np.ndarray]) -> bool:
    """For a kernel that returns its results, and then whether each run failed a check."""
    return bool(results[1].any())


def at_every_state(program: Program, gamma: Any, tables: Tables, inputs: Any) -> Output:
    """As `at_states` for all states, along a first axis. It is slower, but has derivatives."""
    noise = digits(jnp.arange(math.prod(program.bases)), program.bases)
    return jax.vmap(lambda state: program(gamma, tables, inputs, state), 1)(noise)


def explain_states(
    program: Program, gamma: float, tables: Tables, inputs: Any, states: Any
) -> NoReturn:
    def failed(*args: Any) -> Array:
        return at_states(program, *args).failed

    arguments = np.float64(gamma), tables, inputs, states
    first = program.compile("faulty states", failed, *arguments, options=LIGHT)(*arguments).argmax()
    raise program.explain(gamma, tables, inputs, digits(states[first, None], program.bases)[:, 0])


def every_state(program: Program, inputs: Any, checked: bool) -> Callable[[Any], Any]:
    """Compile a function of the inputs that gives each state's result and chance, at level 0."""
    states = np.arange(math.prod(program.bases))

    def kernel(inputs: Any) -> Any:
        output = at_states(program, 0.0, {}, inputs, jnp.arange(len(states)))
        return output.result, output.probability, output.failed.any() & checked

    options = LIGHT if len(states) * queries.work(program.jaxpr) < LIGHT_WORK else HEAVY
    compiled = program.compile(f"every state {checked}", kernel, inputs, options=options)

    def call(inputs: Any) -> Any:
        result, probability, failed = compiled(inputs)
        if failed:
            explain_states(program, 0.0, {}, inputs, states)
        return result, probability

    return call


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)
