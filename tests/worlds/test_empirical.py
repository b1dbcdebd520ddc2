"""Worlds that resample, and the equilibria that follow them."""

import itertools

import cloudpickle
import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import probmech as pb
from probmech import mechanisms as m
from probmech.game.short_rankings import ShortRankings
from probmech.worlds import Empirical, PrivateValues

DRAWS = 40_000
SMOOTH = np.sqrt((np.arange(2000) + 0.5) / 2000)  # its distribution function is v**2


def draw(function, *args, **keywords):
    def one(key, *own):
        return numpyro.handlers.seed(function, key)(*own, **keywords)

    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), DRAWS)
        return np.asarray(jax.jit(jax.vmap(one))(keys, *args))


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 40])
def test_values_are_drawn_from_the_sample_with_their_weights(size):
    sample, weights = np.arange(size) ** 2 / 7, np.arange(1, size + 1)
    values, counts = np.unique(draw(Empirical(sample[::-1], 2, weights[::-1])), return_counts=True)
    np.testing.assert_array_equal(values, sample)
    assert stats.chisquare(counts, 2 * DRAWS * weights / weights.sum()).pvalue > 1e-3


@pytest.mark.slow
def test_a_few_values_are_enumerated():
    game = m.second_price_game(Empirical(pd.Series([1, 2, 2, 5]), n=2))
    margin = pb.performance_margin(game, pb.agents.biased(1), m.revenue, threshold=0, bounds=(0, 5))
    mean = margin.expectation().means(np.zeros(1, int), np.zeros((1, 1)))[0].item()
    assert mean == pytest.approx(np.mean([*map(min, itertools.product([1, 2, 2, 5], repeat=2))]))


def test_every_grid_type_of_a_large_sample_is_checked():
    game = m.second_price_game(Empirical(SMOOTH, n=2))
    margin = pb.incentive_margin(game, pb.agents.trembling, epsilon=0.01)
    assert len(set(margin.constraints.parts["type"])) == game.types.size


def test_a_large_sample_has_the_bids_of_its_distribution():
    world = Empirical(SMOOTH, n=2)
    assert m.first_price_game(world).strategy(0.9) == pytest.approx(0.6, abs=1e-3)
    assert m.all_pay_game(world).strategy(0.9) == pytest.approx(0.6 * 0.81, abs=1e-3)
    assert m.gsp_game(world, [1, 0.25]).strategy(0.8) == pytest.approx(0.6, abs=1e-3)


