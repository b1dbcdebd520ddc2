"""Many brackets as a table: a sweep, or any Dataset with `lower` and `upper`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core import text
from probmech.core.provenance import record
from probmech.report.shared.reading import Row, notes_of, rows_of, selected
from probmech.report.shared.wording import ADVICE, advice, assumption, method_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What a solver records. Any other variable is the study's own, and gets a column.
_STANDARD = {
    *("lower", "upper", "status", "stopped", "lower_if_tied", "slack", "error", "seed", "method"),
    *("guaranteed", "delta", "width", "gamma_max", "resolution", "draws", "rounds"),
    *("constraint_count", "tied_count", "search_draws", "widening"),
}
_MAX_ERRORS = 3


def summary(result: xr.Dataset, *, rows: int | None = 100) -> str:
    dims = result["lower"].dims
    cells = list(rows_of(result, dims))
    over = " × ".join(f"{text.label(dim)} ({result.sizes[dim]:,})" for dim in dims)
    title = f"Robustness at {text.plural(len(cells), 'point')}{': ' if over else ''}{over}."
    return "\n".join([title, table(cells, rows), "", text.fields(remarks(result, cells))]).rstrip()


def plot(result: xr.Dataset, **options: Any) -> Figure:
    from probmech.report.sweep_plot import draw

    return draw(result, **options)


def table(cells: Sequence[tuple[Row, Row]], rows: int | None) -> str:
    """One row a bracket. Columns with nothing to say are left out."""
    lines = [[*place.items(), *_columns(found).items()] for place, found in cells]
    if not lines:
        return ""
    used = [at for at in range(len(lines[0])) if any(text.label(line[at][1]) for line in lines)]
    body = [[text.shorten(line[at][1]) for at in used] for line in lines]
    return text.table([lines[0][at][0] for at in used], body, rows)


def _columns(found: Row) -> Row:
    stopped = found.get("stopped")
    solved = not np.isnan(found["lower"])
    tied = found.get("lower_if_tied", 0) > found["lower"] and "slack" in found
    reason = f" ({stopped})" if solved and advice(found) else ""
    return {
        "R is in": text.bracket(found["lower"], found["upper"]) if solved else "-",
        "status": f"{found.get('status', '')}{reason}",
        "lower if tied": text.if_tied(found["lower_if_tied"], found["slack"]) if tied else "",
        "breaks first": found.get("binding", ""),
        **{
            name: value
            for name, value in found.items()
            if name not in _STANDARD and not str(name).startswith("binding")
        },
    }


def remarks(
    result: xr.Dataset, cells: Sequence[tuple[Row, Row]], confidence: str = ""
) -> list[tuple[str, str]]:
    """What a reader must know about a table of brackets, as entries for `text.fields`."""
    found = [row for _, row in cells]
    solved = [row for row in found if not np.isnan(row["lower"])]
    statuses = Counter(str(row["status"]) for row in found if row.get("status"))
    wide = Counter(str(row["stopped"]) for row in solved if advice(row))
    resume = "Run it again with store= to keep finished points and resume."
    return [
        ("At", selected(result)),
        ("Status", ", ".join(f"{n:,} {name}" for name, n in statuses.most_common())),
        *(("Errors", error) for error in _errors(cells)),
        ("Confidence", confidence or _confidence(result, solved)),
        *(
            ("What to do", f"{why} ({text.plural(n, 'point')}): {ADVICE[why]}")
            for why, n in wide.items()
        ),
        ("What to do", f"The run was interrupted. {resume}" if statuses["not_run"] else ""),
        ("Method", _method(solved, record(result).get("seed"))),
        ("Assumes", _assumption(solved)),
        *notes_of(result),
    ]


def _errors(cells: Sequence[tuple[Row, Row]]) -> list[str]:
    failed = [(place, row) for place, row in cells if row.get("status") == "error"]
    lines = [
        f"{text.shorten(text.setting(place))}: {text.label(' '.join(row.get('error', '').split()))}"
        for place, row in failed[:_MAX_ERRORS]
    ]
    hidden = len(failed) - len(lines)
    return lines + [f"The variable `error` has {hidden:,} more."] * (hidden > 0)


def _confidence(result: xr.Dataset, solved: Sequence[Row]) -> str:
    """From each point's own error rate, so that it stays true of selections and concatenations."""
    if not solved:
        return ""
    if not all(row.get("guaranteed", 1) for row in solved):
        return "Some of these come from a method that gives no guarantee."
    options = record(result).get("options") or {}
    deltas = np.array([row.get("delta", options.get("delta", np.nan)) for row in solved], float)
    if np.isnan(deltas).any():
        return "Not recorded in this Dataset."
    if not deltas.any():
        return "Every bracket is exact."
    each = f"Each bracket contains its R with {text.percent(1 - deltas.max())} confidence"
    if np.count_nonzero(deltas) == 1:
        return f"{each}."
    if deltas.sum() <= 0.5:
        return f"{each}, and all do so together with {text.percent(1 - deltas.sum())}."
    return f"{each}. That is for each point, not for all together; simultaneous=True gives that."


def _method(solved: Sequence[Row], seed: Any) -> str:
    methods = sorted({str(row["method"]) for row in solved if "method" in row})
    draws = int(np.nansum([row.get("draws", 0) for row in solved]))
    parts = [method_names(methods)] if methods else []
    if draws:
        parts.append(text.plural(draws, "draw") + ("" if seed is None else f", seed {seed}"))
    return "; ".join(parts) + "." if parts else ""


def _assumption(solved: Sequence[Row]) -> str:
    spacings = [r["resolution"] for r in solved if "resolution" in r and r.get("guaranteed", 1)]
    # The coarsest grid speaks for all, and one point without a grid adds its own assumption.
    kinds = {np.isnan(spacing): spacing for spacing in np.sort(spacings)}
    return " ".join(assumption(spacing) for spacing in kinds.values())
