"""The record that every result carries of how it was made."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("probmech", "jax", "numpyro", "numpy", "xarray")}


def stamp(result: xr.Dataset, kind: str, **record: Any) -> xr.Dataset:
    """Say what `kind` of result this is, and record its seed, options and notes.

    They go into one JSON attribute, because netCDF refuses or alters None, bools and lists.
    """
    text = json.dumps(
        {**record, "versions": _versions()}, default=lambda value: np.asarray(value).tolist()
    )
    return result.assign_attrs(kind=kind, probmech=text)


def record(result: xr.Dataset) -> dict[str, Any]:
    """The seed, options, notes and library versions behind a result.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1))
    >>> pb.record(pb.robustness(margin, seed=7))["seed"]
    7
    """
    return json.loads(result.attrs.get("probmech", "{}"))
