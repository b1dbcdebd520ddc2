"""Checks of values that may be traced, for rules that run both inside a margin and on their own."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from numpyro.primitives import apply_stack

from probmech.protocol import ModelError


def is_traced(value: object) -> bool:
    """Whether any part of `value` is known only once a compiled program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def require(met: ArrayLike, message: str, value: ArrayLike) -> None:
    """Raise `ModelError` unless `met` holds everywhere. `message` may quote `{value}`.

    Traced code cannot raise, so the check goes to the margin that is being traced, which makes it
    on every draw. Under a plain `jax.jit` there is nobody to make it.
    """
    if is_traced((met, value)):
        request: dict[str, Any] = {"type": "require", "name": "require", "value": None}
        apply_stack(request | {"fn": lambda *_: True, "args": (met, message, value), "kwargs": {}})
        return
    met, value = np.broadcast_arrays(met, value)
    if not met.all():
        raise ModelError(message.replace("{value}", f"{value[~met][0]:g}"))
