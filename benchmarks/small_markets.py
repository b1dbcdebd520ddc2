"""Two short workloads, and how to declare one whose outcome is its own objective."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb


def declared(world, agent, mechanism):
    """The margin, and the plain NumPyro model, of an outcome in [0, 1]."""

    def margin():
        game = pb.Game(world=world, mechanism=mechanism)
        return pb.performance_margin(game, agent, lambda _, x: x, threshold=0, bounds=(0, 1))

    return margin, lambda gamma: mechanism(agent(world(), gamma))


# The share of 20 buyers and 20 sellers who trade in a double auction, when offers are noisy


def traders():
    return numpyro.sample("value", dist.Uniform().expand([40]))


def noisy_offer(value, gamma):
    return value + gamma * numpyro.sample("error", dist.Normal().expand(value.shape))


def volume(offers):
    return (jnp.sort(offers[:20])[::-1] >= jnp.sort(offers[20:])).mean()


def market_by_hand(rng, gamma, size):
    offers = rng.random((2, size, 20)) + gamma * rng.standard_normal((2, size, 20))
    offers.sort()
    return (offers[0, :, ::-1] >= offers[1]).mean(1, keepdims=True)


# Whether 24 households, some of whom ride free, fund a project by a quorum and a total


def incomes():
    return numpyro.sample("income", dist.LogNormal(0, 0.5).expand([24]))


def donor(income, gamma):
    rides = numpyro.sample("rides", dist.Bernoulli(gamma).expand(income.shape))
    return jnp.where(rides, 0, jnp.minimum(income / 10, 0.2))


def funded(gifts):
    return 1.0 * ((gifts.sum(-1) >= 1.5) & ((gifts > 0).sum(-1) >= 14))


def project_by_hand(rng, gamma, size):
    gifts = np.minimum(np.exp(0.5 * rng.standard_normal((size, 24))) / 10, 0.2)
    return funded(gifts * (rng.random((size, 24)) >= gamma))[:, None]


market_margin, market_model = declared(traders, noisy_offer, volume)
project_margin, project_model = declared(incomes, donor, funded)
