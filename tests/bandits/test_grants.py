import jax
import numpy as np
import numpyro
import pytest
from scipy import stats

import probmech as pb
from models import grants
from probmech.bandits.visits import Luck
from tests.bandits.test_allocate import X, Y, both_policies


@pytest.mark.slow
@both_policies
def test_a_traced_policy_funds_those_whom_ask_and_tell_would(options):
    mechanism = pb.mechanisms.fund_by_bandit(300, **options)

    def run(key):
        with numpyro.handlers.trace() as sites, numpyro.handlers.seed(rng_seed=key):
            funded = mechanism(X.copy(), reward=Y.copy())
        return funded, Luck(sites["lottery"]["value"], sites["tie_break"]["value"])

    with jax.enable_x64(True):
        funded, luck = jax.device_get(
            jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 3))
        )
    for own, lottery, tie_break in zip(funded, *luck, strict=True):
        start = pb.Allocator(X, 300, **options).result()
        start = start.assign(lottery=("action", lottery), tie_break=("bin", tie_break))
        chosen = pb.Allocator.resume(start).run(Y.item).chosen.values
        assert np.flatnonzero(own).tolist() == sorted(chosen)


@pytest.mark.slow
def test_tied_reports_are_funded_by_lottery():
    def run(key):
        return numpyro.handlers.seed(pb.mechanisms.fund_best_reports(2), key)([1, 1, 0, 2, 1])

    counts = np.asarray(
        jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 900)).sum(0), int
    )
    assert (counts[2], counts[3]) == (0, 900)
    assert stats.chisquare(counts[[0, 1, 4]], [300] * 3).pvalue > 1e-3


@pytest.mark.slow
def test_funding_the_best_reports_brackets_the_closed_form():
    result = grants.study(rules="best").squeeze()
    assert result.status == "crossed"
    assert result.lower <= 13 / 28 <= result.upper <= result.lower + 0.02


def success(rule, gamma):
    """The mean margin, and its standard error."""
    sampler = grants.performance(rule).sampler(np.random.SeedSequence(0))
    draws = sampler.draws(np.full(1000, gamma)).value
    return draws.mean(), draws.std() / np.sqrt(draws.size)


@pytest.mark.slow
def test_the_policies_cross_where_an_independent_simulation_does():
    mean, error = success("ucbf", 0.266)  # that level has a standard error of 0.004
    assert abs(mean) < 4 * np.hypot(error, 0.004 * 0.28)
    mean, error = success("smooth", 0.392)  # where a simpler smooth policy crosses
    assert -4 * np.hypot(error, 0.004 * 0.28) < mean < 0.28 * (13 / 28 - 0.392)


@pytest.mark.slow
def test_a_free_lie_pays():
    margin = grants.incentives("smooth", candidates=30, budget=9)
    assert pb.robustness(margin).status == "fails_at_zero"


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [{"bounds": (0, 0.5)}, {"covariate_bounds": (0, 0.5)}])
def test_a_margin_refuses_rewards_or_reports_out_of_bounds(bounds):
    mechanism = pb.mechanisms.fund_by_bandit(10, policy="ucbf", bins=2, **bounds)
    game = grants.grants_game("best", 50, 10).replace(mechanism=mechanism)
    with pytest.raises(pb.ModelError, match=r"outside \[0, 0.5\]"):
        pb.robustness(
            pb.performance_margin(
                game, pb.agents.trembling, grants.success_rate, threshold=0.5, bounds=(0, 1)
            )
        )


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True])
def test_ucbf_tells_apart_reports_in_a_small_range(traced):
    reports = np.linspace(0, 0.05, 400)
    mechanism = numpyro.handlers.seed(pb.mechanisms.fund_by_bandit(100, policy="ucbf"), 0)
    funded = (jax.jit(mechanism) if traced else mechanism)(reports, reward=reports > 0.025)
    assert funded[200:].sum() > 80  # choosing at random gives 50 ± 4.3


def test_reports_that_differ_past_32_bits_are_not_tied():
    times = 1.7e9 + np.arange(8.0)
    funded = numpyro.handlers.seed(pb.mechanisms.fund_best_reports(2), 0)(times)
    assert funded.tolist() == [0] * 6 + [1, 1]


def test_mistakes_in_the_declaration_are_named():
    with pytest.raises(ValueError, match="policy must be"):
        pb.mechanisms.fund_by_bandit(3, policy="best")
    with pytest.raises(pb.ModelError, match="at least as many candidates"):
        pb.mechanisms.fund_best_reports(3)([0.1, 0.2])
    with pytest.raises(pb.ModelError, match="one entry for each of 2 reports"):
        pb.mechanisms.fund_by_bandit(1)([0.1, 0.2], reward=1.0)
