"""A digest of Python code and data, so that stored results are never taken for another model's.

Pickling will not do: it names an importable function and leaves out its code. Whatever cannot be
read gets a digest that matches nothing, so that its points are solved again.
"""

import copyreg
import functools
import hashlib
import logging
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from weakref import WeakKeyDictionary

import jax
import numpy as np

from probmech.core.user_code import file_of, is_installed, is_library, may_hold_a_model
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Program

# What Python keeps in a class or a module for its own use.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__dataclass_fields__", "__dataclass_params__"),
    *("__orig_bases__", "__parameters__", "__abstractmethods__", "_abc_impl", "__builtins__"),
    *("__spec__", "__loader__", "__file__", "__cached__", "__path__", "__warningregistry__"),
    *("__annotations_cache__", "__classdictcell__"),
}
_IGNORED = (WeakKeyDictionary, logging.Logger, types.MemberDescriptorType)  # they hold no model


def fingerprint(*things: object) -> str:
    found = hashlib.sha256()
    # This holds on to each object, so that its id is not reused.
    seen: dict[int, tuple[int, object]] = {}

    def add(thing: object) -> None:
        if type(thing) in (str, bytes, int, float, complex, bool, types.NoneType):
            found.update(repr(thing).encode() + b",")
        elif id(thing) in seen:
            found.update(b"#%d" % seen[id(thing)][0])
        else:
            if not isinstance(thing, tuple | np.ndarray | np.generic | np.dtype):
                seen[id(thing)] = len(seen), thing
            found.update(type(thing).__name__.encode())
            for part in _parts(thing):
                add(part)
            found.update(b")")

    try:
        add(things)
    except Exception:  # an object's own code may raise anything
        found.update(os.urandom(16))
    return found.hexdigest()


def _parts(thing: object) -> Iterator[object]:
    if isinstance(thing, _IGNORED):
        return
    if type(thing) in (dict, types.MappingProxyType) and isinstance(thing, Mapping):
        yield from thing.items()
    elif type(thing) in (list, tuple) and isinstance(thing, list | tuple):
        yield from thing
    elif isinstance(thing, set | frozenset):
        yield from sorted(map(fingerprint, thing))
    elif type(thing) is np.ndarray or isinstance(thing, np.generic | jax.Array):
        array = np.asarray(thing)
        yield from (array.shape, str(array.dtype))
        yield array.tolist() if array.dtype.hasobject else array.tobytes()
    elif isinstance(thing, functools.partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, types.MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, types.CodeType):
        yield from (thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames)
    elif isinstance(thing, types.FunctionType):
        yield from _function_parts(thing)
    elif isinstance(thing, types.ModuleType | type):
        yield from _namespace_parts(thing)
    elif isinstance(thing, property | functools.cached_property):
        yield (thing.fget, thing.fset) if isinstance(thing, property) else thing.func
    elif is_library(type(thing)) and hasattr(thing, "__wrapped__"):  # a jit, a cache, a decorator
        yield thing.__wrapped__
    else:
        yield from _object_parts(thing)


def _object_parts(thing: object) -> Iterator[object]:
    """What pickle would save, but with the code of any function or class in it."""
    yield type(thing)
    if type(thing).__name__ == "_tuplegetter":  # a field of a named tuple
        return
    reducer = copyreg.dispatch_table.get(type(thing))
    saved = reducer(thing) if reducer else thing.__reduce_ex__(4)
    if isinstance(saved, str):
        yield saved
        return
    yield from (list(part) if isinstance(part, Iterator) else part for part in saved)
    if not is_library(type(thing)):
        yield getattr(thing, "__dict__", None)  # its own __getstate__ may leave things out


def _namespace_parts(thing: types.ModuleType | type) -> Iterator[object]:
    yield thing.__name__
    if isinstance(thing, types.ModuleType) and is_installed(file_of(thing)):
        yield getattr(thing, "__version__", None)  # `_function_parts` reads what is used of it
    elif not is_library(thing) and not _is_compiled(thing):
        yield {name: value for name, value in vars(thing).items() if name not in _BOOKKEEPING}
        yield getattr(thing, "__bases__", ())


def _is_compiled(thing: types.ModuleType | type) -> bool:
    """A class from C has no Python code to read."""
    slots = (x for x in vars(thing).values() if isinstance(x, types.WrapperDescriptorType))
    return any(slot.__objclass__ is thing for slot in slots)


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    if may_hold_a_model(function.__code__.co_filename):
        names = sorted(_names(function.__code__))
        read = {name: function.__globals__[name] for name in names if name in function.__globals__}
        yield from (read, vars(function))
    else:
        names, read = [], {}
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    yield held
    imported = [sys.modules[name] for name in names if name in sys.modules]
    yield from _used_of([*read.values(), *held, *imported], names, set())


def _used_of(values: Iterable[object], names: list[str], seen: set[int]) -> Iterator[object]:
    """The attributes that code with these `names` may read from the modules among `values`."""
    for module in values:
        if isinstance(module, types.ModuleType) and id(module) not in seen:
            seen.add(id(module))
            if not is_library(module):
                used = {name: vars(module)[name] for name in names if name in vars(module)}
                yield used
                yield from _used_of(used.values(), names, seen)


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return set(code.co_names).union(*nested)


def of_program(program: Program, functions: Iterable[object], facts: object) -> str:
    """The digest of a traced model, of the Python that runs beside it, and of other `facts`."""
    on_host: list[object] = [agent for agent, _ in program.policies.values()]
    # Policies are solved from the utility and the mechanism, which the program may not even use.
    if on_host or queries.has_primitive(program.jaxpr, "callback"):
        on_host += functions
    return fingerprint(program.digest, facts, on_host)
