"""The sorting network, and orders that are found through it, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from probmech.engine.vectorize import sort
from probmech.engine.vectorize.sorting_network import layers


def through_layers(keys):
    places = np.arange(len(keys))[:, None]
    for partners in layers(len(keys)):
        assert (partners[partners] == places[:, 0]).all()
        rivals = keys[partners]
        keys = np.where(places < partners[:, None], *np.sort([keys, rivals], 0))
    return keys


@pytest.mark.parametrize("count", range(2, 14))
def test_every_row_of_zeros_and_ones_is_sorted(count):
    """A network that does so sorts anything."""
    keys = np.arange(2**count) >> np.arange(count)[:, None] & 1
    np.testing.assert_array_equal(through_layers(keys), np.sort(keys, 0))


def test_every_length_is_sorted():
    rng = np.random.default_rng(0)
    for count in range(2, sort.MAX_NETWORK + 1):
        keys = rng.integers(count, size=(count, 100))
        np.testing.assert_array_equal(through_layers(keys), np.sort(keys, 0))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "i1", "u8", "u4"])
def test_an_order_is_stable_and_rests_on_every_bit(dtype):
    rng, shape = np.random.default_rng(0), (11, 50)
    if dtype[0] == "f":
        close = 1 + np.finfo(dtype).eps * rng.integers(4, size=shape)
        special = rng.choice([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan], shape)
        cases = [rng.normal(size=shape), close, -close, special]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = np.array([least, least + 1, 0, 1, most - 1, most], dtype)
        wide = rng.integers(least, most, shape, dtype)
        cases = [
            rng.integers(4, size=shape),
            rng.choice(ends, shape),
            rng.choice(ends[2:], shape),
            wide,
        ]

    @jax.jit
    def order(x):
        return sort.sort(x, jnp.indices(shape)[0], dimension=0, num_keys=1)[1]

    with jax.enable_x64(True):
        for x in (case.astype(dtype) for case in cases):
            np.testing.assert_array_equal(order(x), np.argsort(x, 0, kind="stable"))
