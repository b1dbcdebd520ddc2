"""Whole fits: against quadrature, through ArviZ, and in reports."""

import arviz as az
import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probmech as pb
from probmech.engine.tracing import compile_cache
from probmech.inference.fit import prepare
from tests.inference.raters import (
    bad_mouther,
    exact_robustness,
    game_of,
    log_likelihood,
    probability_of_round,
    raters,
    simulate,
)

PRIORS = {"prior": dist.Beta(2.0, 3.0)}
REPORTS = simulate(np.random.default_rng(0), 300, 3, 0.25)[1].astype(float)
REPORTS[::7, 1] = np.nan
HIGH = np.array([0.2, 0.8])


def said(result):
    return " ".join(pb.summary(result).split())


@pytest.fixture(scope="module")
def fitted():
    return pb.fit(raters(3), bad_mouther, REPORTS, priors=PRIORS)


@pytest.mark.slow
def test_the_posterior_matches_quadrature(fitted):
    gamma, prior = np.meshgrid(*[(np.arange(200) + 0.5) / 200] * 2, indexing="ij")
    probabilitys = (probability_of_round([np.nan] * 3, row, gamma, prior) for row in REPORTS)
    weights = np.exp(sum(map(np.log, probabilitys)) + stats.beta.logpdf(prior, 2, 3) + 500)
    table = arviz_stats.summary(fitted, round_to="none", ci_prob=0.9)
    for name, grid in {"gamma": gamma, "prior": prior}.items():
        mean, found = np.average(grid, weights=weights), table.loc[name]
        assert abs(found["mean"] - mean) < 4 * found["mcse_mean"]
        spread = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert abs(found["sd"] - spread) < 4 * found["mcse_sd"]
    assert abs(table.loc["gamma", "mean"] - 0.25) < 3 * table.loc["gamma", "sd"]


