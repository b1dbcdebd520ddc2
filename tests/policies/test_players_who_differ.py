"""Each role, and each agent whom the game tells apart, has a policy of her own."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit, softmax
from scipy.stats import binom

import probmech as pb
from probmech import agents
from tests.agents.views import Solved, agreement, view_of

BITS = pb.Finite([0, 1])
PAYOFFS = np.array([[[0.0, 4], [5, 0], [1, 2]], [[0, 1], [1, 0], [0, 1]]])


def two_players(pay, **more):
    declared = {
        "world": lambda: jnp.zeros(2, int),
        "mechanism": pay,
        "utility": lambda _, paid: paid,
        "utility_bounds": (-10, 10),
        "types": pb.Finite([0]),
        "actions": BITS,
    }
    return pb.Game(**declared | more)


def own_logit(view, gamma):
    return softmax(view.expected_utility(view.desired), axis=1)


@pytest.mark.parametrize("agent", [agents.logit_response(), pb.PolicyAgent(own_logit)])
def test_payoffs_are_not_averaged_over_agents(agent):
    game = two_players(lambda actions: jnp.array([2.0, -1.0]) * actions)
    found = [pb.action_probs(game, agents.mixture([agent]), 0.5, index=i)[0, 1] for i in (0, 1)]
    assert found == pytest.approx(expit([2, -1]))


@pytest.mark.parametrize("agent", [agents.logit_response(), pb.PolicyAgent(own_logit)])
def test_roles_may_have_unequal_actions(agent):
    game = pb.mechanisms.matrix_game(*PAYOFFS, desired=[0, 1], names=["row", "column"])
    assert pb.action_probs(game, agent, 0.5, role="row")[0] == pytest.approx(softmax([4, 0, 2]))
    assert pb.action_probs(game, agent, 0.5, role="column")[0] == pytest.approx(softmax([0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "agent",
    [
        agents.level_k(1, level_zero="desired"),
        agents.shared_shock(agents.level_k(1, level_zero="desired")),
    ],
)
def test_a_strategy_may_read_the_index(agent, symmetric):
    game = two_players(
        lambda actions: 1.0 * (actions != actions[::-1]),
        strategy=lambda _, *, index: index,
        symmetric=symmetric,
    )
    assert pb.robustness(pb.incentive_margin(game, agent, epsilon=-0.9)).status == "holds"


@pytest.mark.slow
def test_agents_who_differ_only_in_risk_are_told_apart_when_that_matters():
    def pay(gambles):  # both expect 1 from gambling and 0.9 otherwise, but only one bears a risk
        coin = numpyro.sample("coin", dist.Bernoulli(0.5))
        return jnp.where(gambles, jnp.array([1.0, 2.0 * coin]), 0.9)

    game = two_players(pay, strategy=lambda _: 1)
    assert view_of(game).desired.shape == (1, 2)
    reply = Solved(game, agents.risk_averse(3))
    assert [reply(1.0, index)[0, 1] for index in (0, 1)] == [1, 0]


def test_a_false_symmetry_is_refused():
    game = two_players(lambda actions: jnp.array([2.0, -1.0]) * actions, symmetric=True)
    with pytest.raises(pb.ModelError, match="declared symmetric"):
        pb.action_probs(game, agents.logit_response(), 0.5)


@pytest.mark.slow
def test_bystanders_leave_the_utilities_exact():
    pair, ring = (view_of(agreement(0.3, n)) for n in (2, 30))
    policy = np.array([[0.9, 0.1], [0.3, 0.7]])
    assert ring.precision == 0
    np.testing.assert_allclose(ring.expected_utility(policy), pair.expected_utility(policy))


def test_a_lead_of_1e_minus_40_is_no_tie():
    n = 1001

    def world():
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        return numpyro.sample("signal", dist.Bernoulli(0.3 + 0.4 * state).expand([n]))

    game = two_players(
        lambda votes: votes.sum() > n / 2,
        world=world,
        utility=lambda _, verdict, *, state: jnp.full(n, 1.0 * (verdict == state)),
        types=BITS,
        strategy=lambda signal: 1 - signal,
        symmetric=True,
    )
    assert binom.pmf(500, 1000, 0.7) < 1e-38
    assert pb.action_probs(game, agents.level_k(1, level_zero="desired"), 1).tolist() == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.slow
def test_bidders_with_different_values_reply_differently():
    def world():
        return numpyro.sample("value", dist.Uniform(0, jnp.array([1.0, 0.5])))

    game = pb.Game(
        world=world,
        mechanism=pb.mechanisms.first_price,
        utility=pb.mechanisms.quasilinear,
        utility_bounds=(-1, 1),
        types=pb.Interval(0, 1, grid=11),
        actions=pb.Interval(0, 1, grid=201),
        strategy=lambda value: value / 4,
    )
    # Against bids that are uniform up to some top, the best is half the value, or else that top.
    reply, values = Solved(game, agents.level_k(1, level_zero="desired")), np.linspace(0, 1, 11)
    bids = [reply(1.0, index) @ np.linspace(0, 1, 201) for index in (0, 1)]
    np.testing.assert_allclose(bids[0], np.minimum(values / 2, 1 / 8), atol=5e-3)
    np.testing.assert_allclose(bids[1][:6], values[:6] / 2, atol=5e-3)
