"""BFM and BP-UCB as pure functions, against plain Python versions and their promises."""

import math
from fractions import Fraction
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.mechanisms import bfm, bp_ucb, geometric_prices
from tests.models.references import reference

TENTHS = np.arange(11) / 10
GOLDEN_WAGES = (0.6180339887498949 * np.arange(1, 501)) % 1
GRIDS = {
    "geo_0.01": geometric_prices(0.01),
    "geo_0.1": geometric_prices(0.1),
    "step_0.05": np.arange(1, 21) / 20,
    "step_0.1_from_0": TENTHS,
}

quick = settings(derandomize=True, deadline=None, max_examples=150)
# Eighths make ties, both between bids and with the share of the budget.
wage = st.one_of(st.integers(0, 8).map(lambda k: k / 8), st.floats(2**-20, 1, width=32))
markets = st.sampled_from([1, 2, 7, 16]).flatmap(lambda n: st.lists(wage, min_size=n, max_size=n))
budgets = st.integers(1, 80).map(lambda k: k / 8)

compiled_bfm = jax.jit(bfm)
compiled_bp_ucb = jax.jit(partial(bp_ucb, prices=TENTHS))


def run_bfm(bids, budget):
    return jax.device_get(compiled_bfm(np.array(bids, float), budget=budget))


def bfm_by_sorting(bids, budget):
    order = np.argsort(bids, kind="stable")
    ranked = [*np.array(bids)[order], math.inf]
    k = max([k for k in range(1, len(bids) + 1) if ranked[k - 1] <= budget / k], default=0)
    payments = np.zeros(len(bids))
    payments[order[:k]] = min(budget / max(k, 1), ranked[k])
    return np.isin(np.arange(len(bids)), order[:k]), payments


def bp_ucb_by_loop(wages, budget, prices):
    offers, accepts, payments = dict.fromkeys(prices, 0), dict.fromkeys(prices, 0), []
    left = Fraction(budget)

    def index(price, t):
        tries = offers[price]
        rate = accepts[price] / tries + math.sqrt(2 * math.log(t) / tries) if tries else 1
        return min(rate, budget / (len(wages) * float(price)) if price else math.inf)

    for t, least in enumerate(wages, 1):
        price = max((p for p in prices if p <= left), key=partial(index, t=t))
        paid = price if least <= float(price) else None
        offers[price] += 1
        accepts[price] += paid is not None
        left -= paid or 0
        payments.append(paid)
    return payments


@pytest.mark.parametrize(
    ("bids", "payments"),
    [
        ([0.5, 0.1, 0.3, 0.9, 0.2], [0, 1 / 3, 1 / 3, 0, 1 / 3]),
        ([0.1, 0.2, 0.45], [0.45, 0.45, 0]),
        ([0.5, 0.5, 0.5], [0.5, 0.5, 0]),
        ([2.0, 3.0], [0, 0]),
    ],
)
def test_bfm_known_cases(bids, payments):
    outcome = run_bfm(bids, 1.0)
    np.testing.assert_allclose(outcome.payments, payments, rtol=1e-6)
    assert outcome.recruited == np.count_nonzero(payments)


def test_bfm_on_golden_ratio_wages():
    outcome = run_bfm(GOLDEN_WAGES, 75.0)
    assert outcome.recruited == outcome.hired.sum() == 193
    np.testing.assert_allclose(outcome.payments[outcome.hired], 0.386991, atol=1e-6)


@pytest.mark.slow
@quick
@given(markets, budgets)
def test_bfm_agrees_with_sorting(bids, budget):
    with jax.enable_x64(True):
        outcome = run_bfm(bids, budget)
    hired, payments = bfm_by_sorting(bids, budget)
    assert outcome.hired.tolist() == hired.tolist()
    assert outcome.recruited == hired.sum()
    np.testing.assert_allclose(outcome.payments, payments, rtol=1e-14)


