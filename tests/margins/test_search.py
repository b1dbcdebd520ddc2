"""`pb.robustness` looks between the types, the actions and the levels of any grid."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech import agents
from probmech.margins.search import moves
from probmech.tables.terrain import Terrain
from tests.agents.views import first_price

GRID = np.linspace(0, 1, 33)


def declaring(utility, top=200, **more):
    world = pb.worlds.PrivateValues(2, pb.Interval(0, top))
    declared = {"types": world.types, "actions": world.types, "utility_bounds": (-top, 5)}
    return pb.Game(
        world=world, mechanism=lambda declared: declared, utility=utility, **declared | more
    )


def contains(result, truth, width=0.0101):
    return result.lower <= truth <= result.upper <= result.lower + width


@pytest.mark.slow
def test_a_region_that_a_threshold_makes_narrow():
    game = declaring(lambda income, said: 0.05 * (said <= 31.7) - abs(income - said), top=2000)
    result = pb.robustness(pb.incentive_margin(game, agents.trembling, epsilon=0.02, focal=0))
    assert result.status == "fails_at_zero"
    assert 31.7 < float(result.binding_type) < 31.73


@pytest.mark.slow
def test_a_strategy_that_switches_a_little_too_late():
    game = declaring(
        lambda value, buys: buys * jnp.clip(value - 77.7, -1, 1),
        actions=pb.Finite([0, 1]),
        strategy=lambda value: 1 * (value > 77.73),
    )
    result = pb.robustness(pb.incentive_margin(game, agents.trembling, epsilon=0.02, focal=0))
    assert result.status == "fails_at_zero"


@pytest.mark.slow
def test_bids_that_lie_in_a_corner_of_their_space():
    game = first_price(2, pb.Interval(950, 1000))
    margin = pb.incentive_margin(game, agents.biased(950.0), epsilon=1.0)
    result = pb.robustness(margin, delta=1e-3)
    assert contains(result, 0.04)  # the highest value gains 25 gamma
    assert "no failure was found below" in pb.summary(result).splitlines()[0]
    assert pb.sweep(margin, {"epsilon": [2.0]}).upper < 0.09


@pytest.mark.slow
def test_listed_types_and_deviations_are_not_searched():
    margin = pb.incentive_margin(
        first_price(), agents.constant(0.0), epsilon=0.05, types=[1], deviations=[0.25]
    )
    assert pb.robustness(margin, width=0.1).search_draws == 0


@pytest.mark.slow
def test_an_exact_solve_does_not_claim_more_than_its_search():
    game = pb.Game(
        world=lambda: jnp.zeros(2),
        mechanism=lambda quantities: quantities * (1 - quantities.sum()),
        utility=lambda _, profits: profits,
        utility_bounds=(-2, 1),
        types=pb.Finite([0.0]),
        actions=pb.Interval(0, 1),
        strategy=lambda _: 1 / 3,
    )
    # The best reply gains a quarter of the square of the rival's excess, 2 gamma / 3.
    result = pb.robustness(pb.incentive_margin(game, agents.biased("high"), epsilon=0.001))
    assert result.method == "exact"
    assert contains(result, 3 * np.sqrt(0.001), width=0.002)


@pytest.mark.slow
def test_a_box_is_searched():
    box = pb.Interval([0, 0], [1, 2])
    game = pb.Game(
        world=lambda: numpyro.sample("wish", box.uniform().expand([2])),
        mechanism=lambda said: said.mean(0),
        utility=lambda wishes, chosen: -((wishes - chosen) ** 2).sum(1),
        utility_bounds=(-5, 0),
        types=box,
        actions=box,
        strategy=lambda wish: jnp.clip(2 * wish - jnp.array([0.5, 1]), box.low, box.high),
        symmetric=True,
    )
    # The rival's mean falls short by gamma (1/2, 1), and a reply gains a quarter of its square.
    result = pb.robustness(
        pb.incentive_margin(game, agents.constant("low"), epsilon=0.02), delta=1e-3, width=0.02
    )
    assert contains(result, np.sqrt(0.02 * 16 / 5), width=0.03)


def levels_for(game, agent):
    margin = pb.performance_margin(
        game, agent, lambda types, said: said.mean(), threshold=0, bounds=(-1e4, 1e4)
    )
    return margin.levels(GRID)


def test_levels_gather_where_behaviour_changes():
    def hasty(value, gamma):
        return jnp.where(numpyro.sample("errs", dist.Bernoulli(gamma / (gamma + 1e-4))), 0, value)

    game = declaring(lambda income, said: 0 * said)
    assert (levels_for(game, agents.trembling) == GRID).all()
    errs = np.divide(found := levels_for(game, hasty), found + 1e-4)
    assert set(GRID) < set(found)
    assert np.diff(errs).max() < 0.1


def test_a_crowd_gets_levels_near_the_ends():
    crowd = pb.Game(
        world=lambda: jnp.ones(400), mechanism=lambda said: said, actions=pb.Finite([0, 1])
    )
    found = levels_for(crowd, agents.constant(0))
    assert max(found[1], 1 - found[-2]) < 1 / 400


@pytest.mark.slow
def test_a_failure_that_ends_before_the_first_even_level():
    game = first_price(3, pb.Interval(0, 0.1))
    result = pb.robustness(
        pb.incentive_margin(game, agents.logit_response(), epsilon=0.001), delta=1e-3
    )
    assert contains(result, 0.00266, width=0.03)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    st.sampled_from(
        [pb.Rankings(5), pb.Interval(-3e-4, 7e-4), pb.Interval([0, 5], [1, 9]),
         pb.Finite([[0, 3], [1, 1], [5, 2]]), pb.Finite([7, 1, 4])]
    ),
    st.integers(0, 2**32),
)  # fmt: skip
def test_moves_stay_in_the_space(space, seed):
    rng, terrain = np.random.default_rng(seed), Terrain(space, moves.few_members(space, 4))
    first, old, new = (moves.anywhere(terrain, rng, 2) for _ in range(3))
    for member in [*moves.nearby(terrain, rng, first, 1), *moves.carried(terrain, first, old, new)]:
        assert space.contains(member)
