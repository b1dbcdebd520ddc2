"""The main question: up to which level do all constraints hold?"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.core import validation
from probmech.protocol import Floats, Guided, Margin, Refinable
from probmech.solvers import exact, refinement
from probmech.solvers.betting import rounds
from probmech.solvers.cabs import bisection
from probmech.solvers.grid import spaced_levels
from probmech.solvers.outcome import Outcome, merge
from probmech.solvers.pool import Indices, Pool
from probmech.solvers.request import Request
from probmech.solvers.result import to_dataset, with_attack

SAMPLED_RESOLUTION = 1 / 32
MAX_TRIAL_CELLS = 10**4  # grid levels times constraints; more would make a trial slow
INTERRUPTED = Outcome(0.0, 1.0, "undecided", "interrupted", merge([]))


def robustness(
    *margins: Margin | Sequence[Margin],
    delta: float = 0.05,
    width: float = 0.01,
    method: str = "auto",
    gamma_max: float = 1.0,
    max_draws: int | None = None,
    resolution: float | None = None,
    tie_draws: float | None = None,
    blocks: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Bracket R, the largest level up to which every constraint holds.

    Among continuous types or actions, and long rankings, it first searches for the deviations that
    pay soonest. It refines strategic agents' grids and samples, and the bracket covers what is left
    of their error.

    Ctrl-C returns the valid bracket reached so far, with ``stopped == "interrupted"``.

    Parameters
    ----------
    *margins : Margin
        One or more. With several, R is the smallest of theirs, under the one `delta`.
    delta : float
        The largest probability that the bracket misses R.
    width : float
        The width at which sampling stops. Halving it takes four times the draws.
    method : {"auto", "exact", "betting", "cabs"}
        "auto" enumerates or counts the margins that are finite and small, and bets on the others.
        Where enumeration would take seconds, it first sees whether a few draws reach the width.
    gamma_max : float
        The highest level to examine. If nothing fails up to it, the bracket is [gamma_max, 1].
    max_draws : int, optional
        The budget, in runs of a model; 10**8 by default.
    resolution : float, optional
        The spacing of the grid on which failures are sought: 1/1024 for enumeration and 1/32 for
        betting by default, with more levels where behaviour changes fast. A dip that starts and
        ends between two grid levels can be missed.
    tie_draws : float, optional
        The draws at one level after which a mean that still looks like 0 is called a tie. By
        default a hundredth of the budget (less on a finer grid), and at least 10,000.
        ``math.inf`` turns ties off.
    blocks : bool
        Whether betting may draw in stratified blocks where that saves draws.
    seed : int
        The same seed gives the same result.
    progress : bool, optional
        Whether to show a bar. By default, on a terminal or in a notebook.

    Returns
    -------
    Dataset
        `lower`, `upper`, `status`, `stopped`, `draws`, the binding constraint, and the evidence at
        each level. `probmech.solvers.result` lists every variable.

    Examples
    --------
    >>> import probmech as pb
    >>> def simulate(rng, gamma, size):
    ...     return rng.uniform(-0.1, 0.1, size) + 0.4 - gamma
    >>> result = pb.robustness(pb.simulator_margin(simulate, bounds=(-1, 1)))
    >>> result.status.item(), result.lower.item() <= 0.4 <= result.upper.item()
    ('crossed', True)
    """
    listed = validation.margins(margins[0] if len(margins) == 1 else margins)
    request = Request.checked(
        delta=delta,
        width=width,
        method=method,
        gamma_max=gamma_max,
        max_draws=max_draws,
        resolution=resolution,
        tie_draws=tie_draws,
        blocks=blocks,
    )
    pool, outcome, method, resolution, notes = _answer(listed, request, seed, progress)
    guides = [margin if isinstance(margin, Guided) else None for margin in listed]
    if method != "cabs" and all(guide and guide.monotone for guide in guides):
        resolution = 0.0  # no dip can hide
    result = to_dataset(
        outcome,
        pool,
        method=method,
        seed=seed,
        options=asdict(request),
        delta=0.0 if method == "exact" else request.delta,
        width=request.width,
        gamma_max=request.gamma_max,
        resolution=resolution,
        notes=notes,
    )
    return with_attack(result, pool, outcome)


def check_options(**given: Any) -> Request:
    """Raise what `robustness` would for these options, before any margin is built."""
    chosen = {**(robustness.__kwdefaults__ or {})}
    if unknown := sorted(given.keys() - chosen.keys()):
        raise TypeError(f"Unknown option {unknown[0]!r}. robustness takes {', '.join(chosen)}.")
    chosen.update(given)
    validation.seed_sequence(chosen.pop("seed"))
    del chosen["progress"]
    return Request.checked(**chosen)


class _Answer(NamedTuple):
    pool: Pool
    outcome: Outcome
    method: str
    resolution: float
    notes: Sequence[str] = ()


