"""`summary` and `plot` for every kind of result."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from probmech.core.text import printable
from probmech.report.storage import Result, groups, require_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# attrs["kind"] -> the module of this package that has `summary(result)` and `plot(result)`.
# A module may list in NEEDS the variables, with their dimensions, that it cannot do without;
# `...` among the dimensions allows any others. Or it may have a test, `suits(result)`.
KINDS = {
    "allocation": "allocation",
    "behaviour": "check_agent",
    "compare": "compare",
    "design": "design",
    "exploitability": "exploitability",
    "fit": "fit",
    "posterior": "posterior",
    "sensitivity": "sensitivity",
}


def summary(result: Result, **options: Any) -> str:
    """Say in words what a result shows, what it assumed, and what to change if it is wide.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataTree
        Any result of probmech, a selection or concatenation of results, or your own Dataset.
    **options
        `rows=` sets the most rows that a table shows; None shows all.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.model_margin(lambda gamma: 0.5 + gamma, bounds=(-1, 2))
    >>> print(pb.summary(pb.robustness(margin)))
    R is in [1, 1]...
    """
    require_result(result, "summary")
    return printable(_module(result).summary(result, **options))


def plot(result: Result, **options: Any) -> Figure:
    """Draw a result.

    A notebook shows the figure; elsewhere call its `savefig` or `show`. It needs no closing.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataTree
        As for `summary`.
    **options
        `ax=` draws a figure of one panel into your own axes. A sweep also takes `x=`, the
        dimension to run along, `heatmap=` and `regions=`.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1))
    >>> pb.plot(pb.robustness(margin)).axes[0].get_xlabel()
    'level of bounded rationality γ'
    """
    require_result(result, "plot")
    return _module(result).plot(result, **options)


def has_numbers(result: Result) -> bool:
    """Whether there is anything for `plot` to draw."""
    arrays = [array for group in groups(result).values() for array in group.data_vars.values()]
    return any(array.dtype.kind in "biuf" and np.isfinite(array).any() for array in arrays)


def _module(result: Result) -> ModuleType:
    if name := KINDS.get(str(result.attrs.get("kind"))):
        module = import_module(f"probmech.report.{name}")
        has_all = all(_has(result, *needed) for needed in getattr(module, "NEEDS", {}).items())
        if has_all and (not hasattr(module, "suits") or module.suits(result)):
            return module
    return import_module(f"probmech.report.{_recognise(result)}")


def _has(result: Result, name: str, dims: tuple[Any, ...]) -> bool:
    if name not in result.data_vars:
        return False
    found = set(result[name].dims)
    return found >= set(dims) - {...} if ... in dims else found == set(dims)


def _are_brackets(result: xr.Dataset) -> bool:
    """Whether `lower` and `upper` can be bounds on R, and not on something of a study's own."""
    ends = [result[name] for name in ("lower", "upper") if name in result.data_vars]
    if len(ends) < 2 or set(ends[0].dims) != set(ends[1].dims):
        return False
    return all(end.dtype.kind in "iuf" and not ((end < 0) | (end > 1)).any() for end in ends)


def _recognise(result: Result) -> str:
    """Go by the variables, because selecting and concatenating change what a result is."""
    if isinstance(result, xr.DataTree):
        return "generic"
    names = set(result.data_vars)
    if _are_brackets(result):
        whole = {"binding", "binding_mean", "method", "status", "stopped"} <= names
        single = whole and result["lower"].ndim == 0 and result["lower"].notnull()
        return "robustness" if single else "sweep"
    if {"margin_mean", "margin_lower", "margin_upper"} <= names and "gamma" in result.coords:
        return "curve"
    if "margin" in names and "draw" in result["margin"].dims and "gamma" in result.coords:
        return "sample"
    return "generic"
