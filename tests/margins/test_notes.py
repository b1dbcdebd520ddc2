"""A summary points out declarations that are legal but seldom meant."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb

GRADES = pb.Finite([0, 1], labels=["bad", "good"])
GAME = pb.Game(
    world=lambda: numpyro.sample("signal", dist.Bernoulli(0.6).expand([2])),
    mechanism=lambda reports: 1.0 * reports,
    utility=lambda signals, reports: 1.0 * (signals == reports),
    utility_bounds=(0, 1),
    types=GRADES,
    actions=GRADES,
)


def bad_mouther(signal, gamma):
    return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)


def praise(agent=bad_mouther, game=GAME, threshold=0.5):
    return pb.performance_margin(
        game, agent, lambda _, reports: reports.mean(), threshold=threshold, bounds=(0, 1)
    )


@pytest.mark.slow
def test_a_flipped_level_is_noted_in_the_summary():
    margin = pb.incentive_margin(GAME, lambda signal, gamma: bad_mouther(signal, 1 - gamma))
    text = " ".join(pb.summary(pb.robustness(margin)).split())
    assert "not rational at γ = 0: type good plays bad, not the desired good" in text
    assert "no strategy=" in text


def test_a_declared_strategy_is_the_standard():
    contrary = GAME.replace(strategy=lambda signal: 1 - signal)
    (note,) = praise(game=contrary).notes
    assert "not rational" in note
    assert "strategy=" not in note


def test_the_note_follows_the_parameters():
    def agent(signal, gamma, *, floor):
        return bad_mouther(signal, jnp.maximum(gamma, floor))

    margin = praise(agent, GAME.replace(params={"floor": 0.0}))
    assert not margin.notes
    assert "not rational" in margin.with_params(floor=0.2).notes[0]


@pytest.mark.parametrize("agent", [bad_mouther, pb.agents.shared_shock(bad_mouther)])
def test_an_agent_that_starts_rational_gets_no_note(agent):
    assert not praise(agent).notes


def test_a_mixed_strategy_is_not_held_to_one_draw():
    def toss(signal):
        return numpyro.sample("toss", dist.Bernoulli(0.5))

    assert not praise(pb.agents.bad_mouther, GAME.replace(strategy=toss)).notes


def test_a_game_without_incentives_has_no_standard():
    plain = pb.Game(world=GAME.world, mechanism=GAME.mechanism)
    assert not praise(lambda signal, gamma: gamma * signal, plain).notes


@pytest.mark.parametrize("make", [praise, lambda agent: pb.incentive_margin(GAME, agent)])
def test_a_level_without_effect_is_noted(make):
    def agent(signal, gamma):
        return 0 * signal if numpyro.sample("lies", dist.Bernoulli(gamma)) is True else signal

    assert "does not depend on γ" in make(agent).notes[0]


def test_bounds_that_settle_the_question_are_noted():
    assert "satisfies 'objective >= 50'" in praise(threshold=50).notes[0]
    assert "can break" in praise(threshold=-1).notes[0]
    assert "can break" in pb.incentive_margin(GAME, bad_mouther, epsilon=5).notes[0]
    simulator = pb.simulator_margin(lambda rng, gamma, size: rng.random(size), bounds=(0, 1))
    assert "can break" in simulator.notes[0]


def test_a_margin_shows_its_agent_and_epsilon():
    margin = pb.incentive_margin(GAME, pb.agents.logit_response(), epsilon=0.01)
    assert repr(margin).endswith("  agent: logit_response\n  epsilon: 0.01")


def test_the_rational_agent_is_known_to_ignore_the_level():
    assert not praise(pb.agents.rational).notes
