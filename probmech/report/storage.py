"""Results on disk, as netCDF files that are either whole or absent."""

import json
import os
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from probmech.core.files import write_atomically
from probmech.core.provenance import stamp

FORMAT = 1
_FORMAT_KEY = "probmech_format"
_JSON_KEY = "probmech_attrs"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

Result = xr.Dataset | xr.DataTree


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result to a netCDF file, with its seed, options and library versions.

    If anything goes wrong, a file already at `path` is left as it was.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataTree
        Any result of probmech, or a Dataset of your own.
    path : str or path
        Missing folders are created.

    Examples
    --------
    >>> import tempfile, probmech as pb
    >>> result = pb.robustness(pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.save(result, f"{folder}/result.nc")
    ...     pb.load(f"{folder}/result.nc").identical(result)
    True
    """
    require_result(result, "save")
    tree = xr.DataTree.from_dict({key: _encode(group) for key, group in groups(result).items()})
    if "probmech" not in tree.attrs:
        tree.attrs["probmech"] = stamp(xr.Dataset(), "").attrs["probmech"]
    tree.attrs[_FORMAT_KEY] = FORMAT
    try:
        content = tree.to_netcdf(engine="h5netcdf")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot save to {path}: each variable must hold only numbers or only text ({error})."
        ) from error
    write_atomically(path, content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` wrote. It is read whole and closed.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        A DataTree if the result has groups, as a fit does.

    Raises
    ------
    ValueError
        If the file is truncated or cannot be read, is not from probmech, or is in a newer format.
        The numbers carry no checksum, so a changed byte among them goes unnoticed.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.load(pb.__file__)
    Traceback (most recent call last):
    ValueError: ... is not a probmech result: it is not a netCDF-4 file.
    """
    tree = _read(Path(path).expanduser())
    found = tree.attrs.pop(_FORMAT_KEY, None)
    if not isinstance(found, int | np.integer):
        raise ValueError(
            f"{path} is not a probmech result: it is netCDF, but pb.save did not write it. "
            "Read it with xarray.load_dataset."
        )
    if found > FORMAT:
        raise ValueError(
            f"{path} has format version {found}, newer than the version {FORMAT} that this "
            "probmech reads. Upgrade probmech."
        )
    decoded = {key: _decode(group) for key, group in groups(tree).items()}
    return xr.DataTree.from_dict(decoded) if tree.children else decoded["."]


def groups(result: Result) -> dict[str, xr.Dataset]:
    """The Datasets of a result, by their paths. The root's is "."."""
    if isinstance(result, xr.Dataset):
        return {".": result}
    return {key: node.to_dataset() for key, node in result.subtree_with_keys}


def require_result(result: Any, caller: str) -> None:
    if not isinstance(result, Result):
        raise TypeError(
            f"pb.{caller} takes a result (an xarray Dataset or DataTree) as its first argument, "
            f"got {type(result).__name__}. pb.robustness(margin) makes one."
        )


def _read(path: Path) -> xr.DataTree:
    with path.open("rb") as file:
        start = file.read(len(_HDF5_SIGNATURE))
    if not _HDF5_SIGNATURE.startswith(start):
        raise ValueError(f"{path} is not a probmech result: it is not a netCDF-4 file.")
    try:
        return xr.load_datatree(path, engine="h5netcdf", phony_dims="sort")
    except Exception as error:  # HDF5 reports damage through many types of exception
        raise ValueError(
            f"{path} is truncated or damaged ({error}). Copy it again, or rerun the study."
        ) from error


def _encode(group: xr.Dataset) -> xr.Dataset:
    """Rewrite what netCDF would refuse or silently alter."""
    stacked = [dim for dim in group.dims if dim in group.indexes and group.indexes[dim].nlevels > 1]
    group = group.reset_index(stacked) if stacked else group
    return _rewrite(group, _quoted, _pack)


def _decode(group: xr.Dataset) -> xr.Dataset:
    return _rewrite(group, unquote, _unpack)


def _rewrite(
    group: xr.Dataset, rename: Callable[[str], str], change: Callable[[Any], dict[Hashable, Any]]
) -> xr.Dataset:
    # A stale encoding would cut strings to the length that they had in another file.
    group = group.drop_encoding()
    group.attrs = change(group.attrs)
    for variable in group.variables.values():
        variable.attrs = change(variable.attrs)
    names = {name: rename(str(name)) for name in (*group.variables, *group.dims)}
    return group.rename({old: new for old, new in names.items() if old != new})


def _quoted(name: str) -> str:
    return re.sub(r"[/%\s]", lambda match: quote(match.group(), safe=""), name)


def _pack(attrs: dict[Hashable, Any]) -> dict[Hashable, Any]:
    awkward = {
        name: value
        for name, value in attrs.items()
        if isinstance(value, bool) or not isinstance(value, str | float | np.number | np.ndarray)
    }
    packed = {name: value for name, value in attrs.items() if name not in awkward}
    if awkward:
        packed[_JSON_KEY] = json.dumps(awkward, default=_plain)
    return packed


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _unpack(attrs: dict[Hashable, Any]) -> dict[Hashable, Any]:
    unpacked = dict(attrs)
    return {**json.loads(unpacked.pop(_JSON_KEY, "{}")), **unpacked}
