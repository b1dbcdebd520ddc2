"""Would paying peer graders for agreement work, and against how many who give the lowest score?

    probmech run models/peer_grading.py --set path=joint_distributions.json

The file is a JSON list with an entry for each question: a square matrix with the joint distribution
(or the counts) of two graders' scores, lowest score first, or a pair `[name, matrix]`, as in
Shnayder's summary of edX courses. Without a path, the study runs on four made-up questions.
"""

import json
from pathlib import Path

import numpy as np
import xarray as xr

import probmech as pb
from probmech.core import text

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


def question(position, entry, source):
    """The name and the world of one entry."""
    name, matrix = entry if is_named(entry) else ("", entry)
    name = "/".join(map(str, name)) if isinstance(name, list) else str(name)
    try:
        return name, pb.worlds.JointSignals(matrix)
    except pb.ModelError as error:
        where = f"{source}, entry {position} (counting from 0{name and ', named ' + name})"
        raise ValueError(f"{where}: {error} An entry is a matrix, or [name, matrix].") from None


def read_questions(path):
    """The name and the world of each question in a file."""
    try:
        entries = json.loads(Path(path).expanduser().read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}.") from None
    if not isinstance(entries, list) or not entries:
        raise ValueError(f"{path} must hold a list of matrices, or of [name, matrix] pairs.")
    return [question(position, entry, path) for position, entry in enumerate(entries)]


def solve_alike(worlds, executor):
    """Solve `{position: world}`. They have one number of scores, and so share a compilation."""
    game = pb.mechanisms.output_agreement_game(next(iter(worlds.values())))
    margin = pb.incentive_margin(game, pb.agents.bad_mouther)
    joints = {position: world.params["joint"] for position, world in worlds.items()}
    return pb.sweep(margin, {"joint": joints}, method="exact", executor=executor)


def study(path=None, executor=None):
    if path is None:
        questions = [question(i, entry, "MADE_UP") for i, entry in enumerate(MADE_UP)]
    else:
        questions = read_questions(str(path))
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
        f"  {failing:,} of {text.plural(result.sizes['question'], 'question')} fail with no "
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
    table = text.table(["question", "name", "scores", "status", "R"], rows, most=10)
    return "\n".join([*lines, "", table])


def plot(result):
    from probmech.report import style

    figure, ax = style.canvas()
    for index, (label, group) in enumerate([("all", result), *result.groupby("scores")][:6]):
        levels = np.sort(group.lower.values[group.status.isin(["crossed", "holds"])])
        share = 100 * np.arange(len(levels), -1, -1) / group.sizes["question"]
        label = f"{label} ({group.sizes['question']:,})"
        ax.step([0, *levels], share, where="post", color=style.PALETTE[index], label=label)
    ax.set(xlabel="share γ of graders who give the lowest score", xlim=(0, None), ylim=(0, None))
    ax.set(ylabel="questions on which honesty still pays (%)")
    ax.set_title(style.escape(f"Output agreement: {Path(result.attrs['source']).name}", 70))
    style.legend(ax, title="scores (questions)")
    return figure
