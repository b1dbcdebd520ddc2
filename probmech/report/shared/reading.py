"""Reading results that users may have selected from or concatenated."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from probmech.core.provenance import record
from probmech.core.text import label, setting

Row = dict[Any, Any]

_MAX_NOTES = 12


def rows_of(result: xr.Dataset, dims: Sequence[Hashable]) -> Iterator[tuple[Row, Row]]:
    """The coordinates and the variables of each cell over `dims`. Larger variables are left out."""
    sizes = {dim: result.sizes[dim] for dim in dims}
    columns = {
        _own_name(result, name): _filled(array).set_dims(sizes).transpose(*dims).values.ravel()
        for name, array in result.data_vars.items()
        if set(array.dims) <= set(dims)
    }
    places = itertools.product(*(result[dim].values for dim in dims))
    for at, place in enumerate(places):
        yield dict(zip(dims, place, strict=True)), {k: v[at] for k, v in columns.items()}


def _filled(array: xr.DataArray) -> xr.Variable:
    """Joining results that cover different points leaves NaN among the text."""
    return array.variable.fillna("") if array.dtype == object else array.variable


def _own_name(result: xr.Dataset, name: Hashable) -> Hashable:
    """A sweep adds "_" to the name of a variable if one of its dimensions has that name."""
    bare = str(name).removesuffix("_")
    return bare if bare not in result.data_vars and str(name).endswith("_") else name


def selected(result: xr.Dataset) -> str:
    """The labels that `.sel` left behind, such as "prior = 0.3"."""
    return setting({name: at.values for name, at in result.coords.items() if at.ndim == 0})


def by_constraint(array: xr.DataArray, *leading: str) -> tuple[np.ndarray, list[str]]:
    """Values over (*leading, constraint) with the levels ascending, and the constraints' labels.

    A dimension that was selected away comes back, and any further ones join the labels.
    """
    array = array.expand_dims([dim for dim in (*leading, "constraint") if dim not in array.dims])
    array = array.sortby("gamma")
    others = [dim for dim in array.dims if dim not in (*leading, "constraint")]
    labels = [
        "; ".join(
            [*([setting(dict(zip(others, place, strict=True)))] if place else []), label(name)]
        )
        for *place, name in itertools.product(*(array[d].values for d in (*others, "constraint")))
    ]
    values = array.transpose(*leading, *others, "constraint").values
    return values.reshape(*values.shape[: len(leading)], len(labels)), labels


def levels_of(result: xr.Dataset) -> np.ndarray:
    return np.sort(np.atleast_1d(result["gamma"].values))


def lowest_first(values: np.ndarray) -> np.ndarray:
    """Order the constraints of a (level, constraint) table: the first to fail, then the lowest."""
    known = np.where(np.isnan(values), np.inf, values)
    safe_levels = np.cumprod(known >= 0, axis=0).sum(axis=0)
    return np.lexsort((known.min(axis=0, initial=np.inf), safe_levels))


def notes_of(result: xr.Dataset) -> list[tuple[str, str]]:
    """The margins' own sentences, as entries for `text.fields`."""
    notes = [label(note) for note in record(result).get("notes") or ()]
    hidden = len(notes) - _MAX_NOTES
    more = [f"pb.record(result) has {hidden} more."] if hidden > 0 else []
    return [("Notes", note) for note in (*notes[:_MAX_NOTES], *more)]
