"""Count vectors: how many of some interchangeable agents are in each cell."""

import math

import numpy as np
from numpy.typing import NDArray

from probmech.protocol import Floats

Counts = NDArray[np.int32]  # (vectors, cells)


def how_many(agents: int, cells: int) -> int:
    return math.comb(agents + cells - 1, agents)


def count_vectors(agents: int, cells: int) -> Counts:
    """Every way to put `agents` into `cells`."""
    vectors = np.full((1, 1), agents, np.int32)
    for _ in range(cells - 1):  # split the last cell in every way
        ways = vectors[:, -1] + 1
        vectors = vectors.repeat(ways, axis=0)
        moved = (np.arange(len(vectors)) - np.repeat(ways.cumsum() - ways, ways)).astype(np.int32)
        vectors[:, -1] -= moved
        vectors = np.column_stack([vectors, moved])
    return vectors


def log_orders(vectors: Counts) -> Floats:
    """The logarithm of each vector's multinomial coefficient."""
    agents = int(vectors[0].sum())
    log_factorial = np.array([math.lgamma(k + 1) for k in range(agents + 1)])
    return log_factorial[agents] - log_factorial[vectors].sum(1)


def lined_up(vectors: Counts) -> NDArray[np.int32]:
    """For each vector, the cell of each agent, in ascending order."""
    cells = np.tile(np.arange(vectors.shape[1], dtype=np.int32), len(vectors))
    return cells.repeat(vectors.ravel()).reshape(len(vectors), -1)


def log_of(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(probabilities, 0))


def log_sum(logs: Floats, axis: int = -1) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis))
