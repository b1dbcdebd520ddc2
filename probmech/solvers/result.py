"""The Dataset that every solver returns, with ``attrs["kind"] == "robustness"``.

Every variable below is always present. A missing number is NaN and a missing text is "".

Scalars
-------
lower, upper : float
    The bracket. It contains R with probability at least 1 - `delta`.
status : str
    What was shown. "crossed": a mean is negative at some level <= `upper`. "fails_at_zero": the
    bracket is [0, 0]. "holds": nothing fails on [0, `gamma_max`]; the bracket is [`gamma_max`, 1].
    "undecided": none of these, and `upper` is 1 (unless the method gives no guarantee).
stopped : str
    Why the run ended: "width", "tied", "budget", "interrupted", "conflict" (the evidence
    contradicts the assumption; only `upper` stands), "depth" (CABS ran all of its steps) or
    "approximation" (`widening` made the bracket wider than was asked).
lower_if_tied, slack : float
    `lower` if the tied constraints count as holding, and the largest shortfall of their means
    that is not ruled out. Without ties they are `lower` and 0. Show them together.
method : str
    "exact", "betting", "exact+betting", "cabs", "ucb1", "treed" or "grid".
guaranteed : int8
    0 for the last three methods, whose bracket is only the cell of their estimate.
delta, width, gamma_max : float
    As asked for. `delta` is 0 for "exact" and NaN without a guarantee.
resolution : float
    The grid spacing: a dip between two grid levels can be missed. NaN for "cabs", which assumes
    a single root instead. 0 under worst-case agents, whose means never rise.
draws, rounds : int
    Runs of the model (0 for "exact"), and calls of the sampler.
search_draws : int
    The runs that a search for deviations took, beside `draws`. If there are any, `lower` covers
    only the deviations that the search proposed.
widening : float
    How much of the bracket allows for strategic agents' estimated policies, and for a search.
constraint_count, tied_count : int
    How many constraints there are, and how many are tied. `constraint` may list fewer.
binding : str
    The label of the constraint that fails first; "" unless one was shown to fail.
binding_agent, binding_type, binding_deviation : str
    The parts of that label; "" unless it is an incentive constraint.
binding_level, binding_mean, binding_error : float
    A level at or past `upper` where it clearly fails, its mean there, and that mean's error.
binding_mean_at_zero, binding_error_at_zero : float
    The same at level 0.

Over (gamma, constraint)
------------------------
`gamma` lists the levels tried, ascending (for "exact", a coarse curve over the whole range and the
two ends of the bracket). `constraint` holds distinct labels, at most 32 of them: the binding one,
then tied ones, then those nearest to failing. Either can be empty.

margin_mean : float
    The mean of Q, conditional on the agent's type. NaN where it was not evaluated.
margin_error : float
    One standard error of that mean, or its rounding error if it is exact. It describes the draws;
    the bracket does not rest on it.
margin_draws : int
    The draws behind that mean; 0 if it is exact.

Over (constraint)
-----------------
tied : int8
    1 if its mean could not be told from 0 somewhere below the bracket's upper end.

Over (batch)
------------
The order in which draws were taken; empty for "exact".

batch_level, batch_draws : float, int
    The level and size of each batch.
batch_regret : float
    The regret accumulated by the end of each batch. ``attrs["regret"]`` says whether it is
    "exact" or "estimated".

Under worst-case agents
-----------------------
These are added where faulty agents make a constraint fail. They describe the level `upper`.

attack : str
    What the faulty agents mostly do.
attack_world, attack_honest, attack_play : str, over (situation)
    The situations that matter most: the world, the honest others' actions, and the faulty's.
attack_probability, attack_value : float, over (situation)
    How likely each is, given the focal type, and the value of the constraint that results.

`pb.record(result)` holds "seed", "options" and "notes" (the margins' sentences).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import provenance
from probmech.protocol import Constraints, Floats, Guided
from probmech.solvers.outcome import Outcome, Table, Ties, merge
from probmech.solvers.pool import Indices, Pool
from probmech.solvers.regret import exact_losses

LISTED = 32  # constraints whose evidence is kept
UNGUARANTEED = ("ucb1", "treed", "grid")


def to_dataset(
    outcome: Outcome,
    pool: Pool,
    *,
    method: str,
    seed: int,
    options: Mapping[str, Any],
    delta: float = np.nan,
    width: float = np.nan,
    gamma_max: float = 1.0,
    resolution: float = np.nan,
    mean: Callable[[float], Any] | None = None,
    notes: Sequence[str] = (),
) -> xr.Dataset:
    """Lay out an outcome as the module's docstring says. `mean` makes the regret exact."""
    ties = outcome.ties or Ties(np.empty(0, np.intp), outcome.lower, 0.0)
    table = _shortlist(outcome, ties.columns)
    levels, draws = outcome.history.T
    losses = (
        _estimated_losses(outcome.table, levels) if mean is None else exact_losses(mean, levels)
    )
    scalars = {
        "lower": outcome.lower,
        "upper": outcome.upper,
        "status": outcome.status,
        "stopped": outcome.stopped,
        "lower_if_tied": ties.lower_if_tied,
        "slack": ties.slack,
        "method": method,
        "guaranteed": np.int8(method not in UNGUARANTEED),
        "delta": delta,
        "width": width,
        "gamma_max": gamma_max,
        "resolution": resolution,
        "draws": outcome.draws,
        "search_draws": sum(getattr(margin, "search_draws", 0) for margin in pool.margins),
        "widening": outcome.widening,
        "rounds": outcome.rounds,
        "constraint_count": len(pool.constraints.labels),
        "tied_count": len(ties.columns),
        **_binding_names(pool.constraints, outcome.binding),
        **_binding_figures(table, outcome),
    }
    cells = "gamma", "constraint"
    result = xr.Dataset(
        {
            **{name: ((), np.asarray(value)) for name, value in scalars.items()},
            "margin_mean": (cells, table.mean),
            "margin_error": (cells, table.error),
            "margin_draws": (cells, table.draws.astype(np.int64)),
            "tied": ("constraint", np.isin(table.columns, ties.columns).astype(np.int8)),
            "batch_level": ("batch", levels),
            "batch_draws": ("batch", draws.astype(np.int64)),
            "batch_regret": ("batch", (draws * losses).cumsum()),
        },
        coords={
            "gamma": table.levels,
            "batch": np.arange(len(levels)),
            "constraint": np.array([pool.constraints.labels[k] for k in table.columns], str),
        },
        attrs={"regret": "estimated" if mean is None else "exact"},
    )
    notes = list(dict.fromkeys([*pool.notes, *notes]))
    return provenance.stamp(result, "robustness", seed=seed, options=options, notes=notes)


