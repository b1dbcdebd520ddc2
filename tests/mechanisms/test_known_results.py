"""Margins of the catalogue against closed forms and full enumeration."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import xlogy

import probmech as pb
from probmech import agents
from probmech import mechanisms as m
from probmech.worlds import Preferences, PrivateValues
from tests.mechanisms.running import assert_mean, batched

UNDERBIDDER = agents.trembling_to(lambda value: dist.Uniform(0, value))
FIRST_PRICE = m.first_price_game(PrivateValues(3, grid=5))
VALUES, BIDS = np.linspace(0, 1, 201), np.linspace(0, 1, 6001)
WORST_TYPE = {0.001: 0.13866, 0.005: 0.30072, 0.01: 0.41631}
OVER_TYPES = {0.001: 0.27104, 0.005: 0.57712, 0.01: 0.79364}


def draws_of(margin, gamma, count):
    """Indexed (draw, constraint)."""
    sample = pb.sample(margin, gamma, draws=count, chains=1)
    return sample.margin.isel(chain=0, gamma=0).values


def gains(gamma, values=VALUES, bids=BIDS):
    """What each value gains by each bid against two underbidders, in closed form."""

    def utility(value, bid):
        beaten = (1 - gamma) * np.minimum(1.5 * bid, 1) + gamma * (bid - xlogy(bid, bid))
        return (value - bid) * beaten**2

    return utility(values[:, None], bids) - utility(values, 2 * values / 3)[:, None]


@pytest.mark.slow
@pytest.mark.parametrize(("table", "ex_ante"), [(WORST_TYPE, False), (OVER_TYPES, True)])
def test_first_price_regret_reaches_epsilon_at_the_known_levels(table, ex_ante):
    def best_reply(gamma):
        return lambda value: jnp.interp(value, VALUES, BIDS[gains(gamma).argmax(1)])

    margin = pb.incentive_margin(
        FIRST_PRICE,
        UNDERBIDDER,
        deviations={str(epsilon): best_reply(gamma) for epsilon, gamma in table.items()},
        **({"ex_ante": True} if ex_ante else {"types": [1.0]}),
    )
    for column, (epsilon, gamma) in enumerate(table.items()):
        regret = gains(gamma).max(1)
        closed_form = np.trapezoid(regret, VALUES) if ex_ante else regret[-1]
        assert closed_form == pytest.approx(epsilon, rel=2e-4)
        assert regret.argmax() == len(VALUES) - 1
        assert_mean(draws_of(margin, gamma, 500_000)[:, column], -epsilon)


def test_first_price_regret_starts_as_a_square_so_epsilon_must_be_positive():
    assert gains(0.02).max() / 0.02**2 == pytest.approx(0.05, abs=0.005)
    with pytest.raises(pb.ModelError, match="epsilon"):
        pb.incentive_margin(FIRST_PRICE, UNDERBIDDER)


@pytest.mark.slow
def test_first_price_on_a_grid():
    on_grid = gains(0.41897, FIRST_PRICE.types.values, FIRST_PRICE.actions.values)
    assert on_grid.max() == pytest.approx(0.01, abs=5e-7)
    grids = {"types": FIRST_PRICE.types.values, "deviations": FIRST_PRICE.actions.values}
    result = pb.robustness(pb.incentive_margin(FIRST_PRICE, UNDERBIDDER, epsilon=0.01, **grids))
    assert result.lower <= 0.41897 <= result.upper <= result.lower + 0.0101
    assert (result.binding_type, result.binding_deviation) == ("1", "0.6")


@pytest.mark.slow
def test_uniform_trembles_leave_the_first_price_bid_a_best_reply():
    result = pb.robustness(pb.incentive_margin(FIRST_PRICE, agents.trembling, epsilon=0.001))
    assert result.status == "holds"


@pytest.mark.slow
def test_common_noise_in_the_second_price_auction():
    game = m.second_price_game(PrivateValues(3))
    margin = pb.incentive_margin(game, agents.rational, types=[0.5], deviations=[0.55])
    common = draws_of(margin, 0, 400_000)[:, 0]
    assert_mean(common, 1 / 750)
    assert_mean(common == 0, 0.9475)
    assert common.min() == 0

    sell = batched(
        lambda bid, rivals: m.quasilinear([0.5] * 3, m.second_price(jnp.r_[bid, rivals]))
    )
    rivals = np.random.default_rng(0).random((2, 400_000, 2))
    apart = (sell(np.full(400_000, 0.5), rivals[0]) - sell(np.full(400_000, 0.55), rivals[1]))[:, 0]
    assert (apart < 0).mean() == pytest.approx(0.22, abs=0.008)  # 22% is rounded
    assert apart.var() / common.var() == pytest.approx(409, rel=4.5 * 0.01)


TRUTHFUL = {
    "second price": lambda: m.second_price_game(PrivateValues(3, grid=6), reserve=0.3),
    "VCG": lambda: m.vcg_game(PrivateValues(3, pb.Finite([[3, 1], [2, 2], [1, 0]])), 3),
    "deferred acceptance": lambda: m.school_choice_game(
        Preferences(2, 3), m.deferred_acceptance, priorities=[[1, 0], [0, 1], [0, 0]]
    ),
    "pivotal": lambda: m.pivotal_game(PrivateValues(3, grid=6)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRUTHFUL)
def test_truthful_mechanisms_survive_any_trembling(name):
    margin = pb.incentive_margin(TRUTHFUL[name](), agents.trembling, epsilon=0.001)
    result = pb.robustness(margin)
    assert (result.status, result.lower) == ("holds", 1)


@pytest.mark.slow
def test_without_epsilon_the_summary_explains_the_tie():
    # With one rival, the order of the last two schools never matters.
    game = m.school_choice_game(Preferences(2, 4), m.deferred_acceptance)
    margin = pb.incentive_margin(game, agents.trembling, types=[[0, 1, 2, 3]])
    result = pb.robustness(margin, method="betting", max_draws=10**6)
    assert result.stopped == "tied"
    summary = " ".join(pb.summary(result).split())
    assert "cannot be told from 0" in summary
    assert "epsilon" in summary


BOSTON = m.school_choice_game(Preferences(3, 3), m.boston)
DEFERRED = m.school_choice_game(Preferences(3, 3), m.deferred_acceptance)


def boston_against(threshold):
    margin = pb.performance_margin(
        BOSTON, agents.trembling, m.mean_welfare, threshold=threshold, bounds=(0, 1)
    )
    return pb.robustness(margin, method="exact", resolution=1 / 32)  # the margins are linear


@pytest.mark.slow
def test_boston_against_rational_deferred_acceptance():
    result = boston_against(pb.Baseline(DEFERRED))
    assert [result.lower, result.upper] == pytest.approx([1 / 31] * 2, abs=1e-8)
    welfare = (1 - result.gamma) * 85 / 108 + result.gamma / 2
    np.testing.assert_allclose(result.margin_mean[:, 0], welfare - 7 / 9, atol=1e-12)


@pytest.mark.slow
def test_boston_against_deferred_acceptance_at_the_same_level():
    result = boston_against(pb.Baseline(DEFERRED, agents.trembling, gamma=None))
    assert (result.status, result.lower) == ("holds", 1)
    np.testing.assert_allclose(result.margin_mean[:, 0], (1 - result.gamma) / 108, atol=1e-12)
