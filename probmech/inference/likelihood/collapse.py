"""Observations, collapsed so that a likelihood computes each distinct term once.

A *cell* is what was seen of one participant in one round, and a *pattern* is a distinct round. A
*context* holds the rounds that the world treats alike: those that agree in their observed sites.
"""

from typing import NamedTuple

import numpy as np

MIN_PADDED, MAX_STEP = 16, 256
DENSE = 32  # up to so many entries for each pair, a product with counts beats looking cells up


class Cells(NamedTuple):
    """One entry for each cell. Types and actions are codes, and -1 where they were not seen."""

    context: np.ndarray
    seat: np.ndarray
    subject: np.ndarray
    type: np.ndarray
    action: np.ndarray


class Pairs(NamedTuple):
    """Which cells each pattern holds, and how many times."""

    pattern: np.ndarray
    cell: np.ndarray
    times: np.ndarray


class Collapsed(NamedTuple):
    known: Cells | None  # those whose type was seen; they are numbered first
    hidden: Cells | None
    pairs: Pairs
    counts: np.ndarray | None  # (pattern, cell): the same, where that is small
    context: np.ndarray  # of each pattern
    repeats: np.ndarray  # how many rounds each pattern stands for


def collapse(rounds: np.ndarray, rows: Cells) -> tuple[Collapsed, np.ndarray, np.ndarray]:
    """Collapse rows in order of `rounds`. Also gives each round's pattern and each row's pair."""
    keys, cell = np.stack(rows, axis=1), np.zeros(len(rounds), int)
    groups, cells = [], 0
    for chosen in rows.type >= 0, rows.type < 0:
        distinct, which = unique_rows(keys[chosen])
        cell[chosen] = cells + which
        groups.append(Cells(*padded(distinct).T.copy()) if len(distinct) else None)
        cells += len(padded(distinct))

    starts, numbers = np.flatnonzero(np.diff(rounds, prepend=-1)), dict[bytes, int]()
    members = np.split(cell[np.lexsort((cell, rounds))], starts[1:])
    pattern = np.array([numbers.setdefault(own.tobytes(), len(numbers)) for own in members])
    context = np.zeros(len(numbers), int)
    context[pattern] = rows.context[starts]
    repeats = np.bincount(pattern, minlength=len(padded(context))).astype(float)

    distinct, pair = unique_rows(np.c_[pattern[rounds], cell])
    count = np.bincount(pair, minlength=len(padded(distinct))).astype(float)
    distinct = padded(distinct)
    pairs = Pairs(distinct[:, 0].copy(), distinct[:, 1].copy(), count / repeats[distinct[:, 0]])
    counts = None
    if len(repeats) * cells <= DENSE * len(count):
        counts = np.zeros((len(repeats), cells))
        np.add.at(counts, (pairs.pattern, pairs.cell), pairs.times)
    return Collapsed(groups[0], groups[1], pairs, counts, padded(context), repeats), pattern, pair


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, which = np.unique(rows, axis=0, return_inverse=True)
    return distinct, which.ravel()


def padded(rows: np.ndarray) -> np.ndarray:
    """Repeat rows up to a round number, so that like data sets share a compilation."""
    if not len(rows):
        return rows
    step = min(max(1 << (len(rows) - 1).bit_length(), MIN_PADDED), MAX_STEP)
    return np.resize(rows, (-(-len(rows) // step) * step, *rows.shape[1:]))
