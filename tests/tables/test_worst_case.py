"""Worst-case agents, against a brute-force minimum and known results."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binom

import probmech as pb
from tests.margins.games import agreement, assert_mean
from tests.tables.oracle import RandomGame, assert_brackets, binary_game, jury, means, welfare

A, M, W = pb.agents, pb.mechanisms, pb.worlds
FEW = settings(derandomize=True, deadline=None, max_examples=5, suppress_health_check=HealthCheck)
slow = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shapes", "typed", "models"),
    [
        ([(3, 2, 3)], False, {"a": "worst"}),
        pytest.param([(3, 2, 2)], True, {"a": "worst"}, marks=slow),
        pytest.param([(2, 2, 2), (2, 2, 2)], True, {"a": "worst", "b": "worst"}, marks=slow),
        pytest.param([(2, 2, 2), (2, 2, 2)], False, {"a": "trembling", "b": "worst"}, marks=slow),
    ],
)
def test_each_method_equals_the_brute_force_minimum(shapes, typed, models):
    example = RandomGame.of(0, shapes, typed)
    agent, margins = example.agent(models), []
    for game in map(example.declared, (True, False)):
        incentives = pb.incentive_margin(game, agent, focal=example.first_members)
        margins.append(
            (incentives, pb.performance_margin(game, agent, welfare, threshold=0, bounds=(0, 4)))
        )
    assert_mean(incentives, 0.4, example.incentives(models, 0.4), size=2**14)
    assert_mean(margins[0][1], 0.4, example.welfare(models, 0.4), size=2**14)

    @FEW
    @given(st.integers(0, 10**6), st.floats(0, 1))
    def check(seed, gamma):
        game = RandomGame.of(seed, shapes, typed)
        expected = game.incentives(models, gamma), [game.welfare(models, gamma)]
        for pair in margins:
            for margin, truth in zip(pair, expected, strict=True):
                found = means(margin.with_params(**game.params), gamma)[0]
                np.testing.assert_allclose(found, truth, atol=1e-11)

    check()


@pytest.mark.slow
@slow
def test_no_share_of_another_agent_breaks_sooner():
    shapes = [(3, 2, 3)]
    game = RandomGame.of(0, shapes).declared(True)
    others = [A.trembling, A.constant("high"), A.misperception, A.level_k(1)]
    agents = [A.worst_case, *(A.share(agent) for agent in others)]
    margins = [pb.incentive_margin(game, agent, epsilon=0.3) for agent in agents]

    @FEW
    @given(st.integers(0, 10**6))
    def check(seed):
        params = RandomGame.of(seed, shapes).params
        worst, *rest = (pb.robustness(margin.with_params(**params)) for margin in margins)
        assert all(worst.lower <= other.upper for other in rest)

    check()


@pytest.mark.slow
def test_a_large_jury_reaches_the_right_verdict():
    def right(_, verdict, *, state):
        return 1.0 * (verdict == state)

    margin = pb.performance_margin(jury(301), A.worst_case, right, threshold=0.9, bounds=(0, 1))
    truth = brentq(lambda gamma: binom.sf(150, 301, 0.7 * (1 - gamma)) - 0.9, 0, 1, xtol=1e-14)
    result = pb.robustness(margin)
    assert_brackets(result, truth)
    for row in range(result.sizes["situation"]):  # the faulty vote against the state
        assert result.attack_play[row].item()[0] != result.attack_world[row].item()[-1]
    assert pb.margin_curve(margin, 0).margin_mean.item() == pytest.approx(0.1)
    with pytest.raises(pb.ModelError, match="cannot be sampled.*joint actions"):
        pb.robustness(margin, method="betting")


@pytest.mark.slow
def test_a_p_dominant_equilibrium_survives_one_minus_p():
    pay = jnp.array([[4.0, 0], [3, 2]])  # the stag is best against a stag with probability 2/3
    game = binary_game(lambda: jnp.zeros(2, int), lambda a: pay[a, a[::-1]], utility_bounds=(0, 4))
    assert_brackets(pb.robustness(pb.incentive_margin(game, A.worst_case)), 1 / 3)


def school(rule):
    return M.school_choice_game(W.Preferences(3, 3), rule, utilities=[1, 0.8, 0])


def auction(build, **options):
    return build(W.PrivateValues(3, pb.Finite([0.0, 0.1, 0.2, 0.3])), **options)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    ("build", "dominant"),
    [
        (lambda: auction(M.second_price_game), True),
        (lambda: school(M.deferred_acceptance), True),
        (lambda: school(M.serial_dictatorship), True),
        (lambda: school(M.boston), False),
        (lambda: auction(M.first_price_game, strategy=lambda v: jnp.maximum(v - 0.1, 0)), False),
    ],
)
def test_only_dominant_strategies_survive_everything(build, dominant):
    result = pb.robustness(pb.incentive_margin(build(), A.worst_case))
    assert result.method == "exact"
    assert (result.lower == 1) if dominant else (result.upper < 1)


@pytest.mark.slow
def test_the_summary_shows_the_attack_and_assumes_nothing(tmp_path):
    result = pb.robustness(pb.incentive_margin(agreement(), A.worst_case, focal=0))
    assert_brackets(result, 3 / 22)
    assert result.binding == "agent 0, type 0 -> 1"
    assert result.attack_probability.sum() == pytest.approx(3 / 22, abs=1e-8)
    pb.save(result, tmp_path / "attack.nc")
    words = " ".join(pb.summary(pb.load(tmp_path / "attack.nc")).split())
    assert "The faulty play agent 1: 1 (100%)" in words
    assert "the faulty play" in words
    assert result.resolution == 0


@pytest.mark.slow
def test_a_continuous_world_is_attacked_draw_by_draw():
    """Each of two gives if her value passes 1/2, and one gift builds. The faulty never give."""
    game = pb.Game(
        world=lambda: numpyro.sample("value", dist.Uniform().expand([2])),
        mechanism=lambda gifts: gifts.max() * numpyro.sample("works", dist.Bernoulli(0.8)),
        actions=pb.Finite([0, 1]),
        strategy=lambda value: 1 * (value > 0.5),
    )
    margin = pb.performance_margin(
        game, A.worst_case, lambda _, built: built, threshold=0.4, bounds=(0, 1)
    )
    result = pb.robustness(margin, delta=0.002)
    assert_brackets(result, 2**0.5 - 1, width=0.01)
    assert "play 0 (100%)" in result.attack.item()


@pytest.mark.slow
def test_the_attack_does_not_see_a_mixed_strategy():
    pennies = binary_game(
        lambda: jnp.zeros(2, int),
        lambda a: 1.0 * (a == a[::-1]),
        strategy=lambda _: numpyro.sample("coin", dist.Bernoulli(0.5)),
    )
    margin = pb.incentive_margin(pennies, A.worst_case)
    np.testing.assert_allclose(means(margin, 0.4), [[-0.2, -0.2]])
    assert_mean(margin, 0.4, [-0.2, -0.2], size=2**12)


def test_a_fixed_attack_is_a_tangent():
    example, other = (RandomGame.of(seed, [(3, 2, 3)]) for seed in (0, 1))
    margin = pb.performance_margin(
        example.declared(True), A.worst_case, welfare, threshold=0, bounds=(0, 4)
    )
    fixed, moved = margin.tangent(0.5), {"payoffs_a": other.params["payoffs_a"]}
    assert means(fixed, 0.5) == pytest.approx(means(margin, 0.5))
    assert means(fixed.with_params(**moved), 0.5) > means(margin.with_params(**moved), 0.5) + 0.01


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: (M.second_price_game(W.PrivateValues(2)), A.worst_case), "needs a pb.Finite"),
        (lambda: (agreement(), A.share(A.worst_case)), "cannot be combined"),
        (lambda: (jury(41, symmetric=False), A.worst_case), "joint actions.*symmetric=True"),
    ],
)
def test_what_cannot_be_attacked_is_refused_with_the_reason(build, words):
    with pytest.raises(pb.ModelError, match=words):
        pb.incentive_margin(*build(), epsilon=0.01)
