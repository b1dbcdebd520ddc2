"""A game that is all in its tables, so that one compilation serves every example of a size."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb


def world(*, prior, signals):
    state = numpyro.sample("state", dist.Categorical(prior))
    return numpyro.sample("type", dist.Categorical(signals[state]))


def agent(own, gamma, *, index, mistakes):
    wrong = numpyro.sample("wrong", dist.Categorical(mistakes[index, own]))
    return jnp.where(numpyro.sample("errs", dist.Bernoulli(gamma)), wrong, own)


def mechanism(reports):
    """The reports, and whether a majority is for 0. A coin that is worth 1e-9 breaks a tie."""
    coin = numpyro.sample("coin", dist.Bernoulli(0.5)) - 0.5
    return reports, (reports == 0).mean() + 1e-9 * coin > 0.5


def utility(types, outcome, *, pay, prize):
    reports, passes = outcome
    everyone = jnp.arange(len(types))
    return pay[everyone, types, *reports] + passes * prize[everyone, types]


def margin(tables):
    space = pb.Finite(range(tables["signals"].shape[-1]))
    game = pb.Game(
        world=world,
        mechanism=mechanism,
        utility=utility,
        utility_bounds=lambda *, pay, prize: (np.min(pay), np.max(pay) + np.max(prize)),
        types=space,
        actions=space,
        params=tables,
    )
    return pb.incentive_margin(game, agent)
