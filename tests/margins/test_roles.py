"""Games whose participants have different spaces, strategies and agents."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import assert_mean
from tests.tables.oracle import RandomGame

A, UNIT = pb.agents, pb.Interval(0, 1, grid=3)


def values():
    return {role: numpyro.sample(role, dist.Uniform().expand([1])) for role in ("buyer", "seller")}


def trade(offers):
    return 1.0 * (offers["buyer"] >= offers["seller"]), (offers["buyer"] + offers["seller"]) / 2


def surplus(values, outcome):
    traded, price = outcome
    return {
        "buyer": traded * (values["buyer"] - price),
        "seller": traded * (price - values["seller"]),
    }


def bargaining(buyers=1, **changes):
    roles = {
        name: pb.Role(n, types=UNIT, actions=UNIT) for name, n in [("buyer", buyers), ("seller", 1)]
    }
    usual = {"world": values, "mechanism": trade, "utility": surplus, "utility_bounds": (-1, 1)}
    return pb.Game(**usual | {"roles": roles} | changes)


@pytest.mark.slow
def test_each_role_has_its_own_constraints_and_agent():
    margin = pb.incentive_margin(
        bargaining(),
        {"seller": A.constant(0.0)},
        epsilon=0.01,
        types={"buyer": [1.0], "seller": [0.0]},
        deviations=[0.5],
    )
    assert margin.constraints.labels == ("buyer, type 1 -> 0.5", "seller, type 0 -> 0.5")
    buyer = 0.6 * (1 / 4 - 5 / 16) + 0.4 * (1 / 2 - 3 / 4)
    assert_mean(margin, 0.4, np.array([buyer, 1 / 4 - 5 / 16]) + 0.01)
    assert pb.sample(margin, 0.4, draws=8).margin.shape == (4, 8, 1, 2)
    assert "seller: constant" in repr(margin)


@pytest.mark.slow
def test_sampled_roles_agree_with_brute_force():
    game = RandomGame.of(3, [(2, 2, 3), (1, 3, 2)], typed=True)
    margin = pb.incentive_margin(game.declared(True), {"a": A.trembling})
    assert set(margin.constraints.parts["agent"]) == {"a 0", "b"}
    assert_mean(margin, 0.3, game.incentives({"a": "trembling"}, 0.3))


def test_conditioning_on_one_role_moves_another_whose_type_follows_from_it():
    def world():
        value = numpyro.sample("value", dist.Uniform().expand([1]))
        return {"buyer": value, "seller": value / 2}

    margin = pb.incentive_margin(
        bargaining(world=world), A.trembling, focal="buyer", types=[1.0], deviations=[0.5]
    )
    assert_mean(margin, 0.0, [1 / 4 - 1 / 2])


def test_a_shock_is_shared_by_all_roles():
    def both_zero(_, outcome):
        return 1.0 * (outcome[1] == 0).sum()

    agent = A.shared_shock(A.constant(0.0))
    margin = pb.performance_margin(bargaining(), agent, both_zero, at_most=0.5, bounds=(0, 1))
    assert margin.constraints.labels == ("both_zero <= 0.5",)
    assert_mean(margin, 0.3, [0.2])


@pytest.mark.slow
def test_questions_about_an_agent_take_a_role():
    game = RandomGame.of(3, [(2, 2, 3), (1, 3, 2)]).declared(False)
    np.testing.assert_allclose(
        pb.action_probs(game, A.trembling, 1.0, role="b"), np.full((3, 2), 0.5)
    )
    assert pb.check_agent(A.trembling, game, [0.5], role="a").choice.shape == (2, 2, 3)
    with pytest.raises(pb.ModelError, match="pass role=, one of"):
        pb.action_probs(game, A.trembling, 1.0)


@pytest.mark.parametrize(
    ("game", "options", "words"),
    [
        ({}, {"agent": {"byer": A.trembling}}, "'byer', which is not a role.*'buyer'"),
        ({}, {"focal": "sellers"}, "'sellers', which is not a role"),
        ({}, {"focal": [0]}, "Use one of"),
        ({"world": lambda: {"buyer": jnp.ones(1)}}, {}, "no type for the role 'seller'"),
        ({"world": lambda: jnp.ones(2)}, {}, "must return a dict"),
        ({"buyers": 3}, {}, "'buyer' has 3 member.*expand"),
        ({"utility": lambda v, o: {"buyer": o[0]}}, {}, "no utility for the role 'seller'"),
        ({"types": UNIT}, {}, "Move them into pb.Role"),
    ],
)
def test_a_mistake_in_the_roles_names_the_cure(game, options, words):
    with pytest.raises(pb.ModelError, match=words):
        pb.incentive_margin(bargaining(**game), **{"agent": A.trembling, "epsilon": 0.1} | options)
