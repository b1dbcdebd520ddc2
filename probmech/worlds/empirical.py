"""A world that resamples observed values or rankings."""

import reprlib
from collections.abc import Iterable, Sequence

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.typing import ArrayLike

from probmech.core.numerics import ROUNDING
from probmech.core.validation import count
from probmech.game.short_rankings import BLANK, ShortRankings
from probmech.game.spaces import Finite, Interval, Rankings, Space
from probmech.protocol import Floats, ModelError
from probmech.worlds.resampling import Resampled, resampled_numbers

MAX_FINITE = 21  # distinct numbers; as many as an Interval's grid has


class Empirical:
    """A world of `n` agents, each of whose types is drawn independently from a sample.

    Its site is `value` for numbers, and `ranking` for rankings. Up to 21 distinct numbers make a
    `Finite` space of types, and more make an `Interval` from the least to the greatest.

    Parameters
    ----------
    sample
        Numbers; or rankings, each of which lists items from 0, best first. A short ranking just
        ends, or is filled up with -1, None or NaN.
    n
        The number of agents.
    weights
        A count or a weight for each entry of the sample. By default they are equal.
    items
        For rankings: the number of items, or their names in order, if the sample uses names or
        numbers them from 1.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.worlds.Empirical([3, 5, 5, 9], n=2).types
    Finite([3, 5, 9])
    >>> pb.worlds.Empirical([["b", "a"], ["a"]], n=9, weights=[70, 30], items=["a", "b"]).types
    ShortRankings(2)
    """

    def __init__(
        self,
        sample: ArrayLike | Iterable[object],
        n: int,
        weights: ArrayLike | None = None,
        *,
        items: int | Sequence[object] | None = None,
    ) -> None:
        self.n = count("n", n)
        self.params: dict[str, np.ndarray] = {}
        entries = _entries(sample)
        ranked = items is not None or any(isinstance(entry, list) for entry in entries)
        table = _rankings(entries, items) if ranked else _numbers(entries)
        self.atoms, self.probabilities = _merged(table, _weights(weights, len(table)))
        self.types = _space(self.atoms)

    def __repr__(self) -> str:
        return f"Empirical({len(self.atoms)} distinct in {self.types!r}, n={self.n})"

    def __call__(self) -> jax.Array:
        resampled = Resampled if isinstance(self.types, Finite) else resampled_numbers
        distribution: dist.Distribution = resampled(self.atoms, self.probabilities)
        with numpyro.plate("agents", self.n):
            return numpyro.sample("ranking" if self.types.shape else "value", distribution)

    def cdf(self, value: ArrayLike) -> Floats:
        """The probability that one value is at most `value`."""
        if self.types.shape:
            raise ModelError(f"{self!r} holds rankings, which have no distribution function.")
        reached = np.searchsorted(self.atoms, np.asarray(value), side="right")
        return np.r_[0, np.cumsum(self.probabilities)][reached]


def _entries(sample: object) -> list[object]:
    def plain(value: object) -> object:
        value = value.to_numpy(object) if isinstance(value, pd.DataFrame) else value
        value = value.tolist() if hasattr(value, "tolist") else value
        return [*map(plain, value)] if isinstance(value, list | tuple | range) else value

    entries = plain(sample)
    if not isinstance(entries, list) or not entries:
        raise ModelError(
            f"sample must be a list, an array or a column of numbers or rankings, with at least "
            f"one entry, got {reprlib.repr(sample)}."
        )
    if getattr(sample, "shape", ())[1:] == (1,):  # a table with one column
        return [row[0] for row in entries]
    return entries


def _numbers(entries: list[object]) -> np.ndarray:
    numbers = pd.to_numeric(pd.Series(entries, dtype=object), errors="coerce")
    if not (finite := np.isfinite(numbers.to_numpy(float, na_value=np.nan))).all():
        at = int(finite.argmin())
        raise ModelError(
            f"Entry {at} of the sample is {entries[at]!r}, not a finite number. Correct it, or "
            "drop what is missing."
        )
    return numbers.to_numpy(int if numbers.dtype.kind in "biu" else float)


def _rankings(entries: list[object], items: int | Sequence[object] | None) -> np.ndarray:
    lists = [_without_blanks(entry) for entry in entries]
    if items is None:
        named = {item for listed in lists for item in listed}
        whole = all(isinstance(item, int | float) and item >= 0 and item % 1 == 0 for item in named)
        if not (whole and 0 in named):
            raise ModelError(
                f"The sample's rankings name {reprlib.repr(sorted(named, key=str))}, but items are "
                "numbered from 0. Pass items=, their names in order, such as [1, 2, 3]; or their "
                "number, if nobody ranks item 0. For values, pass one number for each entry."
            )
        items = int(max(named)) + 1  # type: ignore[call-overload, type-var]
    names = list(items) if isinstance(items, Iterable) else list(range(count("items", items)))
    number_of = {name: number for number, name in enumerate(names)}
    if len(number_of) < max(len(names), 2):
        raise ModelError(f"items must be two or more distinct names, got {reprlib.repr(names)}.")
    table = np.full((len(lists), len(names)), BLANK)
    for at, listed in enumerate(lists):
        if len(set(listed)) < len(listed) or not set(listed) <= number_of.keys():
            raise ModelError(
                f"Entry {at} of the sample is {entries[at]!r}, but a ranking lists some of "
                f"{reprlib.repr(names)}, each once, with blanks only at its end."
            )
        table[at, : len(listed)] = [number_of[item] for item in listed]
    return table


def _without_blanks(entry: object) -> list[object]:
    listed = list(entry) if isinstance(entry, list) else [entry]
    if any(isinstance(item, list) for item in listed):
        raise ModelError(f"The sample has the entry {entry!r}, but a ranking cannot hold ties.")
    while listed and (pd.isna(listed[-1]) or listed[-1] in (BLANK, "")):
        listed.pop()
    return listed


def _weights(given: ArrayLike | None, size: int) -> Floats:
    try:
        weights = np.ones(size) if given is None else np.array(given, float)
    except TypeError, ValueError:
        weights = np.empty(0)
    if weights.shape != (size,) or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ModelError(
            f"weights must be {size} finite numbers, one for each entry of the sample, none "
            f"negative and not all 0; got {reprlib.repr(given)}."
        )
    return weights


def _merged(table: np.ndarray, weights: Floats) -> tuple[np.ndarray, Floats]:
    """The distinct entries in order, and their probabilities. 0.1 + 0.2 counts as 0.3."""
    atoms, which = np.unique(table[weights > 0], axis=0, return_inverse=True)
    totals = np.bincount(which.ravel(), weights[weights > 0])
    if atoms.dtype.kind == "f":
        slack = ROUNDING * min(abs(atoms).max(), np.ptp(atoms) or np.inf)
        firsts = np.flatnonzero(np.diff(atoms, prepend=-np.inf) > slack)
        atoms, totals = atoms[firsts], np.add.reduceat(totals, firsts)
    return atoms, totals / totals.sum()


def _space(atoms: np.ndarray) -> Space:
    if atoms.ndim > 1:
        return (ShortRankings if (atoms == BLANK).any() else Rankings)(atoms.shape[1])
    if len(atoms) <= MAX_FINITE:
        return Finite(atoms)
    return Interval(float(atoms[0]), float(atoms[-1]))
