"""What every margin shares, however it draws."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from probmech.game.keywords import Params, changed
from probmech.protocol import Constraints, ModelError


def refuse_unread(params: Params, read: Iterable[str]) -> None:
    if unread := sorted(set(params) - set(read)):
        raise ModelError(
            f"Nothing reads the parameter {unread[0]!r}, so it would have no effect. Ask for it "
            f"as a keyword-only argument (`*, {unread[0]}`) or remove it. Names that are read: "
            f"{sorted(set(read))}."
        )


def name_columns(labels: Iterable[Any] | None, count: int) -> tuple[str, ...]:
    if labels is None:
        return ("margin",) if count == 1 else tuple(f"margin[{k}]" for k in range(count))
    names = (labels,) if isinstance(labels, str) else tuple(map(str, labels))
    if not len(names) == len(set(names)) == count:
        raise ModelError(f"labels must be {count} distinct name(s), got {names}.")
    return names


def require_columns(ends: tuple[Any, Any], count: int) -> None:
    if np.shape(ends[0]) not in ((), (1,), (count,)):
        raise ModelError(
            f"There are {count} constraint(s), but bounds has shape {np.shape(ends[0])}. Give "
            "(low, high), each a number or one number for each constraint."
        )


def per_column(ends: tuple[Any, Any], count: int) -> tuple[Any, Any]:
    require_columns(ends, count)
    return np.broadcast_to(ends[0], count), np.broadcast_to(ends[1], count)


def foregone(constraints: Constraints) -> tuple[str, ...]:
    """A note if the bounds alone settle the question, which is seldom meant."""
    advice = "Check that the bounds and the threshold, or epsilon, are on the same scale."
    if (lost := constraints.high < 0).any():
        label = constraints.labels[lost.argmax()]
        return (f"No value within the bounds satisfies '{label}'. {advice}",)
    if len(constraints.labels) and (constraints.low >= 0).all():
        return (f"No value within the bounds can break a constraint. {advice}",)
    return ()


class BaseMargin(ABC):
    """A margin is frozen. `with_params` makes a copy, which forgets its cached properties."""

    params: Params

    @property
    @abstractmethod
    def constraints(self) -> Constraints: ...

    def with_params(self, **changes: Any) -> Self:
        """The same margin at other parameter values, sharing its compilation."""
        other = copy.copy(self)
        other.params = changed(self.params, changes)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _settings(self) -> dict[str, str]:
        """What tells this margin from others with the same constraints."""
        return {}

    def __repr__(self) -> str:
        labels = self.constraints.labels
        shown = self._settings() | ({"params": repr(self.params)} if self.params else {})
        lines = [f"<{type(self).__name__} with {len(labels)} constraint(s)>"]
        lines += [f"  {label}" for label in labels[:6]] + ["  ..."] * (len(labels) > 6)
        return "\n".join(lines + [f"  {name}: {value}" for name, value in shown.items()])
