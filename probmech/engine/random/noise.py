"""The random bits behind a call's draws, made on the host, where NumPy is fastest at it."""

import math

import numpy as np
from numpy.typing import DTypeLike

from probmech.engine.random.digital_nets import VARIANTS, net

BLOCKS = (1, 16, 64, 256)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX can read in place. Any other it copies, on another thread."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Noise:
    """Random bits for `batch_size` draws, each of which needs `rows` times 32.

    A block is one digital net under a fresh digital shift. Each of its columns is uniform, so each
    draw is exact, and blocks are independent, so their sums are bounded, unbiased draws.
    """

    def __init__(self, rows: int, batch_size: int) -> None:
        self.rows, self.batch_size = rows, batch_size
        largest = batch_size if rows else 1
        self.blocks = tuple(block for block in BLOCKS if block <= largest)

    def random_bits(self, seed: np.random.SeedSequence, block: int = 1) -> np.ndarray:
        count = self.rows * self.batch_size // block
        stream = np.random.PCG64DXSM(seed)
        fresh = stream.random_raw(count // 2 + 1).view(np.uint32)[:count]
        random_bits = aligned((self.rows, self.batch_size // block, block), np.uint32)
        fresh = fresh.reshape(*random_bits.shape[:2], 1)
        if block > 1:
            points = net(self.rows, block, stream.random_raw() % VARIANTS)
            np.bitwise_xor(fresh, points[:, None], out=random_bits)
        else:
            random_bits[...] = fresh
        return random_bits.reshape(self.rows, self.batch_size)
