"""Grants awarded on self-reported scores: how much noise in the reports does each rule survive?

A candidate with score x succeeds with probability 0.1 + 0.8 x. With probability gamma it reports
a fresh uniform number instead of x. A rule sees the reports and the success of those it funds, and
works while the funded succeed at the rate `target`. One whole allocation is one draw.

The rule "best" knows that high scores are good; with many candidates its R is 13/28. The bandits
have to find that out.

    probmech run models/grants.py
    probmech run models/grants.py --set rules=best --set width=0.005
"""

import functools

import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb

RULES = {
    "best": pb.mechanisms.fund_best_reports,
    "smooth": functools.partial(pb.mechanisms.fund_by_bandit, policy="smooth"),
    "ucbf": functools.partial(pb.mechanisms.fund_by_bandit, policy="ucbf", covariate_bounds=(0, 1)),
}


def world(*, candidates):
    with numpyro.plate("candidates", candidates):
        score = numpyro.sample("score", dist.Uniform())
        numpyro.sample("reward", dist.Bernoulli(0.1 + 0.8 * score))
    return score


def success_rate(scores, funded, *, reward):
    return (funded * reward).sum() / funded.sum()


def grants_game(rule, candidates, budget):
    return pb.Game(
        world=functools.partial(world, candidates=candidates),
        mechanism=RULES[rule](budget),
        types=pb.Interval(0, 1, grid=5),
        actions=pb.Interval(0, 1, grid=5),
    )


def performance(rule, candidates=2000, budget=600, target=0.65):
    game = grants_game(rule, candidates, budget)
    return pb.performance_margin(
        game, pb.agents.trembling, success_rate, threshold=target, bounds=(0, 1)
    )


def incentives(rule, candidates=2000, budget=600, cost=0.0, epsilon=0.05):
    """Is honesty best, if a grant is worth 1 and a lie costs `cost` for each unit of its size?"""
    game = grants_game(rule, candidates, budget)

    def mechanism(reports, *, reward):
        return reports, game.call(game.mechanism, reports, reward=reward)

    def utility(scores, outcome):
        reports, funded = outcome
        return funded - cost * abs(reports - scores)

    strategic = game.replace(mechanism=mechanism, utility=utility, utility_bounds=(-cost, 1))
    return pb.incentive_margin(strategic, pb.agents.trembling, epsilon=epsilon, focal=[0])


def study(
    *,
    rules=tuple(RULES),
    candidates=2000,
    budget=600,
    target=0.65,
    width=0.02,
    seed=0,
    executor=None,
):
    build = functools.partial(performance, candidates=candidates, budget=budget, target=target)
    grid = {"rule": np.atleast_1d(rules).tolist()}
    return pb.sweep(build, grid, width=width, seed=seed, executor=executor)
