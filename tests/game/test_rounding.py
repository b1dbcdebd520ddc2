"""Types, actions and parameters mean the numbers that were written down."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb


def exact(margin, gamma):
    return margin.expectation().means(np.array([0]), np.array([[gamma]]))[0].ravel()


def matching_game(world, space):
    return pb.Game(
        world=world,
        mechanism=lambda actions: 1.0 * (actions == actions[::-1]),
        utility=lambda types, pay: pay,
        utility_bounds=(0, 1),
        types=space,
        actions=space,
        focal=[0],
    )


@settings(derandomize=True, deadline=None)
@given(st.integers(-500, 500), st.integers(1, 500), st.integers(2, 60))
def test_a_grid_holds_the_nearest_floats_to_its_decimals(start, length, grid):
    low, high = Fraction(start, 100), Fraction(start + length, 100)
    expected = [float(low + (high - low) * k / (grid - 1)) for k in range(grid)]
    assert pb.Interval(float(low), float(high), grid).values.tolist() == expected


@pytest.mark.slow
def test_a_computed_action_ties_with_the_listed_one():
    game = matching_game(lambda: jnp.array([0.3, 0.3]), pb.Finite([0.1, 0.3]))

    def detour(value, gamma):
        return value * (1 + 2e-7 * gamma)

    margin = pb.incentive_margin(game, detour)
    assert exact(margin, 1.0) == pytest.approx([1])
    assert pb.sample(margin, 1.0).margin.mean().item() == 1


def test_a_large_value_does_not_excuse_a_miss_among_small_ones():
    space = pb.Finite([0, 0.001, 10_000])
    assert not space.contains(0.005)
    assert space.contains(np.float32(10_000.001))


@pytest.mark.parametrize(
    "make", [lambda: pb.Finite([1e7, 1e7 + 1]), lambda: pb.Interval(1e7, 1e7 + 1)]
)
def test_values_that_would_count_as_one_are_refused(make):
    with pytest.raises(pb.ModelError, match="count as one"):
        make()


def test_large_integers_stay_apart_when_the_world_gives_floats():
    def world():
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        return 1e7 + state * jnp.ones(2)

    game = matching_game(world, pb.Finite([10**7, 10**7 + 1]))
    assert exact(pb.incentive_margin(game, pb.agents.rational), 0.0) == pytest.approx([1, 1])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_small_integers_do_not_wrap_around(dtype):
    params = {"cost": pd.Series([20, 120], dtype=dtype)}
    margin = pb.model_margin(
        lambda gamma, *, cost: 2 * (cost[0] - cost[1]), bounds=(-300, 300), params=params
    )
    assert exact(margin, 0.0) == pytest.approx([-200])


def test_decimal_points_tie_as_they_do_on_paper():
    def model(gamma):
        # Candidates 0 and 2 get 0.3 + 0, and the other two get 0.2 + 0.1.
        ballots = jnp.array([[0, 1, 3, 2], [2, 3, 1, 0]])
        election = pb.mechanisms.scoring_rule(ballots, points=np.array([0.3, 0.2, 0.1, 0]))
        return election.winner == jnp.arange(4)

    assert exact(pb.model_margin(model, bounds=(-1, 1)), 0.0) == pytest.approx([0.25] * 4)
