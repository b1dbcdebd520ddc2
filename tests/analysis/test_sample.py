"""Draws and bands, with real ArviZ."""

import arviz as az
import arviz_stats
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import agreement, agreement_margins, bad_mouther

MARGIN = pb.incentive_margin(agreement(), bad_mouther, focal=0)


def test_arviz_gives_the_conditional_mean_within_its_mcse():
    table = az.summary(pb.sample(MARGIN, 0.2), round_to="none")
    assert (abs(table["mean"] - agreement_margins(0.2)) < 4 * table["mcse_mean"]).all()


@pytest.mark.slow
def test_the_mcse_is_the_spread_over_seeds():
    samples = [pb.sample(MARGIN, 0.2, draws=250, seed=seed) for seed in range(200)]
    means = np.array([sample.margin.mean(["chain", "draw"])[0] for sample in samples])
    mcse = np.mean([az.mcse(sample).margin[0] for sample in samples[:20]], axis=0)
    np.testing.assert_allclose(means.std(0, ddof=1) / mcse, 1, atol=4 / (2 * 200) ** 0.5)
    assert (abs(means.mean(0) - agreement_margins(0.2)) < 4 * mcse / 200**0.5).all()


@pytest.mark.slow
def test_sites_tell_why_a_margin_fails(tmp_path):
    story = pb.sample(MARGIN, [0.0, 0.6], sites=True)
    assert all({"chain", "draw"} <= set(variable.dims) for variable in story.values())
    gain = story.utility[..., 0] - story["deviating.utility"][..., 0].values
    np.testing.assert_array_equal(story.margin, gain)
    assert (story.signal[..., 0] == [0, 1]).all()
    assert (story["deviating.actions"][..., 0] == [1, 0]).all()
    state = story.state.mean(["chain", "draw", "gamma"])
    np.testing.assert_allclose(state, [0.14 / 0.38, 0.56 / 0.62], atol=4 * 0.5 / 8000**0.5)
    assert len(arviz_stats.summary(story[["margin", "state"]])) == 8
    pb.save(story, tmp_path / "story.nc")
    assert pb.load(tmp_path / "story.nc").equals(story)


def test_sites_of_a_model_with_several_constraints():
    def model(gamma):
        return numpyro.sample("a/b", dist.Uniform()) * np.array([1, 2])

    story = pb.sample(pb.model_margin(model, bounds=(0, 2)), 0.5, sites=True, draws=10)
    assert story["a.b"].dims == ("chain", "draw", "gamma")
    np.testing.assert_allclose(story.margin[..., 1], 2 * story["a.b"])


@pytest.mark.slow
def test_a_type_that_never_comes_up_is_named():
    def world():
        return 1 * (numpyro.sample("u", dist.Uniform().expand([2])) > 1)

    margin = pb.incentive_margin(agreement(world=world, params={}), bad_mouther, focal=0)
    with pytest.raises(pb.ModelError, match="type 1 -> 0.*came up 0 times"):
        pb.sample(margin, 0.1)
    curve = pb.margin_curve(margin, 0.1, draws=100).isel(constraint=1, gamma=0)
    assert (curve.margin_lower, curve.margin_upper) == (-1, 1)


@pytest.mark.parametrize("draws", [30, 3000])
def test_bands_cover_all_means_at_once(draws):
    levels = np.linspace(0, 1, 5)
    truth = np.array([agreement_margins(level) for level in levels])
    curves = [pb.margin_curve(MARGIN, levels, draws=draws, delta=0.2, seed=s) for s in range(100)]
    misses = [((c.margin_lower > truth) | (c.margin_upper < truth)).any() for c in curves]
    assert np.mean(misses) <= 0.2


def test_a_band_covers_a_loss_too_rare_to_be_seen_and_is_not_much_wider_than_it_must_be():
    def model(gamma):
        return -1.0 * numpyro.sample("loss", dist.Bernoulli(gamma))

    curve = pb.margin_curve(pb.model_margin(model, bounds=(-1, 0)), [1e-6, 0.5], draws=100_000)
    assert curve.margin_lower[0, 0] < -1e-6
    assert (curve.margin_upper - curve.margin_lower)[1, 0] < 2 * 4 * 0.5 / 100_000**0.5


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: pb.sample(MARGIN, 1.5), "gamma"),
        (lambda: pb.sample(MARGIN, []), "gamma"),
        (lambda: pb.sample(MARGIN, 0.5, draws=0), "draws"),
        (lambda: pb.sample(MARGIN, 0.5, draws=10**9), "limit"),
        (lambda: pb.sample(MARGIN, 0.5, seed=-1), "seed"),
        (lambda: pb.margin_curve(MARGIN, 0.5, delta=1), "delta"),
    ],
)
def test_bad_options(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask()
