"""Arithmetic that 32 bits would spoil comes out as in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import probmech as pb
from probmech.engine.execution.trial import Trial
from tests.margins.games import draws, exact

CENTS = np.array([0, 3 * 10**9])


def coin_margin(function, **options):
    def model(gamma, *, price):
        return function(numpyro.sample("heads", dist.Bernoulli(gamma)), price)

    return pb.model_margin(model, bounds=(-1, 2), params={"price": 1}, **options)


def at_heads(margin):
    return pb.sample(margin, 1.0, draws=4, chains=1).margin.mean().item()


def tripled(heads, _):
    return scan(lambda x, _: (3 * x, None), heads, None, length=25)[0] / 3.0**25


@pytest.mark.slow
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


PRICES, SHARES = jnp.array([0, 60_000], jnp.int32), jnp.array([0.7, 1 / 3], jnp.float32)
GRID = jnp.linspace(0, 1, 11, dtype=jnp.float32)


def share(heads):
    return (heads * jnp.arange(4) < 2).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda heads, _: PRICES[heads] * PRICES[heads] / 3.6e9,
        lambda heads, _: jax.lax.fori_loop(0, 2, lambda _, x: x * x, PRICES[heads] // 60) / 1e12,
        lambda heads, _: jnp.searchsorted(jnp.arange(5), 3 * heads) * 10**9 / 3e9,
        lambda heads, _: (SHARES * heads == np.array([0.7, 1 / 3])).all(),
        lambda heads, _: (GRID * heads == np.arange(11) / 10).all(),
        lambda heads, _: ((1e9 + SHARES[heads]) - 1e9) * 3,
        lambda heads, _: (SHARES.at[heads].add(1e-9)[1] - SHARES[1]) * 1e9,
        lambda heads, _: (jax.nn.relu(SHARES[heads] + 1e-9) - SHARES[1]) * 1e9,
        lambda heads, _: share(heads) < 0.5 + 1e-9,
        lambda heads, _: share(heads) > 0.5 - 1e-9 * heads,
        lambda heads, _: (heads > 0) / 3 == 1 / 3,
    ],
)
def test_values_that_jax_would_keep_in_32_bits_get_64(function):
    assert exact(coin_margin(function), 1.0) == pytest.approx([1])


def test_a_float32_parameter_is_the_decimal_that_it_shows():
    margin = coin_margin(lambda heads, price: price >= 0.7 * heads)
    assert exact(margin.with_params(price=jnp.array(0.7)), 1.0) == [1]


def test_a_float32_table_that_has_lost_its_digits_is_refused():
    times = jnp.array(1.7e9 + np.array([10.0, 20, 30]))
    with pytest.raises(pb.ModelError, match="np.array, not jnp.array"):
        exact(coin_margin(lambda heads, _: (heads * times).argmax()), 1.0)


def test_branches_of_two_widths_get_a_hint():
    with pytest.raises(pb.ModelError, match="np.array, not jnp.array"):
        coin_margin(
            lambda heads, _: jax.lax.cond(
                heads, lambda: SHARES[0], lambda: 1 - heads / 2 * np.float64(1)
            )
        )


@pytest.mark.parametrize("method", ["expand_dims", None])
def test_a_callback_gets_and_gives_64_bits(method):
    def model(gamma):
        x = numpyro.sample("x", dist.Uniform().expand([100 if method else 2]))
        more = jax.pure_callback(lambda x: np.asarray(x) + 1e-9, x, x, vmap_method=method)
        return 1e9 * (more - x).mean()

    margin = pb.model_margin(model, bounds=(0, 2))
    trial = Trial(margin.plan().kernel.program, margin.plan().inputs, 1024 if method else 4)
    np.testing.assert_allclose(trial.checked(0.0, margin.plan().inputs)[0].value, 1, rtol=1e-6)


def test_a_wide_maximum_keeps_a_nan():
    def model(gamma):
        return numpyro.sample("u", dist.Uniform().expand([40])).at[7].set(gamma / gamma).min()

    with pytest.raises(pb.ModelError, match="gave nan"):
        draws(pb.model_margin(model, bounds=(0, 1)), 0.0)


def spends_all(heads, _):
    def one_round(stock, _):
        return stock - jnp.where(heads < 0, stock, 0), None

    return scan(one_round, jnp.array(5, jnp.int32), None, length=40)[0] / 5


@pytest.mark.slow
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
