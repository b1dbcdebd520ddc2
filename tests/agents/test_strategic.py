import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, logit, softmax
from scipy.stats import poisson

import probmech as pb
from probmech import agents
from tests.agents.views import ASKS, ELEVEN_TWENTY, matrix_game, view_of

QRE = agents.logit_equilibrium()


def agreement(prior):
    return pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=prior))


def least_margin(view, gamma):
    table = view.expected_utility(QRE.solve(view, gamma))
    return min(table[0, 0] - table[0, 1], table[1, 1] - table[1, 0])


class Matrix:
    """The view of a symmetric two-player game with one type, by hand."""

    precision = 0.0

    def __init__(self, payoffs, desired):
        self.payoffs, self.notes = np.asarray(payoffs, float), []
        self.desired = np.eye(len(payoffs))[[desired]]
        self.uniform = np.full_like(self.desired, 1 / len(payoffs))
        self.note = self.notes.append

    def expected_utility(self, policy):
        return policy @ self.payoffs.T


@pytest.fixture(scope="module")
def even():
    return view_of(agreement(0.5))


@pytest.fixture(scope="module")
def eleven_twenty():
    return view_of(matrix_game(ELEVEN_TWENTY, desired=9))


def test_the_truthful_branch(even):
    assert QRE.solve(even, 0.1)[0, 0] == pytest.approx(0.947995, abs=5e-7)
    assert least_margin(even, 0.1) == pytest.approx(0.322556, abs=5e-7)


def test_uniform_play_is_another_equilibrium_with_no_margin(even):
    assert np.ptp(even.expected_utility(even.uniform)) < 1e-15
    assert QRE.solve(even, 0.1)[0, 0] > 0.9


def test_the_branch_is_followed_while_unstable_until_it_meets_uniform_play(even):
    assert least_margin(even, 0.14) == pytest.approx(0.185304, abs=5e-7)
    assert any("unstable at γ = 0.103945" in note for note in even.notes)
    assert least_margin(even, 9 / 59 - 1e-5) > 1e-3
    assert (QRE.solve(even, 9 / 59 + 1e-5) == 0.5).all()


def test_the_margin_jumps_where_the_branch_folds():
    view = view_of(agreement(0.7))
    assert least_margin(view, 0.0342) == pytest.approx(0.124, abs=5e-4)
    assert least_margin(view, 0.0343) == pytest.approx(-1, abs=1e-9)
    result = pb.robustness(pb.incentive_margin(agreement(0.7), QRE))
    assert 0.0342 < result.lower <= result.upper < 0.0343
    assert any("ends at γ = 0.0342" in note for note in pb.record(result)["notes"])


def test_a_narrow_fold_is_not_stepped_over():
    view = view_of(agreement(0.5001))
    assert least_margin(view, 0.1) > 0.3
    assert least_margin(view, 0.11) < -0.99


@pytest.mark.parametrize("gamma", [1e-300, 1e-12, 1e-4])
def test_logit_stays_finite_near_zero(even, gamma):
    for agent in (QRE, agents.logit_response()):
        assert agent.solve(even, gamma).tolist() == [[1, 0], [0, 1]]


def test_logit_response_answers_desired_play(even):
    policy = agents.logit_response(scale=2).solve(even, 0.2)
    assert policy[0, 0] == pytest.approx(expit(2 * (0.68 - 0.32)))


def test_the_eleven_twenty_game(eleven_twenty):
    expected = [0.06739, 0.24120, 0.25496, 0.20773, 0.14749, 0.08036]
    assert QRE.solve(eleven_twenty, 0.5)[0, 4:] == pytest.approx(expected, abs=5e-6)
    for k in range(4):
        policy = agents.level_k(k, level_zero="desired").solve(eleven_twenty, 1.0)
        assert policy[0] @ ASKS == 20 - k


