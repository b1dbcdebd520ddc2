"""The peer-prediction payments as pure functions."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import probmech as pb
from probmech.mechanisms import dgms, jf09_design, mrz, rf15, signal_maps
from probmech.worlds import HiddenState, JointSignals

quick = settings(derandomize=True, deadline=None, max_examples=50)
PAIRS = np.array(list(itertools.product(range(3), repeat=2)))
joints = st.lists(st.integers(1, 50), min_size=9, max_size=9).map(lambda c: np.reshape(c, (3, 3)))


@jax.jit(static_argnums=1)
def mrz_table(joint, rule):
    return jax.vmap(lambda pair: mrz(pair, joint=joint, rule=rule))(PAIRS).reshape(3, 3, 2)


@pytest.mark.parametrize("rule", ["quadratic", "spherical", "log"])
@quick
@given(joints)
def test_mrz_is_truthful_for_both_agents_of_an_asymmetric_world(rule, joint):
    table = np.asarray(mrz_table(joint, rule))
    for beliefs, pay in [(joint, table[..., 0]), (joint.T, table[..., 1].T)]:
        worth = beliefs / beliefs.sum(1, keepdims=True) @ pay.T  # (signal, report)
        assert (worth.diagonal() >= worth.max(1) - 1e-6).all()


def test_mrz_takes_a_rule_of_the_users():
    paid = mrz([0, 1], joint=[[3, 1], [2, 2]], rule=lambda forecast: 12 * forecast)
    np.testing.assert_allclose(paid, [3, 4], rtol=1e-6)


def test_mrz_treats_an_impossible_signal_as_uninformative():
    joint = [[1, 0, 1], [0, 0, 0], [1, 0, 5]]
    assert mrz([1, 2], joint=joint, rule=lambda forecast: forecast)[0] == 0.75


@pytest.mark.parametrize(
    ("prior", "x", "y"),
    [(0.1, 17.309671, 7.433128), (0.4, 17.013889, 9.722222), (0.5, 5.787037, 5.787037)],
)
def test_jf09_known_payments(prior, x, y):
    table = np.array([[0, x, 0, 0.1], [0.1, 0, y, 0]])
    np.testing.assert_allclose(jf09_design(HiddenState(prior)).payments, table, atol=1e-6)
    mirrored = jf09_design(HiddenState(1 - prior)).payments
    np.testing.assert_allclose(mirrored, table[::-1, ::-1], atol=1e-6)


@pytest.mark.parametrize("n", [4, 5, 6])
def test_jf09_conditions_rebuild_table_2(n):
    designs = {k: jf09_design(HiddenState(k / 10), n) for k in range(1, 10)}
    assert [k for k, design in designs.items() if design.condition_a] == [6]
    assert [k for k, design in designs.items() if design.condition_b] == [4]


@pytest.mark.parametrize("n", [4, 9, 80])
@pytest.mark.parametrize("accuracy", [0.6, 0.7, 0.9])
def test_rounding_never_decides_jf09s_tie(n, accuracy):
    tied = jf09_design(HiddenState(0.5, accuracy), n)
    assert not tied.condition_a
    assert not tied.condition_b
    assert jf09_design(HiddenState(0.501, accuracy), n).condition_a


def cheapest_collusion_resistant_cost(prior, accuracy, n):
    """Jurca and Faltings's linear programme, over payments flattened from (report, ones)."""
    sees = np.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]])
    others = stats.binom.pmf(np.arange(n), n - 1, sees[:, [1]])
    joint = np.einsum("h,ht,hk->tk", [prior, 1 - prior], sees, others)
    beliefs = joint / joint.sum(1, keepdims=True)
    sign = np.array([[1, -1], [-1, 1]])
    honest = [np.kron(sign[t], beliefs[t]) for t in (0, 1)]
    unanimous = [np.kron(sign[1], np.eye(n)[0]), np.kron(sign[0], np.eye(n)[-1])]
    costs = []
    for t in (0, 1):
        gains = np.array([*honest, *unanimous, np.kron(sign[t], beliefs[t, ::-1])])
        solved = optimize.linprog(joint.ravel(), -gains, [-1, -1, 0, 0, 0])
        costs += [solved.fun] if solved.success else []
    return min(costs), joint


