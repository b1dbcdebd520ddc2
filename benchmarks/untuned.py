"""Two workloads that the compiler has not been tuned on. Replace them if it ever is."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from benchmarks.small_markets import declared

# The mean delay of 60 drivers, who choose among 4 routes by a logit of their private costs

CAPACITIES = np.array([30.0, 20, 15, 10])


def drivers():
    return numpyro.sample("cost", dist.Exponential(1.0).expand([60, 4]))


def chooser(costs, gamma):
    return numpyro.sample("route", dist.Categorical(logits=-costs / (gamma + 0.05)))


def delay(routes):
    loads = jax.nn.one_hot(routes, 4).sum(0)
    return (loads * jnp.minimum((loads / CAPACITIES) ** 2, 4)).sum() / 240


def traffic_by_hand(rng, gamma, size):
    odds = np.exp(rng.standard_exponential((4, size, 60)) / -(gamma + 0.05)).cumsum(0)
    past = (rng.random((size, 60)) * odds[-1] >= odds[:-1]).sum(-1)
    loads = -np.diff(past, axis=0, prepend=60, append=0).T
    return (loads * np.minimum((loads / CAPACITIES) ** 2, 4)).sum(1, keepdims=True) / 240


# The share of a budget that is spent when 40 careless voters approve of 8 projects

POPULARITY, COSTS = np.linspace(0.6, 0.3, 8), np.array([30.0, 10, 25, 5, 40, 15, 20, 35])


def voters():
    return numpyro.sample("approves", dist.Bernoulli(POPULARITY).expand([40, 8]))


def careless(approves, gamma):
    return approves ^ numpyro.sample("slips", dist.Bernoulli(gamma / 2).expand(approves.shape))


def spent(ballots):
    totals = jnp.cumsum(jnp.asarray(COSTS)[jnp.argsort(-ballots.sum(0))])
    return jnp.where(totals <= 100, totals, 0).max() / 100


def budget_by_hand(rng, gamma, size):
    approves, slips = rng.random((2, 40, size, 8))
    votes = ((approves < POPULARITY) ^ (slips < gamma / 2)).sum(0)
    totals = COSTS[np.argsort(-votes, kind="stable")].cumsum(1)
    return np.where(totals <= 100, totals, 0).max(1, keepdims=True) / 100


traffic_margin, traffic_model = declared(drivers, chooser, delay)
budget_margin, budget_model = declared(voters, careless, spent)
