"""A digest of Python code and data, so that stored results are never taken for another model's.

Pickling will not do: it names an importable function and leaves out its code.
"""

import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from probmech.core.user_code import is_users
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Program


def fingerprint(*things: Any) -> str:
    found = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # holds on to each object, so that its id is not reused

    def add(thing: Any) -> None:
        if isinstance(thing, str | bytes | int | float | None):
            found.update(repr(thing).encode())
        elif id(thing) in seen:
            found.update(b"#%d" % seen[id(thing)][0])
        else:
            if not isinstance(thing, tuple | np.ndarray | np.generic):
                seen[id(thing)] = len(seen), thing
            found.update(type(thing).__name__.encode())
            for part in _parts(thing):
                add(part)
            found.update(b")")

    add(things)
    return found.hexdigest()


def _parts(thing: Any) -> Iterator[Any]:
    if isinstance(thing, WeakKeyDictionary):
        return  # a cache
    if isinstance(thing, Mapping):
        yield from thing.items()
    elif isinstance(thing, list | tuple):
        yield from thing
    elif isinstance(thing, set | frozenset):
        yield from sorted(map(repr, thing))
    elif isinstance(thing, np.ndarray | np.generic) and thing.dtype != object:
        yield from (thing.shape, thing.dtype.str, thing.tobytes())
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, types.MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, types.CodeType):
        yield from (thing.co_code, thing.co_consts, thing.co_names)
    elif isinstance(thing, types.FunctionType):
        yield from _function_parts(thing)
    elif isinstance(thing, types.ModuleType | type):
        yield thing.__name__
        if not _is_library(thing):
            yield {k: v for k, v in vars(thing).items() if k == "__call__" or k[:2] != "__"}
            yield getattr(thing, "__bases__", ())
    elif isinstance(thing, property | functools.cached_property):
        yield thing.fget if isinstance(thing, property) else thing.func
    elif hasattr(thing, "__wrapped__"):
        yield thing.__wrapped__
    elif hasattr(thing, "__dict__") and not _is_library(type(thing)):
        yield from (type(thing), vars(thing))
    else:
        yield cloudpickle.dumps(thing)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield inspect.getclosurevars(function).nonlocals
    if not _is_library(function):
        names = sorted(_names(function.__code__) & function.__globals__.keys())
        yield {name: function.__globals__[name] for name in names}


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return set(code.co_names).union(*nested)


def _is_library(thing: Any) -> bool:
    """Whether a module, class or function is installed, so that its globals need not be read."""
    name = thing.__name__ if inspect.ismodule(thing) else thing.__module__ or ""
    source = getattr(sys.modules.get(name), "__file__", None) or "<notebook>"
    return name in sys.builtin_module_names or not is_users(source)


def of_program(program: Program, functions: Iterable[Any], facts: Any) -> str:
    """The digest of a traced model, of the Python that runs beside it, and of other `facts`."""
    on_host = [agent.solve for agent, _ in program.policies.values()]
    if queries.has_primitive(program.jaxpr, "callback"):
        on_host += functions
    return fingerprint(program.digest, facts, on_host)