def with_attack(result: xr.Dataset, pool: Pool, outcome: Outcome) -> xr.Dataset:
    """Add what worst-case agents do against the binding constraint."""
    if outcome.binding is None or outcome.stopped == "interrupted":
        return result
    owner = int(pool.owner[outcome.binding])
    margin, constraint = pool.margins[owner], outcome.binding - int(pool.owner.searchsorted(owner))
    attack = margin.attack(constraint, outcome.upper) if isinstance(margin, Guided) else None
    if attack is None:
        return result
    columns = {
        f"attack_{name}": ("situation", np.array(own))
        for name, own in attack._asdict().items()
        if name != "sentence"
    }
    return result.assign({"attack": attack.sentence, **columns})


def _shortlist(outcome: Outcome, tied: Indices) -> Table:
    """The evidence on the binding constraint, tied ones, and those nearest to failing."""
    table = outcome.table if len(outcome.table.levels) else merge([])
    relevant = (table.levels <= outcome.upper)[:, None] & ~np.isnan(table.mean)
    # Adding the error keeps a level with a handful of draws from deciding the order.
    lowest = np.min(table.mean + 2 * np.nan_to_num(table.error), 0, where=relevant, initial=np.inf)
    keys = lowest, ~np.isin(table.columns, tied), table.columns != outcome.binding
    order = np.lexsort(keys)[:LISTED]
    return Table(table.levels, *(part[..., order] for part in table[1:]))  # type: ignore[arg-type]


def _binding_names(constraints: Constraints, column: int | None) -> dict[str, str]:
    names = {"binding": "" if column is None else constraints.labels[column]}
    for part in ("agent", "type", "deviation"):
        texts = constraints.parts.get(part)
        names[f"binding_{part}"] = "" if column is None or texts is None else texts[column]
    return names


def _binding_figures(table: Table, outcome: Outcome) -> dict[str, float]:
    """By how much the binding constraint, which is listed first, fails."""
    past, at_zero = np.full(3, np.nan), np.full(3, np.nan)
    if outcome.binding in table.columns:
        rows = np.column_stack([table.levels, table.mean[:, 0], table.error[:, 0]])
        rows = rows[~np.isnan(rows[:, 1])]
        if (later := rows[:, 0] >= outcome.upper).any():
            past = _telling_row(rows[later], outcome.upper)
        if len(rows) and rows[0, 0] == 0:
            at_zero = rows[0]
    names = "level", "mean", "error", "mean_at_zero", "error_at_zero"
    values = (*past, *at_zero[1:])
    return {f"binding_{name}": value for name, value in zip(names, values, strict=True)}


def _telling_row(rows: Floats, upper: float) -> Floats:
    """Of rows (level, mean, error), one that shows the failure: at `upper` it is all but 0."""
    levels, mean, error = rows.T
    clear = np.flatnonzero(mean < -4 * error)
    if upper == 0 or not len(clear):
        return rows[0]
    return rows[clear[min(levels[clear].searchsorted(upper + 0.01), len(clear) - 1)]]


def _estimated_losses(table: Table, levels: Floats) -> Floats:
    """The size of the lowest sample mean at each of `levels`."""
    lowest = np.min(table.mean, 1, where=table.draws * ~np.isnan(table.mean) > 0, initial=np.inf)
    return np.nan_to_num(abs(lowest), posinf=0)[table.levels.searchsorted(levels)]
