"""A share of a whole number of votes meets a threshold exactly when it does in NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb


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
