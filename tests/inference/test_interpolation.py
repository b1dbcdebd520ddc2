"""Likelihoods that are interpolated, against posteriors by quadrature."""

import arviz_stats
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_expit, logsumexp

import probmech as pb
from probmech.inference.likelihood.surrogate import Grid, interpolate
from tests.inference.raters import raters, simulate

QUICK = {"chains": 2, "draws": 500}


def grid_of(knots, values):
    return Grid(knots, np.array([*map(len, knots)]), values[..., None])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32))
def test_a_gentle_cubic_is_reproduced_on_uneven_knots(seed):
    def cubic(x, y):
        return 3 + x + 0.2 * x**3 + 2 * y + 0.3 * x * y**2

    rng = np.random.default_rng(seed)
    knots = [np.r_[0, np.sort(rng.random(size)), 1] for size in (2, 5)]
    grid, point = grid_of(knots, cubic(knots[0][:, None], knots[1])), rng.random((2, 20))
    found = interpolate(grid, point, np.zeros(20, int), np)
    np.testing.assert_allclose(found, -np.expm1(cubic(*point)), rtol=1e-6)


def test_a_jump_invents_no_mode():
    knots, x = np.arange(8.0), np.linspace(0, 7, 200)
    found = interpolate(grid_of([knots], np.where(knots < 4, 69, 1.0)), [x], np.zeros(200, int), np)
    assert (np.diff(found) >= 0).all()


def assert_mean(fitted, name, grid, logs):
    found = arviz_stats.summary(fitted, var_names=[name], round_to="none", ci_prob=0.9).iloc[0]
    truth = np.average(grid, weights=np.exp(logs - logs.max()))
    assert abs(found["mean"] - truth) < 4 * found["mcse_mean"]


@pytest.mark.slow
def test_a_logit_agent_with_tiny_stakes_and_a_fitted_world():
    def advantage(accuracy):  # of reporting one's signal, where the states are equally likely
        return (2 * accuracy - 1) ** 2

    scale, rng = 1e4, np.random.default_rng(0)
    signals = simulate(rng, 500, 2, 0, prior=0.5)[0]
    lies = rng.random(signals.shape) < expit(-advantage(0.8) / (scale * 2e-5))
    game = raters().replace(params={"prior": 0.5, "accuracy": 0.7})
    options = {"types": signals, "priors": {"accuracy": dist.Uniform(0.6, 0.95)}, **QUICK}
    fitted = pb.fit(game, pb.agents.logit_response(scale=scale), signals ^ lies, **options)

    gamma, accuracy = np.meshgrid(np.linspace(1e-6, 6e-5, 400), np.linspace(0.6, 0.95, 400))
    odds, agree = advantage(accuracy) * (1 - gamma) / (gamma * scale), (signals.sum(1) != 1).sum()
    logs = lies.sum() * log_expit(-odds) + (~lies).sum() * log_expit(odds)
    logs += agree * np.log1p(advantage(accuracy)) + (500 - agree) * np.log1p(-advantage(accuracy))
    assert_mean(fitted, "gamma", gamma, logs)
    assert_mean(fitted, "accuracy", accuracy, logs)
    assert "reproduce" not in pb.summary(fitted)
    levels = fitted["posterior"]["gamma"]
    np.testing.assert_allclose(fitted["posterior"]["lambda"], (1 - levels) / (levels * scale))


@pytest.mark.slow
def test_a_posterior_against_a_wall():
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2, pb.Interval(0, 10)))
    values = np.random.default_rng(1).uniform(4, 6, (50, 2)).round(2)
    bids = (values + np.random.default_rng(2).uniform(-1, 1, values.shape)).round(2)
    fitted = pb.fit(game, pb.agents.misperception, bids, types=values, **QUICK)
    gamma = np.linspace(0.09, 0.12, 3000)
    overlaps = np.clip(10 * gamma[:, None] - abs(bids - values).ravel() + 0.005, 1e-300, 0.01)
    assert_mean(fitted, "gamma", gamma, np.log(overlaps / gamma[:, None]).sum(1))
    assert not fitted["sample_stats"]["diverging"].any()


def logit_bids(outlier):
    """Two bidders with values uniform on [0, 20] expect (v - b) * min(b / 10, 1) from a bid."""
    rng, bids = np.random.default_rng(3), np.arange(0.005, 20, 0.01)
    values = rng.uniform(1, 19, 200).round(1)
    worth = (values[:, None] - bids) * np.minimum(bids / 10, 1)
    recorded = bids[(6 * worth + rng.gumbel(size=worth.shape)).argmax(1)].round(1)
    recorded[values.argmax()] = outlier
    gamma = np.linspace(0.08, 0.3, 150)
    inside = abs(bids - recorded[:, None]) < 0.05
    logs = [
        (logsumexp(k * worth, 1, b=inside) - logsumexp(k * worth, 1)).sum() for k in 1 / gamma - 1
    ]
    return {"type": values, "action": recorded}, gamma, np.array(logs)


@pytest.mark.slow
def test_logit_bids_have_the_continuous_density_far_into_the_lower_tail():
    game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2, pb.Interval(0, 20)))
    table, gamma, logs = logit_bids(outlier=0.0)
    fitted = pb.fit(game, pb.agents.logit_response(), table, columns={}, **QUICK)
    assert_mean(fitted, "gamma", gamma, logs)
    assert "Other estimates" in pb.record(fitted)["notes"][-1]
    assert not pb.record(fitted)["policy_doubts"]
    with pytest.raises(pb.ModelError, match="row .* too unlikely .*noisy"):
        pb.fit(game, pb.agents.logit_response(), logit_bids(outlier=20.0)[0], columns={}, **QUICK)


@pytest.mark.slow
def test_precise_bids_refine_an_estimated_policy_and_then_doubt_it():
    rng, bids = np.random.default_rng(0), np.linspace(0, 15, 15_001)
    values = rng.uniform(1, 30, (60, 2)).round(2)
    best = bids[np.argmax(-np.expm1(-0.09 * (values[..., None] - bids)) * bids, axis=-1)]
    game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2, pb.Interval(0, 30)))
    agent = pb.agents.noisy(pb.agents.risk_averse(0.3), scale=0.05)
    recorded = (best + 0.015 * rng.normal(size=best.shape)).round(2)
    fitted = pb.fit(game, agent, recorded, types=values, chains=1, draws=300, warmup=200)
    said = " ".join(pb.summary(fitted).split())
    assert "for 16 type(s)" not in said
    assert "more precise than the agent's estimated policy" in said
    assert "estimated policy" in pb.record(fitted["posterior"])["doubts"][-1][0]
    assert abs(fitted["posterior"]["gamma"].mean() - 0.3) < 0.005
