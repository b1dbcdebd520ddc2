"""Plain draws from weighted ones: each proposal is kept with its weight as the probability.

Weighted draws would give ArviZ the wrong mean, and resampled ones the wrong MCSE.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probmech.protocol import Floats, ModelError

RAREST_TYPE = 1e-4  # the least share of runs in which a type must be accepted
NUMBERS_PER_CALL = 2**20  # for a proposal to aim at

Arrays = dict[str, np.ndarray]  # each (rows, columns, ...)
# About so many rows for these columns, or for the first few of them; and the rows' weights.
Propose = Callable[[int, np.ndarray], tuple[Arrays, Floats]]


def accepted(
    propose: Propose,
    shape: tuple[int, int],
    rng: np.random.Generator,
    describe: Callable[[int], str],
    *,
    shared: bool,
) -> Arrays:
    """Fill arrays of `shape` (rows, columns). `describe` names a column that cannot be filled.

    Columns are `shared` if a row is one run of the model. One coin then decides for them all, so
    that those with equal weights stay paired.
    """
    rows, columns = shape
    found: Arrays = {}
    filled, tried = np.zeros((2, columns), int)
    while (short := np.flatnonzero(filled < rows)).size:
        arrays, weight = propose(max(rows - filled[short].min(), tried[short[0]]), short)
        short = short[: weight.shape[1]]
        kept = rng.random((len(weight), 1) if shared else weight.shape) < weight
        for name, array in arrays.items():
            found.setdefault(name, np.empty((*shape, *array.shape[2:]), array.dtype))
        _append(found, arrays, kept, short, filled[short], rows)
        filled[short] += kept.sum(0)
        tried[short] += len(weight)
        hopeless = (filled < rows) & (filled + 100 < RAREST_TYPE * tried)
        if hopeless.any():
            column = int(hopeless.argmax())
            raise ModelError(
                f"The type of {describe(column)} came up {filled[column]} times in "
                f"{tried[column]:,} runs. Leave it out with types=, or give the game a `given` "
                "function."
            )
    return found


def _append(
    found: Arrays, new: Arrays, kept: np.ndarray, columns: np.ndarray, filled: np.ndarray, rows: int
) -> None:
    source: Any
    target: Any
    if kept.all() and filled.min() == filled.max():  # nothing to pick, so slices will do
        start, count = filled[0], min(len(kept), rows - filled[0])
        target, source = np.s_[start : start + count, columns], np.s_[:count]
    else:
        place = filled + kept.cumsum(0) - 1
        source = np.nonzero(kept & (place < rows))
        target = place[source], columns[source[1]]
    for name, array in found.items():
        array[target] = new[name][source]