def test_groups_have_arviz_dimensions(fitted):
    draws, seen = {"chain": 4, "draw": 1000}, ~np.isnan(REPORTS)
    assert fitted["posterior"]["gamma"].sizes == fitted["sample_stats"]["diverging"].sizes == draws
    for group in "log_likelihood", "posterior_predictive":
        assert fitted[group]["action"].sizes == draws | {"observation": seen.sum()}
    observed = fitted["observed_data"]
    np.testing.assert_array_equal(observed["action"], REPORTS[seen])
    np.testing.assert_array_equal([observed["round"], observed["agent"]], np.nonzero(seen))
    one = fitted["posterior"].to_dataset().isel(chain=2, draw=5)
    whole, rest = (
        probability_of_round([np.nan] * len(row), row, float(one["gamma"]), float(one["prior"]))
        for row in (REPORTS[1], REPORTS[1, 1:])
    )
    assert fitted["log_likelihood"]["action"][2, 5, 2] == pytest.approx(np.log(whole / rest))
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_it_is_saved_and_arviz_reads_the_file(fitted, tmp_path):
    pb.save(fitted, tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").identical(fitted)
    data = az.from_netcdf(tmp_path / "fit.nc")
    assert set(az.summary(data).index) == {"gamma", "prior"}
    assert az.loo(data, pointwise=True).pareto_k.max() < 0.7


def test_predictions_follow_each_draw(fitted):
    gamma, prior = (fitted["posterior"][name].values for name in ("gamma", "prior"))
    check = fitted["checks"].to_dataset().sel(statistic="agreement rate")
    expected = sum(probability_of_round([np.nan] * 2, [r, r], gamma, prior) for r in (0, 1))
    errors = check["predicted"].values - expected
    assert abs(errors.mean()) < 4 * errors.std() / errors.size**0.5
    gaps = (REPORTS - np.roll(REPORTS, 1, axis=1)).ravel()
    assert check["observed"] == pytest.approx(np.mean(gaps[~np.isnan(gaps)] == 0))


def test_a_sound_fit_is_reported_without_doubts_about_the_model(fitted):
    text = said(fitted)
    assert "857 actions in 300 rounds" in text
    assert "Held fixed: accuracy = 0.8" in text
    assert "identified" not in text
    assert "reproduce" not in text
    labels = [ax.get_xlabel() for ax in pb.plot(fitted).axes]
    assert labels[:2] == ["level of bounded rationality γ", "prior"]
    assert "agreement rate" in labels


@pytest.mark.slow
def test_another_data_set_reuses_the_compilation_and_the_seed_decides(fitted):
    compiled = set(compile_cache._COMPILED)
    assert pb.fit(raters(3), bad_mouther, REPORTS, priors=PRIORS).identical(fitted)
    other = pb.fit(raters(3), bad_mouther, 1 - REPORTS, priors=PRIORS, seed=1)
    assert set(compile_cache._COMPILED) == compiled
    assert other["posterior"]["prior"].mean() != fitted["posterior"]["prior"].mean()


def test_collusion_fails_the_check_of_agreement(fitted):
    text = said(pb.fit(raters(3), bad_mouther, REPORTS[:, [0, 0, 0]], priors=PRIORS, draws=200))
    assert "does not reproduce the agreement rate" in text


def test_divergences_and_stuck_chains_are_reported(fitted):
    broken = fitted.copy(deep=True)
    broken["sample_stats"]["diverging"].values[0, :3] = True
    broken["posterior"]["gamma"].values[0] += 0.2
    text = said(broken)
    assert "3 divergences" in text
    assert "The chains disagree on gamma" in text


@pytest.mark.slow
def test_a_fit_feeds_the_robustness(fitted):
    margin = pb.incentive_margin(raters(), bad_mouther)
    result = pb.posterior_robustness(margin, fitted, num_samples=200)
    kept = fitted["posterior"].to_dataset().sel(draw=result["draw"])
    np.testing.assert_array_equal(result["safe"], kept["gamma"] < exact_robustness(kept["prior"]))


@pytest.mark.slow
def test_a_verdict_carries_doubts_and_refuses_another_agent(fitted):
    broken, margin = fitted.copy(deep=True), pb.incentive_margin(raters(), bad_mouther)
    broken["posterior"]["gamma"].values[0] += 0.2
    for posterior in broken, broken["posterior"]:
        verdict = pb.posterior_robustness(margin, posterior, num_samples=200)
        assert "do not rely on it: in the fit, the chains disagree on gamma" in said(verdict)
    with pytest.raises(ValueError, match="under the agent bad_mouther, but .* is trembling"):
        pb.posterior_robustness(pb.incentive_margin(raters(), pb.agents.trembling), fitted)


@pytest.mark.slow
def test_chains_start_in_the_best_mode():
    def world(*, angle):
        high = 0.5 + 0.4 * jnp.cos(6 * jnp.pi * angle) * jnp.exp(-4 * (angle - 0.667) ** 2)
        return numpyro.sample("signal", dist.Bernoulli(high).expand([2]))

    # Only the peak at 2/3 reaches 0.9. The others are lower, and hold most of the prior.
    reports, priors = [[1, 1]] * 900 + [[0, 0]] * 100, {"gamma": 0, "angle": dist.Beta(1, 4)}
    fitted = pb.fit(game_of(world, {"angle": 0.1}), bad_mouther, reports, priors=priors, draws=50)
    np.testing.assert_allclose(fitted["posterior"]["angle"].mean("draw"), 2 / 3, atol=0.02)


@pytest.mark.slow
def test_a_numpy_table_serves_every_precision_and_a_ridge_is_flagged():
    def world(*, prior):
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        return numpyro.sample("signal", dist.Bernoulli(jnp.asarray(HIGH)[state]).expand([2]))

    def solve(**options):
        result = pb.robustness(pb.incentive_margin(game, bad_mouther), **options)
        assert result["lower"] <= 15 / 46 <= result["upper"]
        return float(result["upper"] - result["lower"])

    game, reports = game_of(world, {"prior": 0.3}), [[1, None]] * 100 + [[None, 0]] * 200
    solve(method="betting", width=0.1)
    assert solve(method="exact") < 1e-8
    fitted = pb.fit(game, bad_mouther, reports, priors=PRIORS, draws=200, chains=2)
    assert solve(method="exact") < 1e-8
    solve(method="betting", width=0.1)
    one = fitted["posterior"].to_dataset().isel(chain=0, draw=0)
    probability = probability_of_round([np.nan], [1], float(one["gamma"]), float(one["prior"]))
    assert fitted["log_likelihood"]["action"][0, 0, 0] == pytest.approx(
        np.log(probability), rel=1e-12
    )
    assert "γ is not identified" in said(fitted)
    verdict = pb.posterior_robustness(pb.incentive_margin(game, bad_mouther), fitted, num_samples=8)
    assert "γ is not identified" in pb.summary(verdict).split("\n\n")[0].replace("\n", " ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"priors": dist.Uniform()}}, "only .* can be fitted"),
        ({"priors": {"prior": 0.3}}, "set it in the game's params"),
        ({"priors": {"prior": dist.Dirichlet(np.ones(2))}}, r"shape \(2,\)"),
        ({"priors": {"gamma": dist.HalfNormal()}}, r"within \[0, 1\]"),
        ({"priors": {"gamma": 0.2}}, "leave a parameter to fit"),
        ({"priors": {"prior": dist.Normal(0.5, 0.5)}}, "(?s)probs must be in .* priors allow"),
        ({"types": [[0, 0], [0, 1]]}, "(?s)impossible .* see round 1.*trembling"),
        ({"draws": 0}, "draws must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        pb.fit(raters(), bad_mouther, [[0, 0], [1, 1]], **options)


@pytest.mark.slow
def test_an_undeclared_type_is_an_error():
    game = game_of(lambda: numpyro.sample("t", dist.Categorical(np.ones(3) / 3).expand([2])))
    with pytest.raises(pb.ModelError, match=r"total probability of 0\.66"):
        pb.fit(game, bad_mouther, [[0, 1]])


def test_a_short_round_needs_places_where_they_differ():
    game = pb.mechanisms.output_agreement_game(pb.worlds.JointSignals([[50, 25], [5, 20]]))
    table = {"round": [0, 0, 1], "action": [0, 1, 1]}
    with pytest.raises(ValueError, match='Round 1 .*row 2.* "agent" column'):
        prepare(game, bad_mouther, table, columns={})
    placed = log_likelihood([0.2], game, bad_mouther, table | {"agent": [0, 1, 1]}, columns={})
    assert placed[1] == pytest.approx(np.log(0.45 * 0.8))


@pytest.mark.slow
def test_draws_taken_out_of_a_fit_keep_its_doubts_and_its_agent():
    colluding = pb.fit(raters(), bad_mouther, [[0, 0], [1, 1]] * 100, chains=2, draws=200)
    margin, whole = pb.incentive_margin(raters(), bad_mouther), colluding["posterior"].to_dataset()
    for draws in whole, whole.isel(draw=slice(50)), az.extract(colluding, keep_dataset=True):
        assert "not reproduce" in pb.record(pb.posterior_robustness(margin, draws))["doubts"][-1][0]
        with pytest.raises(ValueError, match="made under the agent bad_mouther"):
            pb.posterior_robustness(pb.incentive_margin(raters(), pb.agents.trembling), draws)


@pytest.mark.slow
def test_a_level_that_the_fit_held_is_the_verdicts():
    reports = simulate(np.random.default_rng(0), 200, 2, 0.3)[1]
    priors = {"gamma": 0.3, "prior": dist.Beta(2, 2)}
    held = pb.fit(raters(), bad_mouther, reports, priors=priors, chains=1, draws=100)
    verdict = pb.posterior_robustness(pb.incentive_margin(raters(), bad_mouther), held)
    np.testing.assert_array_equal(verdict["safe"], exact_robustness(verdict["prior"].values) > 0.3)
