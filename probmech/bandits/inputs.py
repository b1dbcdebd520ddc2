"""Checks of what users pass in. Each names the first bad entry."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probmech.core import validation
from probmech.protocol import Floats


class Scale(NamedTuple):
    """Declared bounds, which map a quantity onto [0, 1]."""

    low: float
    high: float

    def to_unit(self, values: Any) -> Any:
        return values if self == UNIT else (values - self.low) / (self.high - self.low)

    def check(self, name: str, values: Floats, option: str) -> None:
        if values.min() < self.low or values.max() > self.high:
            bad = _first(name, values, (values < self.low) | (values > self.high))
            raise ValueError(
                f"{bad}, outside [{self.low:g}, {self.high:g}]. Declare the range that such values "
                f"can have with {option}=(low, high)."
            )


UNIT = Scale(0, 1)


def scale(name: str, bounds: Any) -> Scale:
    try:
        low, high = map(float, bounds)
    except TypeError, ValueError:
        low = high = np.nan
    if not 0 < high - low < np.inf:
        raise ValueError(f"{name} must be finite (low, high) with low < high, got {bounds!r}.")
    return Scale(low, high)


def numbers(name: str, given: Any) -> Floats:
    """Finite numbers in float64, of any shape."""
    try:
        values = np.asarray(given)
        values = values.astype(float, copy=False) if values.dtype.kind in "biufO" else values
    except TypeError, ValueError:
        values = np.array(None)
    if values.dtype != float or np.ma.is_masked(given):
        raise ValueError(f"{name} must be real numbers, with none missing, got {given!r:.200}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{_first(name, values, ~np.isfinite(values))}; it must be finite.")
    return values


def per_action(name: str, given: Any, actions: int | None = None) -> Floats:
    """One number for each action, or a row of them for each replicate."""
    values = numbers(name, given)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{name} must hold one number for each action, or one such row for each replicate, "
            f"got shape {values.shape}."
        )
    if actions is not None and values.shape[-1] != actions:
        raise ValueError(
            f"{name} has {values.shape[-1]:,} entries but covariates has {actions:,}. "
            "Each needs one for every action, along its last axis."
        )
    if values.ndim == 2 and len(values) > 1 == values.shape[1]:
        raise ValueError(f"{name} is a column of shape {values.shape}. Pass it as a vector.")
    return values


def budget_within(budget: Any, actions: int) -> int:
    budget = validation.count("budget", budget)
    if budget > actions:
        raise ValueError(
            f"budget must be from 1 to {actions:,}, the number of actions, got {budget:,}. "
            "No action can be taken twice."
        )
    return budget


def count_replicates(asked: Any, **arrays: Any) -> int | None:
    """The number on which the option and the arrays with rows agree; None if none has a say."""
    counts = {name: len(a) for name, a in arrays.items() if getattr(a, "ndim", 1) == 2}
    if asked is not None:
        counts["replicates"] = validation.count("replicates", asked)
    if len(set(counts.values())) > 1:
        raise ValueError(f"The numbers of replicates (rows) disagree: {counts}.")
    return next(iter(counts.values()), None)


def shared_labels(**given: Any) -> np.ndarray | None:
    """The index of the pandas Series among `given`. Entries pair by position, so all must agree."""
    indexes = {name: value.index for name, value in given.items() if isinstance(value, pd.Series)}
    if not indexes:
        return None
    first, index = next(iter(indexes.items()))
    for name, other in indexes.items():
        if not other.equals(index):
            raise ValueError(
                f"{name} and {first} have different indexes. Align them with "
                f"{name}.reindex({first}.index), or pass .to_numpy() to pair them by position."
            )
    labels = index.to_numpy()
    return labels.copy() if labels.dtype.kind in "iuf" else np.array([str(v) for v in index])


def _first(name: str, values: Floats, bad: np.ndarray) -> str:
    where = np.unravel_index(bad.argmax(), bad.shape)
    return f"{name}{[int(i) for i in where] or ''} is {values[where]}"
