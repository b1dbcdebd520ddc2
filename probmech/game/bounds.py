"""Declared bounds: a pair, either end or the whole of which may depend on the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from probmech.game.keywords import call
from probmech.protocol import Floats, ModelError

Bounds = tuple[Any, Any] | list[Any] | Callable[..., Any]


def evaluate(value: Any, params: Mapping[str, Any]) -> Any:
    """A constant as it is, or a function's value at `params`, in float64."""
    if not callable(value):
        return value
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, call(value, (), params))


def pieces(bounds: Any) -> list[Any]:
    """The parts of a declaration of bounds, any of which may be a function."""
    return list(bounds) if isinstance(bounds, tuple | list) else [bounds]


def resolve(name: str, bounds: Bounds | None, params: Mapping[str, Any]) -> tuple[Floats, Floats]:
    """The two ends at `params`, checked."""
    pair = evaluate(bounds, params)
    try:
        low, high = np.broadcast_arrays(*(np.asarray(evaluate(e, params), float) for e in pair))
    except ModelError:
        raise
    except TypeError, ValueError:
        raise ModelError(f"{name} must be a pair (low, high), got {pair!r}.") from None
    if not (np.isfinite(high - low) & (low < high)).all():
        raise ModelError(
            f"{name} must be finite with low < high, got ({low}, {high}). Generous bounds cost "
            "little; clip a quantity that has none, and read the result as being about that."
        )
    return low, high