def test_plain_iteration_cycles_where_the_equilibrium_is_found():
    view = Matrix(ELEVEN_TWENTY, 9)
    policy = view.uniform
    for _ in range(1000):
        last, policy = policy, softmax(view.expected_utility(policy))
    assert abs(policy - last).max() > 0.1
    nash = [0, 0, 0, 0, 0.25, 0.25, 0.2, 0.15, 0.1, 0.05]
    assert QRE.solve(view, 1e-7)[0] == pytest.approx(nash, abs=1e-6)


STAG_HUNT = np.array([[4, 0], [3, 3]])


def test_a_stag_hunt_uses_the_branch_of_the_desired_equilibrium():
    stags, hares = Matrix(STAG_HUNT, 0), Matrix(STAG_HUNT, 1)
    high = brentq(lambda p: expit(9 * (4 * p - 3)) - p, 0.9, 1)
    assert QRE.solve(stags, 0.1)[0, 0] == pytest.approx(high, abs=1e-10)
    assert QRE.solve(hares, 0.1)[0, 0] < 1e-10
    assert "branch from the desired strategy" in stags.notes[0]
    # On the branch, temperature = (4 p - 3) / logit(p), and it folds where that is greatest.
    fold = -minimize_scalar(lambda p: (3 - 4 * p) / logit(p), bounds=(0.8, 0.999)).fun
    gamma = fold / (1 + fold)
    assert QRE.solve(stags, gamma - 1e-7)[0, 0] > 0.9 > 0.1 > QRE.solve(stags, gamma + 1e-7)[0, 0]


@pytest.mark.parametrize("make", [agents.logit_response, agents.logit_equilibrium])
def test_scaling_payoffs_and_scale_together_changes_nothing(make):
    small, large = Matrix(STAG_HUNT, 0), Matrix(1000 * STAG_HUNT, 0)
    for gamma in (0.01, 0.2, 0.6):
        expected = make().solve(small, gamma)
        assert make(scale=1000).solve(large, gamma) == pytest.approx(expected, abs=1e-10)


def test_answers_do_not_depend_on_the_order_of_the_levels():
    levels = [0.9, 0.01, 0.4, 0.21, 0.2]
    first, second = Matrix(ELEVEN_TWENTY, 9), Matrix(ELEVEN_TWENTY, 9)
    found = {gamma: QRE.solve(first, gamma) for gamma in levels}
    assert all((QRE.solve(second, gamma) == found[gamma]).all() for gamma in sorted(levels))


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_returned_is_an_equilibrium(seed):
    view = Matrix(np.random.default_rng(seed).random((4, 4)) + np.eye(4), 0)
    for gamma in (1e-3, 0.05, 0.2, 0.7):
        policy = QRE.solve(view, gamma)
        reply = softmax(view.expected_utility(policy) * (1 - gamma) / gamma)
        assert policy == pytest.approx(reply, abs=1e-9)


def test_no_equilibrium_is_an_error_and_not_a_stalled_iterate():
    view = Matrix(np.eye(2), 0)
    view.expected_utility = lambda policy: 1.0 * (policy < [0.7, 0.3])  # always the other action
    with pytest.raises(pb.ModelError, match="did not converge at gamma = 0.1"):
        QRE.solve(view, 0.1)


def test_cognitive_hierarchy_mixes_the_levels(eleven_twenty):
    weights, levels = poisson.pmf(range(25), 1.5), [np.eye(10)[9]]
    for k in range(1, 25):
        levels.append(np.eye(10)[(ELEVEN_TWENTY @ (weights[:k] @ levels)).argmax()])
    policy = agents.cognitive_hierarchy(1.5, level_zero="high").solve(eleven_twenty, 0.4)
    assert policy[0] == pytest.approx(0.6 * levels[0] + 0.4 * weights @ levels, abs=1e-8)


