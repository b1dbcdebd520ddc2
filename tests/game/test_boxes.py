"""Intervals whose ends are rows."""

import jax.numpy as jnp
import numpy as np
import pytest

import probmech as pb
from tests.margins.games import assert_mean

A, BOX = pb.agents, pb.Interval([0, 0], [1, 2], grid=3)


def two_first_price_auctions():
    world = pb.worlds.PrivateValues(2, BOX)
    return pb.Game(
        world=world,
        mechanism=lambda bids: ((1 + jnp.sign(bids - bids[::-1])) / 2, bids),
        utility=lambda values, outcome: (outcome[0] * (values - outcome[1])).sum(1),
        utility_bounds=(-3, 3),
        types=BOX,
        actions=BOX,
        strategy=lambda values: values / 2,
        symmetric=True,
    )


def test_a_box_lists_its_grid_and_finds_each_point():
    assert [int(BOX.index(point + 0.01)) for point in BOX.values] == list(range(9))
    assert BOX.contains(np.array([1, 2]))
    assert not BOX.contains(np.array([2, 1]))
    assert pb.Interval(0, [1, 1, 1]).size == 125
    with pytest.raises(pb.ModelError, match="lists of one length"):
        pb.Interval([0, 0], [1, 1, 1])


@pytest.mark.slow
def test_gains_add_up_over_the_items():
    margin = pb.incentive_margin(
        two_first_price_auctions(), A.trembling, types=[[1, 2]], deviations=[[0.25, 0.5]]
    )
    assert margin.constraints.labels == ("agent 0, type (1, 2) -> (0.25, 0.5)",)
    one_item = 0.5 * (0.6 + 0.4 * 0.5) - 0.75 * (0.6 * 0.5 + 0.4 * 0.25)
    assert_mean(margin, 0.4, [3 * one_item])


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [A.misperception, A.biased("high"), A.constant([0, 1]), A.bad_mouther, A.biased_worker],
)
def test_the_agents_of_intervals_work_in_a_box(agent):
    checked = pb.check_agent(agent, two_first_price_auctions(), [0.5, 1], draws=200)
    assert checked.passed
    assert checked.departs[1] > 0.3
