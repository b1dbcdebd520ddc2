"""Agents that were built alike are the same, and others are not."""

import itertools

import numpyro.distributions as dist

from probmech import agents
from probmech.margins.agent_identity import of, same


def build():
    return [
        agents.trembling,
        agents.bad_mouther,
        agents.logit_response(),
        agents.logit_response(scale=2),
        agents.logit_equilibrium(),
        agents.risk_averse(1),
        agents.risk_averse(2),
        agents.level_k(1),
        agents.level_k(2),
        agents.noisy(),
        agents.noisy(agents.biased("high")),
        agents.noisy(agents.biased("low")),
        agents.trembling_to(dist.Uniform(0, 1)),
        agents.trembling_to(dist.Uniform(0, 2)),
        agents.mixture([agents.trembling, agents.bad_mouther], [1, 2]),
        agents.mixture([agents.trembling, agents.bad_mouther], [2, 1]),
        lambda own, gamma: own + gamma,
        lambda own, gamma: own - gamma,
    ]


def test_options_and_code_tell_agents_apart():
    first, second = ([*map(of, build())] for _ in range(2))
    for (i, one), (j, other) in itertools.product(enumerate(first), enumerate(second)):
        assert same(one, other) == (i == j), (one["name"], other["name"])


def test_after_an_upgrade_only_the_name_is_compared():
    saved = of(agents.trembling) | {"versions": "0.1 cpython-39", "digest": ""}
    assert same(saved, of(agents.trembling))
    assert not same(saved, of(agents.bad_mouther))
