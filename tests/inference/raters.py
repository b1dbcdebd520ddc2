"""Raters of a hidden state, some of whom bad-mouth: a declaration, and the same in plain NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import logit

import probmech as pb
from probmech.inference.fit import prepare

BINARY = pb.Finite([0, 1], labels=["bad", "good"])


def game_of(world, params=None, types=BINARY, actions=BINARY):
    return pb.Game(
        world=world,
        mechanism=lambda reports: 1.0 * (reports == jnp.roll(reports, 1)),
        utility=lambda types, pay: pay,
        utility_bounds=(0, 1),
        types=types,
        actions=actions,
        params=params,
    )


def raters(n=2):
    def world(*, prior, accuracy):
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        with numpyro.plate("agents", n):
            high = jnp.where(state, accuracy, 1 - accuracy)
            return numpyro.sample("signal", dist.Bernoulli(high))

    return game_of(world, {"prior": 0.3, "accuracy": 0.8})


def bad_mouther(signal, gamma):
    return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)


def simulate(rng, rounds, n, gamma, prior=0.3, accuracy=0.8):
    """Signals and reports."""
    state = rng.random((rounds, 1)) > prior
    signals = 1 * (rng.random((rounds, n)) < np.where(state, accuracy, 1 - accuracy))
    return signals, signals * (rng.random((rounds, n)) > gamma)


def probability_of_round(signals, reports, gamma, prior=0.3, accuracy=0.8):
    """The probability of what was seen in one round. NaN is unseen; `gamma` may be per agent."""
    total = 0.0
    for weight, high in (prior, 1 - accuracy), (1 - prior, accuracy):
        for at, (signal, report) in enumerate(zip(signals, reports, strict=True)):
            lies = gamma[at] if isinstance(gamma, list) else gamma
            joint = {(0, 0): 1 - high, (1, 0): high * lies, (1, 1): high * (1 - lies)}
            weight = weight * sum(
                probability
                for (own, said), probability in joint.items()
                if signal != 1 - own and report != 1 - said
            )
        total = total + weight
    return total


def exact_robustness(prior, accuracy=0.8):
    """By Bayes' rule: each signal must make a matching report likelier than not."""
    high = (1 - accuracy) * prior + accuracy * (1 - prior)
    both = (1 - accuracy) ** 2 * prior + accuracy**2 * (1 - prior)
    return np.where((high - both) / (1 - high) > 0.5, 0, np.maximum(1 - high / (2 * both), 0))


def log_likelihood(values, *args, **kwargs):
    """Each round's, at `values` of gamma and of parameters whose priors are on [0, 1]."""
    density = prepare(*args, **kwargs)
    joint, failed = density.joint(density.decode(logit([values])).points)
    assert not failed.any()
    return joint[0, density.likelihood.pattern]


def crowd(rng, levels, items, per_item, prior=0.3, accuracy=0.8):
    """A long table of labels by workers who have these `levels`."""
    workers = rng.random((items, len(levels))).argsort(1)[:, :per_item]
    state = rng.random((items, 1)) > prior
    signals = rng.random(workers.shape) < np.where(state, accuracy, 1 - accuracy)
    reports = signals & (rng.random(workers.shape) > np.asarray(levels)[workers])
    columns = {"round": np.arange(items)[:, None], "subject": workers, "action": 1 * reports}
    columns["gold"] = 1 * state
    return pd.DataFrame({k: np.broadcast_to(v, workers.shape).ravel() for k, v in columns.items()})
