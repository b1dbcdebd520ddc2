"""Games, margins and data of any size, for `benchmarks.interfaces`."""

import tempfile
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb
from probmech import agents, worlds
from probmech import mechanisms as m


def spread(count, low=0.0, high=1.0):
    return np.linspace(low, high, count)


def among(n):
    return worlds.PrivateValues(n, grid=5)


def panel(n):
    return worlds.HiddenState(prior=0.42, accuracy=0.85, n=n)


def raters(n=2):
    return m.output_agreement_game(panel(n))


def agreement():
    """A margin that is enumerated."""
    return pb.incentive_margin(raters(), agents.bad_mouther)


def auction(n=4, grid=7):
    return m.first_price_game(worlds.PrivateValues(n, dist.Beta(2, 3), grid=grid))


def incentives(game, agent=agents.trembling, **options):
    return pb.incentive_margin(game, agent, epsilon=0.02, focal=[0], **options)


def performance(game, objective=m.efficiency, agent=agents.trembling, threshold=0.8, top=1):
    return pb.performance_margin(game, agent, objective, threshold=threshold, bounds=(0, top))


def turnout(voters=15):
    """A margin that is sampled: the chance that a majority turns out, less a target."""

    def model(gamma, *, target):
        zeal = numpyro.sample("zeal", dist.Uniform(0.6, 1))
        votes = numpyro.sample("votes", dist.Bernoulli(zeal * (1 - gamma)).expand([voters]))
        return (votes.mean() > 0.5) - target

    return pb.model_margin(model, bounds=(-1, 1), params={"target": 0.6})


def simulated(columns=1):
    def simulate(rng, gamma, size):
        return (rng.random((size, columns)) > gamma) - 0.62

    return pb.simulator_margin(simulate, bounds=(-1, 1))


def applicants(count):
    """Rewards, covariates and a budget."""
    rng = np.random.default_rng(0)
    score = rng.random(count)
    return 1.0 * (rng.random(count) < 0.2 + 0.6 * np.sin(3 * score) ** 2), score, count // 4


def ratings(rounds):
    rng = np.random.default_rng(0)
    good = rng.random((rounds, 1)) < 0.58
    return 1 * (rng.random((rounds, 3)) < 0.8 * np.where(good, 0.85, 0.15))


def folder():
    return Path(tempfile.mkdtemp(dir="."))


def saved(result):
    pb.save(result, path := folder() / "result.nc")
    return path


def draws(count):
    return pb.sample(turnout(), spread(5), draws=count)


def posterior(count, name):
    return {name: np.random.default_rng(0).uniform(0.3, 0.7, (2, count // 2))}


def quantal(view, gamma):
    odds = view.uniform * np.exp(5 * (1 - gamma) * view.expected_utility(view.desired))
    return (1 - gamma) * view.desired + gamma * odds / odds.sum(1, keepdims=True)


def bad_day(values, gamma, *, game):
    level = gamma * numpyro.sample("bad", dist.Bernoulli(0.5))
    return pb.everyone(agents.trembling, values, level, game=game)


def grants(n):
    def world():
        score = numpyro.sample("score", dist.Uniform().expand([n]))
        numpyro.sample("reward", dist.Bernoulli(score))
        return score

    unit = pb.Interval(0, 1)
    game = pb.Game(world=world, mechanism=m.fund_by_bandit(n // 4), types=unit, actions=unit)
    return performance(game, lambda _, funded, *, reward: (funded * reward).sum() / (n // 4))


def schools(n):
    world = worlds.Preferences(n, 3)
    return incentives(m.school_choice_game(world, m.deferred_acceptance, capacities=n // 3))


def hiring(n):
    game = m.bfm_game(worlds.BetaWages(n), budget=n / 8)
    return performance(game, m.recruited, agents.biased_worker, threshold=n / 3, top=n)


def against_a_rival(n):
    rival = pb.Baseline(m.second_price_game(among(n)))
    return performance(m.first_price_game(among(n)), m.revenue, threshold=rival)


def lines(count):
    return pb.model_margin(lambda gamma: spread(count, 0.4) - gamma, bounds=(-1, 1))


def priors(count):
    return {"prior": spread(count, 0.25, 0.7)}


def rivals(count):
    margin = agreement()
    return {f"{prior:.3f}": margin.with_params(prior=prior) for prior in priors(count)["prior"]}


def whole_bids(count):
    return m.second_price_game(worlds.PrivateValues(3, pb.Finite(range(count))))
