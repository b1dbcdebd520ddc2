"""Robustness over a grid of settings."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from probmech.sweeps.factories import factory_of
from probmech.sweeps.grid import axes_of, points_of
from probmech.sweeps.runner import solve_points

_ESSENTIAL = ("lower", "upper", "status")


def sweep(
    build: Any,
    grid: Mapping[str, Any],
    *,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    simultaneous: bool = False,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket the robustness at every combination of the values in `grid`.

    A point that raises has the status "error", and the rest go on. Ctrl-C ends the sweep and
    returns the points finished so far. Either gives a warning.

    Parameters
    ----------
    build : margin, list of margins, or function
        The grid names parameters of the margins, which compile once. Or it names the arguments
        of a function that returns a margin or a list of them.
    grid : dict
        For each name, a list of values, or a dict `{label: value}`. Values may be arrays, and for
        a function anything at all.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where to solve the points. The result does not depend on it.
    store : path, optional
        A folder that keeps each point as it finishes. A rerun reuses those whose model, options,
        seed and library versions are the same.
    simultaneous : bool
        By default `delta` is the error rate of each point. If True, it is that of all together.
    seed : int
        With a point's coordinates, this fixes its draws.
    progress : bool, optional
        By default, a bar shows on a terminal or in a notebook.
    **options
        For `robustness`: `delta`, `width`, `method` and the rest.

    Returns
    -------
    xarray.Dataset
        Every scalar of `robustness` (`lower`, `upper`, `status`, ...), each point's own `seed`
        and its `error`, over one dimension for each name.

    Examples
    --------
    >>> import probmech as pb
    >>> def model(gamma, *, cost):
    ...     return 1 - cost - 2 * gamma
    >>> margin = pb.model_margin(model, bounds=(-2, 1), params={"cost": 0.0})
    >>> pb.sweep(margin, {"cost": [0.2, 0.4]}).upper.round(3).values
    array([0.4, 0.3])
    """
    axes = axes_of(grid)
    if taken := [name for name in axes if name in _ESSENTIAL]:
        raise ValueError(
            f"The result has a variable {taken[0]!r}, so the grid cannot use that name. "
            "Pass a function that takes it under another."
        )
    solved = solve_points(
        factory_of(build, axes),
        points_of(axes),
        "sweep",
        simultaneous=simultaneous,
        executor=executor,
        store=store,
        seed=seed,
        progress=progress,
        options=options,
    )
    shape = [len(axis.values) for axis in axes.values()]
    variables = {
        # A parameter may well be called "error" or "width". The dimension keeps the name.
        f"{name}_" if name in axes else name: (list(axes), column.values.reshape(shape))
        for name, column in solved.data_vars.items()
    }
    return xr.Dataset(variables, {n: axis.coordinates for n, axis in axes.items()}, solved.attrs)
