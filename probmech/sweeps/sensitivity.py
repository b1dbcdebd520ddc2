"""Which parameter moves the robustness most."""

import inspect
import os
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation as check
from probmech.core.provenance import record, stamp
from probmech.sweeps.factories import factory_of, is_factory
from probmech.sweeps.grid import Point, coordinates_of, plain, require_few_points
from probmech.sweeps.runner import certified, solve_points


def sensitivity(
    build: Any,
    ranges: Mapping[str, Any] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    change: float = 0.1,
    steps: int = 3,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Vary one parameter at a time about a baseline, and bracket how far each moves R.

    All brackets hold together with probability at least 1 - `delta`. Parameters that matter only
    jointly do not show; `sweep` varies them together.

    Parameters
    ----------
    build : margin, list of margins, or function
        As for `sweep`. The baseline is the margins' parameters, or the function's defaults.
    ranges : dict, optional
        `(low, high)` for each parameter to vary. By default every parameter that is a single
        float other than 0 goes down and up by the share `change` of its value.
    at : dict, optional
        Values that replace those of the baseline.
    change : float
        See `ranges`.
    steps : int
        How many evenly spaced values to try in each range, its ends included. An integer
        argument of a function takes whole values.
    executor, store, seed, progress, **options
        As for `sweep`.

    Returns
    -------
    xarray.Dataset
        What `sweep` gives, over (parameter, step), with the `value` tried and the bracket
        `change_lower`, `change_upper` on R minus the baseline's R. `baseline_lower` and
        `baseline_upper` bracket that R. Over `parameter`, largest first, `swing_lower` and
        `swing_upper` bracket the largest R minus the smallest, the baseline's included.

    Examples
    --------
    >>> import probmech as pb
    >>> def model(gamma, *, fee, prize):
    ...     return prize - fee - gamma
    >>> margin = pb.model_margin(model, bounds=(-2, 2), params={"fee": 0.1, "prize": 0.5})
    >>> pb.sensitivity(margin).swing_upper.round(3).to_series().to_dict()
    {'prize': 0.1, 'fee': 0.02}
    """
    if not isinstance(ranges, Mapping | None) or not isinstance(at, Mapping | None):
        raise ValueError('ranges and at must be dicts, as in ranges={"prior": (0.2, 0.4)}.')
    steps, defaults = check.count("steps", steps, least=2), _defaults(build, at or {})
    ranges = _around(defaults, check.fraction("change", change)) if ranges is None else ranges
    if not ranges:
        raise ValueError(
            'There is nothing to vary. Give ranges, as in {"prior": (0.2, 0.4)}. Known parameters: '
            f"{list(defaults)}."
        )
    require_few_points(steps * len(ranges))
    factory = factory_of(build, [*(at or {}), *ranges])
    if missing := [name for name in ranges if name not in defaults]:
        raise ValueError(f"{missing[0]!r} has no baseline. Give it one with at={{...}}.")
    baseline = {name: defaults[name] for name in (*(at or {}), *ranges)}
    tried = {
        name: _values(name, span, steps, is_factory(build) and isinstance(baseline[name], Integral))
        for name, span in ranges.items()
    }
    points, position = _distinct(
        [baseline, *(baseline | {name: v} for name, values in tried.items() for v in values)]
    )
    solved = solve_points(
        factory,
        points,
        "sensitivity",
        simultaneous=True,
        executor=executor,
        store=store,
        seed=seed,
        progress=progress,
        options=options,
    )
    result = _arrange(solved, np.reshape(position[1:], (len(tried), steps)), tried)
    return stamp(result, "sensitivity", **record(solved), baseline=baseline)


def _defaults(build: Any, at: Mapping[str, Any]) -> dict[str, Any]:
    if is_factory(build):
        arguments = inspect.signature(build).parameters.values()
        return {a.name: a.default for a in arguments if a.default is not a.empty} | dict(at)
    found: dict[str, Any] = {}
    for margin in check.margins(build):
        for name, value in margin.params.items():
            if name not in at and not np.array_equal(found.setdefault(name, plain(value)), value):
                raise ValueError(f"The margins disagree on {name!r}. Choose with at={{...}}.")
    return found | dict(at)


def _around(baseline: Mapping[str, Any], change: float) -> dict[str, Any]:
    return {
        name: sorted([value * (1 - change), value * (1 + change)])
        for name, value in baseline.items()
        if isinstance(value, float | np.floating) and value != 0 and np.isfinite(value)
    }


def _values(name: str, span: Any, steps: int, whole: bool) -> list[Any]:
    try:
        low, high = np.asarray(span, float)
    except TypeError, ValueError:
        low = high = np.nan
    if not np.isfinite([low, high]).all():
        raise ValueError(f"ranges[{name!r}] must be (low, high), got {span!r}.")
    values = np.linspace(low, high, steps)
    if whole and not np.any([low % 1, high % 1]):
        return [plain(value) for value in values.round().astype(int)]
    # Without the last digits, the middle of a range is the baseline and not its neighbour.
    return [plain(value) for value in np.vectorize(lambda v: float(f"{v:.14g}"))(values)]


def _distinct(settings: list[dict[str, Any]]) -> tuple[list[Point], list[int]]:
    """The different points among `settings`, and which of them each setting is."""
    points = [Point(s, {k: coordinates_of([v])[0] for k, v in s.items()}) for s in settings]
    seeds = [point.seed(0) for point in points]
    kept: dict[int, Point] = {}
    for seed, point in zip(seeds, points, strict=True):
        kept.setdefault(seed, point)
    position = {seed: at for at, seed in enumerate(kept)}
    return list(kept.values()), [position[seed] for seed in seeds]


def _arrange(solved: xr.Dataset, position: np.ndarray, tried: dict[str, list[Any]]) -> xr.Dataset:
    """Lay the points out over (parameter, step). The first of them is the baseline."""
    index = xr.DataArray(position, dims=("parameter", "step"))
    result, baseline = solved.isel(point=index), solved.isel(point=0)
    (lower, upper), (base_lower, base_upper) = certified(result), certified(baseline)
    values = coordinates_of(value for row in tried.values() for value in row)
    moved = index != 0
    highest_floor = lower.max("step").clip(min=base_lower)
    highest_ceiling = upper.max("step").clip(min=base_upper)
    result = result.assign(
        value=(index.dims, np.reshape(values, position.shape)),
        baseline_lower=base_lower,
        baseline_upper=base_upper,
        change_lower=(lower - base_upper).where(moved, 0),
        change_upper=(upper - base_lower).where(moved, 0),
        swing_lower=(highest_floor - upper.min("step").clip(max=base_upper)).clip(min=0),
        swing_upper=highest_ceiling - lower.min("step").clip(max=base_lower),
    ).assign_coords(parameter=list(tried), step=np.arange(position.shape[1]))
    return result.isel(
        parameter=np.lexsort([-result["swing_upper"].values, -result["swing_lower"].values])
    )
