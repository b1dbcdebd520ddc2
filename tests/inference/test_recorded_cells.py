"""The probability of a rounded bid, against closed forms and SciPy's quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

import probmech as pb
from probmech import agents
from probmech.agents import noisy
from probmech.inference.fit import prepare
from probmech.inference.likelihood.quadrature import Quadrature

GAME = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2, pb.Interval(0, 20)))
VALUES = np.array([0.3, 1.0, 7.0, 7.1, 13.3, 19.9])
BIDS = np.array([0.0, 0.4, 3.5, 3.5, 9.0, 9.9])
GAMMA = 0.3


def probabilities(agent, gamma=GAMMA):
    table = {"action": BIDS, "type": VALUES}
    likelihood = prepare(GAME, agent, table, columns={}).likelihood
    choices = likelihood.agent.cases.choices
    logs = Quadrature(likelihood.density, choices)(gamma, {}, GAME.params.copy())
    return np.exp(logs[[choices.type.tolist().index(value) for value in VALUES]])


def between(cdf):
    return cdf(np.minimum(BIDS + 0.05, 20)) - cdf(np.maximum(BIDS - 0.05, 0))


ATOM = np.array([0, 0, 1, 0.5, 0, 0.5])  # a bid on the edge of two cells counts half for each


def misperceived(bid):
    """The distribution function of half a value that is blurred by 6, and reflected."""
    blurred = stats.uniform(VALUES - 6, 12).cdf
    seen = np.minimum(2 * bid, 20)
    return blurred(seen) - blurred(-seen) + 1 - blurred(40 - seen)


def normal_within(centre, sd):
    return stats.truncnorm(-centre / sd, (20 - centre) / sd, centre, sd)


def clipped(value, gamma):
    return jnp.clip(value / 2 + 3 * gamma * numpyro.sample("error", dist.Normal()), 0, 20)


def by_a_uniform_coin(value, gamma):
    return jnp.where(numpyro.sample("coin", dist.Uniform()) < gamma, 9.0, value / 2)


SCALED_BETA = dist.TransformedDistribution(
    dist.Beta(2.0, 5.0), dist.transforms.AffineTransform(0, 20)
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (agents.trembling, GAMMA * between(lambda bid: bid / 20) + (1 - GAMMA) * ATOM),
        (
            agents.trembling_to(dist.Gamma(2.0, 1.0)),
            GAMMA * between(stats.gamma(2).cdf) + (1 - GAMMA) * ATOM,
        ),
        (
            agents.trembling_to(SCALED_BETA),
            GAMMA * between(stats.beta(2, 5, 0, 20).cdf) + (1 - GAMMA) * ATOM,
        ),
        (agents.bad_mouther, GAMMA * (BIDS == 0) + (1 - GAMMA) * ATOM),
        (by_a_uniform_coin, GAMMA * (BIDS == 9) + (1 - GAMMA) * ATOM),
        (agents.misperception, between(misperceived)),
        (
            agents.biased_worker,
            between(stats.beta(1, -1.5 * np.log(GAMMA), VALUES / 2, 20 - VALUES / 2).cdf),
        ),
        (clipped, between(lambda bid: stats.norm.cdf(bid, VALUES / 2, 0.9) * (bid > 0))),
        (noisy(scale=2), between(normal_within(VALUES / 2, 0.6).cdf)),
        (
            agents.compose(agents.misperception, agents.trembling),
            GAMMA * between(lambda bid: bid / 20) + (1 - GAMMA) * between(misperceived),
        ),
        (
            lambda value, gamma: numpyro.sample("bid", dist.Gamma(1 / gamma, 2 / (gamma * value))),
            between(stats.gamma(1 / GAMMA, 0, GAMMA * VALUES / 2).cdf),
        ),
    ],
)
def test_closed_forms(agent, expected):
    np.testing.assert_allclose(probabilities(agent), expected, rtol=1e-3, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.05, 4])
def test_normal_error_on_top_of_a_continuous_slip(scale):
    def cell(aim, bid):
        error = normal_within(aim, GAMMA * scale)
        return error.cdf(bid + 0.05) - error.cdf(bid - 0.05)

    aims = np.linspace(0, 20, 20_001)
    slipped = integrate.simpson(cell(aims, BIDS[:, None]), x=aims) / 20
    expected = GAMMA * slipped + (1 - GAMMA) * cell(VALUES / 2, BIDS)
    np.testing.assert_allclose(probabilities(noisy(agents.trembling, scale)), expected, rtol=1e-3)


def test_two_continuous_sites_in_one_action_are_refused_with_a_cure():
    agent = agents.compose(agents.misperception, agents.biased_worker)
    with pytest.raises(pb.ModelError, match="(?s)continuous sites .*perceived.*outermost"):
        probabilities(agent)


def step_of(bids, resolution=None):
    table = {"action": bids, "type": np.full(len(bids), 10.0)}
    found = prepare(GAME, noisy(), table, columns={}, resolution=resolution)
    return found.likelihood.density.resolution


def test_a_few_round_numbers_show_their_step_unless_chance_could():
    assert step_of([5, 10, 15, 20]) == 5
    assert step_of([2, 4, 8, 10]) == step_of([0, 20]) == 1


def test_a_resolution_must_be_one_that_the_actions_have():
    assert step_of([0.5, 3.5, 7.5], resolution=1) == 1
    assert step_of([0.33, 1.67, 4], resolution=1 / 3) == 1 / 3
    with pytest.raises(ValueError, match="not rounded to resolution=5.* row 2 has 12.37"):
        step_of([5, 10, 12.37], resolution=5)
