"""A share or a sum of votes meets a threshold exactly when it does in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.engine.vectorize.interpreter import Interpreter
from probmech.engine.vectorize.reductions import REPLACEMENTS


@pytest.mark.slow
def test_shares_tie_with_decimals_as_in_numpy():
    sizes, table = (3, 7, 10, 49), jnp.array([0.3, 0.7], jnp.float32)

    def model(gamma, *, quorum):
        k = numpyro.sample("k", dist.DiscreteUniform(0, 49))
        shares = [(k / n, (jnp.arange(n) < k).mean(), np.arange(50) / n) for n in sizes]
        listed = [(own == every).any() for *both, every in shares for own in both]
        return jnp.array([*listed, (jnp.arange(10) < 7).mean() >= quorum, table[k % 2] <= quorum])

    margin = pb.model_margin(model, bounds=(-1, 1), params={"quorum": 0.7})
    exact, _ = margin.expectation().means(np.array([0]), np.array([[0.0]]))
    np.testing.assert_allclose(exact, 1)
    np.testing.assert_allclose(pb.sample(margin, 0.0).margin, 1)


@pytest.mark.parametrize("terms", [3, 8, 10, 37, 128, 129, 263, 1003])
@pytest.mark.parametrize("across", [False, True])
def test_sums_that_are_compared_have_every_digit_of_numpys(terms, across):
    def sums(x, xp=jnp):
        weighted = 0.1 * x
        totals = [weighted[0].sum(), x.sum(), x[1].mean(), x.sum(1)[2], x.T.copy().sum(0)[1]]
        return xp.array([*totals, xp.cumsum(weighted[2])[-2], weighted[0, 1] + 0.7])

    x = np.random.default_rng(0).random((3, terms, 20))
    expected = np.stack([sums(x[..., draw].copy(), np) for draw in range(20)], -1)
    with jax.enable_x64(True):
        agree = jax.make_jaxpr(lambda x, y: 1.0 * (sums(x) == y))(x[..., 0], expected[:, 0])
        if across:
            (found,) = jax.jit(Interpreter(agree, REPLACEMENTS).across)(x, expected)
        else:
            (found,) = jax.jit(jax.vmap(Interpreter(agree, {}), -1, -1))(x, expected)
    np.testing.assert_array_equal(found, 1)


def test_ten_votes_of_a_tenth_make_one():
    def model(gamma):
        votes = numpyro.sample("votes", dist.Bernoulli(1 - gamma).expand([10]))
        return ((0.1 * votes).sum() >= 1) - 0.5

    margin = pb.model_margin(model, bounds=(-1, 1))
    assert pb.robustness(margin).upper.item() == pytest.approx(1 - 0.5**0.1)
    np.testing.assert_array_equal(pb.sample(margin, 0.0).margin, 0.5)
