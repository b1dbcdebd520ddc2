"""Agents that are solved on the host, and exact action probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import (
    agreement,
    agreement_margins,
    assert_mean,
    auction,
    auction_utility,
    bad_mouther,
    draws,
    exact,
)


def bad_mouthing(view, gamma):
    return (1 - gamma) * view.desired + gamma * np.array([[1, 0], [1, 0]])


def view_of(game, **options):
    seen = []
    agent = pb.PolicyAgent(lambda view, gamma: seen.append(view) or view.desired)
    margin = pb.incentive_margin(game, agent, **options)
    margin.tables(0.0)
    return seen[0], margin


@pytest.mark.slow
def test_a_policy_is_solved_once_for_each_level_and_played():
    levels = []
    agent = pb.PolicyAgent(lambda view, gamma: levels.append(gamma) or bad_mouthing(view, gamma))
    margin = pb.incentive_margin(agreement(), agent, focal=0)
    assert exact(margin, 0.2) == pytest.approx(agreement_margins(0.2))
    curve = pb.margin_curve(margin, [0.2, 0.9], draws=20_000, delta=1e-4)
    expected = [agreement_margins(0.2), agreement_margins(0.9)]
    assert ((curve.margin_lower <= expected) & (expected <= curve.margin_upper)).all()
    assert levels == [0.2, 0.9]


@pytest.mark.slow
def test_an_agent_may_call_a_policy_at_another_level():
    inner = pb.PolicyAgent(bad_mouthing)

    def halved(signal, gamma, *, game):
        return game.call(inner, signal, gamma / 2)

    margin = pb.incentive_margin(agreement(), halved, focal=0)
    assert exact(margin, 0.6) == pytest.approx(agreement_margins(0.3))
    assert_mean(margin, 0.6, agreement_margins(0.3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "level", [lambda signal, index: 0.5 * signal, lambda signal, index: 0.5 * index]
)
def test_a_policys_level_cannot_differ_between_agents(level):
    def agent(signal, gamma, *, game, index):
        return game.call(pb.PolicyAgent(bad_mouthing), signal, level(signal, index))

    with pytest.raises(pb.ModelError, match="once for each level"):
        draws(pb.incentive_margin(agreement(), agent), 0.5)


@pytest.mark.slow
def test_a_baseline_has_its_own_policy():
    game = agreement(mechanism=lambda reports: reports * 1.0)
    margin = pb.performance_margin(
        game, pb.PolicyAgent(bad_mouthing), lambda _, reports: reports.mean(),
        threshold=pb.Baseline(game, gamma=0.5), bounds=(0, 1),
    )  # fmt: skip
    assert exact(margin, 0.2) == pytest.approx([0.62 * 0.3])
    assert_mean(margin, 0.2, 0.62 * 0.3)


def test_exact_expected_utilities():
    view, _ = view_of(agreement())
    table = view.expected_utility(bad_mouthing(view, 0.2))
    assert view.precision == 0
    assert np.diag(table) - np.diag(table[:, ::-1]) == pytest.approx(agreement_margins(0.2))
    believed = view.expected_utility(view.desired, params={"prior": 0.5})
    np.testing.assert_allclose(believed, [[0.68, 0.32], [0.32, 0.68]])
    felt = view.expected_utility(view.uniform, transform=lambda u, k: k * u + 1, strength=4)
    np.testing.assert_allclose(felt, 3)


@pytest.fixture(scope="module")
def bidding():
    game = auction(types=pb.Interval(0, 1, grid=4), actions=pb.Interval(0, 1, grid=10))
    return view_of(game, epsilon=0.01)


@pytest.mark.slow
def test_estimated_utilities_are_within_their_stated_error(bidding):
    view, margin = bidding
    expected = auction_utility(view.game.types.values[:, None], view.game.actions.values, 0)
    missed = view.expected_utility(view.desired) - expected
    assert view.error / 20 < np.ptp(missed, axis=1).max() < 6 * view.error
    margin.tables(0.5)
    assert any("utilities are estimated from" in note for note in margin.notes)


def test_an_estimated_table_is_computed_once_and_safe_to_edit(bidding, monkeypatch):
    view, _ = bidding
    first = view.expected_utility(view.desired)
    kept, first[:] = first.copy(), 0
    monkeypatch.setattr("probmech.tables.estimates.Estimator.__call__", None)
    assert (view.expected_utility(view.desired) == kept).all()


def drops_out(view, gamma):
    return (1 - gamma) * view.desired + gamma * np.eye(view.desired.shape[1])[0]


def on_these_grids(view, gamma):
    return (1 - gamma) * view.desired + gamma * np.eye(21)[[0] * 5]


@pytest.mark.slow
@pytest.mark.parametrize("solve", [drops_out, on_these_grids])
def test_a_table_on_an_interval_plays_the_desired_action_exactly(solve):
    margin = pb.performance_margin(
        auction(), pb.PolicyAgent(solve), lambda values, outcome: outcome[1].mean(),
        threshold=0.25, bounds=(0, 1),
    )  # fmt: skip
    result = pb.robustness(margin, delta=1e-3)
    assert result.lower <= 0.25 <= result.upper < result.lower + 0.011


@pytest.mark.slow
def test_a_results_notes_owe_nothing_to_earlier_questions():
    def solve(view, gamma):
        if gamma > 0.9:
            view.note("Very high.")
        return bad_mouthing(view, gamma)

    margin = pb.incentive_margin(agreement(), pb.PolicyAgent(solve))
    assert "Very high." in pb.record(pb.robustness(margin))["notes"]
    assert "Very high." not in pb.record(pb.robustness(margin, gamma_max=0.5))["notes"]


@pytest.mark.slow
@pytest.mark.parametrize("table", [np.ones((2, 2)), np.ones((3, 2)) / 2, [[np.nan, 1], [0, 1]]])
def test_a_policy_must_be_probabilities(table):
    margin = pb.incentive_margin(agreement(), pb.PolicyAgent(lambda view, gamma: table))
    with pytest.raises(pb.ModelError, match="policy"):
        exact(margin, 0.5)


@pytest.mark.parametrize("agent", [bad_mouther, pb.PolicyAgent(bad_mouthing)])
def test_action_probs_are_exact_and_differentiable(agent):
    np.testing.assert_allclose(pb.action_probs(agreement(), agent, 0.3), [[1, 0], [0.3, 0.7]])
    slope = jax.jit(jax.jacobian(lambda gamma: pb.action_probs(agreement(), agent, gamma)))(0.3)
    np.testing.assert_allclose(slope, [[0, 0], [1, -1]], atol=1e-4)


def test_action_probs_follow_traced_parameters_and_hide_their_sites():
    def agent(signal, gamma, *, prior):
        return bad_mouther(signal, gamma * prior)

    def model():
        prior = numpyro.sample("prior", dist.Uniform())
        return pb.action_probs(agreement(), agent, 0.5, {"prior": prior})

    assert list(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()) == ["prior"]
    table = jax.jit(lambda prior: pb.action_probs(agreement(), agent, 0.5, {"prior": prior}))
    assert table(0.4)[1, 0] == pytest.approx(0.2)
    assert jnp.isnan(table(3.0)).all()


def test_action_probs_refuse_continuous_noise():
    with pytest.raises(pb.ModelError, match="few values"):
        pb.action_probs(
            agreement(), lambda s, g: 1 * (numpyro.sample("u", dist.Uniform()) > g), 0.3
        )