@quick
@given(markets, budgets)
def test_bfm_is_budget_feasible_and_individually_rational(bids, budget):
    outcome = run_bfm(bids, budget)
    assert outcome.payments.sum(dtype=float) <= budget * (1 + 1e-7)
    assert (outcome.payments >= np.array(bids) * outcome.hired).all()
    assert not outcome.payments[~outcome.hired].any()


@quick
@given(markets, budgets, wage)
def test_bfm_is_truthful(wages, budget, lie):
    honest = run_bfm(wages, budget)
    for i, own in enumerate(wages):
        lying = run_bfm([*wages[:i], lie, *wages[i + 1 :]], budget)
        assert (
            lying.payments[i] - own * lying.hired[i] <= honest.payments[i] - own * honest.hired[i]
        )


@pytest.mark.parametrize(
    ("grid", "expected"), [("geo_0.01", 33), ("geo_0.1", 94), ("step_0.1_from_0", 105)]
)
def test_bp_ucb_on_golden_ratio_wages(grid, expected):
    outcome = jax.jit(partial(bp_ucb, prices=GRIDS[grid]))(GOLDEN_WAGES, budget=75)
    assert outcome.recruited == outcome.hired.sum() == expected


@quick
@given(markets, budgets)
def test_bp_ucb_never_overspends_or_underpays(wages, budget):
    outcome = jax.device_get(compiled_bp_ucb(np.array(wages), budget=budget))
    assert outcome.payments.sum(dtype=float) <= budget * (1 + 1e-6)
    assert (outcome.payments >= np.array(wages) * outcome.hired).all()


@pytest.mark.parametrize("budget", [7, 23, 75])
def test_bp_ucb_in_float32_spends_as_exact_arithmetic_does(budget):
    for wages in np.random.default_rng(budget).beta(0.5, 0.5, (8, 310)):
        expected = bp_ucb_by_loop(wages, budget, [Fraction(k, 10) for k in range(11)])
        outcome = compiled_bp_ucb(wages, budget=float(budget))
        assert outcome.hired.tolist() == [paid is not None for paid in expected]
        np.testing.assert_allclose(outcome.payments, [float(p or 0) for p in expected], rtol=1e-6)


def test_bp_ucb_spends_its_last_coin_and_then_stops():
    assert bp_ucb(np.zeros(5), budget=0.3, prices=[0.1]).hired.tolist() == [1, 1, 1, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("grid", GRIDS)
def test_bp_ucb_recruits_the_reference_mean(grid):
    row = reference("procurement").query("grid == @grid and shape == 1 and n == 300").iloc[0]
    wages = np.random.default_rng(0).random((2000, 300))
    shuffled = np.random.default_rng(1).permutation(GRIDS[grid])
    counts = jax.jit(jax.vmap(lambda w: bp_ucb(w, budget=75, prices=shuffled).recruited))(wages)
    error = math.hypot(row.ucb_sd / math.sqrt(len(wages)), row.C0_se)
    assert abs(np.mean(counts) - row.C0) < 4 * error


@pytest.mark.parametrize("prices", [[], [0], [-0.1, 1], [np.nan, 1], [[0.1, 0.2]], "cheap", 0.5])
def test_bad_prices_are_refused(prices):
    with pytest.raises(pb.ModelError, match="prices must be"):
        pb.mechanisms.bp_ucb_game(pb.worlds.BetaWages(5), 1, prices)


def test_bad_markets_are_refused():
    with pytest.raises(ValueError, match="budget must be"):
        pb.mechanisms.bfm_game(pb.worlds.BetaWages(5), 0)
    with pytest.raises(pb.ModelError, match="world of wages"):
        pb.mechanisms.bfm_game(pb.worlds.HiddenState(), 1)
    with pytest.raises(pb.ModelError, match="shape must be"):
        pb.worlds.BetaWages(5, shape=(1, -1))
    with pytest.raises(ValueError, match="0 < low <= high"):
        geometric_prices(0)
