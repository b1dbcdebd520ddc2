import numpy as np
import pandas as pd
import pytest

import probmech as pb
from tests.tables.oracle import assert_brackets, means

A, M = pb.agents, pb.mechanisms


@pytest.mark.slow
def test_three_players_with_unequal_actions_against_numpy():
    payoffs = np.random.default_rng(0).normal(size=(3, 2, 3, 4))
    desired = [np.eye(2)[1], np.array([0.25, 0, 0.75]), np.eye(4)[0]]
    game = M.matrix_game(*payoffs, desired=[1, [0.25, 0, 0.75], 0], names=["z", "y", "x"])
    first, _, third = (0.7 * own + 0.3 / len(own) for own in desired)
    utilities = np.einsum("abc,a,c->b", payoffs[1], first, third)
    margin = pb.incentive_margin(game, A.trembling, focal="y")
    np.testing.assert_allclose(
        means(margin, 0.3)[0], desired[1] @ utilities - utilities, atol=1e-14
    )


@pytest.mark.slow
def test_a_mixed_equilibrium_holds_while_it_is_played():
    game = M.matrix_game(
        [[320, 40], [40, 80]], [[40, 80], [80, 40]], desired=[[0.5, 0.5], [0.125, 0.875]]
    )
    assert pb.robustness(pb.incentive_margin(game, A.rational)).status == "holds"
    assert_brackets(pb.robustness(pb.incentive_margin(game, A.trembling)), 0)


@pytest.mark.slow
def test_tables_name_the_actions():
    row = pd.DataFrame([[4, 0], [3, 2]], ["stag", "hare"], ["stag", "hare"])
    game = M.matrix_game(row, row.T, desired=["stag", "stag"], names=["Ann", "Bo"])
    result = pb.robustness(pb.incentive_margin(game, {"Ann": A.worst_case}))
    assert_brackets(result, 1 / 3)
    assert result.binding == "Bo, type 0 -> hare"
    with pytest.raises(pb.ModelError, match="same order"):
        M.matrix_game(row, row.iloc[::-1], desired=[0, 0])


@pytest.mark.parametrize(
    ("payoffs", "desired", "words"),
    [
        ([np.ones((2, 3)), np.ones((3, 2))], [0, 0], "not transposed"),
        ([np.ones((2, 2))], [0], "one axis for each"),
        ([[[1, np.nan]], [[1, 1]]], [0, 0], r"player 0's at \[0, 1\]"),
        (np.ones((2, 2, 2)), [0], "each of 2 players"),
        (np.ones((2, 2, 2)), [0, 2], "from 0 to 1"),
        (np.ones((2, 2, 2)), [0, [0.5, 0.6]], "add up to 1"),
    ],
)
def test_bad_input_is_refused(payoffs, desired, words):
    with pytest.raises(pb.ModelError, match=words):
        M.matrix_game(*payoffs, desired=desired)


def test_a_number_that_is_a_name_is_never_taken_for_a_position():
    row = pd.DataFrame([[4, 0], [3, 2]], [1, 10], [1, 10])
    game = M.matrix_game(row, row.T, desired=["1", 10])
    assert [int(own.strategy(0)) for own in game.role_games] == [0, 1]
    with pytest.raises(pb.ModelError, match="both a position and the name"):
        M.matrix_game(row, row.T, desired=[1, 1])
