import numpy as np
import pytest

import probmech as pb
from models import finite_bandits
from tests.bandits.test_allocate import X, Y


def test_the_summary_says_where_the_budget_went():
    x = np.repeat([0.1, 0.9], [600, 400])
    result = pb.allocate(x > 0.5, x, 500, policy="ucbf", bins=3, means=x > 0.5)
    lines = pb.summary(result).splitlines()
    assert lines[0] == "UCBF took 500 of 1,000 actions."
    assert lines[2].split() == "Regret 0; at random it would be 200".split()  # noqa: SIM905
    assert [" ".join(line.split()) for line in lines[-2:]] == [
        "0.1 to 0.1 600 100 17% 17% 0",
        "0.9 to 0.9 400 400 100% 100% 1",
    ]


def test_replicates_are_averaged_and_can_be_selected():
    result = pb.allocate([Y, Y, Y], X, 300, means=X)
    summary, (budget, growth) = pb.summary(result), pb.plot(result).axes
    assert "300 of 1,000 actions in each of 3 replicates" in summary
    assert f"{result.regret.mean().item():.5g} (standard error" in summary
    assert "no regret theorem" in summary
    assert "replicates" not in pb.summary(result.isel(replicate=1))
    shares, edges, _ = budget.patches[0].get_data()
    assert shares @ np.diff(edges) == pytest.approx(300)
    assert growth.lines[0].get_xydata()[-1] == pytest.approx([300, result.regret.mean().item()])


def test_without_means_the_plot_shows_the_reward():
    result = pb.allocate(Y, X, 300)
    assert pb.plot(result).axes[1].lines[0].get_ydata()[-1] == result.reward.sum()


def test_a_run_that_has_not_begun_can_be_shown():
    result = pb.Allocator([3, 3, 3], 2, means=[0, 1, 1]).result()
    assert "took 0 of 3 actions, with 2 left" in pb.summary(result)
    assert pb.plot(result).png().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_regret_study_covers_both_regimes():
    result = finite_bandits.study(sizes=[1000, 10_000], alpha=0.75, replicates=10)
    assert result.budget.values.tolist() == [[300, 3000], [89, 500]]
    assert result.lower_bound[0, 0] == pytest.approx(0.1)
    assert result.upper_bound_shape[1, 1] == pytest.approx(500 ** (4 / 9) * np.log(500) ** (4 / 3))
    mean = result.regret.mean("replicate")
    assert (mean.sel(policy="smooth") < mean.sel(policy="ucbf")).all()
    assert "T = N^0.75 / 2" in finite_bandits.summary(result)
    assert len(finite_bandits.plot(result).axes) == 2
