import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.bandits.draws import conditional_draws
from probmech.engine.execution.sampler import BatchSampler
from probmech.protocol import Draws
from tests.bandits.test_allocate import X


def test_a_simulator_runs_once_for_each_action_taken():
    calls = []

    def simulate(rng, gamma, size):
        calls.append((gamma, size))
        return np.full(size, 3 - 4 * gamma)

    margin = pb.simulator_margin(simulate, bounds=(-1, 3))
    assert margin.constraints.low == -1
    calls.clear()
    result = pb.allocate(margin, X, 100, means=3 - 4 * X)
    assert calls == [(level, 1) for level in result.covariate.values]
    np.testing.assert_allclose(result.reward, 1 - result.covariate)
    np.testing.assert_allclose(result.margin, 3 - 4 * result.covariate)
    assert result.regret == pytest.approx(result.covariate.sum() - np.sort(X)[:100].sum())


def test_a_compiled_margin_steers_the_budget_and_replicates_draw_afresh():
    def model(gamma):
        return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - 0.5

    margin = pb.model_margin(model, bounds=(-0.5, 0.5))
    result = pb.allocate(margin, X, 200, means=0.5 - X, replicates=2)
    assert (result.regret < result.random_regret / 2).all()
    assert (result.reward[0] != result.reward[1]).any()
    error = 0.5 / np.sqrt(400)
    assert result.reward.mean() == pytest.approx(1 - result.covariate.mean(), abs=4 * error)
    assert result.identical(pb.allocate(margin, X, 200, means=0.5 - X, replicates=2))


def test_a_compiled_margin_draws_for_many_actions_in_one_call(monkeypatch):
    calls, draws = [], BatchSampler.draws
    monkeypatch.setattr(BatchSampler, "draws", lambda *args: calls.append(1) or draws(*args))
    result = pb.allocate(pb.model_margin(lambda gamma: gamma, bounds=(0, 1)), X, 200)
    np.testing.assert_allclose(result.reward, result.covariate, rtol=1e-6)
    assert len(calls) == 1


def test_an_incentive_margin_pays_its_conditional_draw():
    from models.output_agreement import bad_mouther, game

    margin = pb.incentive_margin(
        game, bad_mouther, focal=[0], types=[1], deviations={"0": lambda t: 0 * t}
    )
    result = pb.allocate(margin, np.zeros(1000), 1000)
    # P(the other saw 1 | I saw 1) = 0.46 / 0.62; unconditionally it is 0.62.
    assert set(result.margin.values.round(5)) == {-1, 1}
    assert result.reward.mean() == pytest.approx(0.46 / 0.62, abs=4 * 0.44 / np.sqrt(1000))


class Weighted:
    """A fair coin whose two sides have the given weights."""

    def __init__(self, weights):
        self.rng, self.weights = np.random.default_rng(0), np.array(weights)

    def draws(self, levels):
        sides = self.rng.integers(2, size=(len(levels), 1))
        return Draws(1.0 * sides, self.weights[sides])


def test_weighted_draws_are_kept_in_proportion_to_their_weight():
    sampler, rng = Weighted([0.02, 0.08]), np.random.default_rng(1)
    draws = conditional_draws(sampler, np.full(4000, 0.5), rng)
    assert np.mean(draws) == pytest.approx(0.8, abs=4 * 0.4 / np.sqrt(4000))
    with pytest.raises(ValueError, match="level 0.5 came up 0 times"):
        conditional_draws(Weighted([0, 0]), np.full(4000, 0.5), rng)


def test_a_margin_that_cannot_give_rewards_is_refused():
    one = pb.simulator_margin(lambda rng, gamma, size: np.zeros(size), bounds=(-1, 1))
    two = pb.simulator_margin(lambda rng, gamma, size: np.zeros((size, 2)), bounds=(-1, 1))
    with pytest.raises(ValueError, match="one constraint; this has 2"):
        pb.allocate(two, X, 5)
    with pytest.raises(ValueError, match="its levels"):
        pb.allocate(one, 2 * X, 5)
    with pytest.raises(ValueError, match="its own bounds"):
        pb.allocate(one, X, 5, bounds=(0, 1))
