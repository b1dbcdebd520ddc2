"""The signal and wage worlds, and the paper's agents, by forward sampling."""

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import stats

import probmech as pb
from probmech.worlds import BetaWages, HiddenState, JointSignals

DRAWS = 20_000
CONFUSION = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]


def draw(function, *args, **keywords):
    def one(key):
        return numpyro.handlers.seed(function, key)(*args, **keywords)

    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), DRAWS)))


def assert_pairs_follow(first, second, joint):
    k = len(joint)
    seen = np.bincount(first * k + second, minlength=k * k)
    assert stats.chisquare(seen, DRAWS * np.ravel(joint)).pvalue > 1e-3


def two_signals(prior, confusion):
    return np.einsum("h,ha,hb->ab", prior, confusion, confusion)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "joint"),
    [
        (HiddenState(0.3), [[0.22, 0.16], [0.16, 0.46]]),
        (HiddenState([0.2, 0.3, 0.5], 0.6), two_signals([0.2, 0.3, 0.5], 0.2 + 0.4 * np.eye(3))),
        (HiddenState(0.25, CONFUSION), two_signals([0.25, 0.75], CONFUSION)),
        (JointSignals(pd.DataFrame([[1, 2], [3, 4]])), [[0.1, 0.2], [0.3, 0.4]]),
    ],
    ids=repr,
)
def test_signals_follow_their_joint_distribution(world, joint):
    np.testing.assert_allclose(world.joint(**world.params), joint, rtol=1e-6)
    assert_pairs_follow(*draw(world, **world.params).T, joint)


def test_strangers_have_states_of_their_own():
    world = HiddenState(0.3)
    signals = draw(world.group, 2, 2, **world.params).T
    independent = np.outer([0.38, 0.62], [0.38, 0.62])
    assert_pairs_follow(signals[0], signals[1], [[0.22, 0.16], [0.16, 0.46]])
    assert_pairs_follow(signals[1], signals[2], independent)
    assert_pairs_follow(signals[2], signals[3], independent)


@pytest.mark.slow
def test_wages_are_beta():
    world = BetaWages(1, shape=(0.5, 3))
    assert stats.kstest(draw(world, **world.params)[:, 0], stats.beta(0.5, 3).cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [0.01, 0.5, 0.9])
def test_a_biased_worker_adds_a_beta_share_of_the_rest(gamma):
    game = pb.mechanisms.bfm_game(BetaWages(3), 1)
    share = (draw(pb.agents.biased_worker, 0.25, gamma, game=game) - 0.25) / 0.75
    # At high levels many reports round to 1, so compare bins and not the whole distribution.
    edges = np.array([0, 0.1, 0.3, 0.5, 0.7, 1])
    expected = DRAWS * np.diff(stats.beta(1, -1.5 * np.log(gamma)).cdf(edges))
    assert stats.chisquare(np.histogram(share, edges)[0], expected).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "own", "lowest"),
    [
        (None, 2, 0),
        (pb.Finite([5, 1, 3]), 3, 1),
        (pb.Interval(-1, 1), 0.5, -1),
        (pb.Finite([[1, 1], [0, 1], [0, 0]]), np.array([1, 1]), [0, 0]),
    ],
)
def test_a_bad_mouther_takes_the_lowest_action_of_any_space(actions, own, lowest):
    game = pb.Game(world=lambda: 0, mechanism=lambda reports: reports, actions=actions)
    reports = draw(pb.agents.bad_mouther, own, 0.3, game=game).reshape(DRAWS, -1)
    lied = (reports == lowest).all(1)
    assert (reports[~lied] == own).all()
    assert stats.binomtest(lied.sum(), DRAWS, 0.3).pvalue > 1e-3


@pytest.mark.parametrize(
    ("agent", "message"), [("bad_mouther", "rankings have none"), ("biased_worker", "an Interval")]
)
def test_agents_refuse_spaces_that_do_not_suit_them(agent, message):
    game = pb.Game(world=lambda: 0, mechanism=lambda reports: reports, actions=pb.Rankings(2))
    with pytest.raises(pb.ModelError, match=message):
        draw(getattr(pb.agents, agent), np.arange(2), 0.5, game=game)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": 30}, "prior must be a probability"),
        ({"prior": [0.3, 0.3]}, "sums to 1"),
        ({"prior": "high"}, "only numbers"),
        ({"accuracy": -0.1}, "not negative"),
        ({"accuracy": np.transpose(CONFUSION)}, "rows each sum"),
        ({"prior": [0.2, 0.3, 0.5], "accuracy": CONFUSION}, "each of the 3 states"),
        ({"n": 1}, "at least 2"),
    ],
)
def test_bad_hidden_states_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        HiddenState(**arguments)


@pytest.mark.parametrize(
    ("joint", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], r"square .* \(2, 3\)"),
        ([[1]], "two or more"),
        ([[1, 2], [3]], "rows of one length"),
        ([[1, -2], [3, 4]], r"-2.0 at \[0, 1\]"),
        ([[1, 2], [None, 4]], r"nan at \[1, 0\]"),
        ([[0, 0], [0, 0]], "sums to 0"),
        ([[0.8, 0.2], [0.3, 0.7]], "conditional"),
    ],
)
def test_bad_joint_distributions_are_refused(joint, message):
    with pytest.raises(pb.ModelError, match=message):
        JointSignals(joint)
