"""The strategic agents in finite games, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import poisson

import probmech as pb
from probmech import agents
from probmech.engine.tracing import compile_cache
from tests.agents.views import ASKS, ELEVEN_TWENTY, STAG_HUNT, Solved, agreement, symmetric_game


@pytest.mark.slow
def test_logit_response_answers_desired_play():
    logit = Solved(agreement(0.5), agents.logit_response(scale=2))
    assert logit(0.2)[0, 0] == pytest.approx(expit(2 * (0.68 - 0.32)))
    for gamma in (1e-300, 1e-12, 1e-4):
        assert logit(gamma).tolist() == [[1, 0], [0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("make", [agents.logit_response, agents.logit_equilibrium])
def test_scaling_and_shifting_the_payoffs_changes_nothing(make):
    small = Solved(symmetric_game(STAG_HUNT, 0), make())
    large = Solved(symmetric_game(1000 * STAG_HUNT + 5e5, 0), make(scale=1000))
    for gamma in (0.01, 0.2, 0.6):
        assert large(gamma) == pytest.approx(small(gamma), abs=1e-10)


@pytest.mark.slow
def test_levels_of_thought_in_the_eleven_twenty_game():
    game = symmetric_game(ELEVEN_TWENTY, 9)
    for k in range(4):
        assert (
            pb.action_probs(game, agents.level_k(k, level_zero="desired"), 1.0)[0] @ ASKS == 20 - k
        )
    weights, levels = poisson.pmf(range(25), 1.5), [np.eye(10)[9]]
    for k in range(1, 25):
        levels.append(np.eye(10)[(ELEVEN_TWENTY @ (weights[:k] @ levels)).argmax()])
    found = pb.action_probs(game, agents.cognitive_hierarchy(1.5, level_zero="high"), 0.4)
    assert found[0] == pytest.approx(0.6 * levels[0] + 0.4 * weights @ levels, abs=1e-8)


def test_a_distorted_prior_changes_the_reply_where_truth_stops_paying():
    # Type 1 expects agreement while 0.64 (1 - p) + 0.04 p > 0.16, so up to a prior p of 0.8.
    reply = Solved(agreement(0.5), agents.distorted_prior({"prior": 1.0}))
    assert [reply(0.6 + step)[1, 1] for step in (-1e-8, 1e-8)] == [1, 0]
    # If a share g of the others act as type 0, while 0.68 (1 - g) > 1/2.
    reply = Solved(agreement(0.5), agents.distorted_prior("low"))
    assert [reply(9 / 34 + step)[1, 1] for step in (-1e-8, 1e-8)] == [1, 0]


def gamble(shift=0.0):
    """The desired action pays 3 or -1 on a coin; the other pays 0.5."""

    def pay(safe):
        coins = numpyro.sample("coin", dist.Bernoulli(0.5).expand([2]))
        return shift + jnp.where(safe, 0.5, 4.0 * coins - 1)

    return symmetric_game(np.eye(2), 0).replace(mechanism=pay, params={"desired": 0})


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 1e4])
def test_risk_aversion_switches_at_the_certainty_equivalent(shift):
    critical = brentq(lambda a: np.exp(-3 * a) + np.exp(a) - 2 * np.exp(-a / 2), 0.01, 2)
    reply = Solved(gamble(shift), agents.risk_averse(2))
    assert [reply(critical / 2 + step)[0, 0] for step in (-1e-7, 1e-7)] == [1, 0]
    with pytest.raises(pb.ModelError, match="units of 1 / utility"):
        pb.action_probs(gamble(shift), agents.risk_averse(1000), 1.0)


@pytest.mark.slow
def test_loss_aversion_switches_when_a_loss_counts_double():
    reply = Solved(gamble(), agents.loss_averse(5))
    assert [reply(0.25 + step)[0, 0] for step in (-1e-8, 1e-8)] == [1, 0]


def test_a_belief_outside_the_space_is_refused():
    with pytest.raises(pb.ModelError, match="not among the actions"):
        pb.action_probs(agreement(0.5), agents.level_k(1, level_zero=lambda signal: signal + 1), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda x: agents.logit_response(scale=x), 0.3),
        (lambda x: agents.logit_equilibrium(scale=x), 0.3),
        (agents.risk_averse, 1.5),
        (agents.loss_averse, 4.0),
        (lambda x: agents.loss_averse(reference=x), 2.0),
        (agents.cognitive_hierarchy, 0.7),
        (agents.level_k, 2),
    ],
)
def test_an_option_may_be_a_function_of_the_parameters(make, value):
    game = gamble().replace(params={"desired": 0, "option": 1})
    found = pb.action_probs(game, make(lambda *, option: option), 0.5, {"option": value})
    assert found == pytest.approx(pb.action_probs(gamble(), make(value), 0.5), abs=1e-12)


@pytest.mark.slow
def test_a_sweep_over_an_option_compiles_once():
    game = agreement(0.5)
    game = game.replace(params={**game.params, "scale": 1.0}, symmetric=True)
    agent = agents.logit_response(scale=lambda *, scale: scale)
    margin = pb.incentive_margin(game, agent, epsilon=-0.18)
    pb.robustness(margin)
    compiled = set(compile_cache._COMPILED)
    found = pb.sweep(margin, {"scale": [0.5, 2.0]})
    assert set(compile_cache._COMPILED) == compiled
    # The margin is 0.36 tanh(0.18 λ) - 0.18.
    precision = np.arctanh(0.5) / 0.18
    np.testing.assert_allclose(found.upper, 1 / (1 + precision * np.array([0.5, 2])), atol=1e-8)
    with pytest.raises(pb.ModelError, match="scale must be a number"):
        pb.robustness(margin.with_params(scale=-1.0))
