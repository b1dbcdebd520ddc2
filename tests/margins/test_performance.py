"""Objectives against thresholds and rival mechanisms."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import agreement, assert_mean, bad_mouther, exact


def world(*, quality):
    return numpyro.sample("good", dist.Bernoulli(quality).expand([2]))


def counted(types, total):
    return total


GAME = pb.Game(
    world=world, mechanism=lambda r, *, fee: r.sum() - fee, params={"quality": 0.5, "fee": 0.0}
)


def margin_over(threshold, game=GAME):
    return pb.performance_margin(game, bad_mouther, counted, threshold=threshold, bounds=(-1, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (0.25, 0.8 - 0.25),
        (lambda *, quality: quality, 0.8 - 0.5),
        (pb.Baseline(GAME), 0.8 - 1),
        (pb.Baseline(GAME, gamma=0.5), 0.8 - 0.5),
        (pb.Baseline(GAME, gamma=None), 0.0),
        (pb.Baseline(GAME, lambda good, gamma: 1), 0.8 - 2),
        (pb.Baseline(GAME, objective=lambda types, total: types[0]), 0.8 - 0.5),
        (pb.Baseline(pb.Game(world=lambda: jnp.ones(3), mechanism=jnp.sum), gamma=None), 0.8 - 2.4),
    ],
)
def test_thresholds(threshold, expected):
    margin = margin_over(threshold)
    assert exact(margin, 0.2) == pytest.approx([expected])
    assert_mean(margin, 0.2, expected)


def test_a_rival_follows_shared_parameters_and_keeps_its_own():
    rival = GAME.replace(params={"quality": 0.5, "fee": 0.5})
    margin = margin_over(pb.Baseline(rival)).with_params(quality=1, fee=0.1)
    assert exact(margin, 0.2) == pytest.approx([(1.6 - 0.1) - (2 - 0.5)])


def test_the_rival_is_held_to_the_bounds_too():
    with pytest.raises(pb.ModelError, match="baseline's objective"):
        exact(margin_over(pb.Baseline(GAME, objective=lambda types, total: 9.0)), 0.2)


def test_types_may_be_a_dict():
    def two_traits():
        return {
            "value": numpyro.sample("v", dist.Uniform().expand([2])),
            "budget": jnp.full(2, 0.5),
        }

    def capped(own, gamma):
        return jnp.minimum(own["value"], own["budget"])

    game = pb.Game(world=two_traits, mechanism=jnp.sum)
    assert_mean(pb.performance_margin(game, capped, counted, threshold=0, bounds=(0, 1)), 0, 0.75)


@pytest.mark.slow
def test_both_kinds_of_margin_give_the_smaller_robustness():
    game = agreement()
    incentive = pb.incentive_margin(game, bad_mouther)
    reported = pb.performance_margin(
        game.replace(mechanism=jnp.mean), bad_mouther, counted, threshold=0.5, bounds=(0, 1)
    )
    assert pb.robustness(incentive, reported).upper == pytest.approx(1 - 0.5 / 0.62, abs=1e-6)


@pytest.mark.parametrize("threshold", [float("nan"), "half", [0.1, 0.2], None])
def test_bad_thresholds(threshold):
    with pytest.raises(pb.ModelError, match="threshold"):
        margin_over(threshold)


def test_an_objective_must_be_a_scalar():
    with pytest.raises(pb.ModelError, match="scalar"):
        pb.performance_margin(GAME, bad_mouther, lambda t, _: t, threshold=0, bounds=(0, 1))


def test_one_games_parameter_never_overrides_the_others_default():
    free = pb.Game(
        world=world, mechanism=lambda r, *, fee=0.0: r.sum() - fee, params={"quality": 0.5}
    )
    costly = GAME.replace(params={"quality": 0.5, "fee": 0.5})
    assert exact(margin_over(pb.Baseline(free), costly), 0.0) == pytest.approx([-0.5])
    assert exact(margin_over(pb.Baseline(costly), free), 0.0) == pytest.approx([0.5])
