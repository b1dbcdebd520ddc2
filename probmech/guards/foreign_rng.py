"""Detect randomness from outside NumPyro, which tracing would draw once and freeze."""

import inspect
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from probmech.engine.tracing.refusals import frozen_randomness
from probmech.game.keywords import located

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MAKERS = {"default_rng", "RandomState"}


def _generators_of(function: Callable[..., object]) -> list[object]:
    bound = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    function = getattr(function, "func", function)
    if not inspect.isfunction(function):
        return []
    names = function.__code__.co_names
    if _MAKERS.intersection(names):
        raise frozen_randomness(located(function))
    seen = inspect.getclosurevars(function)
    values = [*bound, *seen.nonlocals.values(), *seen.globals.values()]
    return [value for value in values if isinstance(value, _GENERATORS)]


@contextmanager
def watching(functions: Iterable[Callable[..., object]]) -> Iterator[None]:
    """Refuse a model that advances a global generator, or one that its `functions` hold.

    This catches a rare coin flip, which two traces would most likely agree on.
    """
    held = [generator for function in functions for generator in _generators_of(function)]

    def state() -> bytes:
        return pickle.dumps([np.random.get_state(), random.getstate(), held])  # noqa: NPY002

    before = state()
    yield
    if state() != before:
        raise frozen_randomness()
