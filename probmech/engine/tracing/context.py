"""The settings under which users' functions are traced. All are undone afterwards."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import jax
import numpy as np
import numpyro
from jax._src import dtypes
from jax.extend.core import Jaxpr

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.places import calls_a_library, place_of_equation
from probmech.engine.tracing.forks import refuse_forked

_TAKING_FUNCTIONS = ("scan", "while", "cond", "remat", "custom_", "call_hi", "reduce_window")
LOCK = threading.RLock()  # NumPyro has one handler stack for all threads
_generation = 1  # of the traces that JAX has cached


@contextmanager
def locked() -> Iterator[None]:
    refuse_forked()  # a fork may have copied the lock while another thread held it
    with LOCK:
        yield


@contextmanager
def tracing(x64: bool = True) -> Iterator[None]:
    """Trace in 64 bits, and never from JAX's caches of an earlier generation.

    NumPyro's own checks are off, because `distributions.requirements` replaces them.
    """
    with (
        locked(),
        jax.enable_x64(x64),
        jax.default_matmul_precision("highest"),  # a GPU would round 32-bit factors to 11
        numpyro.validation_enabled(False),
        _cache_key()(_generation),
        _integers_to_float64() if x64 else nullcontext(),
    ):
        yield


def own_traces(token: int) -> AbstractContextManager[None]:
    """For plain Python that may call JAX: reuse only the traces made under the same `token`."""
    return _cache_key()(token)


def forget_traces() -> None:
    """Let the next trace see the current value of everything that it reads."""
    global _generation
    _generation += 1


def forget_helpers_of(jaxpr: Jaxpr) -> None:
    """As `forget_traces`, if JAX may have cached a function of the user's while tracing `jaxpr`.

    Doing so after every trace would have JAX trace its own functions again, which doubles the cost.
    """
    for equation, _ in queries.equations(jaxpr):
        name = equation.primitive.name
        if name == "jit":
            is_helper = not calls_a_library(equation)
        else:
            is_helper = name.startswith(_TAKING_FUNCTIONS) and bool(place_of_equation(equation))
        if is_helper:
            return forget_traces()


@cache
def _cache_key() -> Callable[[int], AbstractContextManager[None]]:
    """JAX keeps the trace of a loop body or a jitted helper, with the globals that it read then.

    This setting is part of the key to those caches, so a new value misses them all.
    """
    return jax.make_user_context(0)


class _Promotions(dict[np.dtype, np.dtype]):
    """JAX's table of the float type for each dtype, with float64 for the thread that made this."""

    def __init__(self, usual: dict[np.dtype, np.dtype]) -> None:
        super().__init__(usual)
        self._thread = threading.get_ident()

    def get(self, dtype: np.dtype, default: np.dtype) -> np.dtype:  # type: ignore[override]
        if dtype.kind in "biu" and threading.get_ident() == self._thread:
            return np.dtype(np.float64)
        return super().get(dtype, default)


@contextmanager
def _integers_to_float64() -> Iterator[None]:
    """Even in 64 bits, JAX makes a mean of booleans float32, and has no setting against it.

    Widening it later is too late, since the 1e-9 in `share < 0.5 + 1e-9` is gone by then.
    """
    usual = dtypes._dtype_to_inexact
    dtypes._dtype_to_inexact = _Promotions(usual)
    try:
        yield
    finally:
        dtypes._dtype_to_inexact = usual
