"""Fits in which each subject has a level of her own."""

import arviz as az
import arviz_plots
import arviz_stats
import numpy as np
import pytest
from scipy import stats
from scipy.special import betaln, expit, logit

import probmech as pb
from probmech.inference.fit import prepare
from tests.inference.raters import bad_mouther, crowd, raters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
QUICK = {"chains": 2, "draws": 500}


def lies(levels, size, seed):
    """Subjects who see a 1 in each of `size` rounds, and report it or lie."""
    said = np.random.default_rng(seed).random((size, len(levels))) > levels
    rounds, subjects = np.indices(said.shape)
    table = {
        "round": rounds.ravel(),
        "subject": subjects.ravel(),
        "action": said.ravel(),
        "type": 1,
    }
    return table, size - said.sum(0)


@pytest.mark.slow
def test_any_coordinates_give_the_density_of_the_same_model():
    table, count = lies(np.array([0.1, 0.5, 0.7]), 10, 0)
    density, free = prepare(raters(), bad_mouther, table, columns={}), np.array([0.3, -1, 0.5])
    position, step = np.r_[logit([0.4, 0.6]), free], np.r_[0, 0, [1e-6] * 3]
    for density.flips in np.zeros((2, 3)), np.array([[1.0, 40, 0], [9, 2, 3]]):
        levels, moved = density.decode(np.array([position, position + step])).points.levels
        population = stats.beta(*np.array([0.4, 0.6]) * (1 / 0.6**2 - 1))
        terms = (
            population.logpdf(levels) + count * np.log(levels) + (10 - count) * np.log1p(-levels)
        )
        jacobian = np.log((moved - levels) / 1e-6).sum() + 2 * np.log(0.4 * 0.6)
        assert -density.slope(position)[0] == pytest.approx(terms.sum() + jacobian, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.0, 1.5])
def test_the_population_matches_the_beta_binomial(spread):
    levels = expit(-1 + spread * np.random.default_rng(1).normal(size=20))
    table, count = lies(levels, 40, 2)
    fitted = pb.fit(raters(), bad_mouther, table, columns={}, **QUICK)
    mean, width = np.meshgrid(*[(np.arange(300) + 0.5) / 300] * 2, indexing="ij")
    a, b = (share[..., None] * (1 / width[..., None] ** 2 - 1) for share in (mean, 1 - mean))
    logs = (betaln(a + count, b + 40 - count) - betaln(a, b)).sum(-1)
    found = arviz_stats.summary(
        fitted, var_names=["gamma", "gamma_spread"], round_to="none", ci_prob=0.9
    )
    for name, grid in {"gamma": mean, "gamma_spread": width}.items():
        truth = np.average(grid, weights=np.exp(logs - logs.max()))
        assert abs(found.loc[name, "mean"] - truth) < 4 * found.loc[name, "mcse_mean"]
    assert not fitted["sample_stats"]["diverging"].any()


@pytest.mark.slow
def test_pooling_is_doubted_and_loses_to_subjects_in_arviz(tmp_path):
    rng = np.random.default_rng(3)
    table = crowd(rng, rng.beta(0.6, 1.4, 12), 150, 6).sample(frac=0.9, random_state=0)
    options = {"columns": {"state": "gold"}, "chains": 2, "draws": 200}
    fits = {
        f"vary={vary}": pb.fit(raters(), bad_mouther, table, vary=vary, **options)
        for vary in (True, False)
    }
    varied, pooled = (" ".join(pb.summary(fitted).split()) for fitted in fits.values())
    assert "does not reproduce the spread between subjects" in pooled
    assert "12 subjects" in varied
    assert "reproduce" not in varied
    fitted = fits["vary=True"]
    assert "each subject's level" in pb.plot(fitted).axes[-1].get_xlabel()
    pb.save(fitted, tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").identical(fitted)

    # ArviZ 0.23 has a container of its own.
    native = getattr(az, "from_datatree", None) if az.__version__ < "1" else lambda tree: tree
    assert az.compare({name: native(own) for name, own in fits.items()}).index[0] == "vary=True"
    assert arviz_stats.loo(fitted).n_data_points == len(table)
    uniform = arviz_stats.loo_pit(fitted, random_state=0)["action"]
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    arviz_plots.plot_ppc_dist(fitted, backend="matplotlib", kind="hist")
