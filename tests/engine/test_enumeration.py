"""Exact expectations."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from tests.margins.games import agreement, agreement_margins, bad_mouther, exact

AGREEMENT = pb.incentive_margin(agreement(), bad_mouther, focal=0)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(prior=st.floats(0, 1), gamma=st.floats(0, 1))
def test_output_agreement_has_its_closed_form(prior, gamma):
    found = exact(AGREEMENT.with_params(prior=prior), gamma)
    np.testing.assert_allclose(found, agreement_margins(gamma, prior), atol=1e-14)


def test_many_settings_at_once():
    priors, levels = np.linspace(0.1, 0.9, 150), np.random.default_rng(0).random((149, 70))
    expectation = AGREEMENT.expectation([{"prior": prior} for prior in priors])
    mean, _ = expectation.means(np.arange(1, 150), levels)
    for row in (0, 148):
        expected = [agreement_margins(gamma, priors[row + 1]) for gamma in levels[row]]
        np.testing.assert_allclose(mean[row][:, [1, 2]], expected, atol=1e-14)


@pytest.mark.slow
def test_each_finite_distribution():
    def model(gamma):
        laws = [
            dist.Binomial(3, gamma),
            dist.Binomial(np.array([1, 2]), logits=0.0),
            dist.BetaBinomial(2.0, 6.0, 2),
            dist.DiscreteUniform(-1, 2),
            dist.Categorical(logits=jnp.log(jnp.array([1 - gamma, 0, gamma]))),
            dist.Delta(0.25),
            pb.Finite([2.5, 3.0]).uniform(),
        ]
        return jnp.array([jnp.sum(numpyro.sample(f"x{k}", law)) for k, law in enumerate(laws)])

    margin = pb.model_margin(model, bounds=(-1, 3))
    for gamma in (0.0, 0.3, 1.0):
        assert exact(margin, gamma) == pytest.approx(
            [3 * gamma, 1.5, 0.5, 0.5, 2 * gamma, 0.25, 2.75]
        )


def test_a_lottery_whose_odds_depend_on_the_deviation():
    def contest(efforts):
        return numpyro.sample("winner", dist.Categorical(efforts / efforts.sum()))

    game = pb.Game(
        world=lambda: jnp.array([1, 2]),
        mechanism=contest,
        utility=lambda types, winner: 1.0 * (jnp.arange(2) == winner),
        utility_bounds=(0, 1),
        types=pb.Finite([1, 2]),
        actions=pb.Finite([1, 2, 3]),
    )
    margin = pb.incentive_margin(game, pb.agents.rational)
    assert margin.constraints.parts["type"] == ("1", "1", "2", "2")
    assert exact(margin, 0) == pytest.approx(
        [1 / 3 - 1 / 2, 1 / 3 - 3 / 5, 2 / 3 - 1 / 2, 2 / 3 - 3 / 4]
    )


def test_many_states_are_summed_in_pieces():
    def model(gamma):
        return numpyro.sample("x", dist.Binomial(2, gamma).expand([9])).sum() ** 2

    assert exact(pb.model_margin(model, bounds=(0, 324)), 0.3) == pytest.approx(
        [18 * 0.21 + 5.4**2]
    )


@pytest.mark.slow
def test_a_tie_survives_a_float32_table():
    accuracy = jnp.array([0.2, 0.8])

    def world(*, prior):
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        return numpyro.sample("signal", dist.Bernoulli(accuracy[state]).expand([2]))

    margin = pb.incentive_margin(agreement(world=world, params={"prior": 0.2}), bad_mouther)
    result = pb.robustness(margin)
    assert result.lower <= 9 / 26 <= result.upper < result.lower + 1e-6


def test_a_large_model_is_refused_under_exact_and_sampled_under_auto():
    def model(gamma):
        return 0.4 - numpyro.sample("x", dist.Bernoulli(gamma).expand([60])).mean()

    margin = pb.model_margin(model, bounds=(-1, 1))
    with pytest.raises(pb.ModelError, match="states.*method='betting'"):
        pb.robustness(margin, method="exact")
    result = pb.robustness(margin)
    assert result.method == "betting"
    assert result.lower <= 0.4 <= result.upper


@pytest.mark.slow
def test_an_agent_with_much_noise_and_few_actions_stays_enumerable():
    def fickle(signal, gamma, *, index):
        moods = numpyro.sample("moods", dist.Bernoulli(gamma).expand([14]))
        return jnp.where(moods.any(), 0, signal) + 5 * (index == 1) * moods.all()

    margin = pb.incentive_margin(agreement(), fickle, focal=0)
    assert margin.small
    assert exact(margin, 0.0) == pytest.approx(agreement_margins(0.0))
    with pytest.raises(pb.ModelError, match="outside its declared space: got 5"):
        exact(margin, 0.1)
    mended = pb.incentive_margin(agreement(), lambda s, g: fickle(s, g, index=0), focal=0)
    assert exact(mended, 0.1) == pytest.approx(agreement_margins(1 - 0.9**14))
