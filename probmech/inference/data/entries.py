"""The entries of a table's column, read as types, actions, sites or names."""

import reprlib
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from probmech.core.numerics import ROUNDING
from probmech.game.spaces import Finite, Interval, Space

Where = Callable[[int], str]  # names the place of an entry in the user's table
Labels = Mapping[Hashable, np.ndarray]  # the value that each label stands for
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
MIN_NUMBERED = 3  # names, for a column to count as one of numbers
TRUTH_VALUES = {"false": 0, "no": 0, "true": 1, "yes": 1}


class Coded(NamedTuple):
    """Entries as positions in `values`; -1 where missing."""

    codes: np.ndarray
    values: np.ndarray

    @property
    def seen(self) -> np.ndarray:
        return self.codes >= 0

    def take(self, rows: np.ndarray) -> Coded:
        return Coded(self.codes[rows], self.values)

    def decoded(self) -> np.ndarray:
        """The entries' values, with a stand-in where one is missing."""
        return self.values[np.maximum(self.codes, 0)]


def plain(value: object) -> Hashable:
    """Arrays and lists as nested tuples. What is masked becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple | range) else value  # type: ignore[return-value]


def as_cells(entries: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(plain, entries), object)


def spelling(name: object) -> str:
    """What is left of a name without its letter case and stray spaces. 7.0 is spelt as 7 is."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def _meaning(entry: Hashable) -> Hashable:
    """A number for whatever reads as one, and otherwise the spelling."""
    try:
        return float(entry if isinstance(entry, Real) else spelling(entry))
    except ValueError:
        return spelling(entry)


def _is_void(name: str) -> bool:
    """Whether this is how a missing value is written, or a spreadsheet's error such as #REF!."""
    return name in MISSING or (name.startswith("#") and name.endswith(("!", "?")))


def odd_one(codes: np.ndarray, names: np.ndarray) -> int | None:
    """The row, if there is only one, whose name is text among names that are numbers."""
    is_text = ~np.isfinite(
        pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").to_numpy(float)
    )
    rows = np.flatnonzero(np.append(is_text, False)[codes])
    return int(rows[0]) if len(rows) == 1 and len(names) > MIN_NUMBERED else None


def identify(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Codes for names (-1 if missing), each name as first written, and how many were respelt."""
    codes, written = pd.factorize(cells)
    spelt = [None if _is_void(name) else name for name in map(spelling, written)]
    merged, _ = pd.factorize(np.array(spelt, object))
    firsts = np.unique(merged, return_index=True)[1][int((merged < 0).any()) :]
    names = as_cells(name.strip() if isinstance(name, str) else name for name in written[firsts])
    return np.append(merged, -1)[codes], names, int((merged >= 0).sum()) - len(names)


def labels_of(space: Space | None, given: object = None) -> Labels:
    """The labels of a finite space: those `given`, as a list or a dict, or else its own."""
    if not isinstance(space, Finite):
        return {}
    if isinstance(given, Mapping):
        return {plain(label): np.asarray(value, float) for label, value in given.items()}
    names = plain(given if given is not None else space.labels or ())
    if not isinstance(names, tuple) or len(set(names)) not in (0, space.size):
        raise ValueError(
            f"labels must name each value of {space!r}, in that order, or be a dict from labels "
            f"to values; got {reprlib.repr(given)}."
        )
    return dict(zip(names, np.asarray(space.values, float), strict=False))


def shifts_numbers(labels: Labels) -> bool:
    """Whether some label is a number that stands for another."""
    meanings = ((_meaning(label), value) for label, value in labels.items())
    return any(isinstance(number, float) and np.any(value != number) for number, value in meanings)


def encode(
    what: str,
    cells: np.ndarray,
    where: Where,
    space: Space | None,
    labels: Labels,
    shape: tuple[int, ...] | None = None,
) -> Coded:
    """`cells` as members of `space`. Without a space or a `shape`, the first entry sets it."""
    codes, distinct = pd.factorize(cells)
    reader = _Reader(space, labels, space.shape if space else shape)
    values: list[np.ndarray] = []
    position = np.full(len(distinct) + 1, -1)  # the last is for pandas' missing code
    for code, entry in enumerate(distinct):
        try:
            if (value := reader.read(entry)) is not None:
                position[code] = (
                    _position(value, space) if isinstance(space, Finite) else len(values)
                )
                values.append(value)
        except ValueError as reason:
            place = where(int((codes == code).argmax()))
            raise ValueError(f"In {place}, the {what} {reprlib.repr(entry)} {reason}") from None
    if isinstance(space, Finite):
        return Coded(position[codes], np.array(space.values))
    return Coded(position[codes], np.array(values or [np.zeros(reader.shape or ())]))


class _Reader:
    """Reads one entry. Its errors finish a sentence that starts with the entry."""

    def __init__(self, space: Space | None, labels: Labels, shape: tuple[int, ...] | None) -> None:
        self.space, self.labels, self.shape = space, labels, shape
        meanings = [*map(_meaning, labels)]
        self._loosely = {
            meaning: value
            for meaning, value in zip(meanings, labels.values(), strict=True)
            if meanings.count(meaning) == 1
        }
        self._labels_only = shifts_numbers(labels)

    def read(self, entry: Hashable) -> np.ndarray | None:
        value = self._value(entry)
        if np.isnan(value).all():
            return None
        self.shape = value.shape if self.shape is None else self.shape
        if value.shape != self.shape or not np.isfinite(value).all():
            raise ValueError(f"must be finite and of shape {self.shape}, or missing as a whole.")
        if isinstance(space := self.space, Interval):
            slack = ROUNDING * (np.abs(space.low) + np.abs(space.high))
            if ((value < space.low - slack) | (value > space.high + slack)).any():
                raise ValueError(f"is outside {space!r}. Widen that space, or drop the row.")
        return value

    def _value(self, entry: Hashable) -> np.ndarray:
        if entry in self.labels:
            return self.labels[entry]
        if isinstance(entry, tuple):
            return np.array([_Reader(None, {}, None)._value(part) for part in entry])
        meaning = _meaning(entry)
        if meaning in self._loosely:
            return self._loosely[meaning]
        if spelling(entry) in MISSING:
            return np.array(np.nan)
        if self.labels and (self._labels_only or isinstance(meaning, str)):
            codes = (
                " Since labels are numbers here, no number is read as a code." * self._labels_only
            )
            raise ValueError(
                f"is not one of the labels {reprlib.repr(list(self.labels))}.{codes} Correct it, "
                "or say what each label means with labels=."
            )
        if isinstance(meaning, float):
            return np.array(meaning)
        if meaning in TRUTH_VALUES and isinstance(self.space, Finite) and self.space.size == 2:
            return np.array(float(TRUTH_VALUES[meaning]))
        if isinstance(_meaning(str(meaning).replace(",", "")), float):
            raise ValueError("has a comma. Write numbers as 1234.5, with a decimal point only.")
        if isinstance(self.space, Finite):
            raise ValueError(
                f"is not a number, and {self.space!r} has no labels. Pass labels=, a list of the "
                "words in the order of those values. Leave a missing entry empty."
            )
        raise ValueError("is not a number. Remove any unit, and leave a missing entry empty.")


def _position(value: np.ndarray, space: Finite) -> int:
    gaps = abs(space.values - value).reshape(space.size, -1).max(1)
    if gaps.min() > ROUNDING * abs(space.values * 1.0).max():
        raise ValueError(
            f"is not in {space!r}. Correct it, or drop the row if it holds a total. If the table "
            "numbers these values in another way, list its numbers in their order as labels=."
        )
    return int(gaps.argmin())
