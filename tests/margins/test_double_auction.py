"""A split-the-difference double auction with an agent of one's own.

Agent 0 buys and agent 1 sells. Values are uniform, and the linear equilibrium is desired.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.optimize import brentq

import probmech as pb


def traders():
    with numpyro.plate("traders", 2):
        return numpyro.sample("value", dist.Uniform(0, 1))


def equilibrium(value, *, index):
    return 2 / 3 * value + jnp.where(index == 0, 1 / 12, 1 / 4)


def split_the_difference(offers):
    bid, ask = offers
    return {"trade": bid >= ask, "price": (bid + ask) / 2}


def posted_price(values):
    return {"trade": (values[0] >= 0.5) & (values[1] <= 0.5), "price": 0.5}


def utility(values, deal):
    return deal["trade"] * jnp.array([1, -1]) * (values - deal["price"])


def haggler(value, gamma, *, game, index):
    """Holds out for a price that is better by gamma / 4."""
    return game.strategy(value) + jnp.where(index == 0, -gamma, gamma) / 4


MARKET = pb.Game(
    world=traders,
    mechanism=split_the_difference,
    strategy=equilibrium,
    utility=utility,
    utility_bounds=(-1, 1),
    types=pb.Interval(0, 1, grid=5),
    actions=pb.Interval(-0.25, 1.25, grid=19),
)


def test_hagglers_lose_to_a_posted_price():
    """Trade needs a gap of t = (1 + 3 gamma) / 4, and gains 1/6 - t²/2 + t³/3. The rival, 1/8."""
    gap = brentq(lambda t: 1 / 6 - t**2 / 2 + t**3 / 3 - 1 / 8, 0.25, 1)
    rival = pb.Game(world=traders, mechanism=posted_price)
    margin = pb.performance_margin(
        MARKET,
        haggler,
        lambda values, deal: utility(values, deal).sum(),
        threshold=pb.Baseline(rival, pb.agents.rational),
        bounds=(-1, 1),
    )
    result = pb.robustness(margin, delta=0.001)
    assert result.status == "crossed"
    assert result.lower <= (4 * gap - 1) / 3 <= result.upper


def test_a_buyer_concedes_to_hagglers():
    """Asks are uniform on [a, a + 2/3] with a = (1 + gamma) / 4, so payoffs are quadratic."""
    value, bid, epsilon = 0.75, 2 / 3, 0.002

    def payoff(bid, gamma):
        lowest = (1 + gamma) / 4
        return 1.5 * (bid - lowest) * (value - (3 * bid + lowest) / 4)

    truth = brentq(lambda gamma: payoff(7 / 12, gamma) - payoff(bid, gamma) + epsilon, 0, 1)
    margin = pb.incentive_margin(
        MARKET, haggler, epsilon=epsilon, focal=0, types=[value], deviations=[bid]
    )
    result = pb.robustness(margin, delta=0.001, width=0.02)
    assert result.status == "crossed"
    np.testing.assert_array_less([result.lower, truth], [truth, result.upper])