def worth_of_bids(kind, value, own, rivals, reserve):
    """Against two rivals who each bid as the sample `rivals` does; ties count half."""
    below = sum(np.searchsorted(rivals, own, side) for side in ("left", "right")) / 2 / len(rivals)
    if kind == "first_price":
        return (own >= reserve) * (value - own) * below**2
    if kind == "all_pay":
        return value * below**2 - own
    paid_at = np.r_[0, np.cumsum(rivals)] / len(rivals)
    ranks = np.arange(len(rivals) + 1) / len(rivals)
    highest_paid = np.r_[0, np.cumsum(rivals * np.diff(ranks**2))]
    first = value * below**2 - np.interp(below, ranks, highest_paid)
    return first + 0.2 * 2 * (1 - below) * (value * below - np.interp(below, ranks, paid_at))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sample", "reserve"),
    [
        ("first_price", [1, 2, 2, 5], 0),
        ("first_price", [1, 2, 3, 3, 5], 2),
        ("first_price", 5 * SMOOTH[::40] ** 3, 1),
        ("all_pay", [1, 2, 2, 5], 0),
        ("gsp", 5 * SMOOTH, 0),
    ],
)
def test_no_value_gains_by_another_bid(kind, sample, reserve):
    world, options = Empirical(sample, n=3), {"reserve": reserve} if reserve else {}
    game = getattr(m, f"{kind}_game")(world, *[[1, 0.2]] * (kind == "gsp"), **options)
    values = np.resize(sample, DRAWS) * 1.0
    bids = draw(game.strategy, values, **options)
    rivals = np.sort(bids)
    for value in np.unique(values)[:: len(sample) // 10 + 1]:
        played = worth_of_bids(kind, value, bids[values == value], rivals, reserve).mean()
        best = worth_of_bids(kind, value, np.linspace(0, 5, 1001), rivals, reserve).max()
        # An estimated rank is off by up to 2 / sqrt(DRAWS), and enters twice.
        assert best - played < 4 * value / DRAWS**0.5 + 0.005


@pytest.mark.parametrize(
    "build",
    [
        m.first_price_game,
        m.all_pay_game,
        m.second_price_game,
        lambda world: m.gsp_game(world, [1, 0.25]),
    ],
)
def test_a_replaced_world_brings_its_own_equilibrium_spaces_and_bounds(build):
    world = PrivateValues(4, pb.Interval(0, 10))
    old = cloudpickle.loads(cloudpickle.dumps(build(PrivateValues(2))))
    game, fresh = old.replace(params=old.params).replace(world=world), build(world)
    assert game.strategy(8.0) == fresh.strategy(8.0)
    assert (game.types.high, game.actions.high) == (10, 10)
    assert game.utility_bounds == fresh.utility_bounds
    assert game.replace(world=old.world).strategy(0.8) == old.strategy(0.8)


def test_what_the_user_set_stays_and_an_unknown_world_needs_a_strategy():
    game, bids = m.first_price_game(PrivateValues(2)), pb.Interval(0, 3)
    other = game.replace(strategy=abs, actions=bids).replace(world=PrivateValues(5))
    assert (other.strategy, other.actions) == (abs, bids)
    with pytest.raises(pb.ModelError, match="Pass strategy= as well"):
        game.replace(world=lambda: np.ones(2))
    assert game.replace(world=lambda: np.ones(2), strategy=abs).strategy is abs


@pytest.mark.parametrize(
    ("sample", "items"),
    [
        ([[2, 0], [1], [2, 0]], None),
        (np.array([[2, 0, -1], [1, -1, -1], [2, 0, -1]]), None),
        (pd.DataFrame([[3, 1], [2, np.nan], [3, 1]]), [1, 2, 3]),
        (pd.Series([("c", "a"), ("b",), ("c", "a")]), ["a", "b", "c"]),
    ],
)
def test_forms_of_short_rankings(sample, items):
    world = Empirical(sample, n=2, items=items)
    assert world.atoms.tolist() == [[1, -1, -1], [2, 0, -1]]
    np.testing.assert_allclose(world.probabilities, [1 / 3, 2 / 3])


@pytest.mark.slow
def test_an_election_among_resampled_ballots():
    game = m.voting_game(Empirical([[0, 1, 2], [2, 1, 0]], n=3, weights=[3, 1]), m.plurality)
    margin = pb.performance_margin(
        game, pb.agents.trembling, lambda _, won: won.winner == 0, threshold=0, bounds=(0, 1)
    )
    mean = margin.expectation().means(np.zeros(1, int), np.zeros((1, 1)))[0].item()
    assert mean == pytest.approx(stats.binom.sf(1, 3, 0.75))
    assert len(set(pb.incentive_margin(game, pb.agents.trembling).constraints.parts["type"])) == 2


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(-2, 4), min_size=4, max_size=4))
def test_short_rankings_hold_and_find_what_they_list(row):
    space = ShortRankings(4)
    assert bool(space.contains(np.array(row))) == (row in space.values.tolist())
    assert jax.vmap(space.index)(np.array(space.values)).tolist() == list(range(space.size))


@pytest.mark.slow
def test_long_lists_are_drawn_uniformly():
    space = ShortRankings(9)
    lists = draw(lambda: numpyro.sample("list", space.uniform()))
    assert jax.vmap(space.contains)(lists).all()
    full = int((lists >= 0).all(1).sum())
    assert stats.binomtest(full, DRAWS, 362_880 / space.size).pvalue > 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], 2), "at least one entry"),
        (([1, np.nan], 2), "Entry 1 .* nan"),
        (([1, "two"], 2), "Entry 1 .*'two'"),
        (([1, 2], 2, [1]), "weights must be 2"),
        (([1, 2], 2, [1, -1]), "none negative"),
        (([[1, 2], [2, 1]], 2), "numbered from 0"),
        (([[0, 1], [1, 1]], 2), "Entry 1 .* each once"),
        (([[0, [1, 2]]], 2), "cannot hold ties"),
    ],
)
def test_bad_samples_are_named(arguments, message):
    with pytest.raises(pb.ModelError, match=message):
        Empirical(*arguments)
