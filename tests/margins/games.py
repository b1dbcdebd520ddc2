"""Small games with known answers, and ways to read a margin without a solver."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb
from probmech.protocol import Batch

BINARY = pb.Finite([0, 1])


def signals(*, prior):
    state = numpyro.sample("state", dist.Bernoulli(1 - prior))
    with numpyro.plate("agents", 2):
        return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, 0.8, 0.2)))


def bad_mouther(signal, gamma):
    return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)


def agreement(**changes):
    declared = {
        "world": signals,
        "mechanism": lambda reports: 1.0 * (reports == jnp.roll(reports, 1)),
        "utility": lambda types, pay: pay,
        "utility_bounds": (0, 1),
        "types": BINARY,
        "actions": BINARY,
        "params": {"prior": 0.3},
    }
    return pb.Game(**declared | changes)


def agreement_margins(gamma, prior=0.3):
    """E Q for a signal of 0 and for a signal of 1, by Bayes' rule."""
    both = 0.04 * prior + 0.64 * (1 - prior)
    one = 0.2 * prior + 0.8 * (1 - prior)
    peer_reports_one = np.array([(one - both) / (1 - one), both / one]) * (1 - gamma)
    return (2 * peer_reports_one - 1) * [-1, 1]


def values():
    with numpyro.plate("bidders", 3):
        return numpyro.sample("value", dist.Uniform(0, 1))


def first_price(bids):
    top = bids == bids.max()
    return top / top.sum(), bids


def underbidder(value, gamma):
    wild = numpyro.sample("share", dist.Uniform()) * value
    return jnp.where(numpyro.sample("errs", dist.Bernoulli(gamma)), wild, 2 * value / 3)


def auction(**changes):
    declared = {
        "world": values,
        "mechanism": first_price,
        "utility": lambda values, outcome: outcome[0] * (values - outcome[1]),
        "utility_bounds": (-1, 1),
        "types": pb.Interval(0, 1, grid=5),
        "actions": pb.Interval(0, 1, grid=21),
        "strategy": lambda value: 2 * value / 3,
        "focal": [0],
    }
    return pb.Game(**declared | changes)


def auction_utility(value, bid, gamma):
    wild = bid - bid * np.log(np.maximum(bid, 1e-300))
    return (value - bid) * ((1 - gamma) * np.minimum(1.5 * bid, 1) + gamma * wild) ** 2


def paper_testbed(gamma, *, c0):
    theta = numpyro.sample("theta", dist.Uniform(0.1, 10))
    return numpyro.sample("action", dist.Beta(theta, 1 - 2 * jnp.log1p(-gamma))) - c0


def exact(margin, gamma):
    mean, _ = margin.expectation().means(np.arange(1), np.array([[gamma]]))
    return mean[0, 0]


def draws(margin, gamma, size=1000, seed=0):
    return margin.sampler(np.random.SeedSequence(seed)).draws(np.full(size, gamma))


def assert_mean(margin, gamma, expected, size=2**16, block=1):
    """The conditional mean is within 4.5 standard errors of `expected`."""
    sampler = margin.sampler(np.random.SeedSequence(0))
    total, squares, weight, _ = (x[0] for x in sampler.sums([Batch(gamma, size, block)]))
    spread = np.sqrt(np.maximum(squares - total**2 * block / size, 0))
    if (weight != size).any():  # the weights vary too
        spread = spread + abs(total / weight) * np.sqrt(weight)
    np.testing.assert_array_less(abs(total / weight - expected), 4.5 * spread / weight + 1e-6)
