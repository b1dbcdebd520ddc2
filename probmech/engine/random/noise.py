"""The random bits behind a call's draws, made on the host, where NumPy is fastest at it."""

import math

import numpy as np
from numpy.typing import DTypeLike

from probmech.engine.random.digital_nets import VARIANTS, net

BLOCKS = (1, 16, 64, 256)
PIECE = 2**16  # numbers that are made at a time, so that they are copied from the cache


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
        stream = np.random.SFC64(seed)
        random_bits = aligned((self.rows, self.batch_size), np.uint32)
        if block == 1:
            flat = random_bits.reshape(-1)
            for start in range(0, len(flat), PIECE):
                piece = flat[start : start + PIECE]
                piece[:] = _fresh(stream, len(piece))
        else:
            blocks = random_bits.reshape(self.rows, self.batch_size // block, block)
            shifts = _fresh(stream, blocks.size // block).reshape(*blocks.shape[:2], 1)
            points = net(self.rows, block, stream.random_raw() % VARIANTS)
            np.bitwise_xor(shifts, points[:, None], out=blocks)
        return random_bits


def _fresh(stream: np.random.BitGenerator, count: int) -> np.ndarray:
    return stream.random_raw((count + 1) // 2).view(np.uint32)[:count]
