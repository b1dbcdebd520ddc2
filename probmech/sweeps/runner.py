"""Solving many settings of one model: the engine of sweeps, comparisons and sensitivities."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.core import tracebacks
from probmech.core import validation as check
from probmech.core.provenance import record, stamp
from probmech.core.text import plural, setting
from probmech.margins.rival_params import AmbiguousChange
from probmech.solvers.request import Request
from probmech.solvers.robustness import check_options, robustness
from probmech.sweeps import executors
from probmech.sweeps.batches import Batcher, can_batch
from probmech.sweeps.checkpoints import Store
from probmech.sweeps.factories import Factory, WithParams
from probmech.sweeps.grid import Point, digest

_UNSOLVED = {"lower": np.nan, "upper": np.nan, "status": "", "stopped": "", "draws": 0, "error": ""}
FIRST_BATCH, MAX_BATCH = 16, 1024  # exact points that are solved together
_MISSING = {str: "", int: 0, float: np.nan}


class _Task(NamedTuple):
    values: dict[str, Any]
    options: dict[str, Any]
    stored: dict[str, Any] | None  # earlier answers by model; None if nothing is being stored


@dataclass(frozen=True)
class _Outcome:
    scalars: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    model: str | None = None  # set if this is a new answer, to be stored

    @property
    def interrupted(self) -> bool:
        return self.scalars.get("stopped") == "interrupted"


_NOT_RUN = _Outcome({"status": "not_run", "stopped": "interrupted"})


def solve_points(
    factory: Factory,
    points: Sequence[Point],
    kind: str,
    *,
    simultaneous: bool,
    executor: Any,
    store: Any,
    seed: int,
    progress: bool | None,
    options: Mapping[str, Any],
) -> xr.Dataset:
    """Every scalar of `robustness` at each point, over the dimension "point"."""
    request, seed = check_options(**options), check.count("seed", seed, least=0)
    asked = asdict(request)
    executor = executors.checked(executor)
    _refuse_ambiguous(factory, points)
    shelf = None if store is None else Store(store)

    shared = asked | {"delta": asked["delta"] / (len(points) if simultaneous else 1)}
    seeds = [point.seed(seed) for point in points]

    def question(position: int) -> str:
        # A stamp holds the library versions too, so an upgrade never answers from the store.
        return digest(record(stamp(xr.Dataset(), "", options=shared | {"seed": seeds[position]})))

    tasks = (
        _Task(
            point.values,
            shared | {"seed": seeds[at]},
            shelf.answers(question(at)) if shelf else None,
        )
        for at, point in enumerate(points)
    )

    outcomes = [_NOT_RUN] * len(points)
    if executor is None and shelf is None and isinstance(factory, WithParams):
        stream = _in_batches(factory, list(tasks), request)
    else:
        stream = _outcomes(partial(_solve, factory), tasks, executor)
    with check.progress_bar(progress, total=len(points), unit="point") as bar:
        try:
            with closing(stream):
                for position, outcome in stream:
                    outcomes[position] = outcome
                    if outcome.interrupted:
                        break
                    if shelf and outcome.model:
                        answer = {"scalars": outcome.scalars, "notes": outcome.notes}
                        shelf.keep(question(position), outcome.model, answer)
                    bar.update()
        except KeyboardInterrupt:
            pass  # the finished points are the result, and `_warn` says so

    _warn(points, outcomes)
    result = _tabulate(outcomes).assign(seed=("point", seeds))
    return stamp(
        result,
        kind,
        seed=seed,
        options=asked | {"simultaneous": simultaneous},
        notes=_notes(outcomes),
    )


def _refuse_ambiguous(factory: Factory, points: Sequence[Point]) -> None:
    """Refuse the sweep as a whole if it is unclear whether a rival moves too."""
    for point in [*points[:1], *points[-1:]] if isinstance(factory, WithParams) else ():
        try:
            factory(**point.values)
        except AmbiguousChange:
            raise
        except Exception:
            continue  # any other error is recorded at its own point


def _outcomes(
    solve: Callable[[_Task], _Outcome], tasks: Iterable[_Task], executor: Any
) -> Generator[tuple[int, _Outcome]]:
    if executor is None:
        yield from enumerate(map(solve, tasks))
        return
    with closing(executors.completed(executor, solve, tasks)) as stream:
        for position, future in stream:
            try:
                outcome = future.result()
            except (Exception, CancelledError) as error:  # a lost worker, or a failed transfer
                outcome = _failed(error)
            yield position, outcome


def _in_batches(
    factory: WithParams, tasks: list[_Task], request: Request
) -> Generator[tuple[int, _Outcome]]:
    """Solve the first point alone, and if that was exact, the others many at a time."""
    yield 0, (first := _solve(factory, tasks[0]))
    batcher = None
    if first.scalars.get("method", "exact") == "exact":
        with suppress(Exception):  # each point will then raise for itself
            if can_batch(factory.margins, [task.values for task in tasks], request):
                batcher = Batcher(factory.margins, request)
    start, size = 1, FIRST_BATCH
    while start < len(tasks):
        some, began, answers = tasks[start : start + size], time.monotonic(), None
        if batcher and "method" in first.scalars:
            with suppress(Exception):  # alone, the points show which of them is at fault
                answers = batcher.solve([task.values for task in some])
        for at, task in enumerate(some):
            if answers:
                outcome = _Outcome(first.scalars | answers[at][0], answers[at][1])
            else:
                outcome = _solve(factory, task)
                first = outcome if outcome.scalars.get("method") == "exact" else first
            yield start + at, outcome
        start += size
        # Ctrl-C loses a batch, so each should take no more than a second or two.
        size = min(4 * size, MAX_BATCH) if time.monotonic() - began < 0.5 else size


def _solve(factory: Factory, task: _Task) -> _Outcome:
    """Runs in the worker, which also builds the margins: only they can name the model."""
    try:
        margins, model = check.margins(factory(**task.values)), None
        if task.stored is not None:
            model = digest([margin.fingerprint() for margin in margins])
            if model in task.stored:
                return _Outcome(**task.stored[model])
        result = robustness(*margins, progress=False, **task.options)
    except Exception as error:
        return _failed(error)
    scalars = {str(name): v.item() for name, v in result.data_vars.items() if v.ndim == 0}
    return _Outcome(scalars, record(result)["notes"], model)


def _failed(error: BaseException) -> _Outcome:
    return _Outcome({"status": "error", "error": tracebacks.describe(error)})


def _tabulate(outcomes: Sequence[_Outcome]) -> xr.Dataset:
    missing = dict(_UNSOLVED)
    for outcome in outcomes:
        if not outcome.scalars.keys() <= missing.keys():
            missing = {name: _MISSING[type(v)] for name, v in outcome.scalars.items()} | missing
    return xr.Dataset(
        {
            name: ("point", [outcome.scalars.get(name, blank) for outcome in outcomes])
            for name, blank in missing.items()
        }
    )


def _notes(outcomes: Sequence[_Outcome]) -> list[str]:
    solved = sum("lower" in outcome.scalars for outcome in outcomes)
    counts = Counter(note for outcome in outcomes for note in dict.fromkeys(outcome.notes))
    return [
        note if times == solved else f"At {times:,} of the {solved:,} points solved: {note}"
        for note, times in counts.most_common()
    ]


def _warn(points: Sequence[Point], outcomes: Sequence[_Outcome]) -> None:
    total = plural(len(points), "point")
    failed = [(p, o) for p, o in zip(points, outcomes, strict=True) if "error" in o.scalars]
    if failed:
        point, outcome = failed[0]
        warnings.warn(
            f"{len(failed)} of {total} raised an error and have no bracket. The first, at "
            f"{setting(point.coordinates)}: {outcome.scalars['error']}",
            RuntimeWarning,
            stacklevel=4,
        )
    if unfinished := sum(outcome.interrupted for outcome in outcomes):
        warnings.warn(
            f"Interrupted with {unfinished} of {total} unfinished.", RuntimeWarning, stacklevel=4
        )


def certified(result: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Bounds on R that can be built on: [0, 1] where a point failed, and 0 after a conflict."""
    lower = result["lower"].where(result["stopped"] != "conflict").fillna(0)
    return lower, result["upper"].fillna(1)
