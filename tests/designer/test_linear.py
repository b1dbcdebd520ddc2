"""Where means are affine, the design is the optimum, and `best_possible` a true bound."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import probmech as pb
from probmech.designer import rows
from tests.designer.problems import (
    BITS,
    best_peer_table,
    margin_of,
    mean_pay,
    peer_game,
    peer_margins,
    peer_rows,
    prize_and_budget,
)

UNIT = {"table": (0, 1)}


def assert_optimal(result, best, tolerance=2e-6):
    assert result.design_method == "linear programming"
    assert best - tolerance <= result.lower <= result.upper <= best + tolerance
    assert best - 1e-7 <= result.best_possible <= best + tolerance


@functools.cache
def game_with(peers):
    return peer_game(peers)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=8)
@given(
    st.integers(1, 2),
    st.floats(0.2, 0.8),
    st.floats(0.6, 0.95),
    st.floats(0.01, 0.15),
    st.floats(0.1, 0.6),
)
def test_the_design_is_that_of_a_program_written_by_hand(peers, prior, accuracy, lead, budget):
    margins = peer_margins(game_with(peers), lead, budget)
    result = pb.design([m.with_params(prior=prior, accuracy=accuracy) for m in margins], UNIT)
    best = best_peer_table(peers, prior, accuracy, lead, budget)
    assert_optimal(result, max(best, 0), 2e-5)
    if best > 0:
        table = result.table.values.ravel()
        for level in np.linspace(0, result.lower.item(), 50):
            assert (peer_rows(peers, prior, accuracy, level)[0] @ table >= lead - 1e-12).all()
        assert peer_rows(peers, prior, accuracy, 0)[1] @ table <= budget + 1e-12


@pytest.mark.slow
def test_the_most_robust_table_is_that_of_a_program_written_by_hand():
    result = pb.design(peer_margins(game_with(1), 0.05, 0.4), UNIT)
    assert_optimal(result, best_peer_table(1, 0.3, 0.8, 0.05, 0.4))


@pytest.mark.slow
def test_the_cheapest_table_for_each_level_and_none_past_the_best():
    honest, budget = peer_margins(game_with(1), 0.05, 1.0)
    result = pb.design(honest, UNIT, maximize=budget, gamma=[0, 0.2, 0.9])
    for level in (0, 0.2):
        leads = np.vstack([peer_rows(1, 0.3, 0.8, own)[0] for own in (0, level)])
        cost = optimize.linprog(
            peer_rows(1, 0.3, 0.8, 0)[1], -leads, [-0.05] * 4, bounds=(0, 1)
        ).fun
        found = result.sel(gamma=level)
        assert found.objective == pytest.approx(1 - cost, abs=1e-5)
        assert 1 - cost - 1e-9 <= found.objective_bound <= 1 - cost + 1e-5
        assert found.lower >= level
    assert result.meets.values.tolist() == [1, 1, 0]
    assert result.objective.sel(gamma=0.9).isnull()


def best_against_any_attack(peers, lead, budget):
    """The highest R, from a program with a variable for each minimum that the faulty take."""
    sees_one, size = np.array([0.2, 0.8]), 2 * (peers + 1)
    joint = np.array([0.3, 0.7]) * np.array([1 - sees_one, sees_one])
    cases = [(own, k, h) for own in (0, 1) for k in range(peers + 1) for h in range(peers + 1 - k)]

    def room(level):
        leads, minima = np.zeros((2, size + len(cases) + 1)), []
        for at, (own, faulty, ones) in enumerate(cases):
            seen = joint[own] @ stats.binom.pmf(ones, peers - faulty, sees_one) / joint[own].sum()
            leads[own, size + at] = -stats.binom.pmf(faulty, peers, level) * seen
            for count in range(ones, ones + faulty + 1):
                minima.append(row := np.zeros(leads.shape[1]))
                row[[size + at, own * (peers + 1) + count, (1 - own) * (peers + 1) + count]] = (
                    1,
                    -1,
                    1,
                )
        leads[:, -1] = 1
        pay = np.r_[peer_rows(peers, 0.3, 0.8, 0)[1], np.zeros(len(cases) + 1)]
        bounds = [(0, 1)] * size + [(None, None)] * (len(cases) + 1)
        limits = np.r_[np.zeros(2 + len(minima)), budget]
        return (
            -optimize.linprog(
                -np.eye(len(pay))[-1], [*leads, *minima, pay], limits, bounds=bounds
            ).fun
            - lead
        )

    return optimize.brentq(room, 0, 1, xtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("peers", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_cutting_planes_find_the_best_table_against_any_attack(peers):
    margins = peer_margins(game_with(peers), 0.05, 0.4, pb.agents.worst_case)
    assert_optimal(pb.design(margins, UNIT), best_against_any_attack(peers, 0.05, 0.4))


@pytest.mark.slow
def test_a_worst_case_may_be_the_objective():
    game = game_with(1).replace(params={**game_with(1).params, "table": np.eye(2)})
    lead = pb.incentive_margin(game, pb.agents.worst_case)
    budget = peer_margins(game, 0, 0.4)[1]
    level = best_against_any_attack(1, 0.05, 0.4)
    result = pb.design(budget, UNIT, maximize=lead, gamma=level)
    assert [result.objective, result.objective_bound] == pytest.approx([0.05, 0.05], abs=1e-5)


def test_a_dip_between_the_levels_tried_is_found_and_closed():
    def model(gamma, *, x):  # the dip needs x >= 0.3, and then R is at most 0.7
        return [x - 0.3 * jnp.exp(-(((gamma - 0.123) / 0.004) ** 2)), 1 - x - gamma]

    assert_optimal(pb.design(margin_of(model, x=0.0), {"x": (0, 1)}), 0.7, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "other"), [(1e-40, 1.0), (1e9, 1e-9)])
def test_the_scales_of_money_and_of_constraints_do_not_matter(unit, other):
    def scaled(scale, number):
        def model(gamma, *, prize):
            return scale * prize_and_budget(gamma, prize=prize / 1000)[number]

        return pb.model_margin(model, bounds=(-5 * scale, 5 * scale), params={"prize": 0})

    assert_optimal(pb.design([scaled(unit, 0), scaled(other, 1)], {"prize": (-1000, 3000)}), 0.3)


@pytest.mark.slow
def test_a_budget_that_must_balance_exactly_can_be_met():
    def model(gamma, *, x):
        return [x.sum() - 1, 1 - x.sum(), x[0] - gamma, x[1] - 2 * gamma, x[2] - 0.1]

    assert_optimal(pb.design(margin_of(model, x=np.zeros(3)), {"x": (0, 1)}), 0.3)


def test_entries_have_their_own_ranges_and_may_be_fixed():
    margin = margin_of(lambda gamma, *, x: x.sum() / 4 - gamma, x=np.zeros((2, 2)))
    result = pb.design(margin, {"x": ([0, 0.25], [0.5, 0.25])})
    assert result.x.values.tolist() == [[0.5, 0.25], [0.5, 0.25]]
    assert_optimal(result, 0.375)


def test_a_threshold_may_be_designed():
    game = pb.Game(world=lambda: jnp.ones(1), mechanism=lambda x: x[0], params={"target": 0.5})
    margin = pb.performance_margin(
        game,
        lambda x, gamma: x - gamma,
        lambda _, x: x,
        threshold=lambda *, target: 1 - target / 2,
        bounds=(0, 1),
    )
    assert_optimal(pb.design(margin, {"target": (0, 0.6)}), 0.3)


@pytest.mark.slow
def test_a_probability_may_be_designed():
    def audit(reports, *, rate):
        return numpyro.sample("audited", dist.Bernoulli(rate)) * (reports[0] != 1)

    game = pb.Game(
        world=lambda: jnp.ones(1, int),
        mechanism=audit,
        actions=pb.Finite([0, 1]),
        params={"rate": 0.5},
    )
    caught = pb.performance_margin(
        game,
        pb.agents.constant(0),
        lambda _, x: 1.0 * x,
        at_most=lambda *, rate: 0.1 + rate / 10,
        bounds=(0, 1),
    )
    assert_optimal(pb.design(caught, {"rate": (0.5, 1)}), 0.3)


@pytest.mark.parametrize(
    "bump",
    [
        lambda x: jnp.maximum(0, 0.5 - 1e4 * abs(x - 0.4321)),
        lambda x: jnp.where(abs(x - 0.4321) < 1e-6, 0.5, 0),
        lambda x: 0.5 * (4 * x * (1 - x)) ** 2000,
        lambda x: x * (1 - x) * (x - 0.5) ** 2,
    ],
    ids=["kink", "jump", "narrow polynomial", "low polynomial"],
)
def test_no_bound_is_claimed_where_means_only_look_affine(bump):
    margin = margin_of(lambda gamma, *, x: 0.1 + bump(x) - gamma, x=0.0)
    result = pb.design(margin, {"x": (0, 1)}, max_evaluations=20)
    assert result.design_method == "search"
    assert result.best_possible.isnull()


@pytest.mark.slow
def test_nor_where_the_kink_is_in_a_threshold_or_behind_a_policy():
    game = game_with(1)
    kinked = pb.performance_margin(
        game,
        pb.agents.rational,
        lambda _, paid: paid.mean(),
        bounds=(0, 1),
        threshold=lambda *, table: 0.2 - 0.1 * (abs(table[0, 0] - 0.4321) < 1e-6),
    )
    strategic = pb.incentive_margin(game, pb.agents.logit_response())
    lenient = pb.incentive_margin(
        game, pb.agents.bad_mouther, epsilon=lambda *, table: max(table[0, 0] - 0.999, 0)
    )
    for margin in (kinked, lenient, strategic):
        assert pb.design(margin, UNIT, max_evaluations=1).best_possible.isnull()


def test_an_infeasible_problem_names_just_the_constraints_that_conflict():
    def model(gamma, *, x):
        return [x[0] - 0.7, 0.9 - x.sum(), x[1] - 0.3, 0.95 - x[1] - gamma]

    labels = ["first floor", "budget", "second floor", "harmless"]
    margin = pb.model_margin(model, bounds=(-2, 2), params={"x": np.zeros(2)}, labels=labels)
    result = pb.design(margin, {"x": (0, 1)})
    assert (result.status, result.best_possible) == ("fails_at_zero", 0)
    assert sorted(result.limiting.item().splitlines()) == sorted(labels[:3])
    assert "cannot all hold" in pb.summary(result)


def test_a_design_that_always_holds_has_the_bound_one():
    result = pb.design(margin_of(lambda gamma, *, x: x - gamma, x=0.0), {"x": (0, 2)})
    assert (result.status, result.lower, result.best_possible) == ("holds", 1, 1)


@pytest.mark.slow
def test_a_table_of_probabilities_may_be_designed():
    def model(gamma, *, rates):  # looking them up has the jaxpr rewritten, to watch the index
        kind = numpyro.sample("kind", dist.Bernoulli(0.25))
        audited = numpyro.sample("audited", dist.Bernoulli(rates[kind]))
        return [audited * (1 + kind) - gamma, 0.4 - audited]

    assert_optimal(pb.design(margin_of(model, rates=np.zeros(2)), {"rates": (0, 1)}), 0.65)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["world", "strategy"])
def test_no_bound_is_claimed_where_a_constraint_vanishes_at_one_corner(place):
    def coin(*, x):
        return numpyro.sample("coin", dist.Bernoulli(0.3 * (2 - x[0] - x[1] + x[2])))

    def world(*, x):
        return jnp.array([coin(x=x) if place == "world" else 0])

    game = pb.Game(
        world=world,
        strategy=lambda own, *, x: own if place == "world" else coin(x=x),
        mechanism=lambda actions: 1.0 * (actions == 0),
        utility=lambda _, paid: paid,
        utility_bounds=(0, 1),
        types=BITS,
        actions=BITS,
        params={"x": np.full(3, 0.5)},
    )
    margin = pb.incentive_margin(game, pb.agents.rational, epsilon=-0.1)
    assert pb.robustness(margin.with_params(x=np.array([1.0, 1, 0]))).lower == 1
    assert pb.design(margin, {"x": (0, 1)}, max_evaluations=1).best_possible.isnull()


@pytest.mark.slow
def test_money_far_from_zero_costs_only_digits_of_the_bound():
    base = 1e6
    game = game_with(3).replace(utility_bounds=(base, base + 1), symmetric=True)
    game = game.replace(params={**game.params, "table": np.full((2, 4), base)}, symmetric=True)
    budget = pb.performance_margin(
        game, pb.agents.rational, mean_pay, at_most=base + 0.4, bounds=(base, base + 1)
    )
    honest = pb.incentive_margin(game, pb.agents.bad_mouther, epsilon=-0.05)
    result = pb.design([honest, budget], {"table": (base, base + 1)})
    assert result.lower.item() == pytest.approx(0.628992, abs=1e-5)
    assert result.upper <= result.best_possible <= 0.63
    assert result.evaluations < 50


def test_ranges_far_from_zero_are_not_taken_for_curves():
    margin = margin_of(lambda gamma, *, x: prize_and_budget(gamma, prize=x - 1e9), x=1e9)
    assert_optimal(pb.design(margin, {"x": (1e9, 1e9 + 1)}), 0.3)


def test_the_rows_of_many_levels_are_read_in_one_pass(monkeypatch):
    passes, read = [], rows.Plane._read
    monkeypatch.setattr(rows.Plane, "_read", lambda *own: passes.append(1) or read(*own))
    margin = margin_of(lambda gamma, *, x: [x - np.pi * gamma, 0.6 - x], x=0.0)
    assert_optimal(pb.design(margin, {"x": (0, 1)}), 0.6 / np.pi)
    assert len(passes) <= 6


@pytest.mark.slow
def test_the_design_is_the_same_if_no_rows_can_be_kept(monkeypatch):
    monkeypatch.setattr(rows, "READ_AT_ONCE", 1)
    monkeypatch.setattr(rows, "KEPT", 1)
    result = pb.design(peer_margins(game_with(1), 0.05, 0.4), UNIT)
    assert_optimal(result, best_peer_table(1, 0.3, 0.8, 0.05, 0.4))
