"""Design problems whose answers are known, in closed form or from a program written by hand."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import optimize, stats

import probmech as pb

BITS = pb.Finite([0, 1])


def prize_and_budget(gamma, *, prize):
    """R is prize / 2, up to a prize of 0.6."""
    return [prize - 2 * gamma, 0.6 - prize]


def margin_of(model, **params):
    return pb.model_margin(model, bounds=(-5, 5), params=params)


def peer_game(peers, prior=0.3, accuracy=0.8):
    """Payments by (own report, how many of the others report 1)."""

    def pay(reports, *, table):
        return table[reports, reports.sum() - reports]

    world = pb.worlds.HiddenState(prior, accuracy, peers + 1)
    return pb.Game(
        world=world,
        mechanism=pay,
        utility=lambda _, paid: paid,
        utility_bounds=(0, 1),
        types=BITS,
        actions=BITS,
        params={**world.params, "table": np.zeros((2, peers + 1))},
        symmetric=True,
    )


def mean_pay(_, paid):
    return paid.mean()


def peer_margins(game, lead, budget, agent=pb.agents.bad_mouther):
    return [
        pb.incentive_margin(game, agent, epsilon=-lead),
        pb.performance_margin(game, pb.agents.rational, mean_pay, at_most=budget, bounds=(0, 1)),
    ]


def peer_rows(peers, prior, accuracy, gamma):
    """Each type's lead for honesty against bad-mouthers, and the mean pay, as rows on the table."""
    sees_one, states = np.array([1 - accuracy, accuracy]), np.array([prior, 1 - prior])
    joint = states * np.array([1 - sees_one, sees_one])  # (signal, state)
    chance = np.multiply.outer(1 - np.atleast_1d(gamma), sees_one)[..., None]
    cells = joint @ stats.binom.pmf(np.arange(peers + 1), peers, chance)  # (level, signal, count)
    belief = cells / joint.sum(1, keepdims=True)
    leads = [np.c_[belief[:, 0], -belief[:, 0]], np.c_[-belief[:, 1], belief[:, 1]]]
    return np.vstack(leads), cells[0].ravel()


def best_peer_table(peers, prior, accuracy, lead, budget):
    """The highest R, by bisection on a program with 200 levels. It is negative if none holds."""
    pay = peer_rows(peers, prior, accuracy, 0)[1]

    def room(level):
        levels = np.linspace(0, level, 200 if peers > 1 else 2)
        leads = peer_rows(peers, prior, accuracy, levels)[0]
        rows = np.vstack([np.c_[-leads, np.ones(len(leads))], np.r_[pay, 0]])
        found = optimize.linprog(
            np.r_[np.zeros(len(pay)), -1],
            rows,
            np.r_[np.zeros(len(leads)), budget],
            bounds=[(0, 1)] * len(pay) + [(None, None)],
        )
        return -found.fun - lead

    return -1.0 if room(0) < 0 else optimize.brentq(room, 0, 1, xtol=1e-8)


def reserve_margin():
    """Three bidders who shade their bids by gamma; revenue must stay above 0.4."""
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    revenue = pb.mechanisms.revenue
    return pb.performance_margin(
        game, pb.agents.biased("low"), revenue, threshold=0.4, bounds=(0, 1)
    )


def reserve_robustness(reserve):
    def surplus(gamma):
        share = reserve / (1 - gamma)
        return (1 - gamma) * (0.5 + share**3 - 1.5 * share**4) - 0.4

    return 0.0 if surplus(0) < 0 else optimize.brentq(surplus, 0, 1 - max(reserve, 1e-9))


BEST_RESERVE_ROBUSTNESS = 1 - 0.4 * 32 / 17
YIELDS = np.array([0.2, 0.5, 0.8])


def three_projects(gamma, *, funding):
    """Each project works with probability sqrt(yield * funding), and 0.6 may be spent in all."""
    works = numpyro.sample("works", dist.Bernoulli(jnp.sqrt(YIELDS * funding)))
    paid = numpyro.sample("paid", dist.Bernoulli(funding))
    return [works.sum() / 2 - gamma, 0.6 - paid.sum()]


def projects_margin():
    params, labels = {"funding": np.full(3, 0.1)}, ["successes", "budget"]
    return pb.model_margin(three_projects, bounds=(-3, 2), params=params, labels=labels)


def projects_robustness(funding):
    return np.sqrt(YIELDS * funding).sum() / 2 * (funding.sum() <= 0.6)


BEST_PROJECTS_ROBUSTNESS = np.sqrt(0.6 * YIELDS.sum()) / 2  # by Cauchy and Schwarz
