"""The levels that are added where behaviour changes fast."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb

GRID = np.linspace(0, 1, 33)


def declared(**params):
    def agent(value, gamma, *, scale):
        slips = numpyro.sample("slips", dist.Bernoulli(jnp.minimum(gamma / scale, 1)))
        return value * (1 - slips)

    game = pb.Game(
        world=lambda: numpyro.sample("value", dist.Uniform().expand([3])),
        mechanism=lambda bids, *, fee: fee * bids.mean(),
        params={"scale": 1.0, "fee": 1.0} | params,
    )
    return pb.performance_margin(game, agent, lambda _, paid: paid, threshold=0.1, bounds=(0, 1))


@pytest.mark.slow
def test_levels_follow_the_parameters_whatever_was_solved_before():
    margin = declared()
    slow = margin.levels(GRID)
    np.testing.assert_array_equal(margin.with_params(fee=0.5).levels(GRID), slow)
    fast = margin.with_params(scale=0.01).levels(GRID)
    np.testing.assert_array_equal(fast, declared(scale=0.01).levels(GRID))
    assert (fast < 0.01).sum() >= 16 > (slow < 0.01).sum()
    np.testing.assert_array_equal(margin.levels(GRID / 4), declared().levels(GRID / 4))
