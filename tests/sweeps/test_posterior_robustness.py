"""R under each draw of a posterior, against closed forms."""

from concurrent.futures import ThreadPoolExecutor

import arviz_stats
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS
from scipy import optimize, stats
from scipy.special import expit, softmax

import probmech as pb
from tests.inference.raters import bad_mouther, exact_robustness, raters

DIMS = ("chain", "draw")
PRIZES = np.array([[0.2, -0.5, 0.4, 0.4], [1.5, 0.7, 0.1, 0.9]])
LEVELS = np.array([[0.1, 0.0, 0.5, 0.3], [0.9, 0.8, 0.05, 0.95]])
DATASET = xr.Dataset({"prize": (DIMS, PRIZES), "level": (DIMS, LEVELS)})
LINE = pb.model_margin(lambda gamma, *, prize: prize - gamma, bounds=(-3, 3), params={"prize": 1})


def said(result):
    return " ".join(pb.summary(result).split())


def noisy(rng, gamma, size):
    return rng.uniform(-0.1, 0.1, size) + 0.6 - gamma


@pytest.mark.slow
def test_output_agreement_matches_its_closed_form_on_every_draw(tmp_path):
    prior, accuracy, gamma = np.random.default_rng(0).uniform(size=(3, 4, 100))
    draws = {"prior": prior, "accuracy": 0.6 + 0.4 * accuracy, "gamma": gamma / 2}
    margin = pb.incentive_margin(raters(), bad_mouther)
    result = pb.posterior_robustness(margin, draws, gamma="gamma")
    truth = exact_robustness(prior, draws["accuracy"])
    assert ((result["lower"] <= truth) & (truth <= result["upper"])).all()
    np.testing.assert_allclose(result["robustness"], truth, atol=1e-8)
    np.testing.assert_array_equal(result["safe"], gamma / 2 < truth)
    np.testing.assert_array_equal(result["at_zero"], truth == 0)
    assert result["safe"].dtype == np.int8
    assert all(array.sizes == {"chain": 4, "draw": 100} for array in result.values())
    table = arviz_stats.summary(result, kind="stats", round_to="none")
    assert table.loc["robustness", "mean"] == pytest.approx(truth.mean())
    pb.save(result, tmp_path / "result.nc")
    assert pb.load(tmp_path / "result.nc").identical(result)


@pytest.mark.parametrize(
    "posterior",
    [
        DATASET,
        DATASET.transpose(),
        xr.DataTree.from_dict({"posterior": DATASET, "prior": DATASET + 1}),
        DATASET.to_dataframe().reset_index(),
        {"prize": PRIZES.tolist(), "level": jax.numpy.asarray(LEVELS)},
    ],
)
def test_chains_stay_chains_and_levels_stay_paired(posterior):
    result = pb.posterior_robustness(LINE, posterior, gamma="level")
    np.testing.assert_allclose(result["robustness"], PRIZES.clip(0, 1), atol=1e-8)
    assert result["safe"].values.tolist() == [[1, 0, 0, 1], [1, 0, 1, 0]]


@pytest.mark.parametrize(
    "posterior",
    [
        {"prize": PRIZES.ravel()},
        pd.DataFrame({"prize": PRIZES.ravel()}),
        DATASET.stack(sample=DIMS),
    ],
)
def test_unchained_draws_are_one_chain(posterior):
    result = pb.posterior_robustness(LINE, posterior)
    np.testing.assert_allclose(result["robustness"], PRIZES.clip(0, 1).reshape(1, 8), atol=1e-8)
    assert "safe" not in result


@pytest.mark.slow
def test_numpyro_and_arviz_objects():
    import arviz as az

    kernel = NUTS(lambda: numpyro.sample("prize", dist.Uniform()))
    mcmc = MCMC(kernel, num_warmup=10, num_samples=10, progress_bar=False)
    mcmc.run(jax.random.key(0))
    for posterior in mcmc, az.from_numpyro(mcmc):
        found = pb.posterior_robustness(LINE, posterior)["robustness"]
        np.testing.assert_allclose(found, mcmc.get_samples(True)["prize"], atol=1e-8)


