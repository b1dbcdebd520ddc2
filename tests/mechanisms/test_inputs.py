"""The catalogue's rules take ordinary input, and refuse mistakes, called directly or in a game."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech import mechanisms as m
from probmech.worlds import Preferences
from tests.mechanisms.running import batched

NO = -np.inf


def run(rule, *args, **options):
    return numpyro.handlers.seed(rule, 0)(*args, **options)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [m.boston, m.deferred_acceptance, m.serial_dictatorship])
@pytest.mark.parametrize(
    "lists",
    [
        [[4, 0], [4, 2], [4]],
        np.array([[4, 0], [4, 2], [4, -1]]),
        pd.DataFrame([[4, 0], [4, 2], [4, None]]).fillna(-1),
        pd.Series([[4, 0], [4, 2], [4]]),
    ],
    ids=["ragged", "filled", "table", "column"],
)
def test_short_lists_need_no_count_of_the_schools(rule, lists):
    match = run(rule, lists, priorities=[3, 2, 1])
    assert (match.school.tolist(), match.vacant.tolist()) == ([4, 2, -1], [1, 1, 0, 1, 0])


def test_priorities_that_differ_past_32_bits_are_not_tied():
    match = run(m.serial_dictatorship, [[0]] * 6, priorities=1.7e9 + np.array([1, 2, 3, 6, 5, 4]))
    assert match.school.tolist() == [-1, -1, -1, 0, -1, -1]


@pytest.mark.slow
def test_a_refused_application_still_takes_up_its_round_in_boston():
    lists, scores = [[0, 1], [1, 0]], [[NO, 0], [1, 0]]
    assert run(m.boston, lists, priorities=scores).school.tolist() == [-1, 1]
    assert run(m.deferred_acceptance, lists, priorities=scores).school.tolist() == [1, 0]


DEFERRED = batched(lambda lists, scores: m.deferred_acceptance(lists, priorities=scores).school)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**6))
def test_a_matching_with_refusals_is_stable(seed):
    rng = np.random.default_rng(seed)
    lists = rng.random((5, 4)).argsort(1)
    scores = np.where(rng.random((4, 5)) < 0.4, NO, rng.random((4, 5)))
    (school,) = DEFERRED([lists], [scores])
    for student, own in enumerate(school):
        assert own < 0 or scores[own, student] > NO
        for better in lists[student, : [*lists[student], -1].index(own)]:
            assert scores[better, student] <= scores[better, school == better].max(initial=NO)


@pytest.mark.slow
def test_a_seat_that_is_refused_is_no_improvement():
    game = m.school_choice_game(Preferences(1, 2), m.boston, priorities=[[NO], [0]])
    margin = pb.performance_margin(
        game, pb.agents.rational, m.efficiency, threshold=1, bounds=(0, 1)
    )
    assert pb.robustness(margin).status == "holds"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "scores"),
    [
        (m.borda, [5, 2, 0, 8]),
        (m.plurality, [1, 0, 0, 2]),
        (partial(m.scoring_rule, points=[5, 1]), [6, 1, 0, 11]),
        (partial(m.scoring_rule, points=[0, 0, 0, -1]), [-1, -2, -3, 0]),
        (partial(m.borda, candidates=5), [7, 3, 0, 11, 0]),
    ],
)
def test_those_left_off_a_ballot_earn_the_points_of_last_place(rule, scores):
    assert run(rule, [[3, 0], [3, 1], [0, 3]]).scores.tolist() == scores


def margin_of(mechanism, values, objective, **more):
    """Three agents report one of `values`, at random."""
    space = pb.Finite(values)

    def world():
        with numpyro.plate("agents", 3):
            return numpyro.sample("type", space.uniform())

    game = pb.Game(world=world, mechanism=mechanism, **more)
    return pb.performance_margin(game, pb.agents.rational, objective, threshold=0, bounds=(-9, 9))


def mean_of(margin):
    return margin.expectation().means(np.zeros(1, int), np.zeros((1, 1)))[0].item()


@pytest.mark.slow
def test_a_game_counts_the_candidates_and_schools_from_its_actions():
    ballots = [[3, 0], [3, 1]]
    more = {"actions": pb.Finite(ballots)}
    assert mean_of(
        margin_of(m.borda, ballots, lambda _, e: e.winner * 1.0, **more)
    ) == pytest.approx(3)
    seated = margin_of(m.boston, ballots, lambda _, match: 1.0 * (match.school == 3).sum(), **more)
    assert mean_of(seated) == pytest.approx(1)


MISTAKES = [
    (m.borda, [[3, 1, 2], [1, 2, 3]], "from 0|starts at 0"),
    (m.boston, [[3, 1, 2], [1, 2, 3]], "from 0|starts at 0"),
    (partial(m.boston, capacities=[1, 1]), [[0, 1], [0, 2]], "names school 2"),
    (m.plurality, [[0, 1], [0, -2]], "names candidate -2"),
    (m.deferred_acceptance, [[0, 1], [1, 1]], "repeats school 1"),
    (partial(m.boston, capacities=1.5), [[0, 1], [1, 0]], "whole numbers"),
    (partial(m.boston, capacities=[1, -1]), [[0, 1], [1, 0]], "whole numbers"),
    (partial(m.scoring_rule, points=[1]), [[0, 1], [1, 0]], "each of a ballot's 2 places"),
    (partial(m.scoring_rule, points=[3, 2, 1]), [[0, 1], [1, 0]], "at most one"),
    (partial(m.scoring_rule, points=[1, np.nan]), [[0, 1], [1, 0]], "nan"),
    (partial(m.bfm, budget=-1), [0.1, 0.2], "at least 0"),
    (partial(m.bfm, budget=1), [[0.1], [0.2]], "one number for each agent"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "values", "message"), MISTAKES)
def test_a_mistake_is_refused_directly_and_in_a_game(rule, values, message):
    with pytest.raises(pb.ModelError, match=message):
        run(rule, values)
    with pytest.raises(pb.ModelError, match=message):
        pb.robustness(margin_of(rule, values, lambda _, outcome: 0.0 * outcome[0].sum()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        lambda x: m.boston([[0, 1], [0, 1]], priorities=x),
        lambda x: m.bfm(x, budget=1),
        lambda x: m.bp_ucb(x, budget=1, prices=[0.5]),
        m.fund_best_reports(1),
    ],
)
def test_a_nan_is_refused_even_if_it_is_rare(rule):
    def model(gamma):
        rare = numpyro.sample("rare", dist.Bernoulli(1e-3 * gamma))
        return 1 + 0.0 * (rule(jnp.array([0.5, jnp.where(rare, jnp.nan, 0.1)]))[0] > 0).sum()

    with pytest.raises(pb.ModelError, match="got nan"):
        run(rule, [0.5, np.nan])
    with pytest.raises(pb.ModelError, match="got nan"):
        pb.margin_curve(pb.model_margin(model, bounds=(-1, 1)), 1, draws=50_000)


@pytest.mark.slow
def test_a_capacity_is_checked_at_every_value_of_the_parameter():
    game = m.school_choice_game(Preferences(2, 2), m.boston)
    margin = pb.performance_margin(
        game, pb.agents.trembling, m.mean_welfare, threshold=0.5, bounds=(0, 1)
    )
    with pytest.raises(pb.ModelError, match=r"whole numbers .* got 1.5"):
        pb.robustness(margin.with_params(capacities=1.5))


@pytest.mark.slow
def test_nine_schools_of_unequal_popularity_are_sampled():
    world = Preferences(1, 9, popularity=np.arange(9, 0, -1))
    margin = pb.performance_margin(
        m.school_choice_game(world, m.boston),
        pb.agents.trembling,
        m.mean_welfare,
        threshold=0.75,
        bounds=(0, 1),
    )
    result = pb.robustness(margin, delta=0.001, width=0.05)
    assert result.lower <= 0.5 <= result.upper  # welfare is 1 - gamma / 2


@pytest.mark.slow
def test_the_ready_games_take_a_sample_of_short_lists_or_of_wages():
    lists = pb.worlds.Empirical([[2, 0], [2]], 2)
    game = m.school_choice_game(lists, m.deferred_acceptance)
    margin = pb.performance_margin(
        game, pb.agents.rational, m.mean_welfare, threshold=0, bounds=(0, 1)
    )
    assert mean_of(margin) == pytest.approx((1 + 0.5 / 2) / 2)
    game = m.bfm_game(pb.worlds.Empirical([1.0, 3.0], 2), budget=2)
    margin = pb.performance_margin(
        game, pb.agents.rational, m.recruited, threshold=0, bounds=(0, 2)
    )
    assert mean_of(margin) == pytest.approx(1)
