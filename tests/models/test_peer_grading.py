"""The study of peer grades: its reader, its answers and its order."""

import json

import numpy as np
import pytest

import probmech as pb
from tests.models.references import load_study

STUDY = load_study("peer_grading")

# If honesty pays at first, R is the least (m - c) / (1 + m - c) over scores t > 0, where m is the
# chance that a peer matches t and c that it gives the lowest score.
AGREEING = [[40, 10], [10, 40]]  # m - c = 0.6
GENEROUS = [[2, 8], [8, 82]]
TIED = [[0.1, 0.1], [0.1, 0.7]]  # score 0 is exactly indifferent at first; m - c = 0.75
UNUSED_MIDDLE = [[3, 0, 1], [0, 0, 0], [1, 0, 2]]  # m - c = 1/3
ALWAYS_LOWEST = [[7, 0], [0, 0]]
UNLIKE_GRADERS = [[5, 2], [1, 4]]  # m - c = 0.6 for one and 1/3 for the other


def write(folder, content, encoding="utf-8", name="grades.json"):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return path


@pytest.mark.slow
def test_questions_are_solved_and_kept_in_the_files_order(tmp_path):
    entries = [[[4, 0, 2], AGREEING], ["$a/b$ é", UNUSED_MIDDLE], GENEROUS, TIED]
    result = STUDY.study(write(tmp_path, [*entries, ALWAYS_LOWEST, UNLIKE_GRADERS]))
    for end in (result.lower, result.upper):
        np.testing.assert_allclose(end, [3 / 8, 1 / 4, 0, 3 / 7, 1, 1 / 4], atol=1e-8)
    assert result.status.values[[0, 2, 4]].tolist() == ["crossed", "fails_at_zero", "holds"]
    assert result.name.values[:3].tolist() == ["4/0/2", "$a/b$ é", ""]
    pb.save(result, tmp_path / "grades.nc")
    loaded = pb.load(tmp_path / "grades.nc")
    assert "1 of 6 questions fail" in STUDY.summary(loaded)
    assert STUDY.plot(loaded).axes[0].lines[0].get_ydata()[0] == pytest.approx(500 / 6)


@pytest.mark.slow
def test_the_default_questions_say_that_they_are_made_up():
    assert "made-up questions" in STUDY.summary(STUDY.study())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    [(_, world)] = STUDY.read_questions(write(tmp_path, [AGREEING], encoding))
    assert world.params["joint"].tolist() == [[0.4, 0.1], [0.1, 0.4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0.4,0.1\n0.1,0.4", "grades.json is not JSON.*line 1"),
        ([], "must hold a list"),
        ({"essay": AGREEING}, "must hold a list"),
        (AGREEING, r"entry 0 .*square matrix"),
        ([AGREEING, ["essay", [[1, -1], [1, 1]]]], r"entry 1 .*named essay.*-1.0 at \[0, 1\]"),
        ([AGREEING, AGREEING, [[1, 2], [3]]], "entry 2 .*rows of one length"),
        ([[[0, 1, 2], [[0.8, 0.2], [0.3, 0.7]]]], "entry 0 .*named 0/1/2.*sums to 2"),
        ([None], "entry 0"),
        ([[[40, 10, 50], [10, 40, 50], [50, 50, 100]]], "entry 0 .*totals=true"),
        ([{"matrix": AGREEING}], "entry 0"),
    ],
)
def test_bad_files_are_refused_and_the_entry_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        STUDY.study(write(tmp_path, content))


def test_totals_are_dropped_or_kept_on_request(tmp_path):
    path = write(tmp_path, [[[40, 10, 50], [10, 40, 50], [50, 50, 100]]])
    [(_, dropped)], [(_, kept)] = (STUDY.read_questions(path, totals) for totals in (True, False))
    assert dropped.params["joint"].tolist() == [[0.4, 0.1], [0.1, 0.4]]
    assert kept.types.size == 3


GRADES = """Question;Submission;Grader;Score
essay;a;al;10
essay;a;bo;2
Essay;A ;cy;10
essay;b;al;2
essay;b;bo;2
essay;c;al;10
quiz;a;al;1
quiz;a;bo;1
quiz;a;cy;
"""


def test_raw_grades_are_paired_within_each_submission(tmp_path):
    path = write(tmp_path, GRADES, name="grades.csv")
    found = {name: world.params["joint"] for name, world in STUDY.read_questions(path)}
    np.testing.assert_allclose(found["essay"], np.array([[2, 1], [1, 1]]) / 5)
    assert found["quiz"].tolist() == [[1, 0], [0, 0]]
    assert STUDY.read_questions(path, lowest=0)[1][1].params["joint"].tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("quiz;a;AL;0", "line 11, repeats a grader"),
        ("Total;;;38", "line 11, has no submission"),
        ("quiz;b;al;good", "line 11, the score 'good' is not a number"),
        ("poem;a;al;1", "question 'poem' has two grades"),
    ],
)
def test_bad_grades_are_named(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        STUDY.read_questions(write(tmp_path, GRADES + row, name="grades.csv"))
