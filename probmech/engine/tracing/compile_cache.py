"""Compiling with XLA: its options, the compilations that are kept, and how to call one."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

MAX_COMPILED = 128
# For work that is not worth optimising, for one large call, and for calls that we spread over the
# cores ourselves, where splitting each one again only moves data between them.
LIGHT = {"xla_backend_optimization_level": 0}
HEAVY: dict[str, Any] = {}
SPREAD = HEAVY | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting"}


class Compiled(NamedTuple):
    executable: Any
    x64: bool

    def start(self, *args: Any) -> Any:
        """JAX arrays, which XLA fills in the background."""
        with jax.enable_x64(self.x64):
            return self.executable(*unshared(args))

    def __call__(self, *args: Any) -> Any:
        """NumPy arrays."""
        return jax.tree.map(np.asarray, self.start(*args))


_COMPILED: OrderedDict[str, Compiled] = OrderedDict()


def unshared(tree: Any) -> Any:
    """JAX remembers the precision in which it first saw a NumPy array, so show it new views."""
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)


def compile_once(
    key: str, kernel: Callable[..., Any], examples: Any, options: Mapping[str, Any], *, afresh: bool
) -> Compiled:
    """`kernel` in the current precision. A recent compilation with the same `key` is reused."""
    if afresh or key not in _COMPILED:
        traced = jax.jit(kernel).trace(*unshared(examples))
        _COMPILED[key] = Compiled(traced.lower().compile(dict(options)), bool(jax.enable_x64.value))
    _COMPILED.move_to_end(key)
    if len(_COMPILED) > MAX_COMPILED:
        _COMPILED.popitem(last=False)
    return _COMPILED[key]
