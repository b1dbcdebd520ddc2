"""`design`: the parameters that make a mechanism most robust, or best at a given robustness."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike

from probmech.core import validation as check
from probmech.designer.box import Box
from probmech.designer.linear import LinearDesigner
from probmech.designer.problem import Problem, Proposal, margin_at
from probmech.designer.result import Effort, refuse_taken_names, report
from probmech.designer.rows import NotAffine
from probmech.designer.search import Searcher
from probmech.margins.exact.degree import degree_in
from probmech.protocol import Margin, NotEnumerable
from probmech.solvers.robustness import check_options
from probmech.sweeps import executors

EVALUATIONS_PER_NUMBER = 500
MANY_NUMBERS = 20  # for a search


def design(
    margins: Margin | Sequence[Margin],
    ranges: Mapping[str, ArrayLike],
    *,
    maximize: Margin | None = None,
    gamma: ArrayLike | None = None,
    integers: Iterable[str] = (),
    max_evaluations: int | None = None,
    executor: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Choose the parameters with the largest R, and bracket that R afresh.

    Where the means are exact and affine in the parameters, as with a table of payments, linear
    programs give the proven optimum. Elsewhere a search proposes a design. Either way the bracket
    comes from a new solve, so choosing cannot inflate it. Ctrl-C keeps the best design so far.

    Parameters
    ----------
    margins : Margin or list of them
        What must hold. Each takes the parameters that it has, and R is the smallest of theirs.
    ranges : dict
        `(low, high)` for each parameter to choose. For an array, each end broadcasts to its shape,
        and an entry with low = high is fixed.
    maximize : Margin, optional
        Instead make this margin's mean at `gamma` as large as possible, while R is at least
        `gamma`. If it has several constraints, their least counts. It need not hold itself.
    gamma : float or list, optional
        With `maximize`, the level to survive. Several give the price of robustness.
    integers : list of str
        The parameters that take only whole values. They are searched.
    max_evaluations : int, optional
        The most designs that a search tries; by default 500 (d + 1), to choose d numbers.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where a search reads its batches of designs. The result does not depend on it.
    seed, progress, **options
        As for `robustness`. `max_draws` covers one design: its search, its bracket and the start's.

    Returns
    -------
    xarray.Dataset
        Each parameter under its own name, and what `robustness` gives at them. `best_possible` is
        a proven upper bound on R within the ranges, or NaN after a search. `limiting` names the
        constraints that bind or conflict, and `start_lower` and `start_upper` bracket R at the
        margins' own values. With `maximize`, also `objective` and `meets`, over `gamma`.

    Examples
    --------
    >>> import probmech as pb
    >>> def model(gamma, *, prize):  # the prize must outweigh a temptation, and fit a budget
    ...     return [prize - 2 * gamma, 0.6 - prize]
    >>> margin = pb.model_margin(model, bounds=(-2, 2), params={"prize": 0.1})
    >>> result = pb.design(margin, {"prize": (0, 1)})
    >>> round(result.prize.item(), 4), round(result.best_possible.item(), 4)
    (0.6, 0.3)
    """
    listed, request = check.margins(margins), check_options(**options)
    seed, executor = check.count("seed", seed, least=0), executors.checked(executor)
    objective, levels = _goal(maximize, gamma, request.gamma_max)
    box = Box.checked(ranges, listed if objective is None else [*listed, objective], integers)
    refuse_taken_names(box.start)
    # The values of a design may have another type than the starting ones, which compiles anew.
    typed = box.values(box.first_point)
    problem = Problem(
        [margin_at(margin, typed) for margin in listed],
        None if objective is None else margin_at(objective, typed),
        box,
        request,
    )
    evaluations = EVALUATIONS_PER_NUMBER * (box.size + 1)
    if max_evaluations is not None:
        evaluations = check.count("max_evaluations", max_evaluations)

    with check.progress_bar(progress, unit=" designs") as bar:
        obstacle = ""
        try:
            found = _run(LinearDesigner(problem, _degrees(problem), bar.update), levels)
        except NotAffine as reason:
            obstacle = str(reason)
        except NotEnumerable:
            obstacle = "some designs or attacks cannot be enumerated"
        if obstacle:
            if box.size > MANY_NUMBERS and max_evaluations is None:
                warnings.warn(
                    f"Linear programs do not apply, since {obstacle}. A search over {box.size} "
                    f"numbers may try {evaluations:,} designs, and still miss the best. Fix some "
                    "of the numbers, or set max_evaluations=.",
                    stacklevel=2,
                )
            with executors.without_fork(executor) as pool:
                budget = evaluations, request.max_draws // 2
                found = _run(Searcher(problem, budget, seed, pool, bar.update), levels)
    start = Problem(listed, objective, box, request)
    return report(start, *found, obstacle=obstacle, gamma=gamma, seed=seed, progress=progress)


def _goal(maximize: Any, gamma: Any, gamma_max: float) -> tuple[Margin | None, list[float]]:
    if (maximize is None) != (gamma is None):
        raise ValueError(
            "maximize= and gamma= go together: the margin whose mean to raise, and the level that "
            "the design must survive. With neither, design maximises R."
        )
    if maximize is None:
        return None, []
    if not isinstance(maximize, Margin) or not maximize.constraints.labels:
        raise TypeError(
            f"maximize must be one margin, such as pb.performance_margin makes, got {maximize!r}."
        )
    levels = check.levels(gamma).tolist()
    if len(set(levels)) < len(levels) or max(levels) > gamma_max:
        raise ValueError(f"gamma must be distinct levels up to {gamma_max:g}, got {gamma!r}.")
    return maximize, levels


def _degrees(problem: Problem) -> list[float]:
    """Each margin's degree in the parameters; `NotAffine` if linear programs cannot apply."""
    box, margins = problem.box, problem.all_margins
    if not box.continuous.all():
        raise NotAffine("some parameters are whole numbers")
    moving = [name for name, free in box.split(box.free.astype(float)).items() if free.any()]
    if not all(map(problem.is_exact, margins)):
        hint = ' (a finite game can be exact with method="exact", a large one if it is symmetric)'
        raise NotAffine("a margin is sampled" + hint * (problem.request.method == "auto"))
    degrees = [degree_in(margin, moving) for margin in margins]
    if max(degrees) == math.inf:
        raise NotAffine(
            "a parameter enters a comparison, a strategic agent, the types, the strategy or "
            "another step that is not linear"
        )
    return degrees


def _run(designer: LinearDesigner | Searcher, levels: list[float]) -> tuple[list[Proposal], Effort]:
    """A proposal for each level that was begun, or one for the largest R."""
    proposals: list[Proposal] = []
    best_possible, linear = math.nan, isinstance(designer, LinearDesigner)
    try:
        if linear or not levels:
            robust = designer.most_robust()
            best_possible, proposals = robust.bound, [] if levels else [robust]
        for level in levels:
            proposals.append(designer.best_objective(level))
    except KeyboardInterrupt:
        proposals.append(designer.best._replace(stopped="interrupted"))
        if linear and math.isnan(best_possible):  # the bound so far is on R
            best_possible, proposals[-1] = (
                designer.best.bound,
                proposals[-1]._replace(bound=math.nan),
            )
    return proposals, Effort(designer.method, designer.evaluations, designer.draws, best_possible)
