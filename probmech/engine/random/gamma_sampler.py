"""Exact Gamma draws by Marsaglia and Tsang's rejection method, arranged for vector units."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probmech.engine.jaxpr.exact_ties import once
from probmech.engine.jaxpr.fusion import apart
from probmech.engine.random.bits import more_bits, short_normal, tie_breaker

# A retry serves one element in each column of BITS * MASKS, because about 1 in 50 needs one.
BITS, MASKS = 32, 4
LARGEST_TESTED = 1e36  # a shape that fits float32; a draw from a larger one is its mean


def _attempt(shape: Array, first: Array, second: Array) -> Array:
    """A proposal, or 0 if it is rejected. It is tested in float32, and then made in float64."""
    d = shape - 1 / 3
    short_d = jnp.minimum(d, LARGEST_TESTED).astype(jnp.float32)
    # Several short loops keep the processor busier than one long chain of steps.
    z, scale = apart(short_normal(first)), apart(lax.rsqrt(9 * short_d))
    t = z * scale
    # log(1 + t) less its first three terms. Near 0 the subtraction would cancel to noise.
    series = jnp.zeros_like(t)
    for power in range(9, 3, -1):
        series = 1 / power - t * series
    rest = jnp.where(abs(t) < 1 / 8, -(t**4) * series, jnp.log(1 + t) - t + t**2 / 2 - t**3 / 3)
    accepted = jnp.log((second.astype(jnp.float32) + 0.5) * 2.0**-32) < 3 * short_d * rest
    root = 1 + t.astype(float) + tie_breaker(first) * scale
    return jnp.where(apart(accepted) & (root > 0), d * root**3, 0)


@jax.custom_batching.custom_vmap
@jax.jit
def standard_gamma(shape: Array, first: Array, second: Array) -> Array:
    """Gamma(shape, 1) for finite shapes of at least 1. All three arrays have one shape.

    Each result depends on its own shape and its own 64 random bits alone: they make the first
    attempt, and are the key of any later ones.
    """
    padding = -shape.size % (BITS * MASKS)
    inputs = [jnp.pad(x.ravel(), (0, padding), constant_values=1) for x in (shape, first, second)]
    inputs[0] = once(inputs[0])  # or XLA derives it afresh for each element, without vector units
    draws = _attempt(*inputs)
    bits = 2 ** np.arange(BITS, dtype=np.uint32)[:, None, None]
    rejected = jnp.where(draws.reshape(BITS, MASKS, -1) == 0, bits, 0).sum(0, jnp.uint32)
    mask, column = jnp.indices(rejected.shape, sparse=True)

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws, waiting, tries = state
        lowest_bit = lax.population_count((waiting - 1) & ~waiting).astype(int)
        row = (lowest_bit * MASKS + mask).min(0)  # past the end, where none is waiting
        at = row * column.size + column[0]
        own_shape, high, low = (x.at[at].get(mode="clip") for x in inputs)
        fresh = once(_attempt(own_shape, *more_bits(high, low, tries)))
        served = (fresh > 0) & (mask == row % MASKS)
        return (
            draws.at[at].set(fresh, mode="drop", unique_indices=True),
            jnp.where(served, waiting & (waiting - 1), waiting),
            jnp.where(fresh > 0, 0, tries + 1),
        )

    start = draws, rejected, jnp.zeros_like(rejected[0])
    draws, *_ = lax.while_loop(lambda state: state[1].any(), retry, start)
    return draws[: shape.size].reshape(shape.shape)


@standard_gamma.def_vmap
def _as_one_array(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    # This also aligns the operands, so that the whole call may be treated as elementwise.
    full = (
        array if has_axis else jnp.broadcast_to(array, (size, *array.shape))
        for array, has_axis in zip(arrays, batched, strict=True)
    )
    return standard_gamma(*full), True
