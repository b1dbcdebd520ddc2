import itertools
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, stats

import probmech as pb
from probmech import mechanisms as m
from probmech.worlds import PrivateValues
from tests.mechanisms.running import assert_mean, batched, repeated

quick = settings(derandomize=True, deadline=None, max_examples=60)
THREE = PrivateValues(3)


def rational_play(game, objective):
    types = game.call(game.world)
    outcome = game.call(game.mechanism, jax.vmap(partial(game.call, game.strategy))(types))
    return game.call(objective, types, outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "revenue"),
    [
        (lambda: m.first_price_game(THREE), 1 / 2),
        (lambda: m.second_price_game(THREE), 1 / 2),
        (lambda: m.all_pay_game(THREE), 1 / 2),
        (lambda: m.first_price_game(THREE, reserve=0.5), 17 / 32),
        (lambda: m.second_price_game(THREE, reserve=0.5), 17 / 32),
        (lambda: m.first_price_game(PrivateValues(100)), 99 / 101),
        (lambda: m.first_price_game(PrivateValues(4, pb.Interval(2, 7)), reserve=1), 5),
        (lambda: m.all_pay_game(PrivateValues(3, dist.Beta(2.0, 1.0))), 24 / 35),
        (lambda: m.vcg_game(PrivateValues(5), 2), 2 * 3 / 6),
        (lambda: m.gsp_game(PrivateValues(4), [1, 0.4]), 0.6 * 3 / 5 + 2 * 0.4 * 2 / 5),
    ],
)
def test_revenue_at_equilibrium_has_its_closed_form(build, revenue):
    assert_mean(repeated(partial(rational_play, build(), m.revenue), 40_000), revenue)


def test_first_price_bid_matches_quadrature():
    game = m.first_price_game(PrivateValues(4, dist.Beta(2.0, 3.0)), reserve=0.2)
    cdf = stats.beta(2, 3).cdf
    for value in (0.21, 0.5, 0.97):
        shading = integrate.quad(lambda x: cdf(x) ** 3, 0.2, value)[0] / cdf(value) ** 3
        assert game.call(game.strategy, value) == pytest.approx(value - shading, abs=1e-5)


def test_no_type_gains_by_imitating_another_in_gsp():
    clicks, values = (1.0, 0.5), np.linspace(0, 1, 2001)
    bids = np.asarray(m.gsp_game(THREE, clicks).strategy(values), float)
    integral = partial(integrate.cumulative_trapezoid, x=values, initial=0)
    won = clicks[0] * values**2 + clicks[1] * 2 * values * (1 - values)
    paid = clicks[0] * integral(2 * values * bids) + clicks[1] * 2 * (1 - values) * integral(bids)
    utility = values[:, None] * won - paid
    assert (utility.max(1) - utility.diagonal()).max() < 1e-6


def test_gsp_with_alike_slots_has_no_efficient_equilibrium():
    m.gsp_game(THREE, [1, 0.7])
    with pytest.raises(pb.ModelError, match="strategy="):
        m.gsp_game(THREE, [1, 0.99])


@pytest.mark.slow
@pytest.mark.parametrize("n", [4, 9])
@pytest.mark.parametrize(
    ("mechanism", "supply"),
    [
        (m.first_price, 1),
        (m.second_price, 1),
        (m.all_pay, 1),
        (m.vcg(2), 2),
        (partial(m.gsp, clicks=[2, 1]), 3),
    ],
)
def test_ties_go_to_a_fair_lottery(mechanism, supply, n):
    bids = np.r_[0.5, np.ones(n - 1)]
    sale = repeated(lambda: mechanism(bids), 10_000)
    assert (sale.won.sum(1) == supply).all()
    assert (sale.won == sale.won.round()).all()
    assert_mean(sale.won, (bids == 1) * supply / (n - 1))


def most_value(bids, units, reserve):
    """By trying every allocation; a unit that is not sold is worth the reserve."""
    return max(
        sum(row[:q].sum() for row, q in zip(bids, won, strict=True)) + reserve * (units - sum(won))
        for won in itertools.product(range(bids.shape[1] + 1), repeat=len(bids))
        if sum(won) <= units
    )


RUN_VCG = {k: batched(lambda b, r, k=k: m.vcg(k)(b, reserve=r)) for k in (1, 3, 7)}


