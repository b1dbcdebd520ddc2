"""The search for the worst deviation, and the curve in epsilon."""

import numpy as np
import pytest

import probmech as pb
from tests.margins.games import agreement, auction, bad_mouther, underbidder


@pytest.mark.slow
def test_first_price_from_no_grid():
    game = auction(types=pb.Interval(0, 1, grid=2), actions=pb.Interval(0, 1, grid=2))
    result = pb.worst_deviation(game, underbidder, epsilon=0.01, width=0.02)
    assert result.lower <= 0.41631 <= result.upper <= result.lower + 0.02
    assert "lower end covers only the deviations examined" in " ".join(pb.summary(result).split())


@pytest.mark.slow
def test_a_profitable_boston_misreport_among_5040_rankings():
    world = pb.worlds.Preferences(7, 7, popularity=0.6 ** np.arange(7))
    game = pb.mechanisms.school_choice_game(world, pb.mechanisms.boston)
    result = pb.worst_deviation(game, pb.agents.trembling, epsilon=0.01, effort=0.25)
    assert result.status == "fails_at_zero"
    assert result.binding_type != result.binding_deviation
    assert "values" not in vars(game.types)  # they were never listed


@pytest.mark.slow
def test_the_search_cannot_convict_a_truthful_mechanism():
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    assert (
        pb.worst_deviation(game, pb.agents.trembling, epsilon=0.001, effort=0.02).status == "holds"
    )


def test_a_few_pairs_are_all_checked():
    result = pb.worst_deviation(agreement(), bad_mouther)
    assert result.search_draws == 0
    assert result.upper == pytest.approx(15 / 46)


def test_the_curve_in_epsilon_has_its_closed_form():
    epsilon = np.array([0, 0.1, 0.5])
    curve = pb.epsilon_curve(pb.incentive_margin(agreement(), bad_mouther), epsilon)
    np.testing.assert_allclose(curve.upper, 1 - (1 - epsilon) * 31 / 46, atol=1e-6)
    with pytest.raises(pb.ModelError, match="must be positive"):
        pb.epsilon_curve(pb.incentive_margin(auction(), underbidder, epsilon=0.1), epsilon)
