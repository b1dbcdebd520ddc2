"""What plain Python reads besides its arguments: globals, closures, attributes and their contents.

Tracing freezes these. A simulator or a callback reads them anew each time it runs, so a margin
that is made in a loop, or sent to a worker, might compute another model than was declared.
"""

import argparse
import dis
import enum
import functools
import logging
import re
import sys
import types
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from numbers import Number
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from probmech.core.user_code import is_library, may_hold_a_model
from probmech.protocol import ModelError

# A simulator's variables are read again and again during a solve, so that must be quick.
MAX_READINGS, MAX_ITEMS, MAX_ENTRIES = 4096, 256, 2**20

_PLAIN = (Number, str, bytes, types.NoneType, range, enum.Enum, PurePath, date, timedelta)
_CALLED_UNNAMED = {"__call__", "__init__", "__post_init__", "__getitem__", "__getattr__"}
_LENGTH = "[:]"  # ends the path to the length of a container
_READING_ALL = {"asdict", "astuple", "getattr", "vars", "__dict__"}


class Variable(NamedTuple):
    owner: str  # a module, a class or a function
    name: str


type Place = tuple[Variable, str]  # and a path within it, such as "['fees'].entry"
type Readings = dict[Place, str]
type Namespace = dict[str, object] | type


class _Uses(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]  # and strings, which may be keys
    imports: frozenset[str]