def test_a_distorted_prior_changes_the_reply_where_truth_stops_paying(even):
    # Type 1 expects agreement while 0.64 (1 - p) + 0.04 p > 0.16, so up to a prior p of 0.8.
    agent = agents.distorted_prior({"prior": 1.0})
    assert agent.solve(even, 0.599).tolist() == [[1, 0], [0, 1]]
    assert agent.solve(even, 0.601).tolist() == [[1, 0], [1, 0]]
    # If a share g of the others act as type 0, while 0.68 (1 - g) > 1/2.
    agent = agents.distorted_prior("low")
    assert [agent.solve(even, 9 / 34 + step)[1, 1] for step in (-1e-6, 1e-6)] == [1, 0]


@pytest.fixture(scope="module")
def gamble():
    """The desired action pays 3 or -1 on a coin; the other pays 0.5."""
    game = matrix_game(np.eye(2), 0).replace(
        mechanism=lambda safe: 0.5 * safe + (1 - safe) * (4 * pb.mechanisms.lottery(2) - 1),
        utility_bounds=(-1, 3),
        params={},
    )
    return view_of(game)


def test_risk_aversion_switches_at_the_certainty_equivalent(gamble):
    critical = brentq(lambda a: np.exp(-3 * a) + np.exp(a) - 2 * np.exp(-a / 2), 0.01, 2)
    agent = agents.risk_averse(2)
    assert [agent.solve(gamble, critical / 2 + d)[0, 0] for d in (-1e-6, 1e-6)] == [1, 0]
    with pytest.raises(pb.ModelError, match="units of 1 / utility"):
        agents.risk_averse(1000).solve(gamble, 1.0)


def test_loss_aversion_switches_when_a_loss_counts_double(gamble):
    agent = agents.loss_averse(5)
    assert [agent.solve(gamble, 0.25 + d)[0, 0] for d in (-1e-6, 1e-6)] == [1, 0]


class Raters:
    """Output agreement by hand. With `draws`, the peer's reports are counted on a fixed sample."""

    def __init__(self, prior, accuracy=0.8, draws=0):
        signal = np.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]])
        joint = signal.T @ np.diag([prior, 1 - prior]) @ signal
        self.peer, self.draws, self.notes = joint / joint.sum(1, keepdims=True), draws, []
        self.desired, self.uniform, self.note = np.eye(2), np.full((2, 2), 0.5), self.notes.append
        self.precision = self.error = draws and 1 / draws

    def expected_utility(self, policy):
        return self.peer @ (np.round(policy * self.draws) / self.draws if self.draws else policy)


def assert_on_the_exact_branch(exact, estimated, levels):
    for gamma in levels:
        assert QRE.solve(estimated, gamma) == pytest.approx(QRE.solve(exact, gamma), abs=0.05)


@pytest.mark.parametrize("prior", [0.51, 0.52, 0.54, 0.6])
def test_estimated_utilities_do_not_step_over_a_fold_onto_the_unstable_branch(prior):
    estimated = Raters(prior, draws=2**14)
    assert_on_the_exact_branch(Raters(prior), estimated, [0.03, 0.11, 0.13, 0.2, 0.3])
    assert any("ends at" in note for note in estimated.notes)
    assert any("far from that of the exact game" in note for note in estimated.notes)


def test_estimated_utilities_start_on_a_strict_equilibrium_whose_branch_is_short():
    assert_on_the_exact_branch(Raters(0.7), Raters(0.7, draws=512), [0.001, 0.02, 0.05])


@pytest.mark.parametrize("make", [agents.logit_response, agents.logit_equilibrium])
def test_logit_agents_say_where_estimates_are_too_rough(make):
    exact, estimated = Raters(0.6), Raters(0.6, draws=1000)
    for view in (exact, estimated):
        make(scale=0.1).solve(view, 0.5)
    error = 0.002 if make is agents.logit_response else 0.006  # with the residual
    assert any(f"Under γ = {error / (error + 0.1):.2g} " in note for note in estimated.notes)
    assert not any("estimated" in note for note in exact.notes)
