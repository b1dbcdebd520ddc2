"""Observations, collapsed so that a likelihood computes each distinct term once.

A cell is what was seen of one agent in one round. A pattern is a distinct round.
"""

from typing import Any, NamedTuple

import numpy as np

FEWEST = 16
DENSE_CELLS = 32  # for each agent; up to this, a product with counts beats looking cells up


class Observed(NamedTuple):
    """Types or actions over (round, agent), as positions in `values`; -1 where missing."""

    codes: np.ndarray
    values: np.ndarray

    @property
    def seen(self) -> np.ndarray:
        return self.codes >= 0


class Cells(NamedTuple):
    """One entry for each cell."""

    scene: np.ndarray  # its round if rounds differ in more than their cells, and else 0
    agent: np.ndarray
    type: np.ndarray  # codes
    action: np.ndarray


class Collapsed(NamedTuple):
    known: Cells | None  # those whose type was seen
    hidden: Cells | None
    members: np.ndarray | None  # (pattern, agent): which cell, or -1
    counts: np.ndarray | None  # (pattern, cell): the same, where cells are few
    repeats: np.ndarray  # how many rounds each pattern stands for


def collapse(
    types: Observed, actions: Observed, *, alike: bool, by_round: bool
) -> tuple[Collapsed, np.ndarray]:
    """The cells and patterns, and each round's pattern. `alike` agents share their cells."""
    rounds, agents = np.indices(actions.codes.shape)
    keys = np.stack([rounds * by_round, agents * (not alike), types.codes, actions.codes], -1)
    members: np.ndarray = np.full(rounds.shape, -1)
    groups, total = [], 0
    for chosen in types.seen, actions.seen & ~types.seen:
        distinct, which = np.unique(keys[chosen], axis=0, return_inverse=True)
        members[chosen] = total + which.ravel()
        groups.append(Cells(*_padded(distinct).T.copy()) if len(distinct) else None)
        total += len(_padded(distinct))
    if by_round:
        pattern, repeats = np.arange(len(members)), np.ones(len(members))
    else:
        members, pattern = np.unique(np.sort(members), axis=0, return_inverse=True)
        members = _padded(members)
        repeats = np.bincount(pattern.ravel(), minlength=len(members)).astype(float)
    if total > DENSE_CELLS * members.shape[1]:
        return Collapsed(groups[0], groups[1], members, None, repeats), pattern.ravel()
    counts = np.zeros((len(members), total + 1))
    np.add.at(counts, (np.arange(len(members))[:, None], members), 1)
    return Collapsed(groups[0], groups[1], None, counts[:, :-1].copy(), repeats), pattern.ravel()


def _padded(rows: np.ndarray) -> Any:
    """Repeat rows up to a round number, so that like data sets share a compilation."""
    if not len(rows):
        return rows
    step = min(max(1 << (len(rows) - 1).bit_length(), FEWEST), 256)
    return np.resize(rows, (-(-len(rows) // step) * step, *rows.shape[1:]))
