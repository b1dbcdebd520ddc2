"""Every way to write the same observations reads alike."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.inference.collapse import Observed, collapse
from probmech.inference.observations import read
from tests.inference.raters import BINARY

CODES = [[0, 1], [1, -1], [1, 0]]
NUMBERS = np.array([[0, 1], [1, np.nan], [1, 0]])
LONG = pd.DataFrame(
    {
        "task": ["x", "x", "y", "z", "z"],
        "who": ["bo", "al", "al", "al", "bo"],
        "label": ["good", "bad", "good", "good", "bad"],
        "type": [1, None, 1, 1, 0],
    }
)
COLUMNS = {"round": "task", "agent": "who", "action": "label"}


def read_pairs(actions, types=None, columns=None, space=BINARY):
    return read(actions, types, columns, (space, space), (2, *space.shape))


@pytest.mark.parametrize(
    "actions",
    [
        NUMBERS,
        [[False, True], [1, None], np.array([1, 0])],
        [["bad", "good"], ["good", np.nan], [1, "bad"]],
        np.ma.masked_less(CODES, 0),
        pd.DataFrame(NUMBERS).astype("Int64"),
        pd.DataFrame({"a": ["bad", "good", "good"], "b": ["good", None, "bad"]}, dtype="category"),
        xr.DataArray(NUMBERS.T, dims=("agent", "round")),
        pd.DataFrame({"round": [5, 5, 6, 7, 7], "action": [0, 1, 1, 1, 0]}),
        pd.DataFrame(
            {"round": [5, 5, 6, 7, 7], "agent": [1, 0, 0, 0, 1], "action": [1, 0, 1, 1, 0]}
        ),
    ],
)
def test_forms_of_actions(actions):
    assert read_pairs(actions).actions.codes.tolist() == CODES


def test_a_long_table_keeps_its_labels_and_types():
    seen = read_pairs(LONG, columns=COLUMNS)
    assert seen.actions.codes.tolist() == CODES
    assert seen.types.codes.tolist() == [[-1, 1], [1, -1], [1, 0]]
    assert (list(seen.rounds), list(seen.agents)) == (["x", "y", "z"], ["al", "bo"])


def test_two_tables_are_matched_by_their_labels():
    table = pd.DataFrame(NUMBERS, ["x", "y", "z"], ["al", "bo"])
    assert read_pairs(table, table.iloc[::-1, ::-1]).types.codes.tolist() == CODES


def test_rows_as_values_and_empty_rounds():
    orders = [[[0, 1], [1, 0]], [None, [np.nan, np.nan]], [(1, 0), None]]
    seen = read_pairs(orders, space=pb.Rankings(2))
    assert (seen.actions.codes.tolist(), list(seen.rounds)) == ([[0, 1], [1, -1]], [0, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 1],), "entry for each of the world's 2"),
        (([[0, 1], [1]],), r"width \[1, 2\]"),
        (([],), "got 0 row"),
        (([[0, 2]],), "entry 2.0, which is not in"),
        (([["bad", "God"]],), "'God'"),
        (([[None, None]],), "Every action is missing"),
        (([[0, 1]], [[0, 1], [0, 1]]), "types has shape"),
        (([[0, 1.5]], None, None, pb.Interval(0, 1)), "1.5, which is outside"),
        ((LONG,), "pass columns="),
        ((LONG, None, {"action": "label"}), "no column 'round'"),
        ((LONG, None, COLUMNS | {"agent": "task"}), "names 3 agent"),
        ((LONG.assign(task="x"), None, COLUMNS), "Round x lists an agent twice"),
        ((LONG.assign(task="x"), None, COLUMNS | {"agent": None}), "more than the world's 2"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(*arguments)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(1, 4), st.booleans(), st.booleans())
def test_collapsing_keeps_every_rounds_sum(seed, rounds, agents, alike, by_round):
    def term(agent, own_type, action):
        return np.sin(agent * (not alike) + 5 * own_type + 29 * action)

    types, actions = np.random.default_rng(seed).integers(-1, 3, (2, rounds, agents))
    actions[0, 0] = 0
    observed = (Observed(codes, np.arange(3)) for codes in (types, actions))
    found, pattern = collapse(*observed, alike=alike, by_round=by_round)
    terms = np.concatenate([term(*cells[1:]) for cells in found[:2] if cells])
    dense = found.counts is not None
    sums = found.counts @ terms if dense else np.append(terms, 0)[found.members].sum(1)
    expected = np.where((types >= 0) | (actions >= 0), term(np.arange(agents), types, actions), 0)
    np.testing.assert_allclose(sums[pattern], expected.sum(1), atol=1e-12)
    assert sums @ found.repeats == pytest.approx(expected.sum())
