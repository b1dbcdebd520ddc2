"""Normal error on top of another agent."""

import jax
import numpy as np
import numpyro
import pytest
from scipy import stats
from scipy.special import softmax

import probmech as pb
from probmech.agents import noisy

AUCTION = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2, pb.Interval(0, 10)))


def bids(agent, value, gamma):
    def one(key):
        return numpyro.handlers.seed(agent, key)(value, gamma, game=AUCTION)

    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 5000)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "centre", "sd"), [(noisy(), 1, 2), (noisy(pb.agents.biased("high"), 5), 2.8, 1)]
)
def test_the_error_is_a_truncated_normal(agent, centre, sd):
    expected = stats.truncnorm(-centre / sd, (10 - centre) / sd, centre, sd)
    assert stats.kstest(bids(agent, 1.0, 0.2), expected.cdf).pvalue > 1e-3


@pytest.mark.parametrize("value", [0.0, 3.0, 10.0])
def test_level_zero_is_exactly_as_desired(value):
    assert (bids(noisy(), value, 0.0) == value).all()


def test_finite_numbers_have_the_odds_of_the_density():
    values = np.array([0, 1, 4])
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2, pb.Finite(values)))
    expected = softmax(stats.norm.logpdf(values, values[:, None], 2), axis=1)
    np.testing.assert_allclose(pb.action_probs(game, noisy(), 0.5), expected, atol=1e-6)
    np.testing.assert_array_equal(pb.action_probs(game, noisy(), 0.0), np.eye(3))


@pytest.mark.slow
def test_a_margin_draws_the_same_error():
    margin = pb.performance_margin(
        AUCTION, noisy(), pb.mechanisms.revenue, threshold=0, bounds=(0, 10)
    )
    curve, rng = pb.margin_curve(margin, [0, 0.3]), np.random.default_rng(0)
    values = rng.uniform(0, 10, (100_000, 2))
    prices = stats.truncnorm.rvs(-values / 3, (10 - values) / 3, values, 3, random_state=rng).min(1)
    error = 4 * prices.std() * (2 / len(prices)) ** 0.5
    np.testing.assert_allclose(curve.margin_mean.values[:, 0], [10 / 3, prices.mean()], atol=error)


def test_rankings_are_refused():
    game = pb.mechanisms.voting_game(pb.worlds.Preferences(2, 3), pb.mechanisms.borda)
    with pytest.raises(pb.ModelError, match="adds error to numbers"):
        pb.incentive_margin(game, noisy())


@pytest.mark.slow
def test_each_side_of_a_box_has_an_error_of_its_own():
    game = pb.Game(world=lambda: np.zeros(2), mechanism=abs, actions=pb.Interval([0, 0], [1, 50]))

    def one(key):
        return numpyro.handlers.seed(noisy(), key)(np.array([0.5, 25]), 0.02, game=game)

    actions = np.asarray(jax.vmap(one)(jax.random.split(jax.random.key(0), 5000)))
    np.testing.assert_allclose(actions.std(0), [0.02, 1], rtol=4 / 100)
    assert abs(np.corrcoef(actions.T)[0, 1]) < 4 / 5000**0.5
