"""From 32 random bits to a number. The maps are monotone, which keeps blocks stratified."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probmech.engine.jaxpr.fusion import apart

# The normal quantile is x * f(w), where x = 2u - 1 and w = -log(1 - x**2). These are least-squares
# polynomials for f, highest power first: in w - 2.5 up to w = 5, and in sqrt(w) - 3.5 beyond.
_CENTRE = (
    *(-1.264501666e-08, 3.290158559e-08, 6.622289389e-07, -4.897555252e-06),
    *(-7.032980722e-06, 3.087877212e-04, -1.771621008e-03, -5.907719442e-03),
    *(3.488020269e-01, 2.123313479e00),
)
_TAIL = (
    *(-3.005636084e-05, 3.701485972e-05, 1.309375005e-04, -3.784947693e-04),
    *(5.893280311e-04, -9.247090996e-04, 1.555660477e-03, -2.927106024e-03),
    *(4.632594575e-03, 1.424635307e00, 4.717089183e00),
)
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MIXING = (30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))


def uniform(random_bits: Array) -> Array:
    """Uniform on (0, 1), in steps of 2**-32."""
    return (random_bits.astype(float) + 0.5) * 2.0**-32


def more_bits(first: Array, second: Array, counter: Array) -> tuple[Array, Array]:
    """Entry `counter` of the SplitMix64 stream whose seed is the 64 bits `first` and `second`."""
    state = (first.astype(jnp.uint64) << 32 | second) + (counter.astype(jnp.uint64) + 1) * _STRIDE
    for shift, factor in _MIXING:
        state = (state ^ state >> shift) * factor
    state ^= state >> 31
    return (state >> 32).astype(jnp.uint32), state.astype(jnp.uint32)


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    found = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        found = found * x + coefficient
    return found


def short_normal(random_bits: Array) -> Array:
    """The normal quantile of `uniform`, in float32, which is several times quicker.

    It works from the distance to the nearer end, so both tails keep all 32 bits.
    """
    centred = lax.bitcast_convert_type(random_bits ^ jnp.uint32(2**31), jnp.int32)
    x = (centred.astype(jnp.float32) + 0.5) * 2.0**-31
    nearer = lax.bitcast_convert_type(jnp.minimum(random_bits, ~random_bits), jnp.int32)
    gap = (nearer.astype(jnp.float32) + 0.5) * 2.0**-31
    # Two short loops keep the processor busier than one long chain of steps.
    w = apart(-jnp.log(gap * (2 - gap)))
    tail = _horner(_TAIL, jnp.sqrt(jnp.maximum(w, 0)) - 3.5)
    return x * jnp.where(w < 5, _horner(_CENTRE, w - 2.5), tail)


def tie_breaker(random_bits: Array) -> Array:
    """A term as small as float32's rounding, which tells apart the bits that round alike."""
    return ((random_bits & 4095).astype(jnp.float32) - 2047.5) * 2.0**-36


@jax.jit
def probmech_normal(random_bits: Array) -> Array:
    """Its name keeps it from being widened; see `structure.SEALED`."""
    return short_normal(random_bits).astype(float) + tie_breaker(random_bits)


normal = probmech_normal


def below(count: Array | int, random_bits: Array, finer: Array) -> Array:
    """Uniform on the integers below `count` <= 2**32, from a fraction of 64 bits."""
    factor = jnp.asarray(count).astype(jnp.uint64)
    return ((random_bits * factor + (finer * factor >> 32)) >> 32).astype(int)
