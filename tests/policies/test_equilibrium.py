"""The branch of logit equilibria that starts at the desired strategy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, logit, softmax
from scipy.stats import binom

import probmech as pb
from tests.agents.views import (
    ELEVEN_TWENTY,
    STAG_HUNT,
    Solved,
    agreement,
    first_price,
    symmetric_game,
)

QRE = pb.agents.logit_equilibrium()


def least_margin(prior, policy):
    """In output agreement, by Bayes' rule."""
    signal = np.array([[0.8, 0.2], [0.2, 0.8]])
    joint = signal.T @ np.diag([prior, 1 - prior]) @ signal
    table = joint / joint.sum(1, keepdims=True) @ policy
    return min(table[0, 0] - table[0, 1], table[1, 1] - table[1, 0])


def test_the_branch_is_followed_while_unstable_until_it_meets_uniform_play():
    even = Solved(agreement(0.5), QRE)
    assert even(1e-300).tolist() == [[1, 0], [0, 1]]
    assert even(0.1)[0, 0] == pytest.approx(0.947995, abs=5e-7)
    assert not even.says("unstable")
    assert least_margin(0.5, even(0.14)) == pytest.approx(0.185304, abs=5e-7)
    assert even.says("unstable at γ = 0.103945")
    assert least_margin(0.5, even(9 / 59 - 1e-5)) > 1e-3
    assert (even(9 / 59 + 1e-5) == 0.5).all()


@pytest.mark.slow
def test_the_margin_jumps_where_the_branch_folds():
    result = pb.robustness(pb.incentive_margin(agreement(0.7), QRE))
    assert 0.0342 < result.lower <= result.upper < 0.0343
    assert any("ends at γ = 0.0342" in note for note in pb.record(result)["notes"])


@pytest.mark.parametrize("prior", [0.5001, 0.5 + 1e-7])
def test_a_narrow_fold_is_not_stepped_over(prior):
    branch = Solved(agreement(prior), QRE)
    assert least_margin(prior, branch(0.1)) > 0.3
    assert least_margin(prior, branch(0.11)) < -0.99


def test_the_eleven_twenty_game_where_plain_iteration_cycles():
    branch = Solved(symmetric_game(ELEVEN_TWENTY, 9), QRE)
    expected = [0.06739, 0.24120, 0.25496, 0.20773, 0.14749, 0.08036]
    assert branch(0.5)[0, 4:] == pytest.approx(expected, abs=5e-6)
    assert branch(1e-7)[0] == pytest.approx(
        [0, 0, 0, 0, 0.25, 0.25, 0.2, 0.15, 0.1, 0.05], abs=1e-6
    )


def test_a_stag_hunt_uses_the_branch_of_the_desired_equilibrium():
    stags, hares = (Solved(symmetric_game(STAG_HUNT, desired), QRE) for desired in (0, 1))
    high = brentq(lambda p: expit(9 * (4 * p - 3)) - p, 0.9, 1)
    assert stags(0.1)[0, 0] == pytest.approx(high, abs=1e-10)
    assert hares(0.1)[0, 0] < 1e-10
    # On the branch, temperature = (4 p - 3) / logit(p), and it folds where that is greatest.
    fold = -minimize_scalar(lambda p: (3 - 4 * p) / logit(p), bounds=(0.8, 0.999)).fun
    gamma = fold / (1 + fold)
    assert stags(gamma - 1e-8)[0, 0] > 0.9 > 0.1 > stags(gamma + 1e-8)[0, 0]


def test_answers_do_not_depend_on_the_order_of_the_levels():
    levels = [0.9, 0.01, 0.4, 0.21, 0.2]
    first, second = (Solved(symmetric_game(ELEVEN_TWENTY, 9), QRE) for _ in range(2))
    found = {gamma: first(gamma) for gamma in levels}
    assert all((second(gamma) == found[gamma]).all() for gamma in sorted(levels))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.integers(0, 2**32), st.booleans())
def test_whatever_is_returned_is_an_equilibrium(seed, with_ties):
    payoffs = np.random.default_rng(seed).random((2, 3, 4))
    payoffs = np.round(3 * payoffs) if with_ties else payoffs
    game, levels = pb.mechanisms.matrix_game(*payoffs, desired=[0, 0]), np.array([1e-3, 0.05, 0.7])
    rows, columns = (pb.action_probs(game, QRE, levels, role=role)[:, 0] for role in game.roles)
    precision = ((1 - levels) / levels)[:, None]
    assert rows == pytest.approx(softmax(precision * (columns @ payoffs[0].T), 1), abs=1e-9)
    assert columns == pytest.approx(softmax(precision * (rows @ payoffs[1]), 1), abs=1e-9)


