import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import probmech as pb
from probmech.bandits.arrays import _visit_starts

POLICIES = [{"policy": "smooth"}, {"policy": "ucbf", "bins": 5}]
both_policies = pytest.mark.parametrize("options", POLICIES, ids=["smooth", "ucbf"])
X = np.random.default_rng(0).random(1000)
Y = 1.0 * (np.random.default_rng(1).random(1000) < X)


@st.composite
def problems(draw):
    actions = draw(st.sampled_from([1, 82, 91, 100]))  # few sizes, so few compilations
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    reward_steps, covariate_steps = (draw(st.sampled_from([0, 1, 5, 2**40])) for _ in range(2))
    rewards = rng.integers(reward_steps + 1, size=actions) / max(reward_steps, 1)
    return rewards, rng.integers(covariate_steps + 1, size=actions), draw(st.integers(1, actions))


@pytest.mark.slow
@both_policies
@pytest.mark.filterwarnings("ignore:.*UCBF")
@settings(derandomize=True, deadline=None, max_examples=40)
@given(problem=problems(), seed=st.integers(0, 2**70))
def test_exactly_the_budget_is_taken_and_no_other_reward_is_read(options, problem, seed):
    rewards, x, budget = problem
    calls = []

    def reward(action):
        calls.append(action)
        return rewards[action]

    from_array = pb.allocate(rewards, x, budget, seed=seed, **options)
    from_calls = pb.allocate(reward, x, budget, seed=seed, **options)
    assert calls == from_array.chosen.values.tolist()
    assert len(set(calls)) == len(calls) == budget
    assert from_calls[list(from_array)].equals(from_array)


@both_policies
@pytest.mark.filterwarnings("ignore:.*UCBF")
@settings(derandomize=True, deadline=None, max_examples=40)
@given(problem=problems(), share=st.floats(0, 0.999))
def test_a_choice_depends_only_on_the_rewards_taken_before_it(options, problem, share):
    rewards, x, budget = problem
    chosen, known = pb.allocate(rewards, x, budget, **options).chosen.values, int(share * budget)
    altered = (rewards + 0.5) % 1
    altered[chosen[:known]] = rewards[chosen[:known]]
    again = pb.allocate(altered, x, budget, **options).chosen.values
    assert again[: known + 1].tolist() == chosen[: known + 1].tolist()


@both_policies
def test_equal_actions_have_equal_chances_whatever_their_order(options):
    result = pb.allocate(np.ones(100), np.zeros(100), 10, replicates=500, **options)
    assert stats.chisquare(np.bincount(result.chosen.values.ravel(), minlength=100)).pvalue > 1e-3


@both_policies
def test_the_result_adds_up(options):
    result = pb.allocate(10 * Y, X, 300, bounds=(0, 10), means=10 * X, **options)
    chosen, best = result.chosen.values, np.sort(10 * X)[::-1]
    assert result.reward.values.tolist() == (10 * Y[chosen]).tolist()
    assert result.covariate.values.tolist() == X[chosen].tolist()
    assert result.regret == pytest.approx(best[:300].sum() - 10 * X[chosen].sum())
    assert result.regret_so_far.sel(step=7) == pytest.approx(
        best[:7].sum() - 10 * X[chosen[:7]].sum()
    )
    assert result.random_regret == pytest.approx(best[:300].sum() - 300 * best.mean())
    for k in result.bin.values:
        own = result.sel(bin=k)
        inside = (own.bin_low.item() <= X) & (own.bin_high.item() >= X)
        assert (own.available, own.taken) == (inside.sum(), inside[chosen].sum())
        assert own.oracle_taken == (10 * X[inside] >= best[299]).sum()
        if own.taken:
            assert own.bin_reward == pytest.approx(10 * Y[chosen][inside[chosen]].mean())


def test_the_oracle_shares_out_ties():
    result = pb.allocate(Y, X, 300, means=np.full(1000, 0.5))
    assert result.regret == 0
    np.testing.assert_allclose(result.oracle_taken, 0.3 * result.available)


@both_policies
def test_replicates_are_independent_runs_of_which_the_first_is_the_plain_one(options):
    result = pb.allocate([Y, Y, 1 - Y], X, 300, means=X, seed=4, **options)
    single = pb.allocate(Y, X, 300, means=X, seed=4, **options)
    assert result.chosen.dims == ("replicate", "step")
    assert result.isel(replicate=0, drop=True).equals(single)
    assert (result.chosen[0] != result.chosen[1]).any()
    assert result.covariate[2].mean() < 0.5 < result.covariate[1].mean()


def test_similar_problems_share_a_compilation_and_no_setting_changes():
    pb.allocate(Y, X, 300)
    compiled = _visit_starts._cache_size()
    pb.allocate(Y[:990], X[:990], 17, seed=3)
    assert _visit_starts._cache_size() == compiled
    assert not jax.config.jax_enable_x64


def test_lists_and_series_work_and_labels_are_kept(tmp_path):
    index = [f"é/${i}$" for i in range(1000)]
    result = pb.allocate(pd.Series(Y > 0, index), pd.Series(X, index, dtype="Float64"), 300)
    assert result.chosen.equals(pb.allocate(Y.tolist(), X.tolist(), 300.0).chosen)
    assert result.label.values.tolist() == [index[i] for i in result.chosen.values]
    pb.save(result, tmp_path / "result.nc")
    assert pb.load(tmp_path / "result.nc").identical(result)


def spoilt(values, bad):
    return np.where(np.arange(len(values)) == 7, bad, values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": spoilt(Y, np.nan)}, r"rewards\[7\] is nan"),
        ({"rewards": spoilt(Y, 1.5)}, r"rewards\[7\] is 1.5.*bounds="),
        ({"rewards": spoilt(Y, -3), "bounds": (-2, 2)}, r"outside \[-2, 2\]"),
        ({"rewards": Y[1:]}, "999 entries but covariates has 1,000"),
        ({"rewards": np.ma.masked_less(Y, 1)}, "none missing"),
        ({"rewards": None}, "rewards"),
        ({"rewards": [Y, Y], "replicates": 3}, "disagree"),
        ({"rewards": pd.Series(Y)[::-1], "covariates": pd.Series(X)}, "different indexes"),
        ({"rewards": Y.item, "replicates": 2}, "cannot serve replicates"),
        ({"covariates": spoilt(X, np.inf)}, r"covariates\[7\] is inf"),
        ({"covariates": pd.Series([1, None], dtype="Int64")}, "covariates"),
        ({"covariates": ["a"] * 1000}, "real numbers"),
        ({"covariates": []}, "one number for each action"),
        ({"covariates": X[:, None]}, "as a vector"),
        ({"covariate_bounds": (0, 0.5), "policy": "ucbf"}, "covariate_bounds="),
        ({"means": X[1:]}, "means has 999"),
        ({"budget": 0}, "budget"),
        ({"budget": 0.3}, "budget"),
        ({"budget": 1001}, "from 1 to 1,000"),
        ({"bounds": (1, 0)}, "low < high"),
        ({"policy": "greedy"}, "one of 'smooth', 'ucbf'"),
        ({"bins": 4}, "belong to UCBF"),
        ({"policy": "ucbf", "bins": 1e9}, "at most"),
        ({"policy": "ucbf", "delta": 0}, "delta"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.allocate(**{"rewards": Y, "covariates": X, "budget": 300, **changes})
