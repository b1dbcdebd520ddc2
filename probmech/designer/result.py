"""The Dataset of a design, with ``attrs["kind"] == "design"``. Every figure is solved afresh."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.analysis.margin_curve import margin_curve
from probmech.core.provenance import record, stamp
from probmech.designer.box import Values
from probmech.designer.problem import Problem, Proposal, margin_at, means_at
from probmech.protocol import ModelError
from probmech.solvers.pool import Pool
from probmech.solvers.robustness import robustness
from probmech.sweeps.factories import with_params

OBJECTIVE_DRAWS = 10**6
DRAWS_AFTER_CTRL_C = 10**5  # at least, for a bracket on the best design so far

_ESSENTIAL = ("lower", "upper", "status", "best_possible", "constraint", "batch")


class Effort(NamedTuple):
    method: str
    evaluations: int
    draws: int
    best_possible: float


def refuse_taken_names(names: Iterable[str]) -> None:
    if taken := [name for name in names if name in _ESSENTIAL]:
        raise ValueError(
            f"A design has a variable {taken[0]!r} of its own, so give the parameter another name."
        )


def report(
    problem: Problem,
    proposals: list[Proposal],
    effort: Effort,
    *,
    obstacle: str,
    gamma: Any,
    seed: int,
    progress: bool | None,
) -> xr.Dataset:
    """`problem` has the margins at their starting values. `obstacle` says why it was searched."""
    hurried = proposals[-1].stopped == "interrupted"
    draws = max(problem.request.max_draws // 5, 1)
    if hurried:
        draws = min(draws, max(effort.draws, DRAWS_AFTER_CTRL_C))
    judge = _Judge(problem, draws, seed, progress)
    designs = [judge.design(proposal) for proposal in proposals]
    notes = list(dict.fromkeys(note for own in designs for note in record(own)["notes"]))
    start = None if hurried or judge.interrupted else judge.start(notes)
    if gamma is None:
        (result,) = designs
    else:
        levels = np.atleast_1d(gamma).astype(float)[: len(designs)].tolist()
        each = zip(designs, proposals, levels, strict=True)
        result = xr.concat([judge.priced(*own, start is not None) for own in each], "gamma")
        result = result.assign_coords(gamma=levels)
    result = result.assign(
        best_possible=effort.best_possible,
        start_lower=np.nan if start is None else start["lower"].item(),
        start_upper=np.nan if start is None else start["upper"].item(),
        design_method=effort.method,
        evaluations=effort.evaluations,
        total_draws=effort.draws + judge.draws,
    )
    box = problem.box
    # A parameter may well be called "slack" or "width". It keeps the name, as in a sweep.
    result = result.rename({name: f"{name}_" for name in box.start if name in result})
    for name, like in box.start.items():
        values = np.array([proposal.values[name] for proposal in proposals])
        dims = [f"{name}_dim_{axis}" for axis in range(like.ndim)]
        result[name] = (dims, values[0]) if gamma is None else (["gamma", *dims], values)
    return stamp(
        result if gamma is None or np.ndim(gamma) else result.squeeze("gamma"),
        "design",
        seed=seed,
        options=asdict(problem.request),
        notes=notes,
        obstacle=obstacle,
        start=box.start,
        low=box.split(box.low),
        high=box.split(box.high),
        maximize=problem.objective.constraints.labels if problem.objective else None,
    )


class _Judge:
    """Solves designs on draws that no search has seen."""

    def __init__(self, problem: Problem, draws: int, seed: int, progress: bool | None) -> None:
        self._problem, self._seed, self._progress = problem, seed, progress
        self._options: dict[str, Any] = asdict(problem.request) | {"max_draws": draws}
        self.draws, self.interrupted = 0, False

    def design(self, proposal: Proposal) -> xr.Dataset:
        pool = Pool(with_params(self._problem.margins, **proposal.values), self._seed)
        labels = np.array(pool.constraints.labels, object)
        limiting = "\n".join(
            label
            for number, column in sorted(set(proposal.limiting))
            for label in labels[pool.owner == number][column : column + 1]
        )
        return self._solve(proposal.values).assign(
            limiting=limiting, design_stopped=proposal.stopped
        )

    def start(self, notes: list[str]) -> xr.Dataset | None:
        try:
            return self._solve({})
        except ModelError as error:  # mere placeholders must not cost the user the design
            notes.append(f"The starting values could not be solved: {error}")
            return None

    def priced(
        self, design: xr.Dataset, proposal: Proposal, level: float, with_start: bool
    ) -> xr.Dataset:
        """A design's scalars, with its objective unless it was shown not to survive `level`."""
        design = design.drop_dims(design.dims)
        fails = design["status"] in ("crossed", "fails_at_zero") and design["upper"] <= level
        value, lower, upper = [np.nan] * 3 if fails else self._objective(proposal.values, level)
        meets = not fails and design["lower"] >= level and design["stopped"] != "conflict"
        return design.assign(
            meets=np.int8(bool(meets)),
            objective=value,
            objective_lower=lower,
            objective_upper=upper,
            objective_bound=proposal.bound,
            start_objective=self._objective({}, level)[0] if with_start else np.nan,
        )

    def _solve(self, values: Values) -> xr.Dataset:
        margins = with_params(self._problem.margins, **values)
        found = robustness(margins, seed=self._seed, progress=self._progress, **self._options)
        self.draws += int(found["draws"])
        if found["stopped"] == "interrupted":
            self.interrupted = True
            self._options["max_draws"] = min(self._options["max_draws"], DRAWS_AFTER_CTRL_C)
        return found

    def _objective(self, values: Values, level: float) -> list[float]:
        """The least of its means, and a band about that."""
        assert self._problem.objective is not None
        margin = margin_at(self._problem.objective, values)
        if self._problem.is_exact(margin):
            mean, error = means_at(margin.expectation(), [level])
            return [float(own.min()) for own in (mean, mean - error, mean + error)]
        request = self._problem.request
        draws = max(
            min(OBJECTIVE_DRAWS, self._options["max_draws"] // 8, int(10 / request.width**2)), 2
        )
        curve = margin_curve(
            margin,
            level,
            draws=draws,
            delta=request.delta,
            seed=self._seed,
            progress=self._progress,
        )
        self.draws += draws
        return [float(curve[f"margin_{part}"].min()) for part in ("mean", "lower", "upper")]
