"""Policies at a traced level, interpolated between levels that were solved on the host."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.tracing.program import Tables
from probmech.policies.solve import Policies

SOLVED_LEVELS = 513


def solve_levels(policies: Policies) -> Tables:
    """The tables at evenly spaced levels, stacked."""
    tables = map(policies.tables, np.linspace(0, 1, SOLVED_LEVELS))
    return jax.tree.map(lambda *rows: np.stack(rows), *tables)


def between_levels(solved: Tables, gamma: Array) -> Tables:
    position = gamma * (SOLVED_LEVELS - 1)
    below = jnp.clip(position.astype(int), 0, SOLVED_LEVELS - 2)
    share = position - below

    def between(rows: Array) -> Array:
        return (1 - share) * jnp.asarray(rows)[below] + share * jnp.asarray(rows)[below + 1]

    return jax.tree.map(between, solved)
