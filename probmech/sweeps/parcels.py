"""Carry a user's code to worker processes, so that they run what this process would."""

import inspect
import io
import os
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import FunctionType, ModuleType
from typing import NamedTuple

import cloudpickle

from probmech.core.user_code import is_installed, is_library, may_hold_a_model
from probmech.sweeps.module_state import ModuleState

_PROCESS = uuid.uuid4().hex
_lock = threading.RLock()
_looked_at = time.time()  # when this process last looked for edited files


def _modules() -> Iterator[tuple[ModuleType, str]]:
    """The imported modules that may be the user's, with their files."""
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and not name.startswith("__"):
            file = vars(module).get("__file__")
            is_source = isinstance(file, str) and file.endswith(".py")
            if is_source and module.__name__ == name and may_hold_a_model(str(file)):
                yield module, str(file)


def local_modules() -> list[ModuleType]:
    return [module for module, file in _modules() if not is_installed(file)]


class Parcel[Content]:
    """Carries lambdas and closures through executors that use plain pickle.

    Functions of `modules` travel with their code and the globals that they read, since a worker
    that is kept may have imported an earlier version. It opens a `shared` parcel once, and keeps
    the content, compilations included.
    """

    def __init__(self, content: Content, modules: list[ModuleType], shared: bool = False) -> None:
        self.content, self._modules = content, modules
        self._token = uuid.uuid4().hex if shared else None

    @cached_property
    def _packed(self) -> bytes:
        with _lock:
            earlier = cloudpickle.list_registry_pickle_by_value()
            added = [module for module in self._modules if module.__name__ not in earlier]
            try:
                for module in added:
                    cloudpickle.register_pickle_by_value(module)
                return _dumps(self.content)
            except TypeError, ValueError, pickle.PicklingError:
                pass  # it reads a lock or an open file, say, so the worker must import it
            finally:
                for name in cloudpickle.list_registry_pickle_by_value() - earlier:
                    cloudpickle.unregister_pickle_by_value(sys.modules[name])
            return _dumps(self.content)

    def __reduce__(self) -> tuple[type, tuple[bytes, str | None, str]]:
        return _Packed, (self._packed, self._token, _PROCESS)


class _Packed:
    """A parcel on arrival. It opens inside the task, where an error cannot crash the worker."""

    def __init__(self, packed: bytes, token: str | None, sender: str) -> None:
        self._packed, self._token, self._sender = packed, token, sender

    @property
    def content(self) -> object:
        with _lock:
            if self._token is None:
                return _open(self._packed).settled(self._sender)
            if self._sender != _PROCESS:
                _forget_edited_modules(self._token)
            return _settle_once(self._packed, self._sender, self._token)


class _Opened(NamedTuple):
    content: object
    code: list[object]  # the user's functions and classes in it
    state: ModuleState

    def settled(self, sender: str) -> object:
        if sender != _PROCESS:
            self.state.impose(self.code)
        return self.content


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: list[object] = []

    def reducer_override(self, thing: object) -> object:
        plain = inspect.unwrap(thing) if callable(thing) else None  # a cached function goes by name
        is_function = isinstance(plain, FunctionType) and may_hold_a_model(
            plain.__code__.co_filename
        )
        if is_function or (isinstance(thing, type) and not is_library(thing)):
            self.code.append(thing)
        return super().reducer_override(thing)


def _dumps(content: object) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(content)
    code = pickler.code.copy()
    pickler.dump((code, ModuleState.of(code)))  # one pickler, so `code` is that of the content
    return file.getvalue()


def _open(packed: bytes) -> _Opened:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    return _Opened(unpickler.load(), *unpickler.load())


_open_once = lru_cache(maxsize=4)(_open)


@lru_cache(maxsize=1)  # another sweep may have set the same variables since
def _settle_once(packed: bytes, sender: str, token: str) -> object:
    return _open_once(packed).settled(sender)


@lru_cache(maxsize=4)  # once for each shared parcel
def _forget_edited_modules(token: str) -> None:
    """Have installed packages, and modules that a function imports itself, imported again."""
    global _looked_at
    since, _looked_at = _looked_at, time.time()

    def group(module: ModuleType, file: str) -> str:
        """Those in one group may hold each other's functions."""
        return module.__name__.partition(".")[0] if is_installed(file) else ""

    modules = list(_modules())
    edited = {
        group(module, file)
        for module, file in modules
        if os.path.exists(file) and since < os.path.getmtime(file) <= _looked_at
    }
    for module, file in modules:
        if group(module, file) in edited:
            del sys.modules[module.__name__]
            _open_once.cache_clear()
