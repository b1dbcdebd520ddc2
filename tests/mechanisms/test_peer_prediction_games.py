"""The robustness of the ready peer-prediction games, against exact values."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probmech as pb
from probmech.agents import bad_mouther
from probmech.mechanisms import dgms_game, jf09_game, mrz_game, rf15_game, signal_maps
from probmech.worlds import HiddenState, JointSignals
from tests.models.references import load_study, reference

STUDY = load_study("peer_prediction")
EXPECTED = reference("peer_prediction").set_index(["mechanism", "prior"]).sort_index()
ENUMERATED = [name for name in STUDY.GAMES if not name.startswith("RF15")]
LOPSIDED = np.array([[20, 9, 2], [3, 14, 4], [1, 12, 35]]) / 100


def exact(margin):
    result = pb.robustness(margin, method="exact")
    assert result.upper - result.lower < 1e-6
    return float(result.lower)


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ENUMERATED)
def test_figure_3_where_it_is_enumerated(mechanism):
    result = STUDY.study(mechanism=mechanism)
    assert result.lower.dims == ("mechanism", "prior")
    assert (result.method == "exact").all()
    for end in (result.lower, result.upper):
        np.testing.assert_allclose(end[0], EXPECTED.loc[mechanism].R, atol=1e-6)


@pytest.mark.slow
def test_figure_3_where_it_is_sampled():
    result = STUDY.study(mechanism="RF15-m3", prior=[0.1, 0.4], delta=1e-3, width=0.04)
    expected = EXPECTED.loc["RF15-m3"].R[[0.1, 0.4]].to_numpy()
    assert result.status[0].values.tolist() == ["fails_at_zero", "crossed"]
    assert ((result.lower <= expected) & (expected <= result.upper)).all()
    assert "Table 2" in STUDY.summary(result)
    assert result.jf09_condition.values.tolist() == [[0, 0], [0, 1]]
    assert STUDY.plot(result).axes[0].get_xlabel() == "prior probability of state 0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "options"), [("JF09-eps0", {"bonus": 0}), ("JF09-n5", {"n": 5})]
)
def test_other_sizes_of_jf09(variant, options):
    margin = pb.incentive_margin(jf09_game(HiddenState(0.6), **options), bad_mouther, focal=[0])
    assert exact(margin) == pytest.approx(EXPECTED.loc[variant, 0.6].R, abs=1e-6)


@pytest.mark.slow
def test_jf09_refuses_a_prior_that_its_payments_would_not_follow():
    margin = pb.incentive_margin(jf09_game(HiddenState(0.3)), bad_mouther, focal=[0])
    with pytest.raises(ValueError, match="prior"):
        margin.with_params(prior=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "name"), [(jf09_game, "JF09"), (mrz_game, "MRZ-quadratic")])
def test_payments_designed_for_one_world_stay_fixed(make, name):
    game = make(HiddenState(0.5), designed_for=HiddenState(0.3))
    margin = pb.incentive_margin(game, bad_mouther, focal=[0])
    assert exact(margin.with_params(prior=0.3)) == pytest.approx(EXPECTED.loc[name, 0.3].R)
    assert abs(exact(margin) - EXPECTED.loc[name, 0.5].R) > 0.05


def first_failure(joint, pay):
    """R for one side of a two-agent game: gains are linear in the share who report 0."""
    worth = joint / joint.sum(1, keepdims=True) @ pay.T
    at_0, at_1 = worth.diagonal()[:, None] - worth, pay[:, :1] - pay[:, 0]
    if (at_0 < 0).any():
        return 0
    return min(at_0[at_1 < 0] / (at_0 - at_1)[at_1 < 0], default=1)


@pytest.mark.slow
def test_mrz_with_three_signals_and_unlike_agents():
    margin = pb.incentive_margin(mrz_game(JointSignals(LOPSIDED), "log"), bad_mouther)
    sides = [first_failure(j, np.log(j / j.sum(1, keepdims=True))) for j in (LOPSIDED, LOPSIDED.T)]
    assert exact(margin) == pytest.approx(min(sides), abs=1e-6)


@pytest.mark.slow
def test_dgms_with_three_signals():
    world = JointSignals(LOPSIDED)
    score = 1.0 * (np.outer(LOPSIDED.sum(1), LOPSIDED.sum(0)) < LOPSIDED)
    per_task = min(first_failure(LOPSIDED, score), first_failure(LOPSIDED.T, score.T))
    assert 0 < per_task < 1
    task = pb.incentive_margin(dgms_game(world, "task"), bad_mouther)
    assert exact(task) == pytest.approx(per_task, abs=1e-6)
    assert exact(pb.incentive_margin(dgms_game(world), bad_mouther)) == 1


@pytest.mark.slow
def test_signal_maps_give_the_robustness_of_all_deviations():
    def contrarian(signals, gamma):
        return jnp.where(gamma > 0.4, 2 - signals, signals)

    game = dgms_game(JointSignals(LOPSIDED))
    by_maps = pb.incentive_margin(game, contrarian, deviations=signal_maps(3), ex_ante=True)
    assert exact(by_maps) == pytest.approx(0.4, abs=1e-6)
    assert exact(pb.incentive_margin(game, contrarian)) == pytest.approx(0.4, abs=1e-6)


def test_dgms_strategy_margins_have_their_closed_form():
    margin = STUDY.declare("DGMS-strategy", HiddenState(0.3))
    found, _ = margin.expectation().means(np.array([0]), np.array([[0.25]]))
    constant = 2 * 0.3 * 0.7 * 0.6**2 * (1 - 0.25)
    np.testing.assert_allclose(found[0, 0], [constant, constant, 2 * constant], rtol=1e-12)


def rf15_gain(prior, gamma, own, peers, population):
    """E[Q] from the binomial counts of matching reports."""

    def log_odds(size, one):
        matching = np.arange(size + 1)
        chances = stats.binom.pmf(matching, size, one if own else 1 - one)
        return chances @ np.log((matching + 1) / (size - matching + 1))

    states, sees_one = np.array([prior, 1 - prior]), np.array([0.2, 0.8])
    belief = states * (sees_one if own else 1 - sees_one)
    near = [log_odds(peers, one * (1 - gamma)) for one in sees_one]
    return belief @ near / belief.sum() - log_odds(population, states @ sees_one * (1 - gamma))


@pytest.mark.slow
def test_rf15_margins_match_binomial_counts():
    margin = pb.incentive_margin(rf15_game(HiddenState(0.3), 2, 3), bad_mouther, focal=[0])
    found, _ = margin.expectation().means(np.array([0]), np.array([[0, 0.5, 1]]))
    for (i, gamma), own in itertools.product(enumerate([0, 0.5, 1]), (0, 1)):
        assert math.isclose(found[0, i, own], rf15_gain(0.3, gamma, own, 2, 3), abs_tol=1e-12)


@pytest.mark.slow
def test_sampling_first_does_not_round_the_fixed_payments():
    margin = pb.incentive_margin(jf09_game(HiddenState(0.8), bonus=0), bad_mouther, focal=[0])
    pb.robustness(margin, method="betting", width=0.5, max_draws=1000)
    gains, _ = margin.expectation().means(np.array([0]), np.zeros((1, 1)))
    np.testing.assert_allclose(gains, 1, rtol=1e-12)
