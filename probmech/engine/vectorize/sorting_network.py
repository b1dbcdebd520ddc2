"""Batcher's merge exchange: a sort of fixed comparisons, which vector units make across draws."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@cache
def layers(count: int) -> np.ndarray:
    """For each layer, the place that each of `count` places is compared with, or itself."""
    places, found = np.arange(count, dtype=np.int32), []
    powers = [2**n for n in reversed(range((count - 1).bit_length()))]
    for bit in powers:
        merges = [(larger - bit, bit) for larger in powers if larger > bit]
        for distance, wanted in [(bit, 0), *merges]:
            low = places[(places + distance < count) & (places & bit == wanted)]
            partners = places.copy()
            partners[low], partners[low + distance] = low + distance, low
            found.append(partners)
    return np.array(found)


def in_order(keys: Array) -> Array:
    """Integers, sorted along their first axis."""
    places = jnp.arange(len(keys), dtype=jnp.int32)

    def exchange(keys: Array, partners: Array) -> tuple[Array, None]:
        rivals = keys.at[partners].get(mode="promise_in_bounds", wrap_negative_indices=False)
        is_low = lax.expand_dims(places < partners, range(1, keys.ndim))
        return lax.optimization_barrier(jnp.where((keys < rivals) == is_low, keys, rivals)), None

    # Two layers a round write to two buffers in turn, so that nothing is copied.
    return lax.scan(exchange, keys, jnp.array(layers(len(keys))), unroll=2)[0]
