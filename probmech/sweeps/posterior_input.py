"""Draws from whatever holds a posterior, as float64 arrays over (chain, draw, ...)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpyro.infer import MCMC

from probmech.core import validation
from probmech.core.numerics import spaced

Shapes = Mapping[str, tuple[int, ...]]
_DIMS = ("chain", "draw")


def variables_of(posterior: Any) -> Mapping[Any, Any]:
    """The posterior's variables by name: DataArrays, or plain arrays from a dict or a table."""
    if isinstance(posterior, MCMC):
        return {
            name: xr.DataArray(np.asarray(values)).rename(dim_0="chain", dim_1="draw")
            for name, values in posterior.get_samples(group_by_chain=True).items()
        }
    if isinstance(posterior, pd.DataFrame):
        if set(_DIMS) <= {*posterior.columns}:
            posterior = posterior.set_index([*_DIMS])
        labelled = set(_DIMS) == {*posterior.index.names}
        posterior = posterior.to_xarray() if labelled else dict(posterior.items())
    posterior = getattr(posterior, "posterior", posterior)
    if isinstance(posterior, xr.Dataset | xr.DataTree):
        return posterior.data_vars
    if not isinstance(posterior, Mapping):
        raise TypeError(
            "The posterior must be a pb.fit, an ArviZ DataTree, a Dataset, a "
            f"NumPyro MCMC or a dict of draws, got {type(posterior).__name__}."
        )
    return posterior


def read(variables: Mapping[Any, Any], shapes: Shapes) -> xr.Dataset:
    """The variables that `shapes` names, each checked to have that shape in every draw."""
    arrays = {name: _chains(name, variables[name], shape) for name, shape in shapes.items()}
    sizes = {name: array.shape[:2] for name, array in arrays.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The posterior's variables differ in their (chains, draws): {sizes}.")
    for name, array in arrays.items():
        if not array.size or not np.isfinite(array.values).all():
            raise ValueError(f"The posterior's {name!r} must hold draws, all of them finite.")
    return xr.Dataset(dict(zip(arrays, xr.align(*arrays.values(), join="exact"), strict=True)))


def _chains(name: str, values: Any, shape: tuple[int, ...]) -> xr.DataArray:
    array = _labelled(name, values) if isinstance(values, xr.DataArray) else None
    numbers = np.asarray(values if array is None else array)
    if numbers.dtype.kind not in "biuf":
        raise ValueError(f"The posterior's {name!r} must hold numbers, got {numbers.dtype}.")
    given = numbers.shape
    if array is None and numbers.ndim == len(shape) + 1:
        numbers = numbers[None]
    if numbers.ndim < 2 or numbers.shape[2:] != shape:
        raise ValueError(
            f"The posterior's {name!r} has shape {given}, but one draw of it must have shape "
            f"{shape}. Put (chain, draw) in front of that shape, or only (draw)."
        )
    if array is None and numbers.shape[0] > numbers.shape[1]:
        raise ValueError(
            f"The posterior's {name!r} has shape {given}, which would mean more chains than "
            f"draws, since one draw has shape {shape}. Put (chain, draw) in front of that shape, "
            "or pass a Dataset that names its dimensions."
        )
    labels = [range(size) for size in numbers.shape[:2]]
    coords = {
        dim: np.asarray(default if array is None else array[dim])
        for dim, default in zip(_DIMS, labels, strict=True)
    }
    dims = [*_DIMS, *(f"{name}_dim_{axis}" for axis in range(len(shape)))]
    kind = np.float64 if numbers.dtype.kind == "f" else numbers.dtype
    return xr.DataArray(numbers.astype(kind), dims=dims, coords=coords)


def _labelled(name: str, array: xr.DataArray) -> xr.DataArray:
    if "sample" in array.dims and "draw" not in array.dims:  # as arviz.extract leaves them
        array = array.drop_vars([*array.coords]).rename(sample="draw")
    if "draw" not in array.dims:
        raise ValueError(
            f"The posterior's {name!r} needs the dimensions (chain, draw), got {array.dims}."
        )
    return (array if "chain" in array.dims else array.expand_dims("chain")).transpose(*_DIMS, ...)


def thin(draws: xr.Dataset, num_samples: Any) -> xr.Dataset:
    """`num_samples` evenly spaced draws: in their chains if they divide, and else as one chain."""
    chains, length = (draws.sizes[dim] for dim in _DIMS)
    if (
        num_samples is None
        or (wanted := validation.count("num_samples", num_samples)) >= chains * length
    ):
        return draws
    if wanted % chains == 0:
        return draws.isel(draw=spaced(length, wanted // chains))
    chain, draw = np.divmod(spaced(chains * length, wanted), length)
    return xr.Dataset(
        {name: (array.dims, array.values[chain, draw][None]) for name, array in draws.items()},
        coords={"chain": [0], "draw": np.arange(wanted)},
    )