@pytest.mark.slow
def test_each_role_has_its_own_scale_and_the_others_play_as_desired():
    payoffs = np.array([[[3.0, 0], [0, 1]], [[0, 1], [2, 0]]])
    game = pb.mechanisms.matrix_game(
        *payoffs, desired=[[2 / 3, 1 / 3], [0.25, 0.75]], names=[*"ab"]
    )
    both = {"a": QRE, "b": pb.agents.logit_equilibrium(scale=3)}
    row, column = (pb.action_probs(game, both, 0.5, role=role)[0] for role in "ab")
    assert row == pytest.approx(softmax(payoffs[0] @ column))
    assert column == pytest.approx(softmax(row @ payoffs[1] / 3))
    assert pb.action_probs(game, {"a": QRE}, 0.5, role="a")[0] == pytest.approx([0.5, 0.5])


@pytest.mark.slow
@pytest.mark.parametrize("players", [2, 3])  # gains are linear only against one opponent
@pytest.mark.parametrize("last_responds", [True, False])
def test_each_player_answers_the_others_in_a_random_game(players, last_responds):
    payoffs = np.random.default_rng(players).random((players, *range(5, 5 - players, -1)))
    last = np.full(6 - players, 1 / (6 - players))
    game = pb.mechanisms.matrix_game(*payoffs, desired=[*[0] * (players - 1), last])
    agents = dict.fromkeys([*game.roles][: players - 1 + last_responds], QRE)
    found = [pb.action_probs(game, agents, 0.2, role=role)[0] for role in game.roles]
    for player in range(len(agents)):
        others = [x for other in range(players) if other != player for x in (found[other], [other])]
        utilities = np.einsum(payoffs[player], range(players), *others, [player])
        assert found[player] == pytest.approx(softmax(4 * utilities), abs=1e-10)


def test_a_crowd_is_solved_from_its_counts():
    n, gamma = 101, 0.001
    game = pb.mechanisms.jury_game(pb.worlds.HiddenState(prior=0.5, accuracy=0.6, n=n))
    truthful = pb.action_probs(game, QRE, gamma)[1, 1]
    right = 0.6 * truthful + 0.4 * (1 - truthful)
    gain = (0.6 - 0.4) * binom.pmf(n // 2, n - 1, right)
    assert 0.6 < truthful == pytest.approx(expit(gain * (1 / gamma - 1)), abs=1e-9)


@pytest.fixture
def estimated(monkeypatch):
    monkeypatch.setattr("probmech.policies.situation.Situation.exact", None)


@pytest.mark.slow
def test_an_estimated_branch_ends_where_the_exact_one_does(request):
    levels, exact = [0.001, 0.02, 0.05, 0.3], Solved(agreement(0.7), QRE)
    expected = [*map(exact, levels)]
    request.getfixturevalue("estimated")
    branch = Solved(agreement(0.7), QRE)
    np.testing.assert_allclose([*map(branch, levels)], expected, atol=0.02)
    assert branch.says("estimated from")
    assert not any(map(branch.policies.doubt, levels))
    assert branch.policies.doubt(0.03423)


@pytest.mark.slow
def test_where_noise_would_choose_the_branch_the_bracket_is_wide(estimated):
    result = pb.robustness(pb.incentive_margin(agreement(0.5), QRE, epsilon=0.01))
    assert 0.05 < result.lower < 0.104
    assert (result.upper, result.stopped) == (1, "approximation")
    assert "would choose the way on" in " ".join(pb.summary(result).split())


@pytest.mark.slow
def test_an_auctions_equilibrium_is_a_density_that_answers_itself():
    gamma, cells = 0.05, 400
    values = bids = (np.arange(cells) + 0.5) / cells
    policy = np.full((cells, cells), 1 / cells)
    for _ in range(300):
        mass = policy.mean(0)
        utility = (values[:, None] - bids) * (mass.cumsum() - mass / 2)
        policy += (softmax(utility * (1 - gamma) / gamma, 1) - policy) / 4
    found = Solved(first_price(), QRE)(gamma)
    means = found @ np.linspace(0, 1, 21)
    np.testing.assert_allclose(
        means, np.interp(np.linspace(0, 1, 21), values, policy @ bids), atol=4e-3
    )
