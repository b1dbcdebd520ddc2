"""Small digital nets: a few points that are spread evenly through the unit cube.

So few Sobol points have pairs and triples of coordinates that move together, which can make a block
worse than independent draws. These nets are searched for, one coordinate at a time, and several
take turns so that no model is stuck with an unlucky one. They affect only the variance of a block.
"""

from functools import cache, lru_cache

import numpy as np

VARIANTS = 8
CANDIDATES = 4096  # of which about 3 in 10 are permutations
TRIED = 256  # for each row
SEARCHED_ROWS = 64  # later rows are not worth choosing
INTERACTION = 0.04  # how much less an effect of k + 1 rows matters than one of k


@cache
def _candidates(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Random linear permutations of range(size), one a row, and the closeness of each entry to 0.

    Closeness adds up the Walsh functions, with half the weight for each finer level. That is how
    the variance of a jump falls off.
    """
    bits = size.bit_length() - 1
    rows = np.zeros((CANDIDATES, 1), int)
    for column in np.random.default_rng(size).integers(size, size=(bits, CANDIDATES, 1)):
        rows = np.hstack([rows, rows ^ column])
    rows = rows[rows[:, 1:].all(1)]
    leading_zeros = bits - np.frexp(rows)[1]
    return rows, 2 - 3 * 0.5**leading_zeros


@lru_cache(maxsize=4 * VARIANTS)
def net(rows: int, size: int, variant: int) -> np.ndarray:
    """`size` points of 32 bits, one a column. Each row has one point in each of `size` cells."""
    candidates, closeness = _candidates(size)
    rng = np.random.default_rng(variant)
    chosen, crowding = rng.integers(len(candidates), size=rows), np.ones(size)
    for row in range(min(rows, SEARCHED_ROWS)):
        tried = rng.integers(len(candidates), size=TRIED)
        chosen[row] = tried[np.einsum("cp,p->c", closeness[tried], crowding).argmin()]
        crowding *= 1 + INTERACTION * closeness[chosen[row]]
    return candidates[chosen].astype(np.uint32) * np.uint32(2**32 // size)
