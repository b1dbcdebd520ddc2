"""Counted means, against brute force, plain enumeration and closed forms."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

import probmech as pb
from probmech.margins.exact.counted import Counter
from probmech.tables.counts import count_vectors, log_orders
from probmech.tables.payoff_table import Tabulator
from tests.tables.oracle import (
    RandomGame,
    assert_brackets,
    binary_game,
    jury,
    means,
    signals,
    welfare,
)

A = pb.agents
SHAPES = [
    ([(4, 2, 2)], False),
    pytest.param([(3, 2, 3)], True, marks=pytest.mark.slow),
    pytest.param([(2, 2, 2), (2, 2, 3)], False, marks=pytest.mark.slow),
    pytest.param([(1, 3, 2), (2, 2, 2)], True, marks=pytest.mark.slow),
]


def is_counted(margin):
    members = getattr(margin, "members", [margin])
    return all(isinstance(own._methods(own.params, True)[0], Counter) for own in members)


@pytest.mark.slow
@pytest.mark.parametrize(("shapes", "typed"), SHAPES)
def test_counting_equals_enumeration_and_brute_force(shapes, typed, always_count):
    example = RandomGame.of(0, shapes, typed)
    models = dict.fromkeys(example.sides, "trembling")
    agent, margins = example.agent(models), []
    for symmetric in True, False:
        game = example.declared(symmetric)
        incentives = pb.incentive_margin(game, agent, focal=example.first_members)
        total = pb.performance_margin(game, agent, welfare, threshold=0, bounds=(0, 4))
        assert is_counted(incentives) == is_counted(total) == symmetric
        margins.append((incentives, total))

    @settings(derandomize=True, deadline=None, max_examples=6, suppress_health_check=HealthCheck)
    @given(st.integers(0, 10**6), st.floats(0, 1))
    def check(seed, gamma):
        game = RandomGame.of(seed, shapes, typed)
        expected = game.incentives(models, gamma), [game.welfare(models, gamma)]
        for pair in margins:
            for margin, truth in zip(pair, expected, strict=True):
                found = means(margin.with_params(**game.params), gamma)[0]
                np.testing.assert_allclose(found, truth, atol=1e-11)

    check()


@given(st.integers(0, 7), st.integers(1, 4))
@settings(derandomize=True, deadline=None)
def test_count_vectors_cover_every_profile_once(agents, cells):
    vectors = count_vectors(agents, cells)
    assert len(np.unique(vectors, axis=0)) == len(vectors)
    assert (vectors.sum(1) == agents).all()
    assert np.exp(log_orders(vectors)).sum() == pytest.approx(cells**agents)


def jury_robustness(n, accuracy):
    """Where a pivotal juror with signal 0 finds the two states equally likely."""

    def log_odds(gamma):
        ones = np.array([1 - accuracy, accuracy]) * (1 - gamma)
        logs = np.log([accuracy, 1 - accuracy]) + n // 2 * np.log(ones * (1 - ones))
        return logs[0] - logs[1]

    return brentq(log_odds, 0, 0.9, xtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "accuracy"), [(25, 0.7), (1001, 0.7), (1001, 0.99)])
def test_a_jury_whose_margins_are_tiny_or_underflow(n, accuracy):
    result = pb.robustness(pb.incentive_margin(jury(n, accuracy), A.constant(0)))
    assert_brackets(result, jury_robustness(n, accuracy))
    assert result.binding.item() == "agent 0, type 0 -> 1"


@pytest.mark.slow
def test_a_common_payment_cancels_before_it_is_weighted():
    def utility(_, verdict, *, state):
        return jnp.full(101, 1e9 + 0.125 * (verdict == state))

    game = jury(101).replace(utility=utility, utility_bounds=(0, 1e12), symmetric=True)
    found = pb.robustness(pb.incentive_margin(game, A.constant(0)))
    assert_brackets(found, jury_robustness(101, 0.7))


@pytest.mark.slow
def test_types_that_are_a_function_of_several_personal_sites():
    def world():
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        with numpyro.plate("jurors", 41):
            expert = numpyro.sample("expert", dist.Bernoulli(0.25))
            right = numpyro.sample("right", dist.Bernoulli(jnp.where(expert, 1.0, 0.6)))
        return jnp.where(right, state, 1 - state)

    game = jury(41).replace(world=world, symmetric=True)
    assert_brackets(
        pb.robustness(pb.incentive_margin(game, A.constant(0))), jury_robustness(41, 0.7)
    )


@pytest.mark.slow
def test_a_tie_among_ten_bidders_is_one_draw():
    values = pb.Finite([0.0, 1.0, 2.0])
    game = pb.mechanisms.first_price_game(
        pb.worlds.PrivateValues(10, values), strategy=lambda v: 0 * v
    )
    margin = pb.incentive_margin(
        game.replace(symmetric=True), A.trembling, types=[2.0], deviations=[1.0]
    )
    low, slip = 1 - 2 * 0.3 / 3, 0.3 / 3
    outbid = sum(math.comb(9, k) * slip**k * low ** (9 - k) / (k + 1) for k in range(10))
    assert means(margin, 0.3).item() == pytest.approx(2 * low**9 / 10 - outbid, abs=1e-12)


@pytest.mark.slow
def test_a_rival_is_counted_too():
    def right(_, verdict, *, state):
        return 1.0 * (verdict == state)

    rival = pb.Baseline(jury(1, symmetric=False))
    margin = pb.performance_margin(jury(31), A.trembling, right, threshold=rival, bounds=(0, 1))

    def lead(gamma):
        p = 0.7 - 0.2 * gamma
        return sum(math.comb(31, k) * p**k * (1 - p) ** (31 - k) for k in range(16, 32)) - 0.7

    assert_brackets(pb.robustness(margin), brentq(lead, 0, 1, xtol=1e-14))


@pytest.mark.slow
def test_one_table_serves_every_agent(monkeypatch):
    fills, fill = [], Tabulator._fill
    monkeypatch.setattr(Tabulator, "_fill", lambda *args: fills.append(1) or fill(*args))
    for agent in A.constant(0), A.worst_case:
        pb.robustness(pb.incentive_margin(jury(27, 0.65), agent))
    assert len(fills) == 1


@pytest.mark.slow
@pytest.mark.parametrize("chair", [0, 17, 59])
def test_a_casting_vote_is_not_symmetric_even_if_only_one_agent_is_checked(chair):
    def verdict(votes):
        return jnp.where(votes.sum() == 30, votes[chair], votes.sum() > 30)

    game = jury(60).replace(mechanism=verdict, symmetric=True)
    with pytest.raises(pb.ModelError, match="declared symmetric"):
        pb.robustness(pb.incentive_margin(game, A.trembling, focal=[0]))


@pytest.mark.slow
def test_jurors_who_differ_slightly_are_not_counted():
    def world():
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        accuracy = jnp.full(41, 0.7).at[7].set(0.7001)
        return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, accuracy, 1 - accuracy)))

    margin = pb.incentive_margin(
        jury(41).replace(world=world, symmetric=True), A.trembling, focal=0
    )
    with pytest.raises(pb.ModelError, match="independent and alike"):
        pb.robustness(margin, method="exact")


@pytest.mark.slow
def test_an_objective_that_singles_out_an_agent_is_not_counted():
    game = binary_game(signals(40), lambda votes: 1.0 * votes)
    margin = pb.performance_margin(
        game, A.constant(0), lambda _, v: v[3], threshold=0.3, bounds=(0, 1)
    )
    result = pb.robustness(margin)
    assert result.method == "betting"
    assert_brackets(result, 0.4, width=0.01)


@pytest.mark.slow
def test_a_game_too_large_to_count_is_sampled_or_refused():
    values = pb.Finite(range(30))
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(30, values)).replace(
        symmetric=True
    )
    margin = pb.performance_margin(
        game, A.constant(0), pb.mechanisms.revenue, threshold=9, bounds=(0, 29)
    )
    with pytest.raises(pb.ModelError, match="entries.*method='betting'"):
        pb.robustness(margin, method="exact")
    assert pb.robustness(margin, width=0.1).method == "betting"


@pytest.mark.slow
def test_an_undeclared_symmetry_is_pointed_out():
    hint = "look interchangeable"
    assert hint in " ".join(pb.incentive_margin(jury(41, symmetric=False), A.trembling).notes)
    assert hint not in " ".join(pb.incentive_margin(jury(3, symmetric=False), A.trembling).notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quota", "rivals", "status"), [(260, 251, "fails_at_zero"), (251, 260, "holds")]
)
def test_two_juries_that_are_almost_never_wrong_are_told_apart(quota, rivals, status):
    world = pb.worlds.HiddenState(accuracy=0.7, n=501)  # they err once in 1e17 and 1e20 times
    jury, rival = (pb.mechanisms.jury_game(world, quota=own) for own in (quota, rivals))
    right, threshold = pb.mechanisms.right_verdict, pb.Baseline(rival, gamma=None)
    margin = pb.performance_margin(jury, A.trembling, right, threshold=threshold, bounds=(0, 1))
    assert pb.robustness(margin, gamma_max=0.15).status == status
