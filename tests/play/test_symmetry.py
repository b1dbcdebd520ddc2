"""A declared symmetry is checked before one agent stands for all."""

import contextlib

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import auction, underbidder


def checked(game, agent=underbidder):
    return set(pb.incentive_margin(game, agent, epsilon=0.01).constraints.parts["agent"])


def symmetric(**changes):
    return auction(symmetric=True, focal=None, **changes)


def by_lottery(bids):
    tickets = pb.mechanisms.lottery(len(bids))
    return 1.0 * (tickets == jnp.where(bids == bids.max(), tickets, -1).max()), bids


def ten_values():
    return numpyro.sample("value", dist.Beta(2.0, 3.0).expand([10]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{}, {"mechanism": by_lottery}, {"mechanism": by_lottery, "world": ten_values}]
)
def test_one_agent_stands_for_all(changes):
    assert checked(symmetric(**changes)) == {"0"}


@pytest.mark.parametrize(
    "changes",
    [
        {"mechanism": lambda bids: (1.0 * (jnp.arange(3) == bids.argmax()), bids)},
        {"world": lambda: numpyro.sample("v", dist.Uniform(0, jnp.array([1, 1, 0.7])))},
        {"utility": lambda v, o: o[0] * (v - o[1]) * jnp.array([1, 1, 0.9999])},
    ],
)
def test_a_false_symmetry_is_refused(changes):
    with pytest.raises(pb.ModelError, match="declared symmetric, but"):
        checked(symmetric(**changes))


def test_a_symmetry_that_is_neither_confirmed_nor_refuted_spares_nothing():
    def world():
        return numpyro.sample("v", dist.Uniform(0, jnp.array([1, 1, 0.9999])))

    assert checked(symmetric(world=world)) == {"0", "1", "2"}


def test_an_agent_that_reads_its_index_spares_nothing():
    assert checked(symmetric(), lambda v, g, *, index: v * (1 - g * index / 3)) == {"0", "1", "2"}


@pytest.mark.slow
def test_it_is_checked_again_at_other_parameters():
    def utility(values, outcome, *, bonus):
        return outcome[0] * (values - outcome[1]) / (1 + bonus * jnp.arange(3))

    margin = pb.incentive_margin(
        symmetric(utility=utility, params={"bonus": 0.0}), underbidder, epsilon=0.01
    )
    with pytest.raises(pb.ModelError, match="declared symmetric"):
        pb.robustness(margin.with_params(bonus=0.5))


def test_replacing_a_function_drops_what_was_said_of_the_old_one():
    game = auction(symmetric=True)
    assert game.replace(utility_bounds=(-2, 2)).focal == [0]
    other = game.replace(mechanism=by_lottery)
    assert (other.focal, other.symmetric) == (None, False)


def test_a_new_world_brings_its_parameters():
    worlds = pb.worlds.HiddenState(prior=0.3), pb.worlds.HiddenState(prior=[0.2, 0.3, 0.5])
    game = pb.mechanisms.output_agreement_game(worlds[0]).replace(world=worlds[1])
    assert (game.params["prior"].tolist(), game.actions.size) == ([0.2, 0.3, 0.5], 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("odds", "sizes"), [([1e-6, 1e-6, 2e-6], 1), ([0.8, 0.8, 0.799999], 1), (1e-7, [1, 1, 0.5])]
)
def test_a_rare_or_slight_difference_is_never_passed_over(odds, sizes):
    def world():
        lucky = numpyro.sample("lucky", dist.Bernoulli(jnp.array(odds)).expand([3]))
        return lucky * jnp.array(sizes, float)

    game = symmetric(world=world, types=pb.Finite([0, 0.5, 1]))
    with contextlib.suppress(pb.ModelError):
        assert checked(game) == {"0", "1", "2"}
