"""Airlines share a runway by Shapley value, under Moulin's mechanism. Checked by brute force."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import brentq
from scipy.stats import binom

import probmech as pb

RUNWAY = np.array([1.0, 2.0, 4.0])  # the cost of the length that each airline needs
PROFILES = np.array(list(itertools.product(range(4), repeat=3)))


def airlines():
    busy = numpyro.sample("busy", dist.Bernoulli(0.5))
    with numpyro.plate("airlines", 3):
        return numpyro.sample("value", dist.Binomial(3, jnp.where(busy, 0.9, 0.5)))


def shapley(served):
    needs = served & (RUNWAY[:, None] <= RUNWAY)
    return (np.diff(RUNWAY, prepend=0) / jnp.maximum(needs.sum(1), 1)) @ needs


def moulin(bids):
    served = jnp.ones(3, bool)
    for _ in range(3):
        served &= bids >= shapley(served)
    return served, shapley(served)


def utility(values, outcome):
    served, pay = outcome
    return served * values - pay


def haggler(value, gamma):
    return value - numpyro.sample("discount", dist.Binomial(value, gamma))


VALUES = pb.Finite(range(4))
AIRPORT = pb.Game(
    world=airlines,
    mechanism=moulin,
    utility=utility,
    utility_bounds=(-4, 3),
    types=VALUES,
    actions=VALUES,
)


def welfare_margin(agent):
    return pb.performance_margin(
        AIRPORT, agent, lambda *both: utility(*both).sum(), threshold=1.5, bounds=(-4, 9)
    )


def served_by_definition(bids, group=(0, 1, 2)):
    """Drop whoever bids less than her mean extra cost over all orders of arrival."""
    orders = list(itertools.permutations(group))
    shares = np.zeros(3)
    for order in map(list, orders if group else []):
        shares[order] += np.diff(np.maximum.accumulate(RUNWAY[order]), prepend=0) / len(orders)
    staying = tuple(i for i in group if bids[i] >= shares[i] - 1e-9)
    return np.isin(range(3), group) if staying == group else served_by_definition(bids, staying)


@pytest.mark.slow
def test_welfare_falls_to_its_target_where_brute_force_says():
    served = np.array([served_by_definition(bids) for bids in PROFILES])
    welfare = PROFILES @ served.T - (served * RUNWAY).max(1)  # over (values, bids)
    prior = sum(binom.pmf(PROFILES, 3, p).prod(1) for p in (0.5, 0.9)) / 2

    def margin(gamma):
        bidding = binom.pmf(PROFILES, PROFILES[:, None], 1 - gamma).prod(-1)
        return prior @ (bidding * welfare).sum(1) - 1.5

    found = pb.robustness(welfare_margin(haggler))
    assert found.method.item() == "exact"
    assert found.upper.item() == pytest.approx(brentq(margin, 0, 1), abs=1e-6)


def test_a_range_that_depends_on_the_type_has_exact_probabilities():
    def overbidder(value, gamma):
        return numpyro.sample("bid", dist.DiscreteUniform(value, 3))

    expected = np.triu(np.ones((4, 4))) / np.arange(4, 0, -1)[:, None]
    np.testing.assert_allclose(pb.action_probs(AIRPORT, overbidder, 0.5), expected)
    levels = np.array([0, 0.3, 1])
    expected = binom.pmf(np.arange(4), np.arange(4)[:, None], 1 - levels[:, None, None])
    np.testing.assert_allclose(pb.action_probs(AIRPORT, haggler, levels), expected, atol=1e-12)


@pytest.mark.slow
def test_a_range_wider_than_the_spaces_is_left_to_sampling():
    def fine_haggler(value, gamma):
        return value - numpyro.sample("tenths", dist.Binomial(10 * value, gamma)) // 10

    assert not welfare_margin(fine_haggler).small
    with pytest.raises(pb.ModelError, match="number of values is 11"):
        pb.action_probs(AIRPORT, fine_haggler, 0.5)
