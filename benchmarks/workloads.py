"""Each workload three ways: declared for probmech, vectorised by hand, and as a NumPyro model."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.optimize import brentq
from scipy.special import xlogy

import probmech as pb
from benchmarks import small_markets, untuned
from models import procurement, testbed


class Workload(NamedTuple):
    margin: Callable  # () -> a margin
    by_hand: Callable  # (rng, gamma, size) -> (size, constraints), in the margin's order
    model: Callable  # (gamma) -> the same for one draw, under plain NumPyro


def coins(name, probability, *shape):
    return numpyro.sample(name, dist.Bernoulli(probability).expand(shape))


# The paper's testbed


def testbed_by_hand(rng, gamma, size, c0=0.5):  # noqa: PT028 (it is no test)
    if gamma == 1:
        return np.full((size, 1), -c0)
    return rng.beta(rng.uniform(0.1, 10, (size, 1)), 1 - 2 * np.log1p(-gamma)) - c0


def testbed_model(gamma):
    return testbed.agent(testbed.world(), gamma) - 0.5


# BFM, alone and against BP-UCB

WORKERS, BUDGET, SHAPE, PRICES = 500, 75, 2.0, np.arange(11) / 10


def bfm_as_written(bids):
    """With a sort, as a user would write it."""
    return (jnp.sort(bids) <= BUDGET / jnp.arange(1, len(bids) + 1)).sum()


def bfm_margin(workers=WORKERS):
    world = pb.worlds.BetaWages(workers, SHAPE)
    game = pb.Game(world=world, mechanism=bfm_as_written, params=world.params, actions=world.types)
    return pb.performance_margin(
        game, pb.agents.biased_worker, lambda _, hired: hired, threshold=0, bounds=(0, workers)
    )


def bfm_on(wages, rng, gamma):
    bids = 1 - (1 - wages) * rng.random(wages.shape) ** (1 / (-1.5 * np.log(gamma)))
    return (np.sort(bids) <= BUDGET / np.arange(1, WORKERS + 1)).sum(1, keepdims=True)


def bfm_by_hand(rng, gamma, size):
    return bfm_on(rng.beta(SHAPE, SHAPE, (size, WORKERS)), rng, gamma)


def rivalry_by_hand(rng, gamma, size):
    wages = rng.beta(SHAPE, SHAPE, (size, WORKERS))
    offers, accepts = np.zeros((2, len(PRICES), size))
    spent, episodes = np.zeros(size), np.arange(size)
    cap = BUDGET / (WORKERS * np.maximum(PRICES, 1e-300))[:, None]
    for t, wage in enumerate(wages.T, 1):
        tries = np.maximum(offers, 1)
        rate = np.where(offers > 0, accepts / tries + np.sqrt(2 * np.log(t) / tries), 1)
        affordable = PRICES[:, None] <= BUDGET + 1e-9 - spent
        chosen = (np.minimum(rate, cap) * affordable).argmax(0)
        hired = wage <= PRICES[chosen]
        offers[chosen, episodes] += 1
        accepts[chosen, episodes] += hired
        spent += hired * PRICES[chosen]
    return bfm_on(wages, rng, gamma) - accepts.sum(0)[:, None]


def bfm_model(gamma, rival=False):
    wages = pb.worlds.BetaWages(WORKERS)(shape=SHAPE)
    bias = numpyro.sample("bias", dist.Beta(1, -1.5 * jnp.log(gamma)).expand([WORKERS]))
    posted = pb.mechanisms.bp_ucb(wages, budget=BUDGET, prices=PRICES).recruited if rival else 0
    return bfm_as_written(wages + (1 - wages) * bias) - posted


# RF15 with 10 peers and a population of 100


def rf15_margin():
    game = pb.mechanisms.rf15_game(pb.worlds.HiddenState(prior=0.5))
    return pb.incentive_margin(game, pb.agents.bad_mouther, focal=[0])


def rf15_gain(log, near, far):
    """What reporting 1 earns over reporting 0, given the reports of 1 in each group."""
    return log((near + 1) / (11 - near)) - log((far + 1) / (101 - far))


def rf15_by_hand(rng, gamma, size):
    """Every agent is simulated, as in the declaration; only the focal type's state is derived."""
    honest = rng.random((size, 110), np.float32) >= gamma
    correct = rng.random((size, 110), np.float32) < 0.8
    far = ((correct[:, 10:] == (rng.random((size, 100), np.float32) < 0.5)) & honest[:, 10:]).sum(1)
    state_is_own = rng.random((size, 1)) < 0.8
    sees_own = correct[:, :10] == state_is_own
    zero, one = ((signals & honest[:, :10]).sum(1) for signals in (~sees_own, sees_own))
    return np.stack([-rf15_gain(np.log, zero, far), rf15_gain(np.log, one, far)], 1)


