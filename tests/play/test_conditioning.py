"""The compiler conditions on the focal type, which setting it would not do."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.stats import norm

import probmech as pb
from tests.margins.games import (
    agreement,
    agreement_margins,
    assert_mean,
    auction,
    auction_utility,
    bad_mouther,
    exact,
    signals,
    underbidder,
)


def transformed(*, prior):
    return 1 - (1 - signals(prior=prior))


def one_by_one(*, prior):
    state = numpyro.sample("state", dist.Bernoulli(1 - prior))
    law = dist.Bernoulli(jnp.where(state, 0.8, 0.2))
    return jnp.stack([numpyro.sample(f"signal{i}", law) for i in range(2)])


def as_one_event(*, prior):
    state = numpyro.sample("state", dist.Bernoulli(1 - prior))
    return numpyro.sample(
        "signal", dist.Bernoulli(jnp.where(state, 0.8, 0.2)).expand([2]).to_event(1)
    )


def continuous_state(*, prior):
    state = numpyro.sample("u", dist.Uniform()) > prior
    return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, 0.8, 0.2)), sample_shape=(2,))


def posterior_world(index, own, *, prior):
    odds = (1 - prior) / prior * jnp.where(own, 4, 1 / 4)
    return signals(prior=1 / (1 + odds)).at[index].set(own)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"world": transformed},
        {"world": one_by_one},
        {"world": as_one_event},
        {"world": continuous_state},
        {"given": posterior_world},
        {"given": pb.independent},  # a false claim, which finite types do not need
        {"types": pb.Finite([0.0, 1.0]), "utility_bounds": ([0, -1], [1, 2])},
    ],
    ids=["site", "function", "stacked", "event", "continuous", "given", "false claim", "floats"],
)
def test_every_way_of_declaring_a_world_obeys_bayes(changes):
    margin = pb.incentive_margin(agreement(**changes), bad_mouther)
    expected = np.tile(agreement_margins(0.25), 2)
    assert_mean(margin, 0.25, expected)
    assert margin.small == (changes.get("world") is not continuous_state)
    if margin.small:
        np.testing.assert_allclose(exact(margin, 0.25), expected, atol=1e-14)


def test_independent_types_are_pinned_without_weights():
    margin = pb.incentive_margin(auction(), underbidder, epsilon=0.01)
    value, bid = (np.array(margin.constraints.parts[k], float) for k in ("type", "deviation"))
    expected = auction_utility(value, 2 * value / 3, 0.4) - auction_utility(value, bid, 0.4) + 0.01
    assert not margin.weighted
    assert_mean(margin, 0.4, expected)
    assert_mean(margin, 0.4, expected, block=64)


def guessing(world, types):
    """Each agent is paid for guessing `truth`: its loss is the squared error."""
    return pb.Game(
        world=world,
        mechanism=lambda reports: reports,
        utility=lambda _, reports, *, truth: -jnp.minimum((reports - truth) ** 2, 100),
        utility_bounds=(-100, 0),
        types=types,
        actions=types,
        focal=[0],
    )


def test_sites_drawn_from_the_types_follow_the_pinned_type():
    def world():
        own = numpyro.sample("value", dist.Uniform().expand([2]))
        numpyro.sample("truth", dist.Normal(own.mean(), 0.1))
        return own

    game = guessing(world, pb.Interval(0, 1, grid=2))
    margin = pb.incentive_margin(game, pb.agents.rational, deviations=[0.5], epsilon=0.01)
    own = np.array([0.0, 1.0])
    centre = (own + 0.5) / 2
    assert_mean(margin, 0.0, (0.5 - centre) ** 2 - (own - centre) ** 2 + 0.01)


def common_value():
    truth = numpyro.sample("truth", dist.Normal())
    return numpyro.sample("signal", dist.Normal(truth).expand([2]))


def jointly_normal():
    numpyro.deterministic("truth", 0.0)
    return numpyro.sample("signal", dist.MultivariateNormal(jnp.zeros(2), jnp.eye(2) + 1))


@pytest.mark.parametrize("world", [common_value, jointly_normal])
def test_correlated_continuous_types_need_given(world):
    with pytest.raises(pb.ModelError, match="given="):
        pb.incentive_margin(guessing(world, pb.Interval(-9, 9)), pb.agents.rational, epsilon=0.1)


def test_a_visibly_false_claim_of_independence_is_refused():
    game = guessing(common_value, pb.Interval(-9, 9)).replace(given=pb.independent)
    with pytest.raises(pb.ModelError, match="depend on.*truth"):
        pb.incentive_margin(game, pb.agents.rational, epsilon=0.1)


def test_given_supplies_the_conditional_world():
    def given(index, own):
        truth = numpyro.sample("truth", dist.Normal(own / 2, 0.5**0.5))
        return numpyro.sample("signal", dist.Normal(truth).expand([2])).at[index].set(own)

    game = guessing(common_value, pb.Interval(-12, 12)).replace(given=given)
    margin = pb.incentive_margin(game, pb.agents.rational, types=[2.0], deviations=[1.0])
    assert norm.sf(9 / 0.5**0.5) < 1e-30  # the clip plays no part
    assert_mean(margin, 0.0, -1.0)


@pytest.mark.slow
def test_given_must_return_the_given_type():
    game = agreement(given=lambda index, own, *, prior: signals(prior=prior))
    with pytest.raises(pb.ModelError, match="given type"):
        exact(pb.incentive_margin(game, bad_mouther), 0.1)


def test_independent_serves_a_world_that_transforms_its_sites():
    def world():
        return 1 - numpyro.sample("u", dist.Uniform().expand([3]))

    options = {"epsilon": 0.01, "types": [1.0], "deviations": [0.6]}
    with pytest.raises(pb.ModelError, match="pb.independent"):
        pb.incentive_margin(auction(world=world), underbidder, **options)
    margin = pb.incentive_margin(auction(world=world, given=pb.independent), underbidder, **options)
    assert_mean(margin, 0.4, auction_utility(1, 2 / 3, 0.4) - auction_utility(1, 0.6, 0.4) + 0.01)


@pytest.mark.slow
def test_ex_ante_averages_over_the_type():
    flip = {"flip": lambda signal: 1 - signal, "stay": lambda signal: signal}
    margin = pb.incentive_margin(agreement(), bad_mouther, deviations=flip, ex_ante=True, focal=0)
    expected = agreement_margins(0.2) @ [0.38, 0.62]
    assert margin.constraints.labels == ("agent 0, type any -> flip",)
    assert exact(margin, 0.2) == pytest.approx([expected])
    assert_mean(margin, 0.2, expected)


@pytest.mark.slow
def test_a_population_sees_the_conditioned_type():
    """The others copy the focal agent's signal, so the truth always agrees."""
    copycats = pb.Population(lambda signals, gamma: jnp.full(2, signals[0]))
    margin = pb.incentive_margin(agreement(), copycats, focal=0)
    assert exact(margin, 0.5) == pytest.approx([1, 1])
    assert_mean(margin, 0.5, 1.0)


def test_independent_is_refused_where_it_would_leave_a_site_stale():
    def world():
        return 1 - numpyro.sample("u", dist.Uniform().expand([3]))

    game = auction(world=world, given=pb.independent, utility=lambda _, outcome, *, u: u)
    with pytest.raises(pb.ModelError, match="'u', which is tied to the types"):
        pb.incentive_margin(game, underbidder, epsilon=0.01)


@pytest.mark.parametrize("combine", [lambda u: jnp.sort(u[:3]), lambda u: (u[:3] + u[3]) / 2])
def test_independent_is_refused_where_draws_contradict_it(combine):
    def world():
        return combine(numpyro.sample("u", dist.Uniform().expand([4])))

    with pytest.raises(pb.ModelError, match="agents 0 and 1 are correlated"):
        pb.incentive_margin(auction(world=world, given=pb.independent), underbidder, epsilon=0.01)
