from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.bandits.instances import INSTANCES, draw
from probmech.bandits.ucbf import paper_bins
from tests.bandits.oracle import loop_free_ucbf, taken_first

# Mean regret from an independent implementation.
REFERENCE = pd.read_csv(Path(__file__).with_name("ucbf_regret.csv"))


@pytest.mark.slow
def test_regret_agrees_with_the_reference():
    rng, scores = np.random.default_rng(0), []
    for row in REFERENCE.itertuples():
        runs = {1_000: 100, 10_000: 30, 100_000: 6}[row.N]
        rewards, x, means = draw(INSTANCES[row.instance], row.N, runs, rng)
        result = pb.allocate(rewards, x, row.T, policy="ucbf", means=means, seed=row.Index)
        # The reference's own spread, from far more runs than these.
        reference_runs = {1_000: 1000, 10_000: 400, 100_000: 100}[row.N]
        error = row.ucbf_se * np.sqrt(1 + reference_runs / runs)
        scores.append((result.regret.mean().item() - row.ucbf_regret) / error)
        assert result.sizes["bin"] == row.K
        assert result.random_regret.mean() == pytest.approx(row.random_regret, rel=0.05)
    assert np.abs(scores).max() < 4
    assert abs(np.mean(scores)) < 4 / np.sqrt(len(scores))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*UCBF")
@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    actions=st.integers(1, 400),
    share=st.floats(0, 1),
    bins=st.sampled_from([1, 2, 7, 30]),
    delta=st.sampled_from([1.0, 0.3, 1e-6]),
    reward_steps=st.sampled_from([1, 10, 2**40]),
    covariate_steps=st.sampled_from([1, 4, 2**40]),
    seed=st.integers(0, 2**32),
)
def test_the_sequence_is_that_of_the_loop_free_form(
    actions, share, bins, delta, reward_steps, covariate_steps, seed
):
    rng, budget = np.random.default_rng(seed), max(1, round(share * actions))
    x = rng.integers(covariate_steps + 1, size=actions) / covariate_steps
    rewards = rng.integers(reward_steps + 1, size=actions) / reward_steps
    result = pb.allocate(rewards, x, budget, policy="ucbf", bins=bins, delta=delta, seed=seed)
    order = taken_first(result.chosen.values, actions)
    assert (
        result.chosen.values.tolist()
        == loop_free_ucbf(rewards, x, budget, bins, delta, order).tolist()
    )


@pytest.mark.slow
@pytest.mark.parametrize("real", [False, True])
def test_a_long_sequence_at_the_papers_defaults_is_that_of_the_loop_free_form(real):
    n, rng = 1_000_000, np.random.default_rng(1)
    (rewards,), (x,), (means,) = draw(INSTANCES["low_rate"], n, 1, rng)
    rewards = 2 * means * rng.random(n) if real else rewards
    chosen = pb.allocate(rewards, x, 300_000, policy="ucbf").chosen.values
    expected = loop_free_ucbf(rewards, x, 300_000, 17, n ** (-4 / 3), taken_first(chosen, n))
    np.testing.assert_array_equal(chosen, expected)


def test_the_papers_number_of_bins():
    sizes = [1, 2, 3, 240, 241, 10**3, 10**4, 10**5, 10**6]
    assert list(map(paper_bins, sizes)) == [1, 1, 1, 1, 2, 2, 4, 9, 17]


@pytest.mark.parametrize(
    ("actions", "options", "message"),
    [(240, {}, "Below 241 actions.*at random"), (500, {"bins": 20}, "lowest covariates")],
)
def test_it_says_when_it_cannot_learn(actions, options, message):
    x = np.linspace(0, 1, actions)
    with pytest.warns(UserWarning, match=message) as caught:
        result = pb.allocate(x, x, 10, policy="ucbf", **options)
    assert caught[0].filename == __file__
    assert str(caught[0].message) in pb.record(result)["notes"]


def test_covariates_beyond_the_unit_interval_are_split_by_rank():
    x = np.random.default_rng(2).lognormal(10, 3, 1000)
    result = pb.allocate(x < 1e4, x, 100, policy="ucbf", bins=4)
    assert result.available.values.tolist() == [250] * 4
    assert result.bin_high.values.tolist() == np.sort(x)[249::250].tolist()
    assert "ranks" in pb.summary(result)


def test_tied_covariates_share_a_bin():
    x = np.repeat([5, 7, 9], [100, 700, 200])
    result = pb.allocate(x == 9, x, 100, policy="ucbf", bins=4)
    assert result.available.values.tolist() == [100, 700, 0, 200]


def test_declared_covariate_bounds_are_split_evenly():
    x = np.random.default_rng(3).random(1000) ** 2
    on_unit = pb.allocate(x, x, 300, policy="ucbf")
    declared = pb.allocate(x, 64 * x, 300, policy="ucbf", covariate_bounds=(0, 64))
    assert declared.chosen.equals(on_unit.chosen)
    assert on_unit.available[0] == (x < 0.5).sum()


@pytest.mark.parametrize(("low", "high"), [(0, 0.05), (0.9, 1), (0.3, 0.6)])
def test_covariates_in_a_small_range_are_split_as_their_ranks_are(low, high):
    rng = np.random.default_rng(0)
    share = rng.random(5000)
    rewards = rng.random(5000) < share
    small, large = (
        pb.allocate(rewards, covariates, 1000, policy="ucbf")
        for covariates in (low + (high - low) * share, 100 * share)
    )
    assert small.chosen.equals(large.chosen)
    assert np.ptp(small.available.values) <= 1


def test_bounds_that_put_every_covariate_in_one_bin_get_a_warning():
    rates = np.linspace(0, 0.05, 500)
    with pytest.warns(UserWarning, match="one of UCBF's bins"):
        pb.allocate(rates, rates, 100, policy="ucbf", covariate_bounds=(0, 1))