def rf15_model(gamma):
    honest, correct = coins("honest", 1 - gamma, 110), coins("correct", 0.8, 110)
    far = ((correct[10:] == coins("states", 0.5, 100)) * honest[10:]).sum()
    sees_own = correct[:10] == coins("state", 0.8)
    zero, one = ((signals * honest[:10]).sum() for signals in (~sees_own, sees_own))
    return jnp.stack([-rf15_gain(jnp.log, zero, far), rf15_gain(jnp.log, one, far)])


# A first-price auction among three, with 103 constraints

EPSILON = 0.01
_VALUES, _BIDS = np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 21), indexing="ij")
_DEVIATES = ~np.isclose(_BIDS, 2 * _VALUES / 3)


def first_price(bids):
    top = bids == bids.max()
    return top / top.sum(), bids


def underbidder(value, gamma):
    wild = value * numpyro.sample("share", dist.Uniform())
    return jnp.where(numpyro.sample("errs", dist.Bernoulli(gamma)), wild, 2 * value / 3)


def auction_margin(bidders=3, types=5, bids=21):
    game = pb.Game(
        world=lambda: numpyro.sample("value", dist.Uniform().expand([bidders])),
        mechanism=first_price,
        utility=lambda values, outcome: outcome[0] * (values - outcome[1]),
        utility_bounds=(-1, 1),
        types=pb.Interval(0, 1, types),
        actions=pb.Interval(0, 1, bids),
        strategy=lambda value: 2 * value / 3,
    )
    return pb.incentive_margin(game, underbidder, epsilon=EPSILON, focal=[0])


def against_a_price():
    """Revenue from a second-price auction with shaded bids, against a posted price."""
    auction = pb.Game(world=pb.worlds.PrivateValues(3), mechanism=lambda bids: bids.sort()[-2])
    posted = auction.replace(mechanism=lambda bids: 0.63 * (bids.max() > 0.63))
    return pb.performance_margin(
        auction,
        lambda value, gamma: value * (1 - gamma * numpyro.sample("shade", dist.Uniform())),
        lambda _, revenue: revenue,
        threshold=pb.Baseline(posted),
        bounds=(0, 1),
    )


def auction_gains(rival):
    value, bid = _VALUES[_DEVIATES], _BIDS[_DEVIATES]
    return (2 * value / 3 > rival) * (value / 3) - (bid > rival) * (value - bid) + EPSILON


def auction_by_hand(rng, gamma, size):
    value, share, coin = rng.random((3, 2, size))
    return auction_gains((value * np.where(coin < gamma, share, 2 / 3)).max(0)[:, None])


def auction_robustness():
    """The first root of the closed form: a rival bids below b with a chance that is known."""

    def least(gamma):
        def utility(value, bid):
            below = (1 - gamma) * np.minimum(1.5 * bid, 1) + gamma * (bid - xlogy(bid, bid))
            return (value - bid) * below**2

        return (utility(_VALUES, 2 * _VALUES / 3) - utility(_VALUES, _BIDS)).min() + EPSILON

    return brentq(least, 0, 1)


def auction_model(gamma):
    with numpyro.plate("rivals", 2):
        bids = underbidder(numpyro.sample("value", dist.Uniform()), gamma)
    return auction_gains(bids.max())


# A Tullock contest among 10, with Gamma values and log-normal errors of effort


def contest_share(xp, values, errors, gamma):
    """The expected value of the winner, over the highest value."""
    efforts = values * xp.exp(gamma * errors)
    return (efforts * values).sum(-1) / efforts.sum(-1) / values.max(-1)


def contest_values():
    return numpyro.sample("value", dist.Gamma(3.0, 2.0).expand([10]))


def contest_margin():
    game = pb.Game(world=contest_values, mechanism=lambda efforts: efforts / efforts.sum())
    return pb.performance_margin(
        game,
        lambda value, gamma: value * jnp.exp(gamma * numpyro.sample("error", dist.Normal())),
        lambda values, odds: values @ odds / values.max(),
        threshold=0,
        bounds=(0, 1),
    )


def contest_by_hand(rng, gamma, size):
    values, errors = rng.gamma(3.0, 0.5, (size, 10)), rng.standard_normal((size, 10))
    return contest_share(np, values, errors, gamma)[:, None]


def contest_model(gamma):
    errors = numpyro.sample("error", dist.Normal().expand([10]))
    return contest_share(jnp, contest_values(), errors, gamma)


# Welfare when 10 units go to the highest of 50 trembling bidders


def fifty_values():
    return numpyro.sample("value", dist.Uniform().expand([50]))