def test_array_parameters_and_several_margins():
    def model(gamma, *, caps):
        return caps - gamma

    capped = pb.model_margin(model, bounds=(-3, 3), params={"caps": [1.0, 1.0]})
    caps = np.random.default_rng(1).random((2, 4, 2))
    draws, names = {"c": caps, "prize": PRIZES}, {"caps": "c", "prize": "prize"}
    result = pb.posterior_robustness([LINE, capped], draws, var_names=names)
    truth = np.minimum(PRIZES, caps.min(-1)).clip(0, 1)
    np.testing.assert_allclose(result["robustness"], truth, atol=1e-8)
    np.testing.assert_array_equal(result["caps[1]"], caps[..., 1])


@pytest.mark.parametrize(("wanted", "shape"), [(4, (2, 2)), (3, (1, 3)), (99, (2, 4))])
def test_thinning_keeps_the_pairs(wanted, shape):
    result = pb.posterior_robustness(LINE, DATASET, gamma="level", num_samples=wanted)
    assert result["safe"].shape == shape
    pairs = set(zip(result["prize"].values.flat, result["gamma"].values.flat, strict=True))
    assert pairs <= set(zip(PRIZES.flat, LEVELS.flat, strict=True))


def test_a_level_inside_a_sampled_bracket_is_undecided():
    margins = [LINE, pb.simulator_margin(noisy, bounds=(-1, 1))]
    draws = {"prize": [0.9, 0.8, 0.2, 0.9], "level": [0.6 - 1e-9, 0.1, 0.1, 0.9]}
    result = pb.posterior_robustness(margins, draws, gamma="level", delta=1e-3, width=0.05)
    truth = np.minimum(draws["prize"], 0.6)
    assert ((result["lower"] <= truth) & (truth <= result["upper"])).all()
    assert result["safe"].values.tolist() == [[0, 1, 1, 0]]
    assert result["undecided"].values.tolist() == [[1, 0, 0, 0]]
    assert "Pr(γ < R) = 0.500" in said(result)
    assert "In 25.0% of them γ is inside" in said(result)


def test_an_interrupted_run_says_what_it_left():
    def run(limit):
        calls = []

        def impatient(rng, gamma, size):
            calls.append(gamma)
            if len(calls) > limit:
                raise KeyboardInterrupt
            return noisy(rng, gamma, size)

        margins = [LINE, pb.simulator_margin(impatient, bounds=(-1, 1))]
        draws = {"prize": np.linspace(0.7, 0.9, 6)}
        return pb.posterior_robustness(margins, draws, width=0.1), calls

    limit = len(run(np.inf)[1]) // 2
    result, calls = run(limit)
    assert len(calls) == limit + 1
    assert 0 < result["robustness"].isnull().sum() < 6
    assert ((result["lower"] <= 0.6) & (result["upper"] >= 0.6)).all()
    assert "not solved" in said(result)


def test_a_lower_end_that_the_evidence_contradicts_is_dropped(monkeypatch):
    def conflicted(*args, **options):
        return pb.robustness(*args, **options).assign(stopped="conflict")

    monkeypatch.setattr("probmech.sweeps.posterior_solves.robustness", conflicted)
    margins = [LINE, pb.simulator_margin(noisy, bounds=(-1, 1))]
    result = pb.posterior_robustness(margins, {"prize": [0.9], "g": [0.1]}, gamma="g", width=0.1)
    assert [result[name].item() for name in ("lower", "safe", "undecided")] == [0, 0, 1]


def test_the_report_gives_the_point_masses():
    result = pb.posterior_robustness(LINE, DATASET, gamma="level")
    assert "R = 0 0.125" in said(result)
    assert "R = 1 0.125" in said(result)
    titles = [ax.get_title() for ax in pb.plot(result).axes]
    assert titles == ["Pr(R = 0) = 0.125, Pr(R = 1) = 0.125", "Pr(γ < R) = 0.500"]
    assert "Pr(γ < R) = 0.500" in said(result.sel(chain=0))


