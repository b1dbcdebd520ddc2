"""Arithmetic that 32 bits would spoil comes out as in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import probmech as pb

CENTS = np.array([0, 3 * 10**9])


def coin_margin(function, **options):
    def model(gamma, *, price):
        return function(numpyro.sample("heads", dist.Bernoulli(gamma)), price)

    return pb.model_margin(model, bounds=(-1, 2), params={"price": 1}, **options)


def at_heads(margin):
    return pb.sample(margin, 1.0, draws=4, chains=1).margin.mean().item()


def tripled(heads, _):
    return scan(lambda x, _: (3 * x, None), heads, None, length=25)[0] / 3.0**25


@pytest.mark.parametrize(
    "function",
    [
        lambda heads, _: (heads * 10**9 * 5) / 5e9,
        lambda heads, _: (heads * jnp.full(3, 10**9)).sum() / 3e9,
        lambda heads, _: (heads * 30) ** 8 / 30.0**8,
        lambda heads, _: (heads * jnp.full(4, 1000)).prod() / 1e12,
        lambda heads, _: (heads * jnp.full(3, 30_000)) @ jnp.full(3, 30_000) / 2.7e9,
        lambda heads, _: 2 ** (40 * heads) / 2.0**40,
        lambda heads, _: (heads * 1e10).astype(int) / 1e10,
        lambda heads, _: jnp.asarray(CENTS)[heads] / 3e9,
        lambda heads, _: (1e9 + heads) - 1e9,
        lambda heads, _: 1.0 * (heads > heads - 1e-9),
        lambda heads, _: 1.0 * (jnp.exp(100.0 * heads) < jnp.exp(101.0 * heads)),
        lambda heads, _: 1.0 * ((heads * jnp.full(50, 0.1)).prod() > 0),
        lambda heads, _: heads * 3_000_000_000 / 3e9,
        tripled,
    ],
)
def test_large_and_tiny_amounts_come_out_right(function):
    assert at_heads(coin_margin(function)) == pytest.approx(1)


def test_a_later_parameter_may_be_large():
    margin = coin_margin(lambda heads, price: (heads * price) ** 3 / (1.0 * price) ** 3)
    assert at_heads(margin.with_params(price=2000)) == pytest.approx(1)


@pytest.mark.parametrize(
    "jitter",
    [
        lambda: 1e-9 * numpyro.sample("jitter", dist.Uniform().expand([2])),
        lambda: numpyro.sample("jitter", dist.Normal(0, 1e-9).expand([2])),
    ],
)
def test_a_tiny_jitter_breaks_ties_fairly(jitter):
    margin = pb.model_margin(lambda gamma: jnp.argmax(jnp.ones(2) + jitter()), bounds=(-1, 1))
    share = pb.sample(margin, 0.0).margin.mean().item()
    assert share == pytest.approx(0.5, abs=4 * 0.5 / 4000**0.5)


def spends_all(heads, _):
    def one_round(stock, _):
        return stock - jnp.where(heads < 0, stock, 0), None

    return scan(one_round, jnp.array(5, jnp.int32), None, length=40)[0] / 5


@pytest.mark.parametrize(
    "function",
    [
        lambda heads, _: 2 * jnp.searchsorted(jnp.linspace(0, 2, 100_001), heads) / 100_000,
        lambda heads, _: 2 * jnp.digitize(5e9 * heads, jnp.array([1e9, 9e9])) / 2,
        lambda heads, _: jnp.histogram(jnp.full(3, heads), 2, (0, 1))[0][1] / 3,
        lambda heads, _: 2 * jax.lax.top_k(jnp.array([1e9, 5e9]) * heads, 1)[1][0] / 2,
        lambda heads, _: 2 * jnp.argpartition(jnp.array([5e9, 1e9]) * heads, 0)[0] / 2,
        lambda heads, _: 2 * jnp.frexp(2.0**39 * heads)[1] / 80,
        spends_all,
    ],
)
def test_positions_and_stocks_are_not_taken_for_large_integers(function):
    assert at_heads(coin_margin(function)) == pytest.approx(1, abs=1e-4)
