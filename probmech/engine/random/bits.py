"""From random 32-bit words to numbers. All maps are monotone, which keeps blocks stratified."""

import math

import jax.numpy as jnp
from jax import Array, lax


def uniform(random_bits: Array) -> Array:
    """Uniform on (0, 1), in steps of 2**-32 where the float type can tell them apart."""
    u = (random_bits.astype(float) + 0.5) * 2.0**-32
    return jnp.minimum(u, 1 - jnp.finfo(u.dtype).epsneg)


def normal(random_bits: Array) -> Array:
    centred = lax.bitcast_convert_type(random_bits ^ jnp.uint32(2**31), jnp.int32)
    u = (centred.astype(float) + 0.5) * 2.0**-31
    edge = 1 - jnp.finfo(u.dtype).epsneg
    return math.sqrt(2) * lax.erf_inv(jnp.clip(u, -edge, edge))


def below(count: Array, random_bits: Array, finer: Array) -> Array:
    """Uniform on the integers below `count` < 2**32, from `random_bits` and `finer`."""
    factor = jnp.asarray(count).astype(jnp.uint32)
    low = random_bits * factor
    found = _high_word(random_bits, factor) + (low + _high_word(finer, factor) < low)
    return jnp.minimum(found.astype(int), jnp.asarray(count, int) - 1)  # so that `sizes` can tell


def _high_word(a: Array, b: Array) -> Array:
    """The upper half of a 64-bit product."""
    a1, a0, b1, b0 = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + ((a0 * b1 + (middle & 0xFFFF)) >> 16)
