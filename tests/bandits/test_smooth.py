import numpy as np
import pytest
from scipy import stats

import probmech as pb
from probmech.bandits.instances import INSTANCES, draw
from probmech.bandits.smooth import Moments, wilson_upper
from tests.bandits.test_ucbf import REFERENCE


@pytest.mark.slow
def test_regret_is_at_most_a_fifth_of_ucbfs():
    rng, ratios = np.random.default_rng(0), []
    for row in REFERENCE.itertuples():
        runs = {1_000: 30, 10_000: 10, 100_000: 3}[row.N]
        rewards, x, means = draw(INSTANCES[row.instance], row.N, runs, rng)
        regret = pb.allocate(rewards, x, row.T, means=means, seed=row.Index).regret
        ratios.append(row.ucbf_regret / regret.mean().item())
    assert stats.gmean(ratios) > 5
    assert min(ratios) > 1


@pytest.mark.slow
def test_it_does_not_abandon_a_good_region():
    rewards, x, means = draw(INSTANCES["multimodal"], 100_000, 1, np.random.default_rng(1))
    regrets = []
    for seed in range(10):
        rewards = np.random.default_rng(seed).random((20, 100_000)) < means
        regrets.extend(pb.allocate(rewards, x[0], 30_000, means=means[0], seed=seed).regret.values)
    assert np.percentile(regrets, 99) < 5 * np.median(regrets)


def test_quiet_rewards_cost_less_regret_than_coin_flips():
    rng = np.random.default_rng(2)
    flips, x, means = draw(INSTANCES["unimodal"], 10_000, 10, rng)
    quiet = means + rng.uniform(-0.05, 0.05, means.shape)
    regrets = [pb.allocate(y, x, 3000, means=means).regret.mean() for y in (flips, quiet)]
    assert regrets[1] < regrets[0]


def test_the_units_of_covariates_and_rewards_change_no_choice():
    rng = np.random.default_rng(3)
    x = rng.random(1000)
    rewards = x * rng.random(1000)
    moved = pb.allocate(40 * rewards - 7, np.exp(30 * x), 300, bounds=(-7, 33))
    assert moved.chosen.equals(pb.allocate(rewards, x, 300).chosen)


def test_generous_bounds_do_not_stop_it_learning():
    rewards, x, means = draw(INSTANCES["unimodal"], 10_000, 10, np.random.default_rng(4))
    result = pb.allocate(rewards, x, 3000, means=means, bounds=(-1e4, 1e4))
    assert result.regret.mean() < result.random_regret.mean() / 5


def test_a_small_sure_reward_does_not_hide_a_large_rare_one():
    x, luck = np.random.default_rng(5).random((2, 10, 10_000))
    rewards, means = np.where(x > 0.7, luck < 0.3, 0.1), np.where(x > 0.7, 0.3, 0.1)
    result = pb.allocate(rewards, x, 3000, means=means)
    assert (result.regret < result.random_regret / 5).all()


@pytest.mark.parametrize(("successes", "trials"), [(0, 4), (3, 10), (7, 7)])
def test_on_coin_flips_the_index_is_wilsons_limit(successes, trials):
    mean = successes / trials
    expected = stats.binomtest(successes, trials).proportion_ci(0.9, "wilson").high
    found = wilson_upper(trials, mean, successes * (1 - mean), stats.norm.ppf(0.95) ** 2)
    assert found == pytest.approx(expected, rel=1e-5)


def test_merged_moments_are_those_of_the_weighted_sample():
    values, weights = np.array([0.2, 0.9, 0.4, 0.7]), np.array([0.0, 0.5, 1.0, 0.25])
    moments = Moments(0.0, 0.0, 0.0)
    for value, weight in zip(values, weights, strict=True):
        moments = moments.merge(Moments(1, value, 0), weight)
    mean = np.average(values, weights=weights)
    expected = [weights.sum(), mean, weights @ (values - mean) ** 2]
    np.testing.assert_allclose(moments, expected, rtol=1e-5)
