"""Best responses that a grid, a noisy estimate or a wrong belief could hide."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech import agents
from probmech.analysis.action_probs import sample_actions
from probmech.game.reasoning import Utilities
from tests.agents.views import Solved
from tests.policies.test_continuous import UNIT, alone, played

ONE_TYPE = pb.Finite([0.0])


def duel(utility, desired):
    """Two players without types. `utility(own, other)` works on arrays."""
    return pb.Game(
        world=lambda: jnp.zeros(2),
        mechanism=lambda actions: actions,
        utility=lambda _, actions: utility(actions, actions[::-1]),
        utility_bounds=(-2, 2),
        types=ONE_TYPE,
        actions=UNIT,
        strategy=lambda own: own + desired,
        symmetric=True,
    )


def sealed_bids(types=UNIT):
    return pb.Game(
        world=lambda *, top: numpyro.sample("value", dist.Uniform(0, top).expand([2])),
        mechanism=lambda bids: bids,
        utility=lambda values, bids: (values - bids) * (bids > bids[::-1]),
        utility_bounds=(-2, 2),
        types=types,
        actions=UNIT,
        strategy=lambda value: value / 2,
        params={"top": 1.0},
    )


def is_even(chosen, share):
    return chosen.mean() == pytest.approx(share, abs=4.5 * np.sqrt(0.25 / len(chosen)))


# Equal peaks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("utility", "places"),
    [
        (lambda action: (action - 0.5) ** 2, [0, 1]),
        (lambda action: -jnp.cos(6 * np.pi * action), [1 / 6, 1 / 2, 5 / 6]),
        (lambda action: -((abs(action - 0.5) - 0.25) ** 2) + 1e-3 * (action > 0.5), [0.75]),
    ],
)
def test_a_best_response_chooses_evenly_among_equal_peaks(utility, places):
    game = alone(lambda _, action: utility(action), ONE_TYPE, strategy=lambda own: own + 0.4)
    _, actions = played(game, agents.level_k(1), 1.0)
    near = abs(actions[:, None] - np.array(places)) < 1e-3
    assert near.any(1).all()
    assert all(is_even(own, 1 / len(places)) for own in near.T)


@pytest.mark.slow
def test_a_box_has_equal_peaks_too():
    game = alone(
        lambda _, action: -((abs(action[0] - 0.5) - 0.25) ** 2) - (action[1] - 0.6) ** 2,
        ONE_TYPE,
        pb.Interval([0, 0], [1, 1]),
        strategy=lambda _: jnp.full(2, 0.5),
    )
    _, actions = played(game, agents.level_k(1), 1.0)
    np.testing.assert_allclose(abs(actions - [0.5, 0.35]), 0.25, atol=1e-3)
    assert is_even(actions[:, 0] < 0.5, 0.5)


# Where the others' actions gather


@pytest.mark.slow
def test_a_thinker_finds_a_narrow_window_around_the_others_action():
    game = duel(lambda own, other: 1.0 * (abs(own - other) < 5e-5), desired=0.3)
    _, actions = played(game, agents.level_k(1, level_zero=0.7), 1.0)
    np.testing.assert_allclose(actions, 0.7, atol=5e-5)


@pytest.mark.slow
def test_a_thinker_matches_the_least_effort_exactly():
    game = duel(lambda own, other: jnp.minimum(own, other) - own / 2, desired=0.2)
    assert set(played(game, agents.level_k(2, level_zero=0.6), 1.0)[1]) == {0.6}


@pytest.mark.slow
def test_each_thinker_just_undercuts_the_last():
    game = duel(lambda own, other: own * (1 + jnp.sign(other - own)) / 2, desired=0.0)
    (second,), (third,) = (
        set(played(game, agents.level_k(k, level_zero=0.8), 1.0)[1]) for k in (2, 3)
    )
    assert 0.8 - 1e-6 < third < second < 0.8


@pytest.mark.slow
def test_a_thinker_finds_a_threshold_that_desired_play_hides():
    def utility(own, other):
        return 0.5 * ((own > 0.7003) & (own < 0.7023) & (other > 0.9)) - (own - 0.3) ** 2

    _, actions = played(duel(utility, 0.3), agents.level_k(1, level_zero="high"), 1.0)
    np.testing.assert_allclose(actions, 0.7003, atol=1e-6)


# Heavy tails


@pytest.mark.slow
def test_a_ruinous_action_is_no_tie_however_wild_its_estimate():
    gains = np.zeros((8, 1, 4))
    gains[:, 0, 1] = np.resize([0.01, -0.012], 8)
    gains[:, 0, 2] = -1 + np.resize([0.01, -0.01], 8)
    gains[:, 0, 3] = -(10.0 ** np.arange(8))
    found = Utilities(gains, np.zeros((1, 4)), np.zeros((1, 1)))
    assert found.tied.tolist() == [[True, True, False, False]]


@pytest.mark.slow
def test_a_risk_averse_investor_holds_the_textbook_position():
    def utility(own, held):
        return held * (own + numpyro.sample("shock", dist.Normal())) - held**2 / 2

    game = alone(utility, pb.Finite([1.0, 2.0]), pb.Interval(-5, 5))
    for gamma in (0.1, 1.0):
        types, held = played(game, agents.risk_averse(1.0), gamma)
        np.testing.assert_allclose(held, types / (1 + gamma), atol=0.05)


# Wrong parameters


@pytest.mark.slow
def test_desired_play_does_not_follow_a_misjudged_parameter():
    def utility(_, actions, *, cost):
        lead, follow = actions["leader"], actions["follower"]
        return {"leader": -((lead - cost) ** 2), "follower": -((follow - (lead + cost) / 2) ** 2)}

    role = pb.Role(1, types=ONE_TYPE, actions=UNIT, strategy=lambda own, *, cost: own + cost)
    game = pb.Game(
        world=lambda: {"leader": jnp.zeros(1), "follower": jnp.zeros(1)},
        mechanism=lambda actions: actions,
        utility=utility,
        utility_bounds=(-1, 0),
        roles={"leader": role, "follower": role},
        params={"cost": 0.2},
    )
    margin = pb.performance_margin(
        game,
        agents.distorted_prior({"cost": 0.6}),
        lambda _, actions: actions["follower"][0],
        threshold=0,
        bounds=(0, 1),
    )
    for cost in (0.2, 0.1):
        found = pb.margin_curve(margin.with_params(cost=cost), 1.0, draws=100).margin_mean.item()
        assert found == pytest.approx((cost + 0.6) / 2, abs=1e-4)


@pytest.mark.slow
def test_a_bidder_meets_the_reserve_that_she_believes_in():
    game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2))
    values, bids = played(game, agents.distorted_prior({"reserve": 0.4}), 1.0)
    np.testing.assert_allclose(bids[(values > 0.5) & (values < 0.7)], 0.41, atol=0.011)


@pytest.mark.slow
def test_a_value_past_the_end_of_her_own_prior_still_responds_to_it():
    values, bids = played(sealed_bids(), agents.distorted_prior({"top": 0.5}), 1.0)
    np.testing.assert_allclose(bids[values > 0.7], 0.25, atol=0.015)


@pytest.mark.slow
def test_an_error_in_the_believed_game_says_so():
    with pytest.raises(pb.ModelError, match=r"outside its declared space.*believes.*'top'"):
        sample_actions(sealed_bids(), agents.distorted_prior({"top": 2.0}), 1.0, draws=10, seed=0)


@pytest.mark.slow
def test_a_table_for_each_level_counts_against_refining():
    game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2))
    solved = Solved(game, agents.distorted_prior({"reserve": 0.4}))
    assert solved.policies.can_be_refined
    for gamma in np.linspace(0.01, 1, 16):
        solved(gamma)
    assert not solved.policies.can_be_refined


@pytest.mark.slow
@pytest.mark.parametrize("chance", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("agent", ["level_k", "logit_response"])
def test_a_rare_prize_is_counted_or_widens_the_bracket(chance, agent):
    def utility(_, buys):
        wins = numpyro.sample("luck", dist.Uniform().expand([2])) < chance
        return buys * (wins * 0.3 / chance - 0.1)

    lottery = pb.Game(
        world=lambda: jnp.zeros(2),
        mechanism=lambda buys: buys,
        utility=utility,
        utility_bounds=(-0.1, 0.3 / chance),
        types=pb.Finite([0.0]),
        actions=pb.Finite([0, 1]),
        strategy=lambda own: jnp.zeros((), int),
    )
    # A ticket is worth 0.2, so all thinkers buy one, and a logit agent with odds exp(0.2 / T).
    buyer = agents.level_k(1) if agent == "level_k" else agents.logit_response()
    margin = pb.performance_margin(
        lottery,
        agents.share(buyer, 1 if agent == "level_k" else 0.1),
        lambda _, buys: buys.mean(),
        at_most=0.4,
        bounds=(0, 1),
    )
    result = pb.robustness(margin, delta=1e-3)
    assert result.lower <= 0.4 * (1 if agent == "level_k" else 1 + np.exp(-1.8)) <= result.upper
    if chance == 1e-2:
        assert result.upper - result.lower < 0.03
    if chance == 1e-7:
        assert "too rare" in pb.summary(result)


@pytest.mark.slow
def test_a_bracket_covers_the_level_at_which_an_estimated_best_response_switches():
    def utility(own, joins):
        luck = numpyro.sample("luck", dist.Uniform().expand([3])).mean() > 0.5
        return jnp.where(joins, own * joins[::-1] + luck - 0.5, 0.37)

    game = pb.Game(
        world=lambda: numpyro.sample("type", dist.Bernoulli(0.5).expand([2])),
        mechanism=lambda joins: joins,
        utility=utility,
        utility_bounds=(-0.5, 1.5),
        types=pb.Finite([0, 1]),
        actions=pb.Finite([0, 1]),
    )
    sceptics = agents.distorted_prior("low")
    margin = pb.performance_margin(
        game, sceptics, lambda _, joins: joins.mean(), threshold=0.25, bounds=(0, 1)
    )
    for seed in range(2):
        result = pb.robustness(margin, seed=seed)
        # She joins while she expects the other to with a chance above 0.37.
        assert result.lower <= 1 - 0.37 / 0.5 <= result.upper <= result.lower + 0.05
