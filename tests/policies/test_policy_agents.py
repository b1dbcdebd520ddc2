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


def test_a_policy_is_solved_once_for_each_level_and_played():
    levels = []
    agent = pb.PolicyAgent(lambda view, gamma: levels.append(gamma) or bad_mouthing(view, gamma))
    margin = pb.incentive_margin(agreement(), agent, focal=0)
    assert exact(margin, 0.2) == pytest.approx(agreement_margins(0.2))
    curve = pb.margin_curve(margin, [0.2, 0.9], draws=20_000, delta=1e-4)
    expected = [agreement_margins(0.2), agreement_margins(0.9)]
    assert ((curve.margin_lower <= expected) & (expected <= curve.margin_upper)).all()
    assert levels == [0.2, 0.9]


def test_an_agent_may_call_a_policy_at_another_level():
    inner = pb.PolicyAgent(bad_mouthing)

    def halved(signal, gamma, *, game):
        return game.call(inner, signal, gamma / 2)

    margin = pb.incentive_margin(agreement(), halved, focal=0)
    assert exact(margin, 0.6) == pytest.approx(agreement_margins(0.3))
    assert_mean(margin, 0.6, agreement_margins(0.3))


@pytest.mark.parametrize(
    "level", [lambda signal, index: 0.5 * signal, lambda signal, index: 0.5 * index]
)
def test_a_policys_level_cannot_differ_between_agents(level):
    def agent(signal, gamma, *, game, index):
        return game.call(pb.PolicyAgent(bad_mouthing), signal, level(signal, index))

    with pytest.raises(pb.ModelError, match="once for each level"):
        draws(pb.incentive_margin(agreement(), agent), 0.5)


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


def test_estimated_expected_utilities_say_so():
    game = auction(types=pb.Interval(0, 1, grid=4), actions=pb.Interval(0, 1, grid=10))
    view, margin = view_of(game, epsilon=0.01)
    expected = auction_utility(game.types.values[:, None], game.actions.values, 0)
    error = 0.5 * (view.precision / 2) ** 0.5
    np.testing.assert_allclose(view.expected_utility(view.desired), expected, atol=4.5 * error)
    assert any(f"standard errors of up to {view.error:.1g}" in note for note in margin.notes)


def test_the_stated_error_is_the_size_of_the_true_one(monkeypatch):
    known, _ = view_of(agreement())
    policies = known.desired, known.uniform
    truth = np.array([*map(known.expected_utility, policies)])
    assert known.error == 0
    monkeypatch.setattr("probmech.policies.game_view.MAX_TABULATED", 0)
    view, _ = view_of(agreement())
    missed = np.diff(np.array([*map(view.expected_utility, policies)]) - truth)
    assert view.error / 20 < abs(missed).max() < 4.5 * view.error


def test_an_estimated_table_is_computed_once_and_safe_to_edit(monkeypatch):
    view, _ = view_of(auction(), epsilon=0.01)
    first = view.expected_utility(view.desired)
    kept, first[:] = first.copy(), 0
    monkeypatch.setattr("probmech.policies.game_view.estimate", None)
    assert (view.expected_utility(view.desired) == kept).all()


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
