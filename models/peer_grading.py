"""Would paying peer graders for agreement work, and against how many who give the lowest score?

    probmech run models/peer_grading.py --set path=joint_distributions.json

A JSON file is a list with an entry for each question: a square matrix with the joint distribution
(or the counts) of two graders' scores, lowest score first, or a pair `[name, matrix]`, as in
Shnayder's summary of edX courses. Counts whose last row and column are sums of the others need
totals=true, which drops those, or totals=false.

A CSV file has a row for each grade, with the columns submission and score, and optionally question
and grader. Each grade is paired with a random other one of its submission. Bad-mouthers give
lowest=, or by default the lowest score that occurs in the question.

Without a path, the study runs on four made-up questions.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import probmech as pb
from probmech import plotting
from probmech.inference.data.csv_files import read_csv
from probmech.inference.data.entries import encode, identify, spelling

MAX_SCORES = 30
MADE_UP = [
    ["made up: graders mostly agree", [[40, 10], [10, 40]]],
    ["made up: nearly everyone passes", [[2, 8], [8, 82]]],
    ["made up: three clear grades", [[20, 5, 1], [5, 25, 6], [1, 6, 31]]],
    ["made up: a rare middle grade", [[20, 5, 2], [5, 4, 9], [2, 9, 44]]],
]


def is_named(entry):
    """Whether this is `[name, matrix]`. The second row of a bare matrix holds no lists."""
    pair = isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], list)
    return pair and any(isinstance(row, list) for row in entry[1])


def ends_in_totals(matrix):
    """Whether the last row and column are sums of the others, as a cross-tab's are."""
    try:
        table = np.array(matrix, float)
    except TypeError, ValueError:
        return False
    if table.ndim != 2 or min(table.shape) < 3 or np.isclose(table.sum(), 1, rtol=0.02):
        return False
    sums = table[:-1].sum(0) - table[-1], table[:, :-1].sum(1) - table[:, -1]
    rounding = 0 if (table % 1 == 0).all() else 0.01 * table[-1, -1]
    return abs(np.concatenate(sums)).max() <= rounding


def question(position, entry, source, totals=None):
    """The name and the world of one entry."""
    name, matrix = entry if is_named(entry) else ("", entry)
    name = "/".join(map(str, name)) if isinstance(name, list) else str(name)
    where = f"{source}, entry {position} (counting from 0{name and ', named ' + name})"
    if totals is None and ends_in_totals(matrix):
        raise ValueError(
            f"{where}: its last row and column are the sums of the others. If they are totals, "
            "set totals=true to drop them; if they are a score, set totals=false."
        )
    if totals and not ends_in_totals(matrix):
        raise ValueError(f"{where}: totals=true, but its last row and column are not totals.")
    try:
        return name, pb.worlds.JointSignals(np.array(matrix)[:-1, :-1] if totals else matrix)
    except pb.ModelError as error:
        raise ValueError(f"{where}: {error} An entry is a matrix, or [name, matrix].") from None


def read_grades(path):
    """A table with a row for each grade, indexed by line, whose names are spelt in one way."""
    table = read_csv(path, ["submission", "score"]).rename(columns=spelling)
    keys = [key for key in ("question", "submission", "grader") if key in table]
    if (table.columns.duplicated() & table.columns.isin([*keys, "score"])).any():
        raise ValueError(f"{path} has two columns of one name among {[*table]}. Remove one.")
    cells = table["score"].to_numpy()
    scores = encode("score", cells, lambda row: f"{path}, line {table.index[row]}", None, {}, ())
    grades = pd.DataFrame({"question": "", "score": scores.decoded()}, table.index)
    for key in keys:
        codes, names, _ = identify(table[key].to_numpy())
        if (blank := scores.seen & (codes < 0)).any():
            line = table.index[blank.argmax()]
            raise ValueError(f"{path}, line {line}, has no {key}. Fill it in, or drop a total.")
        grades[key] = names[codes]
    grades = grades[scores.seen]
    if "grader" in keys and (again := grades.duplicated(keys)).any():
        raise ValueError(f"{path}, line {again.idxmax()}, repeats a grader's grade. Drop one.")
    return grades


