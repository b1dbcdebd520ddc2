"""The testbed's closed form, and the studies of the paper's Figure 2 and Table 1."""

import numpy as np
import pytest
from scipy import integrate

import probmech as pb
from tests.models.references import MODELS, load_study

ROBUSTNESS = {0.5: 0.78462, 0.6: 0.53766, 0.7: 0.22504}


@pytest.fixture
def testbed(monkeypatch):
    """The module that the other studies import, so that all share one compilation."""
    monkeypatch.syspath_prepend(MODELS)
    import testbed

    return testbed


@pytest.mark.parametrize("gamma", [0, 0.5, 0.999])
def test_the_closed_form_is_the_mean_of_the_beta_action(testbed, gamma):
    t = 1 - 2 * np.log(1 - gamma)
    mean = integrate.quad(lambda theta: theta / (theta + t) / 9.9, 0.1, 10)[0]
    assert testbed.exact_mean(gamma, 0.6) == pytest.approx(mean - 0.6, abs=1e-10)


def test_the_exact_robustness(testbed):
    for c0, expected in {**ROBUSTNESS, 0.9: 0, 0.0: 1, 0.01: 1}.items():
        assert testbed.exact_robustness(c0) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("c0", ROBUSTNESS)
def test_the_declared_testbed_brackets_it(testbed, c0):
    result = pb.robustness(testbed.margin.with_params(c0=c0), delta=1e-3, width=0.02)
    assert result.lower <= ROBUSTNESS[c0] <= result.upper <= result.lower + 0.02 + 1e-12


def test_figure_2a_explores_ever_more_closely(testbed):
    study = load_study("testbed_curve")
    result = study.study(epsilon_floor=0.01).isel(constraint=[0])
    bounds = result.error_bound[:, 0].dropna("gamma")
    assert bounds.idxmax() == 1
    assert abs(bounds.idxmin() - ROBUSTNESS[0.5]) < 0.05
    assert "R = 0.78462" in study.summary(result)
    assert len(study.plot(result).axes) == 2


@pytest.mark.slow
def test_figure_2b_records_each_solvers_regret(testbed):
    study = load_study("testbed_regret")
    result = study.study(horizon=512, runs=2)
    last = result.average_regret.sel(draws=512)
    # By then UCB1 has tried each arm once, and the grid has not left its first.
    losses = abs(testbed.exact_mean(np.arange(1, 513) / 512, 0.5))
    np.testing.assert_allclose(last.sel(solver="UCB1"), losses.mean())
    np.testing.assert_allclose(last.sel(solver="Monte Carlo grid"), losses[0])
    assert (result.average_regret.sel(solver="CABS as printed", draws=1) == 0.5).all()
    assert "adaptive-treed" in study.summary(result)
    assert len(study.plot(result).axes[0].lines) == 6


@pytest.mark.slow
def test_table_1_counts_the_brackets_that_miss(testbed, tmp_path):
    study = load_study("testbed_errors")
    pb.save(study.study(0.6, 0.99, list(study.SOLVERS), runs=8), tmp_path / "table.nc")
    result = pb.load(tmp_path / "table.nc")
    covered = (result.lower <= ROBUSTNESS[0.6]) & (result.upper >= ROBUSTNESS[0.6])
    np.testing.assert_allclose(result.error_rate, 1 - covered.mean("run"))
    assert len(np.unique(result.draws.sel(solver="betting"))) > 1
    assert "8 runs" in study.summary(result)
    assert len(study.plot(result).axes[0].patches) == 3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "betting"])
def test_output_agreement_declared_from_scratch(method):
    margin = load_study("output_agreement").margin
    for prior, expected in {0.3: 15 / 46, 0.5: 9 / 34, 0.7: 3 / 22, 0.1: 0, 0.9: 0}.items():
        result = pb.robustness(margin.with_params(prior=prior), method=method, delta=1e-3)
        assert result.lower - 1e-9 <= expected <= result.upper + 1e-9
        assert result.upper - result.lower <= (1e-6 if method == "exact" else 0.01 + 1e-12)
        assert result.status == ("crossed" if expected else "fails_at_zero")
