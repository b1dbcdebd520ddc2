import jax
import numpy as np
import numpyro
import pytest

import probmech as pb
from tests.margins.games import assert_mean
from tests.tables.oracle import means

A, M, W = pb.agents, pb.mechanisms, pb.worlds
THREE = pb.Finite([0.0, 1.0, 2.0])


def run(rule, bids, asks, **options):
    def one(key, bids, asks):
        return numpyro.handlers.seed(rule, key)({"buyer": bids, "seller": asks}, **options)

    keys = jax.random.split(jax.random.key(0), len(bids))
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(one))(keys, bids, asks))


@pytest.mark.slow
def test_the_price_is_between_the_middle_two_offers_and_trade_is_efficient():
    bids, asks = (np.random.default_rng(n).integers(6, size=(500, n)) for n in (4, 3))
    trade = run(M.double_auction, bids, asks, k=0.25)
    offers = np.sort(np.hstack([bids, asks]))  # with 4 buyers, the 4th and 5th lowest clear
    price = 0.75 * offers[:, 3] + 0.25 * offers[:, 4]
    np.testing.assert_allclose(trade.paid["buyer"], trade.traded["buyer"] * price[:, None])
    np.testing.assert_allclose(trade.paid["seller"], -trade.traded["seller"] * price[:, None])
    np.testing.assert_array_equal(trade.traded["buyer"].sum(1), trade.traded["seller"].sum(1))
    gains = (bids * trade.traded["buyer"]).sum(1) - (asks * trade.traded["seller"]).sum(1)
    np.testing.assert_allclose(gains, (-np.sort(-bids)[:, :3] - np.sort(asks)).clip(0).sum(1))


@pytest.mark.slow
def test_tied_offers_have_equal_chances():
    bids, asks = np.tile([2, 0, 2, 2, 3], (4000, 1)), np.ones((4000, 3))
    shares = run(M.double_auction, bids, asks).traded["buyer"].mean(0)
    np.testing.assert_allclose(
        shares, [2 / 3, 0, 2 / 3, 2 / 3, 1], atol=4.5 * (2 / 9 / 4000) ** 0.5
    )


def test_the_linear_equilibrium_of_two_traders():
    strategies = {"buyer": lambda v: 2 / 3 * v + 1 / 12, "seller": lambda c: 2 / 3 * c + 1 / 4}
    game = M.double_auction_game(W.PrivateValues(1), W.PrivateValues(1), strategies=strategies)
    margin = pb.performance_margin(
        game, A.rational, M.gains_from_trade, threshold=0, bounds=(-1, 1)
    )
    assert_mean(margin, 0, [9 / 64])


@pytest.mark.slow
def test_only_trade_reduction_makes_truth_dominant():
    sides = W.PrivateValues(3, THREE), W.PrivateValues(2, THREE)
    reduced, uniform = (
        pb.robustness(pb.incentive_margin(M.double_auction_game(*sides, rule), A.worst_case))
        for rule in (M.trade_reduction, M.double_auction)
    )
    assert reduced.lower == 1
    assert uniform.upper < 1


@pytest.mark.slow
def test_a_counted_market_agrees_with_draws():
    game = M.double_auction_game(W.PrivateValues(8, THREE), W.PrivateValues(6, THREE))
    margin = pb.incentive_margin(game, {"seller": A.constant("high")})
    assert margin.small
    assert_mean(margin, 0.3, means(margin, 0.3)[0])


@pytest.mark.slow
def test_trade_reduction_does_not_depend_on_the_unit_of_money():
    bids, asks = (np.random.default_rng(n).integers(10, size=(500, n)) for n in (4, 3))
    with jax.enable_x64(True):
        dimes, dollars = (run(M.trade_reduction, bids / unit, asks / unit) for unit in (1, 10))
    np.testing.assert_allclose(dimes.paid["buyer"], 10 * dollars.paid["buyer"])