def joint_of(name, grades, lowest):
    """The distribution of a grade and of another of the same submission, lowest score first."""
    scale = np.union1d(grades["score"], [] if lowest is None else [lowest])
    if scale[0] < (scale[0] if lowest is None else lowest) or len(scale) > MAX_SCORES:
        raise ValueError(
            f"Question {name!r} has {len(scale)} scores from {scale[0]:g} to {scale[-1]:g}. There "
            f"may be at most {MAX_SCORES}, and none below lowest=. Round them, or correct them."
        )
    counts = pd.crosstab(grades["submission"], grades["score"]).reindex(columns=scale, fill_value=0)
    counts = counts[counts.sum(axis=1) > 1].to_numpy(float)
    if not len(counts):
        raise ValueError(f"No submission to question {name!r} has two grades, so none can agree.")
    shares = counts / (counts.sum(1, keepdims=True) - 1)
    pairs = np.maximum(counts.T @ shares - np.diag(shares.sum(0)), 0).round(9)
    return np.pad(pairs / pairs.sum(), (0, int(len(scale) == 1)))  # there must be a score to prefer


def read_questions(path, totals=None, lowest=None):
    """The name and the world of each question in a file."""
    if Path(path).suffix.lower() in (".csv", ".tsv", ".txt"):
        questions = read_grades(path).groupby("question", sort=False)
        if not len(questions):
            raise ValueError(f"{path} holds no grades.")
        return [(k, pb.worlds.JointSignals(joint_of(k, own, lowest))) for k, own in questions]
    try:
        entries = json.loads(Path(path).expanduser().read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}. Name a file of grades *.csv.") from None
    if not isinstance(entries, list) or not entries:
        raise ValueError(f"{path} must hold a list of matrices, or of [name, matrix] pairs.")
    return [question(position, entry, path, totals) for position, entry in enumerate(entries)]


def solve_alike(worlds, executor):
    """Solve `{position: world}`. They have one number of scores, and so share a compilation."""
    game = pb.mechanisms.output_agreement_game(next(iter(worlds.values())))
    margin = pb.incentive_margin(game, pb.agents.bad_mouther)
    joints = {position: world.params["joint"] for position, world in worlds.items()}
    return pb.sweep(margin, {"joint": joints}, method="exact", executor=executor)


def study(path=None, totals=None, lowest=None, executor=None):
    if path is None:
        questions = [question(i, entry, "MADE_UP") for i, entry in enumerate(MADE_UP)]
    else:
        questions = read_questions(str(path), totals, lowest)
    names, worlds = zip(*questions, strict=True)
    scores = [world.types.size for world in worlds]
    parts = [
        solve_alike({i: w for i, w in enumerate(worlds) if w.types.size == size}, executor)
        for size in sorted(set(scores))
    ]
    result = xr.concat(parts, "joint").rename(joint="question").sortby("question")
    result = result.assign_coords(name=("question", list(names)), scores=("question", scores))
    return result.assign_attrs(source="made-up questions" if path is None else str(path))


def summary(result):
    working = result.lower.values[result.status.isin(["crossed", "holds"])]
    failing = int((result.status == "fails_at_zero").sum())
    lines = [
        f"Output agreement against bad-mouthers, by enumeration: {result.attrs['source']}",
        f"  {failing:,} of {plotting.plural(result.sizes['question'], 'question')} fail with no "
        "bad-mouthers at all.",
    ]
    if len(working):
        lines.append(
            f"  The other {len(working):,} have a median R of {np.median(working):.4f} "
            f"(from {working.min():.4f} to {working.max():.4f})."
        )
    if unsolved := result.sizes["question"] - failing - len(working):
        lines.append(f"  {unsolved:,} were not solved: see `status` and `error` in the result.")
    columns = [result[key].values for key in ("question", "name", "scores", "status", "lower")]
    rows = [(*row, f"{r:.6f}") for *row, r in zip(*columns, strict=True)]
    table = plotting.table(["question", "name", "scores", "status", "R"], rows, most=10)
    return "\n".join([*lines, "", table])


def plot(result):
    figure, ax = plotting.canvas()
    for index, (label, group) in enumerate([("all", result), *result.groupby("scores")][:6]):
        levels = np.sort(group.lower.values[group.status.isin(["crossed", "holds"])])
        share = 100 * np.arange(len(levels), -1, -1) / group.sizes["question"]
        label = f"{label} ({group.sizes['question']:,})"
        ax.step([0, *levels], share, where="post", color=plotting.colour(index), label=label)
    ax.set(xlabel="share γ of graders who give the lowest score", xlim=(0, None), ylim=(0, None))
    ax.set(ylabel="questions on which honesty still pays (%)")
    ax.set_title(plotting.escape(f"Output agreement: {Path(result.attrs['source']).name}", 70))
    plotting.legend(ax, title="scores (questions)")
    return figure
