import functools

import jax
import numpy as np
import pandas as pd
import pytest

import probmech as pb
from tests.margins.games import agreement


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: pb.Finite([]), "at least one"),
        (lambda: pb.Finite([1, 1]), "twice"),
        (lambda: pb.Finite(["low", "high"]), "labels="),
        (lambda: pb.Finite([0, np.nan]), "finite"),
        (lambda: pb.Finite([[0], [1, 2]]), "one length"),
        (lambda: pb.Finite(3), "list"),
        (lambda: pb.Finite([0, 1], labels=["a", "a"]), "distinct"),
        (lambda: pb.Interval(1, 0), "low < high"),
        (lambda: pb.Interval(0, np.inf), "finite"),
        (lambda: pb.Interval(0, 1, grid=1), "at least 2"),
        (lambda: pb.Rankings(0), "at least 1"),
        (lambda: pb.Rankings(12).values, "too many"),
        (lambda: agreement(types=[0, 1]), "pb.Finite"),
        (lambda: agreement(world=None), "function"),
        (lambda: agreement(utility_bounds=(1, 0)), "low < high"),
        (lambda: agreement(params={"prior": "high"}), "number"),
        (lambda: agreement(params={"gamma": 0.1}), "cannot name"),
    ],
)
def test_bad_declarations(declare, cause):
    with pytest.raises(pb.ModelError, match=cause):
        declare()


@pytest.mark.parametrize(
    "values", [range(3), (0, 1, 2), np.arange(3), pd.Series([0, 1, 2], [7, 8, 9])]
)
def test_finite_takes_ordinary_collections(values):
    assert pb.Finite(values).values.tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "outsider"),
    [
        (pb.Finite([0, 1, 2]), 0.5),
        (pb.Finite([0.3, -7.0, 0.1]), 0.2),
        (pb.Finite([[0, 1], [1, 0]]), [1, 1]),
        (pb.Rankings(4), [0, 1, 1, 3]),
        (pb.Interval(0.1, 0.7, grid=7), 0.71),
    ],
)
def test_a_space_finds_its_members(space, outsider):
    assert jax.vmap(space.index)(space.values).tolist() == list(range(space.size))
    assert jax.vmap(space.contains)(space.values).all()
    assert not space.contains(np.array(outsider))


def test_a_game_is_frozen_and_copies_its_parameters():
    weights = np.ones(2)
    game = agreement(params={"prior": 0.3, "weights": weights})
    weights[0] = 5
    assert game.params["weights"].tolist() == [1, 1]
    with pytest.raises(AttributeError):
        game.world = None
    assert "world=signals" in repr(game)


def test_keywords_are_filled_by_name_unless_bound():
    def agent(own, *, prior, index, game, spare=9):
        return prior, index, game.strategy(own), spare

    game = agreement(strategy=lambda own, *, index, prior: own + index + prior)
    assert game.call(agent, 10, index=1) == (0.3, 1, 11.3, 9)
    assert game.call(functools.partial(agent, prior=0.8), 10, index=1)[0] == 0.8
