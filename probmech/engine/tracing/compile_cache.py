"""Compiling with XLA: its options, the compilations that are kept, and how to call one."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax
import numpy as np

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.tracing.forks import refuse_forked

MAX_COMPILED = 128
Options = Mapping[str, int | str]
# Draws are about a tenth faster without the library that XLA hands wide reductions to.
HEAVY: Options = {"xla_cpu_experimental_ynn_fusion_type": ""}
LIGHT: Options = {**HEAVY, "xla_backend_optimization_level": 0}  # for work not worth optimising
# For calls that we spread over the cores ourselves. Splitting each again only moves data about.
SPREAD: Options = {
    **HEAVY,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
    # Steps in the order that needs least memory, since they run on one core anyway.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


class Compiled(NamedTuple):
    executable: jax.stages.Compiled
    x64: bool
    guard: Callable[[], AbstractContextManager[None]] | None = None  # around calls that run Python

    def start(self, *args: PyTree) -> PyTree:
        """JAX arrays, which XLA fills in the background."""
        refuse_forked()
        with jax.enable_x64(self.x64):
            if self.guard is None:
                return self.executable(*unshared(args))
            with self.guard():
                return jax.block_until_ready(self.executable(*unshared(args)))

    def __call__(self, *args: PyTree) -> PyTree:
        """NumPy arrays."""
        return jax.tree.map(np.asarray, self.start(*args))


_COMPILED: OrderedDict[str, Compiled] = OrderedDict()


def unshared(tree: PyTree) -> PyTree:
    """JAX remembers the precision in which it first saw a NumPy array, so show it new views."""
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)


def compile_once(
    key: str, kernel: Callable[..., PyTree], examples: PyTree, options: Options, *, afresh: bool
) -> Compiled:
    """`kernel` in the current precision. A recent compilation with the same `key` is reused."""
    if afresh or key not in _COMPILED:
        traced = jax.jit(kernel).trace(*unshared(examples))
        _COMPILED[key] = Compiled(traced.lower().compile(dict(options)), bool(jax.enable_x64.value))
    _COMPILED.move_to_end(key)
    if len(_COMPILED) > MAX_COMPILED:
        _COMPILED.popitem(last=False)
    return _COMPILED[key]
