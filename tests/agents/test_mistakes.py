import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import probmech as pb
from probmech import agents
from tests.mechanisms.running import assert_mean, batched, repeated


def reporting(space, **fields):
    return pb.Game(
        world=lambda: np.zeros(2, int), mechanism=lambda x: x, types=space, actions=space, **fields
    )


UNEVEN = reporting(pb.Finite([0, 1, 4]))
STAY, SPREAD = np.eye(3), np.full((3, 3), 1 / 3)
TO_LOW, TO_HIGH = STAY[[0, 0, 0]], STAY[[2, 2, 2]]


def towards(table, share):
    return (1 - share) * STAY + share * table


def mistaken(gamma):
    odds = gamma ** abs(np.subtract.outer(range(3), range(3)))
    return odds / odds.sum(1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (agents.trembling, towards(SPREAD, 0.4)),
        (agents.trembling_to(dist.Bernoulli(0.25)), towards(np.array([0.75, 0.25, 0]), 0.4)),
        (agents.constant("high"), towards(TO_HIGH, 0.4)),
        (agents.biased("high"), [[0, 0.8, 0.2], [0, 0.6, 0.4], [0, 0, 1]]),
        (agents.misperception, mistaken(0.4)),
        (agents.share(agents.misperception, 0.5), towards(mistaken(0.5), 0.4)),
        (agents.rescale(agents.trembling, lambda gamma: gamma**2), towards(SPREAD, 0.16)),
        (
            agents.mixture([agents.constant(0), agents.trembling], [1, 3]),
            towards(TO_LOW / 4 + 3 * SPREAD / 4, 0.4),
        ),
        (
            agents.compose(agents.constant(4), agents.trembling, agents.misperception),
            mistaken(0.4) @ towards(TO_HIGH, 0.4) @ towards(SPREAD, 0.4),
        ),
    ],
)
def test_choice_probabilities(agent, expected):
    np.testing.assert_allclose(pb.action_probs(UNEVEN, agent, 0.4), expected, atol=1e-12)


@pytest.mark.slow
def test_a_strategic_agent_is_solved_at_the_level_that_its_wrapper_gives():
    game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    logit = agents.rescale(agents.logit_response(), 0.5)
    truthful = 1 / (1 + np.exp(-0.36 * 4))
    found = pb.action_probs(game, agents.compose(logit, agents.trembling), 0.4)
    assert found[0, 0] == pytest.approx(0.6 * truthful + 0.2)


def test_misperceived_numbers_stay_near_and_end_uniform():
    game = reporting(pb.Interval(2, 4))
    seen = batched(lambda gamma: agents.misperception(2.2, gamma, game=game))
    near, anywhere = seen(np.full(4000, 0.25)), seen(np.ones(4000))
    assert 2 <= near.min() < near.max() <= 2.7
    assert_mean(near < 2.3, 0.6)  # the part below 2 is folded back
    assert stats.kstest(anywhere, stats.uniform(2, 2).cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("items", [3, 5])
def test_misperceived_rankings_follow_mallows(items):
    game, own = reporting(pb.Rankings(items)), [2, 0, 1, 4, 3][:items]
    rankings = game.types.values
    swaps = [
        sum(own.index(a) > own.index(b) for a, b in itertools.combinations(ranking, 2))
        for ranking in rankings
    ]
    odds = 0.6 ** np.array(swaps)
    seen = repeated(lambda: agents.misperception(np.array(own), 0.6, game=game), 30_000)
    counts = (seen[:, None] == rankings).all(-1).sum(0)
    assert stats.chisquare(counts, 30_000 * odds / odds.sum()).pvalue > 1e-3


BLEND = batched(
    lambda start, end, gamma: agents.biased(lambda _: end)(
        start, gamma, game=reporting(pb.Rankings(6))
    )
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.permutations(range(6)), st.permutations(range(6)), st.integers(0, 12))
def test_a_biased_ranking_orders_items_by_their_blended_places(start, end, twelfths):
    (ranking,) = BLEND([start], [end], [twelfths / 12])
    blended = (12 - twelfths) * np.argsort(start) + twelfths * np.argsort(end)
    assert sorted(ranking) == list(range(6))
    assert (np.diff(blended[ranking]) >= 0).all()


@pytest.mark.slow
def test_a_shared_shock_strikes_everyone_at_once():
    game = UNEVEN.replace(world=lambda: jnp.full(3, 4))

    def all_low(types, actions):
        return (actions == 0).all()

    def robustness(agent):
        margin = pb.performance_margin(
            game, agent, lambda *play: 1 - all_low(*play), threshold=7 / 8, bounds=(0, 1)
        )
        return float(pb.robustness(margin).upper)

    shock = agents.shared_shock(agents.constant("low"))
    assert robustness(agents.constant("low")) == pytest.approx(1 / 2)
    assert robustness(agents.rescale(shock, 0.5)) == pytest.approx(1 / 4)


@pytest.mark.slow
def test_a_bidding_ring_lowers_revenue_to_its_closed_form():
    game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    margin = pb.performance_margin(
        game, agents.bidding_ring([1, 2]), pb.mechanisms.revenue, threshold=0, bounds=(0, 1)
    )
    # The ring bids max(v1, v2) against v0, and the lower of the two has mean 5/12.
    assert_mean(pb.sample(margin, 0.6, draws=20_000).margin.values.ravel(), 0.4 / 2 + 0.6 * 5 / 12)


RANKINGS = reporting(pb.Rankings(3))
BARE = reporting(None)


@pytest.mark.parametrize(
    ("agent", "game", "reason"),
    [
        (agents.trembling, BARE, "Give the game actions="),
        (agents.misperception, BARE, "Give the game types="),
        (agents.logit_response(), BARE, "declares its types and actions"),
        (agents.biased("high"), RANKINGS, "has no high end"),
        (agents.constant(1), RANKINGS, r"values of shape \(3,\)"),
        (agents.constant(2), UNEVEN, "not in Finite"),
        (agents.biased("up"), UNEVEN, '"low", "high"'),
        (agents.trembling_to(0.5), UNEVEN, "use pb.agents.constant"),
        (agents.mixture([agents.rational], [1, 2]), UNEVEN, "needs 1 weights"),
        (agents.compose(agents.trembling, lambda own, gamma: own), UNEVEN, "Put it first"),
        (agents.compose(agents.trembling, agents.level_k(1)), UNEVEN, "Put it first"),
    ],
)
def test_an_unsuitable_pair_says_why(agent, game, reason):
    own_type = 0 if game.types is None else game.types.values[0]
    with pytest.raises(pb.ModelError, match=reason):
        repeated(lambda: game.call(agent, own_type, 0.5, index=0), 1)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: agents.share(agents.bidding_ring([1])), "Population"),
        (lambda: agents.share(agents.trembling, 2), r"level must be a number in \[0, 1\]"),
        (lambda: agents.mixture([]), "one or more"),
        (lambda: agents.mixture([agents.trembling], [-1]), "at least 0"),
        (lambda: agents.coalition([1, 1], print), "distinct"),
        (lambda: agents.logit_response(scale=0), "scale"),
        (lambda: agents.level_k(1.5), "whole number"),
    ],
)
def test_bad_options_are_refused_at_once(mistake, reason):
    with pytest.raises(ValueError, match=reason):
        mistake()