def trembler(value, gamma):
    slip = numpyro.sample("slip", dist.Uniform())
    return jnp.where(numpyro.sample("trembles", dist.Bernoulli(gamma)), slip, value)


def ten_highest(bids):
    return jnp.argsort(bids)[-10:]


def units_margin():
    game = pb.Game(world=fifty_values, mechanism=ten_highest)
    return pb.performance_margin(
        game, trembler, lambda values, winners: values[winners].sum(), threshold=0, bounds=(0, 10)
    )


def units_by_hand(rng, gamma, size):
    values, slips, coin = rng.random((3, size, 50))
    winners = np.argpartition(np.where(coin < gamma, slips, values), -10)[:, -10:]
    return np.take_along_axis(values, winners, 1).sum(1, keepdims=True)


def units_model(gamma):
    values = fifty_values()
    with numpyro.plate("bidders", 50):
        return values[ten_highest(trembler(values, gamma))].sum()


# Whether a Borda count among 25 voters, who misjudge 6 candidates, elects the best one

MERIT = np.linspace(0, 0.5, 6)


def tastes():
    return numpyro.sample("taste", dist.Normal(MERIT, 1).expand([25, 6]))


def misjudged(taste, gamma):
    return taste + gamma * numpyro.sample("error", dist.Gumbel().expand(taste.shape))


def borda(scores):
    return scores.argsort(-1).argsort(-1).sum(-2).argmax(-1)


def is_best(tastes, winner):
    return 1.0 * (tastes.sum(-2).argmax(-1) == winner)


def borda_margin():
    game = pb.Game(world=tastes, mechanism=borda)
    return pb.performance_margin(game, misjudged, is_best, threshold=0, bounds=(0, 1))


def borda_by_hand(rng, gamma, size):
    own = MERIT + rng.standard_normal((size, 25, 6))
    return is_best(own, borda(own + gamma * rng.gumbel(size=own.shape)))[:, None]


def borda_model(gamma):
    own = tastes()
    return is_best(own, borda(misjudged(own, gamma)))


# Revenue from 3 advertising slots, sold to 30 bidders at the next score down

CLICKS = np.array([0.5, 0.3, 0.2])


def advertisers():
    with numpyro.plate("bidders", 30):
        value = numpyro.sample("value", dist.Exponential(3.0))
        return jnp.stack([jnp.minimum(value, 1), numpyro.sample("quality", dist.Beta(4, 2))], -1)


def shader(own, gamma):
    shade = gamma * numpyro.sample("shade", dist.Uniform().expand(own.shape[:-1]))
    return own[..., 0] * (1 - shade) * own[..., 1]


def slot_revenue(scores):
    return jnp.sort(scores)[::-1][1:4] @ CLICKS


def slots_margin():
    game = pb.Game(world=advertisers, mechanism=slot_revenue)
    return pb.performance_margin(game, shader, lambda _, paid: paid, threshold=0, bounds=(0, 1))


def slots_by_hand(rng, gamma, size):
    scores = np.minimum(rng.exponential(1 / 3, (size, 30)), 1) * rng.beta(4, 2, (size, 30))
    return np.sort(scores * (1 - gamma * rng.random((size, 30))))[:, -2:-5:-1] @ CLICKS[:, None]


def slots_model(gamma):
    return slot_revenue(shader(advertisers(), gamma))


WORKLOADS = {
    "testbed": Workload(lambda: testbed.margin, testbed_by_hand, testbed_model),
    "BFM": Workload(bfm_margin, bfm_by_hand, bfm_model),
    "BFM against BP-UCB": Workload(
        lambda: procurement.auction_against_posted_prices(WORKERS).with_params(shape=SHAPE),
        rivalry_by_hand,
        lambda gamma: bfm_model(gamma, rival=True),
    ),
    "RF15": Workload(rf15_margin, rf15_by_hand, rf15_model),
    "first price": Workload(auction_margin, auction_by_hand, auction_model),
    "contest": Workload(contest_margin, contest_by_hand, contest_model),
    "ten units": Workload(units_margin, units_by_hand, units_model),
    "Borda": Workload(borda_margin, borda_by_hand, borda_model),
    "slots": Workload(slots_margin, slots_by_hand, slots_model),
    "double auction": Workload(
        small_markets.market_margin, small_markets.market_by_hand, small_markets.market_model
    ),
    "project": Workload(
        small_markets.project_margin, small_markets.project_by_hand, small_markets.project_model
    ),
    "traffic": Workload(untuned.traffic_margin, untuned.traffic_by_hand, untuned.traffic_model),
    "budget": Workload(untuned.budget_margin, untuned.budget_by_hand, untuned.budget_model),
}