def _answer(margins: list[Margin], request: Request, seed: int, progress: bool | None) -> _Answer:
    """Search and refine, solve, and widen the bracket by what those leave open."""
    grid = spaced_levels(request.gamma_max, SAMPLED_RESOLUTION, finest=0)
    try:
        for margin in margins:
            if request.method == "exact" and isinstance(margin, Refinable) and margin.searches:
                margin.expectation()  # refuse before the search, not after it
        prepared = [
            refinement.prepare(margin, grid, request, seed, number)
            for number, margin in enumerate(margins)
        ]
    except KeyboardInterrupt:
        return _Answer(Pool(margins, seed), INTERRUPTED, "betting", SAMPLED_RESOLUTION)
    pool = Pool([own.margin for own in prepared], seed)
    width = request.width * (1 - max(own.room for own in prepared))
    solved = _Answer(pool, *_solve(pool, replace(request, width=width), progress))
    try:
        outcome, notes = refinement.widen(solved.outcome, prepared, request.width, seed)
    except KeyboardInterrupt:
        return solved._replace(outcome=replace(INTERRUPTED, history=solved.outcome.history))
    return solved._replace(outcome=outcome, notes=notes)


def _solve(pool: Pool, request: Request, progress: bool | None) -> tuple[Outcome, str, float]:
    """The outcome, the method that gave it, and the spacing of its coarsest grid."""
    if request.method == "cabs":
        return bisection.solve(pool, bisection.settings_for(request), progress), "cabs", np.nan
    if request.method == "auto":
        small = np.array([margin.small for margin in pool.margins])
    else:
        small = np.full(len(pool.margins), request.method == "exact")
    enumerated, sampled = np.flatnonzero(small[pool.owner]), np.flatnonzero(~small[pool.owner])
    spacing = request.resolution or SAMPLED_RESOLUTION
    if request.method == "auto" and small.all() and (trial := _trial(pool, request, progress)):
        return trial, "betting", spacing
    if not len(enumerated) and not small.all():
        return _bet(pool, sampled, request, progress), "betting", spacing

    known = _enumerate(pool, enumerated, request, progress)
    if not len(sampled) or known.lower == 0:
        return known, "exact", request.resolution or exact.RESOLUTION
    if known.stopped == "interrupted":  # the sampled margins may fail anywhere
        return replace(known, lower=0.0), "exact+betting", spacing
    below = replace(request, gamma_max=min(known.upper, request.gamma_max))
    return _combine(known, _bet(pool, sampled, below, progress)), "exact+betting", spacing


def _trial(pool: Pool, request: Request, progress: bool | None) -> Outcome | None:
    """Where enumeration is slow, the bracket that a fraction of its time buys, if that will do."""
    guided = [margin for margin in pool.margins if isinstance(margin, Guided)]
    draws = min(max((margin.trial_draws() for margin in guided), default=0), request.max_draws)
    if not draws or len(pool.owner) / (request.resolution or SAMPLED_RESOLUTION) > MAX_TRIAL_CELLS:
        return None
    if not all(getattr(margin, "can_be_sampled", True) for margin in pool.margins):
        return None
    brief = replace(request, max_draws=draws, tie_draws=math.inf)
    outcome = _bet(pool, np.arange(len(pool.owner)), brief, progress)
    return outcome if outcome.stopped in ("width", "interrupted") else None


def _enumerate(pool: Pool, columns: Indices, request: Request, progress: bool | None) -> Outcome:
    if not len(columns):
        return Outcome(request.gamma_max, 1.0, "holds", "width", merge([]))
    try:
        expectations = [pool.margins[index].expectation() for index in pool.owners(columns)]
    except KeyboardInterrupt:
        return INTERRUPTED
    with exact.progress_bar(progress) as bar:
        return exact.solve(
            expectations,
            columns,
            gamma_max=request.gamma_max,
            resolution=request.resolution,
            advance=bar.update,
        )


def _bet(pool: Pool, columns: Indices, request: Request, progress: bool | None) -> Outcome:
    grid = spaced_levels(request.gamma_max, request.resolution or SAMPLED_RESOLUTION, finest=1e-4)
    with suppress(KeyboardInterrupt):
        owners = (pool.margins[index] for index in pool.owners(columns))
        more = [margin.levels(grid) for margin in owners if isinstance(margin, Refinable)]
        return _bet_on(pool, columns, reduce(np.union1d, more, grid), request, progress)
    return INTERRUPTED


def _bet_on(
    pool: Pool, columns: Indices, grid: Floats, request: Request, progress: bool | None
) -> Outcome:
    with validation.progress_bar(progress, unit=" draws", unit_scale=True) as bar:
        return rounds.solve(
            pool,
            columns,
            grid,
            delta=request.delta,
            width=request.width,
            max_draws=request.max_draws,
            tie_draws=request.tie_draws,
            blocks=request.blocks,
            bar=bar,
        )


def _combine(known: Outcome, sampled: Outcome) -> Outcome:
    """The smaller of two robustnesses, of which the second was sought only below the first."""
    first = known if sampled.binding is None and known.binding is not None else sampled
    ties = sampled.ties
    if ties:
        ties = ties._replace(lower_if_tied=min(ties.lower_if_tied, known.lower))
    return replace(
        sampled,
        lower=min(known.lower, sampled.lower),
        upper=first.upper,
        status=first.status,
        binding=first.binding,
        table=merge([known.table, sampled.table]),
        ties=ties,
    )
