import numpy as np
import pytest

import probmech as pb
from tests.report.results import drawn, exact, said
from tests.solvers.fakes import Fake, line
from tests.sweeps.models import OUTPUT_AGREEMENT, ROUGH, output_agreement

ROOTS = {"middle": 0.4, "best": 0.8, "twin": 0.4, "worst": 0.1}


@pytest.fixture(scope="module")
def result():
    return pb.compare({name: Fake(line(root)) for name, root in ROOTS.items()}, delta=0.1)


def test_differences_are_bracketed_under_one_delta(result):
    truth = np.subtract.outer(*[list(ROOTS.values())] * 2)
    assert result.more_robust.dims == ("mechanism", "rival")
    assert ((result.difference_lower <= truth) & (truth <= result.difference_upper)).all()
    np.testing.assert_array_equal(result.more_robust, truth > 0)
    assert result.delta.sum() == pytest.approx(0.1)


def test_the_summary_and_plot_part_only_what_is_established(result):
    words = said(result)
    established, undecided = words.split("Established differences")[1].split("Not established")
    assert "best is the most robust" in words
    assert established.count("[") == 5
    assert "middle twin [-0.0" in undecided or "twin middle [-0.0" in undecided
    ax = pb.plot(result).axes[0]
    assert [line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == "--"] == [0.5, 2.5]
    assert ax.get_yticklabels()[0].get_text() == "best"


def test_selections_still_read(result):
    assert "None is established" in said(result.sel(mechanism=["twin", "middle"]))
    assert "mechanism = best" in said(result.sel(mechanism="best"))
    assert "worst" in drawn(pb.plot(result.sel(rival="best")))


@pytest.mark.slow
def test_equal_mechanisms_are_told_apart_no_more_often_than_delta():
    same = dict.fromkeys("abc", Fake(line(0.37)))
    runs = [pb.compare(same, delta=0.2, seed=seed, **ROUGH) for seed in range(20)]
    assert sum(run.more_robust.any().item() for run in runs) <= 0.2 * len(runs)


@pytest.mark.slow
def test_real_games_and_lists_of_margins():
    margin = output_agreement()
    result = pb.compare({"alone": margin, "both": [margin, margin.with_params(prior=0.7)]})
    gap = result.difference_lower.sel(mechanism="alone", rival="both")
    assert gap == pytest.approx(OUTPUT_AGREEMENT[0.3] - OUTPUT_AGREEMENT[0.7], abs=1e-6)


def test_nothing_is_established_about_a_mechanism_that_raised():
    with pytest.warns(RuntimeWarning, match="mechanism = broken"):
        result = pb.compare({"broken": Fake(line(0.5)), "fine": exact(0.5)}, method="exact")
    assert not result.more_robust.any()
    assert "None is established" in said(result)
    assert "no result" in drawn(pb.plot(result))


@pytest.mark.parametrize("given", [[exact(0.1), exact(0.2)], {"one": exact(0.1)}])
def test_mechanisms_must_be_several_and_named(given):
    with pytest.raises(ValueError, match="two or more named"):
        pb.compare(given)


def test_exact_and_equal_mechanisms_are_called_equal():
    margin = pb.model_margin(lambda gamma: 0.3 - gamma, bounds=(-1, 1))
    words = pb.summary(pb.compare({"one": margin, "other": margin}))
    assert "Equal, to within rounding" in words
    assert "smaller width" not in words
    # Neither fails up to 0.2, which says nothing of where each does.
    assert "Equal" not in pb.summary(pb.compare({"one": margin, "other": margin}, gamma_max=0.2))
