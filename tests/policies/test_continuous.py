"""On an interval or a box, a strategic agent is the continuous model."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm

import probmech as pb
from probmech import agents
from probmech.analysis.action_probs import sample_actions
from probmech.game.policy_table import PackedTable, layout_of, pack
from probmech.policies.interval_choice import _exponential
from probmech.tables.jumps import find_jumps
from tests.agents.views import Solved, first_price

UNIT = pb.Interval(0, 1)


def alone(utility, types=UNIT, actions=UNIT, **more):
    """One agent, whose utility is a function of her type and her action."""
    return pb.Game(
        world=lambda: numpyro.sample("type", types.uniform().expand([1])),
        mechanism=lambda actions: actions,
        utility=lambda types, actions: utility(types[0], actions[0])[None],
        utility_bounds=(-1e3, 1e3),
        types=types,
        actions=actions,
        **more,
    )


def played(game, agent, gamma, draws=2000):
    types, _, actions = sample_actions(game, agent, gamma, draws=draws, seed=0)
    return types[0, :, 0], actions[0, :, 0]


@pytest.mark.slow
def test_logit_has_the_density_of_its_utility_far_into_the_tails():
    game = alone(lambda own, action: -((action - own) ** 2) / 2)
    logit, edges = Solved(game, agents.logit_response()), np.clip(np.arange(22) - 0.5, 0, 20) / 20
    for gamma in (1e-4, 0.02, 0.5):
        below = norm.cdf(edges, 0.35, np.sqrt(gamma / (1 - gamma)))
        expected = np.diff(below) / np.ptp(below)
        np.testing.assert_allclose(logit(gamma)[7], expected, atol=1e-3)
        seen = expected > 1e-10
        np.testing.assert_allclose(logit(gamma)[7, seen], expected[seen], rtol=0.1)


@pytest.mark.slow
def test_a_best_response_moves_by_less_than_any_grid_step():
    game = alone(
        lambda own, action: -((action - own / 2 - 0.1001) ** 2), strategy=lambda t: t / 2 + 0.1
    )
    types, actions = played(game, agents.level_k(1), 1.0)
    np.testing.assert_allclose(actions, types / 2 + 0.1001, atol=1e-5)


@pytest.mark.slow
def test_a_best_response_stops_exactly_at_a_threshold():
    game = alone(lambda own, action: 2.0 * (action >= 0.37) - action)
    assert set(played(game, agents.level_k(1), 1.0)[1]) == {0.37}


@pytest.mark.slow
def test_a_plateau_keeps_the_desired_action_or_is_spread_evenly():
    game = alone(lambda own, action: 1.0 * (action >= 0.5), types=pb.Finite([0.1, 0.7]))
    types, actions = played(game, agents.level_k(1), 1.0)
    assert set(actions[types == 0.7]) == {0.7}
    spread = actions[types == 0.1]
    assert spread.min() >= 0.5
    assert spread.mean() == pytest.approx(0.75, abs=4.5 * 0.145 / np.sqrt(len(spread)))


@pytest.mark.slow
def test_finite_actions_keep_a_threshold_between_the_rows():
    game = alone(
        lambda own, action: action * (own - 0.31234),
        actions=pb.Finite([0, 1]),
        strategy=lambda own: 1 * (own > 0.31234),
    )
    types, actions = played(game, agents.level_k(1), 1.0, draws=20_000)
    assert (actions == (types > 0.31234)).all()


@pytest.mark.slow
def test_a_box_has_best_responses_and_densities():
    box = pb.Interval([0, 0], [1, 2])
    target = lambda own: jnp.array([0.3 + 0.2 * own[1], 0.5 + own[0]])  # noqa: E731
    game = alone(lambda own, action: -((action - target(own)) ** 2).sum() / 2, box, box)
    types, actions = played(game, agents.level_k(1), 1.0)
    np.testing.assert_allclose(actions, target(types.T).T, atol=1e-3)
    types, actions = played(game, agents.logit_response(), 0.01 / 1.01, draws=8000)
    errors = actions - target(types.T).T
    np.testing.assert_allclose(errors.mean(0), 0, atol=4.5 * 0.1 / np.sqrt(8000))
    np.testing.assert_allclose(errors.std(0), 0.1, rtol=0.1)


def test_a_box_of_many_sides_is_refused():
    box = pb.Interval(np.zeros(5), np.ones(5))
    with pytest.raises(pb.ModelError, match="at most 4 sides"):
        pb.action_probs(alone(lambda own, action: action.sum(), box, box), agents.level_k(1), 1.0)


@pytest.mark.slow
def test_huge_grids_cost_nothing():
    fine = pb.Interval(0, 1, grid=1001)
    game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2, fine), bids=fine)
    table = pb.action_probs(game, agents.level_k(1, level_zero=lambda value: value), 1.0)
    np.testing.assert_allclose(table @ fine.values, fine.values / 2, atol=2e-3)
    assert (
        len(pb.incentive_margin(game, agents.logit_response(), epsilon=0.1).constraints.labels)
        < 2000
    )


@pytest.mark.slow
def test_the_sample_follows_the_seed():
    first, again, other = (
        Solved(first_price(3), agents.logit_response(), seed)(0.05) for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert 0 < abs(first - other).max() < 0.01


@pytest.mark.slow
def test_a_mixed_strategy_on_an_interval_is_kept_where_it_is_best():
    game = pb.mechanisms.first_price_game(pb.worlds.Empirical([1.0, 2.0], 2))
    level_one = agents.level_k(1, level_zero="desired")
    types, bids = played(game, level_one, 1.0, draws=4000)
    # The high value mixes on [1, 1.5], where (2 - b) (1 + F(b)) is constant.
    mean = 1.5 - (np.log(2) - 0.5)
    assert bids[types == 2].mean() == pytest.approx(mean, abs=4.5 * 0.15 / np.sqrt(1900))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32))
def test_a_packed_density_inverts_its_distribution_function(seed):
    rng = np.random.default_rng(seed)
    game = alone(lambda own, action: action, types=pb.Finite([0]))
    places, logs = np.r_[0, np.sort(rng.random(6)), 1], rng.normal(0, 20, (1, 8))
    layout = layout_of(game, 1, on_declared_grids=False)
    table = PackedTable(
        layout, pack(layout, np.zeros(1, int), [], _exponential(places, logs)), game, np
    )
    quantiles = rng.random(50)
    found, _ = table.point(*table.rows(0, np.zeros(1, int), 0), quantiles)
    fine = np.union1d(found, np.interp(np.linspace(0, 7, 20_000), range(8), places))
    mass = softmax(np.interp((fine[1:] + fine[:-1]) / 2, places, logs[0])) * np.diff(fine)
    below = np.r_[0, mass.cumsum()] / mass.sum()
    np.testing.assert_allclose(np.interp(found, fine, below), quantiles, atol=1e-4)


def test_a_small_jump_is_found_on_a_steep_curve():
    def curve(points):
        return (points**2 + 0.01 * (points > 31) + 50 * abs(points - 77.7))[None]

    (found,) = find_jumps(lambda at: curve(at) / 1e4 + 0.5 * (at > 31), np.linspace(0, 200, 512), 3)
    assert found[1] == 31
    assert np.ptp(found) < 1e-5
