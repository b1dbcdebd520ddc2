"""Make a jaxpr compute in 64 bits throughout.

It is traced in 64 bits, but an array that `jax.numpy` made outside the model has 32, and so has
whatever is computed from it and plain numbers.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from probmech.core.widening import restored
from probmech.engine.jaxpr.dataflow import Address, Node, nodes
from probmech.engine.jaxpr.places import place_of
from probmech.engine.jaxpr.rewriter import Rewriter, Values, bind
from probmech.engine.jaxpr.structure import aval_of
from probmech.protocol import ModelError

Widths = dict[np.dtype, np.dtype]
_GROWING = {
    *("add", "sub", "mul", "integer_pow", "square", "shift_left", "dot_general"),
    *("reduce_sum", "reduce_prod", "cumsum", "cumprod", "scatter-add", "scatter-mul"),
}
# What these give depends on the number of bits.
_BITWISE = {"bitcast_convert_type", "clz", "population_count", "lu_pivots_to_permutation"}
_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def needed_widths(closed: ClosedJaxpr) -> Widths | None:
    """The dtypes to replace, each with its replacement. None if there is nothing to change."""
    steps = nodes(closed)
    wider: Widths = {}
    if any(_has(node.equation, _FLOAT32) for node in steps):
        wider[_FLOAT32] = np.dtype(np.float64)
    if any(map(_may_wrap, steps)):
        wider[_INT32] = np.dtype(np.int64)
    calls_back = any(node.equation.primitive.name == "pure_callback" for node in steps)
    return wider if wider or calls_back else None


def widened(closed: ClosedJaxpr, wider: Widths) -> tuple[ClosedJaxpr, bool]:
    """The same program in 64 bits, and whether one of its constants had been rounded to 32."""
    widener = _Widener(wider)

    def run(*args: Array) -> Values:
        return widener.run(closed, [*map(widener.widen, args)])

    return jax.make_jaxpr(run)(*closed.in_avals), widener.rounded


def _has(equation: JaxprEqn, dtype: np.dtype) -> bool:
    variables = (*equation.invars, *equation.outvars)
    return any(getattr(var.aval, "dtype", None) == dtype for var in variables)


def _may_wrap(node: Node) -> bool:
    """Libraries choose 32 bits for positions, which stay small. A user's amounts may not."""
    grows = node.equation.primitive.name in _GROWING and _has(node.equation, _INT32)
    return grows and place_of(node) is not None


class _Widener(Rewriter):
    def __init__(self, wider: Widths) -> None:
        self._wider, self.rounded = wider, False

    def widen(self, value: Array) -> Array:
        wide = self._wider.get(value.dtype)
        return value if wide is None else lax.convert_element_type(value, wide)

    def constant(self, var: Var | Literal, value: Array) -> Array:
        dtype = getattr(var.aval, "dtype", None)
        if dtype not in self._wider:
            return super().constant(var, value)
        if dtype == _INT32:
            return jnp.asarray(np.array(value, np.int64))
        meant, known = restored(np.asarray(value, dtype))
        _refuse_blurred(meant, known)
        self.rounded |= not known.all()
        return jnp.asarray(meant)

    def opens(self, equation: JaxprEqn, at: Address) -> bool:
        return any(_has(equation, dtype) for dtype in self._wider)

    def step(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        name, params = equation.primitive.name, equation.params
        if name == "pure_callback":
            return [*map(self.widen, _call_back(equation, self._as_traced(equation, operands)))]
        holds_code = any(True for _ in jaxprs_in_params(params))
        if name in _BITWISE or (holds_code and not name.startswith("scatter")):
            return [*map(self.widen, bind(equation, self._as_traced(equation, operands)))]
        changes: dict[str, object] = {
            key: self._wider[value]
            for key, value in params.items()
            if isinstance(value, np.dtype) and value in self._wider
        }
        if holds_code and aval_of(equation.outvars[0]).dtype in self._wider:
            combine, cell = ClosedJaxpr(params["update_jaxpr"], ()), jnp.ravel(operands[0])[0]
            changes["update_jaxpr"] = jax.make_jaxpr(lambda *two: self.run(combine, two))(
                cell, cell
            ).jaxpr
        return [*map(self.widen, bind(equation, operands, **changes))]

    def _as_traced(self, equation: JaxprEqn, operands: Values) -> Values:
        dtypes = [aval_of(var).dtype for var in equation.invars]
        return [
            lax.convert_element_type(x, dtype) if dtype in self._wider else x
            for x, dtype in zip(operands, dtypes, strict=True)
        ]


def _refuse_blurred(meant: np.ndarray, known: np.ndarray) -> None:
    """Past 2**24, float32 merges neighbouring whole numbers, such as times or amounts in cents."""
    large = np.isfinite(meant) & (abs(meant) >= 2**24) & (abs(meant) < 2**63)
    if meant.size > 1 and (not known[large].all() or len(set(meant[large])) < large.sum()):
        raise ModelError(
            f"The model reads a float32 array with entries near {meant[large][0]:.7g}, which has "
            "kept only their first 7 digits. Outside a model, make arrays with np.array, not "
            "jnp.array."
        )


def _call_back(equation: JaxprEqn, operands: Values) -> Values:
    """XLA runs callbacks on threads where JAX has 32 bits, so 64 travel as two halves."""
    callback: Callable[..., Sequence[Array]] = equation.params["callback"]
    given, wanted = ([aval_of(var) for var in side] for side in (equation.invars, equation.outvars))

    def on_host(*halves: Array) -> list[np.ndarray]:
        with jax.enable_x64(True):
            args = [
                np.array(x).view(aval.dtype)[..., 0] if aval.dtype.itemsize == 8 else x
                for x, aval in zip(halves, given, strict=True)
            ]
            results = zip(callback(*map(jnp.asarray, args)), wanted, strict=True)
            arrays = [np.array(x, aval.dtype, order="C") for x, aval in results]
        return [x[..., None].view(np.uint32) if x.itemsize == 8 else x for x in arrays]

    def halved(x: Array) -> Array:
        return lax.bitcast_convert_type(x, np.uint32) if x.dtype.itemsize == 8 else x

    shapes = [jax.eval_shape(halved, aval) for aval in wanted]
    method = equation.params["vmap_method"] or "sequential"
    results = jax.pure_callback(on_host, shapes, *map(halved, operands), vmap_method=method)
    return [
        lax.bitcast_convert_type(x, aval.dtype) if aval.dtype.itemsize == 8 else x
        for x, aval in zip(results, wanted, strict=True)
    ]