@pytest.mark.slow
@quick
@given(
    arrays(int, (3, 2), elements=st.integers(0, 5)), st.sampled_from([1, 3, 7]), st.integers(0, 3)
)
def test_vcg_is_efficient_and_charges_externalities(bids, units, reserve):
    bids = -np.sort(-bids)
    won, paid, _ = (field[0] for field in RUN_VCG[units]([bids], [reserve]))
    values = [row[: int(q)].sum() for row, q in zip(bids, won, strict=True)]
    best = most_value(bids, units, reserve)
    assert sum(values) + reserve * (units - won.sum()) == best
    for i in range(3):
        assert paid[i] == most_value(np.delete(bids, i, 0), units, reserve) - (best - values[i])


RUN_GSP = batched(lambda bids, reserve: m.gsp(bids, clicks=[5, 3, 2, 1], reserve=reserve))


@quick
@given(arrays(int, 3, elements=st.integers(0, 20), unique=True), st.integers(0, 10))
def test_gsp_charges_the_next_bid_with_slots_to_spare(bids, reserve):
    order = np.argsort(-bids)
    sale = RUN_GSP([bids], [reserve])
    clicks = np.array([5, 3, 2]) * (bids[order] >= reserve)
    assert (sale.won[0, order] == clicks).all()
    assert (sale.paid[0, order] == clicks * np.maximum(np.r_[bids[order][1:], 0], reserve)).all()


RUN_PIVOTAL = batched(lambda reports, cost: m.pivotal(reports, cost=cost))


@quick
@given(arrays(int, 4, elements=st.integers(-2, 6)), st.integers(0, 16))
def test_pivotal_charges_externalities(reports, cost):
    built, paid, _ = (field[0] for field in RUN_PIVOTAL([reports], [cost]))
    net = reports - cost / 4
    assert built * net.sum() == max(net.sum(), 0)
    others = net.sum() - net
    assert (paid == np.maximum(others, 0) - built * others).all()


def test_pivotal_tosses_a_coin_on_a_decimal_tie():
    assert_mean(repeated(lambda: m.pivotal([0.1, 0.2, 0.4], cost=0.7).built, 4000), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "values", "bids", "welfare", "efficiency"),
    [
        (m.second_price_game(THREE, reserve=0.5), [0.1, 0.2, 0.4], [0.1, 0.2, 0.4], 0, 0),
        (m.second_price_game(THREE), [0, 0, 0], [0.1, 0.2, 0.4], 0, 1),
        (m.all_pay_game(THREE), [0.8, 0.2, 0.4], [0.1, 0.2, 0.4], 0.4, 0.5),
        (m.vcg_game(THREE, 2), [[4, 3], [2, 1]], [[4, 0], [2, 1]], 6, 6 / 7),
        (m.gsp_game(THREE, [2, 1]), [3, 2, 1], [2, 3, 1], 7, 7 / 8),
        (m.pivotal_game(THREE), [0.9, 0.9, 0], [1, 1, 0], 0.3, 1),
        (m.pivotal_game(THREE), [0.9, 0.3, 0], [1, 1, 0], -0.3, 0),
    ],
)
def test_objectives(game, values, bids, welfare, efficiency):
    def measure():
        outcome = game.call(game.mechanism, np.array(bids))
        return [game.call(f, np.array(values), outcome) for f in (m.welfare, m.efficiency)]

    assert np.ravel(repeated(measure, 1)) == pytest.approx([welfare, efficiency], abs=1e-6)


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: m.first_price_game(3), "PrivateValues"),
        (lambda: m.second_price_game(pb.worlds.Preferences(3, 3)), "PrivateValues"),
        (lambda: m.first_price_game(PrivateValues(2, pb.Finite([1, 2]))), "strategy="),
        (lambda: m.second_price_game(THREE, reserve=-1), "negative"),
        (lambda: m.vcg_game(PrivateValues(2, pb.Finite([[1, 2]])), 2), "must not rise"),
        (lambda: m.gsp_game(THREE, [1, 2]), "best slot first"),
        (lambda: m.first_price(np.ones((2, 2))), "vcg"),
        (lambda: PrivateValues(2, dist.Exponential()), "Truncate"),
        (lambda: m.revenue(None, np.ones(2)), "paid"),
    ],
)
def test_mistakes_name_their_cure(mistake, cure):
    with pytest.raises(pb.ModelError, match=cure):
        mistake()
