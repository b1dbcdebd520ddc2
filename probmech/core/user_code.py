"""Whose code a file holds. Where the user's file lies, installed or not, makes no difference."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from types import ModuleType

_STANDARD = sysconfig.get_path("stdlib")
_MODELLING = ("probmech", "jax", "jaxlib", "numpyro")
# A user's function calls these, or is called by them, but holds no model of theirs.
_SUPPORTING = (
    *("numpy", "scipy", "pandas", "xarray", "opt_einsum", "ml_dtypes"),
    *("click", "cloudpickle", "dask", "distributed", "loky", "tqdm"),
)


def is_installed(filename: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts)


def belongs_to(filename: str, packages: Iterable[str]) -> bool:
    """Whether the file is part of one of `packages` that has been imported."""
    sources = (getattr(sys.modules.get(name), "__file__", None) for name in packages)
    return _folder_of(filename).startswith(tuple(_folder_of(each) for each in sources if each))


def _folder_of(filename: str) -> str:
    return _resolved(os.path.dirname(filename))


@lru_cache(maxsize=2**12)
def _resolved(folder: str) -> str:
    return os.path.join(os.path.realpath(folder), "")


@lru_cache(maxsize=2**14)
def is_users(filename: str) -> bool:
    """Whether the guards look at a file: all but Python's own, JAX, NumPyro and probmech."""
    if filename.startswith("<"):  # a prompt, or `exec`
        return not filename.startswith("<frozen")
    standard = _folder_of(filename).startswith(_resolved(_STANDARD))
    return not ((standard and not is_installed(filename)) or belongs_to(filename, _MODELLING))


@lru_cache(maxsize=2**14)
def may_hold_a_model(filename: str) -> bool:
    """As `is_users`, less the well-known libraries, at whose lines an error should not point."""
    return is_users(filename) and (filename[:1] == "<" or not belongs_to(filename, _SUPPORTING))


def file_of(module: ModuleType | None) -> str:
    return getattr(module, "__file__", None) or "<notebook>"


def is_library(thing: ModuleType | type) -> bool:
    """Whether it belongs to Python or to a package whose version is stored with each point."""
    name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    package = sys.modules.get(name.partition(".")[0])
    return name in sys.builtin_module_names or not may_hold_a_model(file_of(package))
