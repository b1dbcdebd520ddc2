"""Run catalogue functions on many inputs at once, without the margin compiler."""

import jax
import numpy as np
import numpyro


def batched(function):
    """`function` over the leading axis of its arguments, with fresh noise for each row."""

    @jax.jit
    def run(*args):
        # Compilation is nearly all of the time here, and this generator shortens it.
        keys = jax.random.split(jax.random.key(0, impl="unsafe_rbg"), len(args[0]))
        return jax.vmap(lambda key, *row: numpyro.handlers.seed(function, key)(*row))(keys, *args)

    return lambda *args: jax.tree.map(np.asarray, run(*map(np.asarray, args)))


def repeated(function, times):
    return batched(lambda _: function())(np.zeros(times))


def assert_mean(draws, expected):
    """The mean over the first axis is within 4.5 standard errors of `expected`."""
    draws = np.asarray(draws, float)
    error = draws.std(0) / np.sqrt(len(draws))
    np.testing.assert_array_less(abs(draws.mean(0) - expected), 4.5 * error + 1e-6)
