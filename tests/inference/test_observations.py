"""Every way to write the same observations reads alike."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.inference.data.observations import read
from probmech.inference.data.resolution import resolution_of
from probmech.inference.likelihood.collapse import Cells, collapse
from probmech.inference.likelihood.world_density import outline
from tests.inference.raters import BINARY, raters

WORLD = outline(raters())
BITS, RATINGS = pb.Finite([0, 1]), pb.Finite(range(5), labels=list("12345"))
ROUNDS = [[0, 1], [1], [1, 0]]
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
PEOPLE = {"round": "task", "subject": "who", "action": "label"}
CSV = "task,who,label\nx,al,bad\nx,bo,good\ny,al,good\nz,al,good\nz,bo,bad\n"


def read_pairs(actions, types=None, columns=None, space=BINARY, labels=None):
    world = WORLD._replace(types=WORLD.types.update(shape=(2, *space.shape)))
    return read(actions, types, columns, labels, (space, space), world)


def by_round(seen, what="actions"):
    table = pd.DataFrame({"round": seen.rounds.codes, "seat": seen.seats.codes})
    table["code"] = getattr(seen, what).codes
    return table.sort_values("seat").groupby("round")["code"].agg(list).tolist()


@pytest.mark.parametrize(
    "actions",
    [
        NUMBERS,
        ROUNDS,
        [[False, True], [1, None], np.array([1, 0])],
        [["bad", "Good "], ["good", np.nan], [1, " BAD"]],
        np.ma.masked_less([[0, 1], [1, -1], [1, 0]], 0),
        pd.DataFrame(NUMBERS).astype("Int64"),
        pd.DataFrame({"a": ["bad", "good", "good"], "b": ["good", None, "bad"]}, dtype="category"),
        xr.DataArray(NUMBERS.T, dims=("agent", "round")),
        pd.DataFrame({"Round ": [5, 5, 6, 7, 7], "ACTION": [0, 1, 1, 1, 0]}),
        pd.DataFrame(
            {"round": [5, 5, 6, 7, 7], "agent": [1, 0, 0, 0, 1], "action": [1, 0, 1, 1, 0]}
        ),
    ],
)
def test_forms_of_actions(actions):
    assert by_round(read_pairs(actions)) == ROUNDS


def test_a_long_table_keeps_its_names_and_types():
    seen = read_pairs(LONG, columns=COLUMNS)
    assert (by_round(seen), by_round(seen, "types")) == (ROUNDS, [[-1, 1], [1], [1, 0]])
    assert (list(seen.rounds.names), list(seen.seats.names)) == (["x", "y", "z"], ["al", "bo"])


def test_two_tables_are_matched_by_their_labels():
    table = pd.DataFrame(NUMBERS, ["x", "y", "z"], ["al", "bo"])
    assert by_round(read_pairs(table, table.iloc[::-1, ::-1]), "types") == ROUNDS


def test_rows_as_values_and_empty_rounds():
    orders = [[[0, 1], [1, 0]], [None, [np.nan, np.nan]], [(1, 0), None]]
    seen = read_pairs(orders, space=pb.Rankings(2))
    assert (by_round(seen), list(seen.rounds.names)) == ([[0, 1], [1]], [0, 2])
    table, columns = (
        {"first": [1, 0], "second": [0, 1]},
        {"action": ["first", "second"], "round": None},
    )
    assert by_round(read_pairs(table, None, columns, pb.Rankings(2))) == [[1], [0]]


def test_rounds_keyed_by_several_columns_and_names_spelt_loosely():
    table = LONG.assign(task=[1, 1, 2, 1, 1], day=["Mon", "mon ", "Mon", "Tue", "Tue"])
    table["who"] = ["bo", "al", " AL", "Al", "Bo"]
    seen = read_pairs(table, columns=PEOPLE | {"round": ["day", "task"]})
    assert list(seen.rounds.names) == ["Mon/1", "Mon/2", "Tue/1"]
    assert seen.subjects.names[seen.subjects.codes].tolist() == ["bo", "al", "al", "al", "bo"]


@pytest.mark.parametrize(
    ("table", "columns", "rounds"),
    [
        ({"round": [1, 1, 2], "action": [0, 1, 1], "n": [2, 1, 3]}, {}, [[0, 0, 1], [1, 1, 1]]),
        (
            {"round": [1, 1, 2, 2], "action": [0, 0, 0, 1], "n": [2, 2, 1, 1]},
            {},
            [[0, 0], [0, 0], [0, 1]],
        ),
        (
            {"a": [0, 1, 1], "b": [1, 1, 0], "n": [2, 0, 1]},
            {"action": ["a", "b"]},
            [[0, 1], [0, 1], [1, 0]],
        ),
    ],
)
def test_counts_as_weights(table, columns, rounds):
    assert by_round(read_pairs(table, columns=columns | {"weight": "n"})) == rounds


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (["cat", "Dog"], ["dog", "cat"]),
        (["cat", "pup"], {"dog": 0, "pup": 0, "cat": 1}),
        (pd.Categorical(["cat", "dog"], ["dog", "cat"], ordered=True), None),
        (["TRUE", "no"], None),
        ([2, 1], [1, 2]),
    ],
)
def test_words_need_no_other_game(column, labels):
    table = pd.DataFrame({"round": 1, "action": column, "gold": column[0]})
    seen = read_pairs(table, None, {"state": "gold"}, BITS, labels)
    assert (by_round(seen), seen.sites["state"].decoded().tolist()) == ([[1, 0]], [1])


def test_numbers_that_are_labels_are_read_as_labels():
    assert by_round(read_pairs([[2, "2"], [1.0, " 5"]], space=RATINGS)) == [[1, 1], [0, 4]]
    assert by_round(read_pairs([[2, 0]], space=RATINGS, labels=range(5))) == [[2, 0]]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CSV, "utf-8-sig"),
        (CSV.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        ("Grades, spring\n\n" + CSV.replace(",", ";").replace("bo", "bö") + ";;\n", "cp1252"),
        (CSV.replace("y,", "Task , Who,label\ny,".lower().replace(" ", "")), "utf-8"),
        (CSV.replace("task,who", '"Task", WHO ') + "y,cy,NA\n", "utf-8"),
    ],
)
def test_csv_files(tmp_path, content, encoding):
    (path := tmp_path / "labels.csv").write_bytes(content.encode(encoding))
    seen = read_pairs(path, columns=PEOPLE)
    assert (by_round(seen), len(seen.subjects.names)) == (ROUNDS, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "Total,,3\n", "line 7, the action '3' is not in .* total"),
        (CSV + "w,al,0,5\n", "line 7, does not fit"),
        (CSV + ",al,bad\n", "line 7, the round is blank"),
        (CSV + "#REF!,al,bad\n", "line 7, the round is blank or marked as missing"),
        (CSV.translate(str.maketrans("xyz", "123")) + "Sum,al,1\n", "line 7, the round is 'Sum'"),
        (CSV + "x,AL,bad\n", "subject al twice, in line 2 and line 7"),
        (CSV.replace("label", "grade"), "no column 'label'.* line 1"),
        (CSV.replace("y,al", 'y,"al'), "row in line 4 is not CSV"),
        ("", "is empty"),
    ],
)
def test_bad_files_name_the_line(tmp_path, content, message):
    (path := tmp_path / "labels.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_pairs(path, columns=PEOPLE)


TALLY = {"round": [1, 1], "action": [0, 1], "n": [3, 3]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 1],), "a row for each round"),
        (([],), "got 0 entries"),
        (([[0, 1, 1], [1, 1, 0]],), "Transpose it"),
        (([[0, 2]],), "row 0, column 1, the action 2 is not in"),
        (([["bad", "God"]],), "'God' is not one of the labels"),
        (([["bad", "good"]], None, None, BITS), "Pass labels="),
        (([[0, 2]], None, None, RATINGS), "no number is read as a code"),
        (([[None, None]],), "Every action is missing"),
        (([[0, 1]], [[0, 1], [0, 1]]), "types has shape"),
        (([[0, 1.5]], None, None, pb.Interval(0, 1)), "1.5 is outside"),
        (([[0, "0,5"]], None, None, pb.Interval(0, 1)), "has a comma"),
        ((LONG,), "pass columns="),
        ((LONG, None, {"action": "label"}), "no column 'round'"),
        ((LONG, None, PEOPLE | {"gold": "type"}), r"sites \['state', 'signal'\]"),
        ((LONG, None, PEOPLE | {"state": "type", "type": None}), "Round z has two values of state"),
        ((LONG, None, COLUMNS | {"agent": "task"}), 'names 3 agent.*"subject"'),
        (
            (LONG.assign(task="x"), None, COLUMNS),
            "Round x lists the agent al twice, in row 1 and row 2",
        ),
        ((TALLY, None, {"weight": "n"}), "row 0 could count whole rounds, or participants"),
        ((TALLY | {"n": [0.5, 1]}, None, {"weight": "n"}), "row 0, the weight 0.5 is not a count"),
        ((TALLY | {"n": [1, 2], "agent": [0, 1]}, None, {"weight": "n"}), "different weights"),
        ((TALLY | {"weight": [1, 2]}, None, {}), "a column 'weight'. If it holds counts"),
        ((TALLY | {"n": [1, 10**9]}, None, {"weight": "n"}), "the limit is"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(*arguments)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([5, 1, 0.25, 0.1, 0.05, 0.001]), st.booleans())
def test_the_resolution_is_found(seed, step, single):
    recorded = np.random.default_rng(seed).integers(0, 100 / step, 200) * step
    recorded = recorded.astype(np.float32 if single else float).astype(float)
    assert resolution_of(recorded, 100) == pytest.approx(step)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 40))
def test_collapsing_keeps_every_rounds_sum(seed, size, subjects):
    def term(cells):
        return np.sin(cells.seat + 3 * cells.subject + 5 * cells.type + 29 * cells.action)

    rng = np.random.default_rng(seed)
    rounds = np.cumsum(np.r_[0, rng.random(size - 1) < 0.4]).astype(int)
    seat, subject = rng.integers(2, size=size), rng.integers(subjects, size=size)
    rows = Cells(0 * rounds, seat, subject, *rng.integers(-1, 2, (2, size)))
    found, pattern, pair = collapse(rounds, rows)
    terms = np.concatenate([term(cells) for cells in found[:2] if cells])
    sums = np.bincount(found.pairs.pattern, found.pairs.times * terms[found.pairs.cell])
    np.testing.assert_allclose(sums[pattern], np.bincount(rounds, term(rows)), atol=1e-12)
    np.testing.assert_allclose(terms[found.pairs.cell[pair]], term(rows))
    assert found.repeats.sum() == len(pattern)
    if found.counts is not None:
        np.testing.assert_allclose((found.counts @ terms)[pattern], sums[pattern], atol=1e-12)