def test_a_bracket_cut_short_is_not_averaged():
    result = pb.posterior_robustness(LINE, {"prize": [0.9]}, gamma_max=0.5)
    assert [result[name].item() for name in ("lower", "robustness", "upper")] == [0.5, 0.5, 1]


def test_only_the_level_may_be_uncertain_on_request():
    margin = LINE.with_params(prize=0.4)
    result = pb.posterior_robustness(margin, {"g": LEVELS}, gamma="g", var_names=[])
    np.testing.assert_array_equal(result["safe"], LEVELS < 0.4)


@pytest.mark.parametrize(
    ("posterior", "options", "message"),
    [
        ({"price": PRIZES, "g": LEVELS}, {"gamma": "g"}, "matches no parameter"),
        (DATASET, {"gamma": "gamma"}, "gamma must name"),
        (DATASET, {"gamma": "prize"}, r"leave \[0, 1\]"),
        (DATASET, {"var_names": ["level", "prize"]}, "'level', which cannot be matched"),
        (DATASET, {"num_samples": 0}, "num_samples must be"),
        (DATASET, {"delta": 2}, "delta must be"),
        (DATASET.rename(draw="step"), {}, "needs the dimensions"),
        (DATASET.expand_dims(part=2), {}, r"must have shape \(\)"),
        ({"prize": np.ones((100, 3))}, {}, "more chains than draws"),
        ({"prize": [0.1, np.nan]}, {}, "finite"),
        ({"prize": [0.1, 0.2], "g": [0.1]}, {"gamma": "g"}, "differ in their"),
    ],
)
def test_mistakes_are_named(posterior, options, message):
    with pytest.raises(ValueError, match=message):
        pb.posterior_robustness(LINE, posterior, **options)


@pytest.mark.slow
def test_what_a_strategic_agent_notes_reaches_an_enumerated_posterior():
    def solve(view, gamma):
        view.note("This policy is rough.")
        return view.desired

    game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState())
    margin = pb.incentive_margin(game, pb.PolicyAgent(solve))
    result = pb.posterior_robustness(margin, {"prior": [0.4, 0.5]})
    assert any("This policy is rough." in note for note in pb.record(result)["notes"])


def dip(gamma, *, depth):
    return abs(gamma - 0.4) - depth


def test_holding_at_the_level_is_told_from_being_safe():
    margin = pb.model_margin(dip, bounds=(-1, 1), params={"depth": 0.1})
    draws = {"depth": [0.1, 0.1, 0.1, 0.3], "level": [0.2, 0.4, 0.6, 0.6]}
    for method in "exact", "betting":
        result = pb.posterior_robustness(margin, draws, gamma="level", method=method)
        assert result["safe"].values.tolist() == [[1, 0, 0, 0]]
        assert (
            result["holds"].values.tolist() == result["may_hold"].values.tolist() == [[1, 0, 1, 0]]
        )
        assert "In 25.0% of them every constraint holds at γ itself" in said(result)


def test_many_levels_of_one_sampled_setting_share_their_tests():
    def simulate(rng, gamma, size):
        return rng.uniform(-0.05, 0.05, size) + dip(gamma, depth=0.1)

    margin, levels = pb.simulator_margin(simulate, bounds=(-1, 1)), np.linspace(0, 1, 400)
    result = pb.posterior_robustness(margin, {"g": levels}, gamma="g", var_names=[], delta=1e-3)
    truth = dip(levels, depth=0.1) >= 0
    assert (result["holds"] <= truth).all()
    assert (truth <= result["may_hold"]).all()
    assert (result["may_hold"] - result["holds"]).mean() < 0.1


