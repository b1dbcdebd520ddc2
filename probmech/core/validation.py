"""Checks of the options that several questions share. Each quotes the bad value."""

import math
import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from probmech.protocol import Floats, Margin


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: bool = False,
    error: type[ValueError] = ValueError,
) -> float:
    """A finite number from `low` (or `above` it) to `high`."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not (_is_number(value) and low <= value <= high and not (above and value == low)):
        start, end = "(" if above or math.isinf(low) else "[", ")" if math.isinf(high) else "]"
        raise error(f"{name} must be a number in {start}{low:g}, {high:g}{end}, got {value!r}.")
    return float(value)


def one_of[Choice](name: str, value: object, choices: tuple[Choice, ...]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return choices[choices.index(value)]


def fraction(name: str, value: Any, *, one_allowed: bool = False) -> float:
    """A number in (0, 1), or in (0, 1] if `one_allowed`."""
    if not (_is_number(value) and (0 < value < 1 or (one_allowed and value == 1))):
        span = "(0, 1]" if one_allowed else "(0, 1)"
        raise ValueError(f"{name} must be a number in {span}, got {value!r}.")
    return float(value)


def count(name: str, value: Any, *, least: int = 1) -> int:
    """A whole number; 1e6 is one."""
    if not (_is_number(value) and value == int(value) and value >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def levels(gamma: ArrayLike) -> Floats:
    """One level or several, as a vector."""
    try:
        values = np.atleast_1d(np.asarray(gamma, dtype=float))
    except TypeError, ValueError:
        values = np.empty(0)
    if values.ndim != 1 or not values.size or not ((values >= 0) & (values <= 1)).all():
        raise ValueError(f"gamma must be a level in [0, 1], or a list of them, got {gamma!r}.")
    return values


def margins(given: object) -> list[Margin]:
    """One margin, or a list or tuple of them, as a list."""
    found: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not found or not all(isinstance(x, Margin) and not isinstance(x, type) for x in found):
        shown = repr(given) if "\n" not in repr(given) else f"a {type(given).__name__}"
        raise TypeError(
            f"Expected one or more margins, got {shown}. Make one with pb.incentive_margin, "
            "pb.performance_margin, pb.model_margin or pb.simulator_margin."
        )
    return found


def seed_sequence(seed: int, *path: int) -> np.random.SeedSequence:
    """The root of all randomness. Different paths give independent streams."""
    return np.random.SeedSequence(count("seed", seed, least=0), spawn_key=path)


def progress_bar(progress: bool | None, **style: Any) -> tqdm:
    """A bar for long runs. By default it shows on a terminal or in a notebook only."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    hidden = not (watched if progress is None else progress)
    return tqdm(disable=hidden, leave=False, **{"delay": 0 if progress else 1, **style})