@functools.lru_cache(maxsize=2**12)
def uses(code: types.CodeType) -> _Uses:
    """The names that `code` reads, in its inner functions too."""
    steps = list(dis.get_instructions(code))

    def named(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    constants = (x for own in code.co_consts for x in (own if type(own) is tuple else [own]))
    strings = {x for x in constants if isinstance(x, str)}
    attributes = named("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM") | strings
    own = named("LOAD_GLOBAL", "LOAD_NAME"), attributes, named("IMPORT_NAME")
    inner = [uses(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return _Uses(*(frozenset().union(*each) for each in zip(own, *inner, strict=True)))


class Survey:
    """All that some functions or classes may read, as far as their code shows it."""

    def __init__(self, roots: Sequence[object]) -> None:
        # Only attributes that some code names count, and they lead to further code.
        self._names, known = set(_CALLED_UNNAMED), 0
        self._names.update(name for root in roots if isinstance(root, type) for name in dir(root))
        while known < len(self._names):
            known = len(self._names)
            self._walk(roots)

    def _walk(self, roots: Sequence[object]) -> None:
        self.readings: Readings = {}
        self.homes: dict[Variable, Namespace] = {}  # of the variables of modules and classes
        self.imports: set[str] = set()  # which functions make as they run
        self._opened: set[int] = set()
        self._queue = deque((Variable("", f"#{n}"), "", root) for n, root in enumerate(roots))
        seen: dict[tuple[Variable, int], object] = {}
        while self._queue and len(self.readings) < MAX_READINGS:
            variable, path, thing = self._queue.popleft()
            with suppress(Exception):  # an object's own code may raise anything
                self.readings[variable, path] = _summary(thing)
                if not isinstance(thing, _PLAIN) and (variable, id(thing)) not in seen:
                    seen[variable, id(thing)] = thing
                    self._queue += [(variable, path + step, x) for step, x in self._parts(thing)]
                    if isinstance(thing, dict | list | deque):
                        self.readings[variable, path + _LENGTH] = f"{self._length(thing)} entries"

    def _length(self, container: dict | list | deque) -> int:
        """A new key is harmless if it is a string that no code names."""
        if not isinstance(container, dict) or len(container) > MAX_ITEMS:
            return len(container)
        return sum(key in self._names or not isinstance(key, str) for key in container)

    def _parts(self, thing: object) -> Iterator[tuple[str, object]]:
        if isinstance(thing, types.FunctionType | types.ModuleType | type):
            self._open(thing)
            if isinstance(thing, types.FunctionType):
                yield from self._function_parts(thing)
        elif isinstance(thing, dict | types.MappingProxyType):
            keys = thing if len(thing) <= MAX_ITEMS else sorted(self._names & thing.keys())
            yield from ((f"[{key!r}]", thing[key]) for key in keys if _is_key(key))
        elif isinstance(thing, list | tuple | deque):
            yield from ((f"[{n}]", x) for n, x in zip(range(MAX_ITEMS), thing, strict=False))
        elif isinstance(thing, types.MethodType):
            yield from ((".__func__", thing.__func__), (".__self__", thing.__self__))
        elif isinstance(thing, functools.partial):
            yield from ((".func", thing.func), (".args", thing.args))
            yield from ((f".{name}", value) for name, value in thing.keywords.items())
        elif isinstance(thing, property):
            yield "", thing.fget
        elif is_library(type(thing)) and hasattr(thing, "__wrapped__"):  # a jit, or a cache
            yield ".__wrapped__", thing.__wrapped__
        elif not (isinstance(thing, logging.Logger) or _is_array(thing)):
            yield from ((f".{name}", value) for name, value in self._attributes(thing))
        self._open(type(thing))

    def _attributes(self, thing: object) -> list[tuple[str, object]]:
        slots = (name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ()))
        found = {name: getattr(thing, name, None) for name in slots if not name.startswith("__")}
        found |= getattr(thing, "__dict__", {})
        is_record = isinstance(thing, types.SimpleNamespace | argparse.Namespace)
        if type(thing).__module__.startswith("probmech."):  # frozen, but for its bookkeeping
            return [(name, x) for name, x in found.items() if callable(x)]
        if is_library(type(thing)) and not is_record:  # its own code is not surveyed
            return [(name, x) for name, x in found.items() if not name.startswith("_")]
        wanted = found.keys() if self._names & _READING_ALL else self._names
        return [(name, x) for name, x in found.items() if name in wanted]

    def _function_parts(self, function: types.FunctionType) -> Iterator[tuple[str, object]]:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it has no value yet
                yield f".{name}", cell.cell_contents
        yield ".__defaults__", function.__defaults__
        yield from ((f".{name}", x) for name, x in (function.__kwdefaults__ or {}).items())
        yield from ((f".{name}", x) for name, x in vars(function).items() if name in self._names)

    def _open(self, thing: types.FunctionType | types.ModuleType | type) -> None:
        """Go on to the variables of a module or a class, or to the globals of a function."""
        if id(thing) in self._opened:
            return
        self._opened.add(id(thing))
        if isinstance(thing, types.FunctionType):
            if may_hold_a_model(thing.__code__.co_filename):
                used = uses(thing.__code__)
                self._names |= used.attributes | (used.globals & _READING_ALL)
                self._add(str(thing.__globals__.get("__name__")), thing.__globals__, used.globals)
                for name in sorted(used.imports & sys.modules.keys()):
                    if not is_library(sys.modules[name]):
                        self.imports.add(name)
                        self._open(sys.modules[name])
        elif isinstance(thing, type):
            for kind in thing.__mro__:
                if not is_library(kind):
                    self._add(f"{kind.__module__}.{kind.__name__}", kind, self._names)
        elif not is_library(thing):
            self._add(thing.__name__, vars(thing), self._names)

    def _add(self, owner: str, home: Namespace, names: Iterable[str]) -> None:
        values = contents(home)
        for name in sorted(values.keys() & names):
            if (variable := Variable(owner, name)) not in self.homes:
                self.homes[variable] = home
                self._queue.append((variable, "", values[name]))


def contents(home: Namespace) -> Mapping[str, object]:
    return home if isinstance(home, dict) else vars(home)


def _is_key(key: object) -> bool:
    """Whether its text is the same in every process."""
    return isinstance(key, _PLAIN) or (isinstance(key, tuple) and all(map(_is_key, key)))


def _is_array(thing: object) -> bool:
    return hasattr(type(thing), "__array__") and is_library(type(thing))


def _summary(thing: object) -> str:
    """Text that is the same for equal values, in any process. It leaves out their `_parts`."""
    if isinstance(thing, _PLAIN):
        return repr(thing)
    if isinstance(thing, types.FunctionType):
        return f"the function {thing.__name__}, {_checksum(_code(thing.__code__))}"
    if isinstance(thing, types.ModuleType | type | np.ufunc | types.BuiltinFunctionType):
        return thing.__name__
    if _is_array(thing):
        array = np.asarray(thing)
        some = array.flat[:: array.size // MAX_ENTRIES + 1]
        content = _checksum(_plain(some) if array.dtype.hasobject else some.tobytes())
        return f"an array of shape {array.shape}, {content}"
    if isinstance(thing, set | frozenset):
        return f"a set, {_checksum(sorted(map(repr, _plain(thing))))}"
    if isinstance(thing, dict | list | tuple) and len(thing) > MAX_ITEMS:
        items = thing.values() if isinstance(thing, dict) else thing
        return f"a {type(thing).__name__}, {_checksum(_plain(items))}"
    return f"a {type(thing).__name__}"


def _plain(items: Iterable[object]) -> list[object]:
    first = zip(range(MAX_READINGS), items, strict=False)
    return [x for _, x in first if isinstance(x, _PLAIN)]


def _code(code: types.CodeType) -> object:
    inner = [_code(x) if isinstance(x, types.CodeType) else _summary(x) for x in code.co_consts]
    return code.co_code, code.co_names, inner


def _checksum(content: object) -> str:
    data = content if isinstance(content, bytes) else repr(content).encode()
    return f"#{zlib.crc32(data):08x}"


def differing(first: Readings, second: Readings) -> list[Place]:
    return [place for place, value in first.items() if second.get(place, value) != value]


# The places that code has been seen to change by running, such as its counters and caches. Margins
# of the same code may share them.
_OWN_STATE: defaultdict[str, set[Place]] = defaultdict(set)


class Snapshot:
    """The free variables of some functions when a margin was made. It can be pickled."""

    def __init__(self, functions: Sequence[Callable[..., object]]) -> None:
        self._then = Survey(functions).readings
        codes = (value for value in self._then.values() if value.startswith("the function"))
        self._key = next(codes, "")
        self._own = _OWN_STATE[self._key]

    @contextmanager
    def running(self, functions: Sequence[Callable[..., object]]) -> Iterator[None]:
        """Refuse what was computed in this block, if a change from outside came before it."""
        before = Survey(functions).readings
        try:
            yield
        finally:
            _OWN_STATE[self._key].update(differing(before, Survey(functions).readings))
        self._refuse(before)

    def refuse_changes(self, functions: Sequence[Callable[..., object]]) -> None:
        self._refuse(Survey(functions).readings)

    def _refuse(self, now: Readings) -> None:
        own = self._own | _OWN_STATE[self._key]
        logs = [(variable, path.removesuffix(_LENGTH)) for variable, path in own if _LENGTH in path]
        for variable, path in differing(self._then, now):
            # What a list or a cache of its own holds is its own too, but for entries with names.
            rests = (path[len(at) :] for v, at in logs if v == variable and path.startswith(at))
            if (variable, path) not in own and not any(re.match(r"$|\[[^']", x) for x in rests):
                name = variable.name + path if variable.owner else path.lstrip(".")
                raise changed(
                    f"{name} was {self._then[variable, path]:.40}, and is {now[variable, path]:.40}"
                )


def changed(detail: str = "") -> ModelError:
    return ModelError(
        "A variable that the model reads has changed since this margin was made"
        f"{detail and ': ' + detail}. Make the margin again, or pass the value through params. In "
        "a loop, bind it with functools.partial."
    )