@pytest.mark.parametrize("prior", [0.1, 0.35, 0.45, 0.55, 0.62, 0.8])
@pytest.mark.parametrize(("accuracy", "n"), [(0.8, 4), (0.7, 5), (0.9, 7)])
def test_jf09_is_as_cheap_as_its_linear_programme(prior, accuracy, n):
    least, joint = cheapest_collusion_resistant_cost(prior, accuracy, n)
    payments = jf09_design(HiddenState(prior, accuracy), n, bonus=0).payments
    assert (joint * payments).sum() == pytest.approx(least, rel=1e-6)


compiled_rf15 = jax.jit(lambda reports, a: rf15(reports, peers=3, signals=3, pseudo_count=a))


@quick
@given(st.lists(st.integers(0, 2), min_size=10, max_size=10), st.sampled_from([0.01, 1.0, 3.0]))
def test_rf15_pays_the_log_ratio_of_shares_within_its_bounds(reports, pseudo_count):
    paid = np.asarray(compiled_rf15(np.array(reports), pseudo_count))
    for i, own in enumerate(reports[:4]):
        near = ((reports[:i] + reports[i + 1 : 4]).count(own) + pseudo_count) / (3 + pseudo_count)
        far = (reports[4:].count(own) + pseudo_count) / (6 + pseudo_count)
        assert paid[i] == pytest.approx(np.log(near / far), abs=1e-5)
    assert not paid[4:].any()
    game = pb.mechanisms.rf15_game(HiddenState(), 3, 6, pseudo_count=pseudo_count)
    assert game.utility_bounds[0] <= paid.min() <= paid.max() <= game.utility_bounds[1]


def test_dgms_scores_correlation_and_not_agreement():
    joint = [[1, 6, 1], [6, 1, 1], [1, 1, 6]]
    assert dgms([0, 1], [0, 0], joint=joint).tolist() == [1, 1]
    assert dgms([1, 1], [2, 2], joint=joint).tolist() == [-1, -1]


def test_dgms_pays_nothing_for_independent_signals():
    joint = np.outer([0.1, 0.3, 0.6], [0.7, 0.2, 0.1])
    assert not any(dgms(pair, [0, 0], joint=joint).any() for pair in PAIRS)


def test_signal_maps_hold_every_single_change():
    tables = {name: f(np.arange(3)).tolist() for name, f in signal_maps(3).items()}
    assert len(tables) == 3 + 1 + 6
    assert [tables[name] for name in ("always 1", "flip", "2 as 0")] == [
        [1, 1, 1],
        [2, 1, 0],
        [0, 1, 0],
    ]


GRADES = JointSignals([[4, 1, 0], [1, 4, 1], [0, 1, 4]])


@pytest.mark.parametrize(
    ("game", "arguments", "message"),
    [
        ("output_agreement", [0.3], "world of signals"),
        ("output_agreement", [HiddenState], "world of signals"),
        ("mrz", [GRADES, "brier"], "rule must be one of"),
        ("mrz", [GRADES, "log"], "unbounded payment"),
        ("jf09", [GRADES], "more than two agents"),
        ("jf09", [HiddenState([0.2, 0.3, 0.5])], "needs two signals"),
        ("jf09", [HiddenState(), 3], "at least 4"),
        ("jf09", [HiddenState(0.3, 0.5)], "no payments"),
        ("jf09", [HiddenState(0.3, 1)], "no payments"),
        ("jf09", [HiddenState(0)], "no payments"),
        ("rf15", [GRADES], "more than two agents"),
        ("rf15", [HiddenState(), 0], "peers must be"),
        ("dgms", [GRADES, "both"], "reading must be"),
        ("dgms", [HiddenState(n=3)], "n=2"),
    ],
)
def test_unsuitable_arguments_are_refused(game, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(pb.mechanisms, f"{game}_game")(*arguments)
