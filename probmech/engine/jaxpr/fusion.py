"""Tell XLA where to end a loop. It joins all the steps that it can, which is often slower."""

from jax import Array, lax

MIN_APART = 2**12  # numbers; fewer do not repay the compiling of another loop


def apart(value: Array, readers: int = 0) -> Array:
    """`value`, stored before any later step reads it, if it or its `readers` are many numbers."""
    return lax.optimization_barrier(value) if max(value.size, readers) >= MIN_APART else value