def test_neither_an_executor_nor_a_store_changes_the_result(tmp_path):
    calls = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *args):
            calls.append(args)
            return super().submit(*args)

    sampled = [LINE, pb.simulator_margin(noisy, bounds=(-1, 1))]
    for margins, size in (LINE, 300), (sampled, 3):
        draws = {"prize": np.linspace(0, 1, size), "g": np.linspace(1, 0, size)}
        options = {"gamma": "g", "width": 0.1}
        plain = pb.posterior_robustness(margins, draws, **options)
        for tasks in 3, 0:
            calls.clear()
            with Counting(2) as pool:
                found = pb.posterior_robustness(
                    margins, draws, executor=pool, store=tmp_path, **options
                )
            assert found.identical(plain)
            assert len(calls) == tasks
    other = pb.model_margin(
        lambda gamma, *, prize: prize - 2 * gamma, bounds=(-3, 3), params={"prize": 1}
    )
    draws = {"prize": np.linspace(0, 1, 300), "g": np.linspace(1, 0, 300)}
    result = pb.posterior_robustness(other, draws, store=tmp_path, **options)
    np.testing.assert_allclose(result["robustness"][0], draws["prize"] / 2, atol=1e-8)


@pytest.mark.slow
def test_rivals_draw_their_levels_from_the_population():
    def sometimes(signal, gamma):  # errs with probability gamma**2
        return bad_mouther(signal, gamma**2)

    def erring(mean, spread):
        return stats.beta(*np.array([mean, 1 - mean]) * (1 / spread**2 - 1)).moment(2)

    draws = {"gamma": [0.45, 0.45], "gamma_spread": [0.1, 0.9]}
    margin = pb.incentive_margin(raters(), sometimes, focal=[0])
    result = pb.posterior_robustness(
        margin, draws, gamma="gamma", var_names=[], delta=1e-3, width=0.03
    )
    truth = [optimize.brentq(lambda m, s=s: erring(m, s) - 15 / 46, 0.01, 0.99) for s in (0.1, 0.9)]
    assert ((result["lower"] <= truth) & (truth <= result["upper"])).all()
    assert result["safe"].values.tolist() == [[1, 0]]
    linear = pb.posterior_robustness(
        pb.incentive_margin(raters(), bad_mouther), draws, gamma="gamma", var_names=[]
    )
    np.testing.assert_allclose(linear["robustness"], 15 / 46, atol=1e-8)


def test_chains_from_elsewhere_that_disagree_are_doubted():
    prizes = np.random.default_rng(0).uniform(0, 0.2, (2, 100)) + np.array([[0], [0.5]])
    assert "the chains disagree on prize" in said(pb.posterior_robustness(LINE, {"prize": prizes}))


def by_softmax(view, gamma):
    return (
        softmax(view.expected_utility(view.desired) * (1 - gamma) / gamma, 1)
        if gamma
        else view.desired
    )


@pytest.mark.slow
@pytest.mark.parametrize("agent", [pb.agents.logit_response(), pb.PolicyAgent(by_softmax)])
def test_strategic_subjects_play_at_levels_of_their_own(agent):
    def erring(mean):  # reporting one's signal is worth 0.36 more
        levels = stats.beta(3 * mean, 3 * (1 - mean)).ppf((np.arange(4000) + 0.5) / 4000)
        return expit(-0.36 * (1 - levels) / levels).mean()

    def right(signals, reports):
        return (signals == reports).mean()

    game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    game = game.replace(
        mechanism=lambda reports: reports, utility=lambda _, r: 1.0 * (r == r[::-1])
    )
    margin = pb.performance_margin(game, agent, right, threshold=0.7, bounds=(0, 1))
    draws = {"gamma": [0.3], "gamma_spread": [0.5]}
    result = pb.posterior_robustness(margin, draws, gamma="gamma", var_names=[])
    assert (
        result["lower"] <= optimize.brentq(lambda m: erring(m) - 0.3, 0.1, 0.9) <= result["upper"]
    )
    assert result["upper"] - result["lower"] < 0.01


def test_subjects_under_a_wrapped_strategic_agent_are_refused_with_a_cure():
    margin = pb.incentive_margin(raters(), pb.agents.noisy(pb.agents.risk_averse()))
    draws = {"gamma": [0.3], "gamma_spread": [0.5]}
    with pytest.raises(pb.ModelError, match="logit_response.*formula"):
        pb.posterior_robustness(margin, draws, gamma="gamma", var_names=[])
