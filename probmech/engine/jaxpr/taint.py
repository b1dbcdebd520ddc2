"""Run a jaxpr, and follow entry by entry what is computed from a read out of range.

No finite set of stand-ins could show that such a value does not matter: `cost[i] == 17` tells one
number from all others, and two stand-ins may cancel. So the value is *tainted*, and so is all that
is computed from it, until a selection or a factor of 0 masks it.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr.dataflow import Address
from probmech.engine.jaxpr.disturbance import outside
from probmech.engine.jaxpr.rewriter import Values, bind
from probmech.engine.jaxpr.structure import (
    ELEMENTWISE,
    WITH_DERIVATIVES,
    callee,
    carried,
    own_copy,
    step_name,
)

_MOVING = {
    *("broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze"),
    *("stack", "tile", "transpose", "unstack"),
}
_REDUCING = {
    *("argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod"),
    *("reduce_sum", "reduce_xor"),
}
_RUNNING = {"cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"}


class Tracked(NamedTuple):
    value: Array
    taint: Array | None = None  # None if no entry can be tainted, which then costs nothing

    @property
    def mask(self) -> Array:
        return jnp.zeros(np.shape(self.value), bool) if self.taint is None else self.taint

    def tainted(self, where: Array) -> Tracked:
        """With further entries tainted. Any axes of `where` are the leading ones."""
        spread = lax.expand_dims(where, range(where.ndim, np.ndim(self.value)))
        return Tracked(self.value, self.mask | spread)


def track(
    closed: ClosedJaxpr, reads: Mapping[Address, Array], args: Sequence[Array]
) -> tuple[Values, Values]:
    """The results of `closed`, and their taints. `reads` says which reads count, by a boolean."""
    results = _Tracker(reads).run(closed, [*map(Tracked, args)], ())
    return [x.value for x in results], [x.mask for x in results]


def _explicit(values: Sequence[Tracked]) -> list[Tracked]:
    """Branches, and rounds of a loop, must agree on which values have a taint."""
    return [Tracked(x.value, x.mask) for x in values]


class _Tracker:
    def __init__(self, reads: Mapping[Address, Array]) -> None:
        self._reads = reads

    def run(self, closed: ClosedJaxpr, args: Sequence[Tracked], at: Address) -> list[Tracked]:
        jaxpr = closed.jaxpr
        constants = map(Tracked, map(own_copy, jaxpr.constvars, closed.consts, strict=True))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

        def read(variables: Sequence) -> list[Tracked]:
            return [Tracked(v.val) if isinstance(v, Literal) else known[v] for v in variables]

        for position, equation in enumerate(jaxpr.eqns):
            results = self._apply(equation, read(equation.invars), (*at, position))
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, operands: list[Tracked], at: Address) -> list[Tracked]:
        name, values = equation.primitive.name, [x.value for x in operands]
        holds_a_read = any(address[: len(at)] == at for address in self._reads)
        if not holds_a_read and all(x.taint is None for x in operands):
            return [*map(Tracked, bind(equation, values))]
        if inner := callee(equation):
            inside = self.run(inner, operands, at)
            if name not in WITH_DERIVATIVES:
                return inside
            kept = bind(equation, values)  # so that its own derivative is not lost
            return [Tracked(value, x.taint) for value, x in zip(kept, inside, strict=True)]
        if control := {"cond": self._cond, "scan": self._scan, "while": self._while}.get(name):
            return control(equation, operands, at)
        results = bind(equation, values)
        taints = _taints(equation, [Tracked(jnp.asarray(x), t) for x, t in operands], results)
        if at in self._reads:
            made_up = outside(equation, [*map(jnp.asarray, values)]) & self._reads[at]
            taints = [taints[0] | _over_slices(equation, made_up)]
        return [
            Tracked(value, jnp.broadcast_to(taint, value.shape))
            for value, taint in zip(results, taints, strict=True)
        ]

    def _cond(self, equation: JaxprEqn, operands: list[Tracked], at: Address) -> list[Tracked]:
        def branch(number: int, closed: ClosedJaxpr) -> list[Tracked]:
            return _explicit(self.run(closed, operands[1:], (*at, number)))

        branches = [partial(branch, *each) for each in enumerate(equation.params["branches"])]
        return [x.tainted(operands[0].mask) for x in lax.switch(operands[0].value, branches)]

    def _scan(self, equation: JaxprEqn, operands: list[Tracked], at: Address) -> list[Tracked]:
        params, own = equation.params, carried(equation)

        def one_round(kept: list[Tracked], sliced: list[Tracked]) -> tuple[list, list]:
            results = self.run(params["jaxpr"], [*operands[: own.start], *kept, *sliced], at)
            return _explicit(results[: len(kept)]), results[len(kept) :]

        start, xs = _explicit(operands[own]), operands[own.stop :]
        end, ys = lax.scan(one_round, start, xs, params["length"], params["reverse"])
        return [*end, *ys]

    def _while(self, equation: JaxprEqn, operands: list[Tracked], at: Address) -> list[Tracked]:
        """A tainted test taints all results. The loop stops there, since it might never end."""
        params = equation.params
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def tested(kept: list[Tracked]) -> tuple[Array, list[Tracked]]:
            (test,) = self.run(params["cond_jaxpr"], [*operands[:first], *kept], (*at, 0))
            return test.value & ~test.mask, [x.tainted(test.mask) for x in kept]

        def one_round(carry: tuple[Array, list[Tracked]]) -> tuple[Array, list[Tracked]]:
            going, kept = carry
            results = self.run(params["body_jaxpr"], [*operands[first:second], *kept], (*at, 1))
            if going.ndim:  # a loop under `vmap`, whose elements end apart
                results = [*map(partial(_where, going), results, kept, strict=True)]
            return tested(results)

        return lax.while_loop(lambda carry: carry[0].any(), one_round, tested(operands[second:]))[1]


def _where(leading: Array, new: Tracked, old: Tracked) -> Tracked:
    chosen = lax.expand_dims(leading, range(leading.ndim, np.ndim(old.value)))
    return Tracked(jnp.where(chosen, new.value, old.value), jnp.where(chosen, new.mask, old.mask))


def _taints(equation: JaxprEqn, operands: list[Tracked], results: Values) -> Values:
    """The taint of each result, in a shape that broadcasts to it."""
    name, params, masks = step_name(equation), equation.params, [x.mask for x in operands]
    if name == "select_n":
        chooser, first, *others = operands
        differ = [x.mask | (x.value != first.value) for x in others]
        doubt = chooser.mask & reduce(jnp.logical_or, differ, first.mask)
        return [doubt | lax.select_n(chooser.value, *masks[1:])]
    if name in ELEMENTWISE or (
        name == "bitcast_convert_type" and results[0].shape == masks[0].shape
    ):
        found = reduce(jnp.logical_or, masks)
        for position, x in enumerate(operands):
            found &= x.mask | ~_settles(name, position, x.value)
        return [found] * len(results)
    if name in _MOVING:
        return bind(equation, masks)
    if name in _REDUCING:
        settled = ~masks[0] & _settles(name.removeprefix("reduce_"), 0, operands[0].value)
        return [masks[0].any(params["axes"]) & ~settled.any(params["axes"])]
    if name in _RUNNING:
        return [lax.cummax(masks[0].astype(np.uint8), params["axis"], params["reverse"]) > 0]
    if name == "dot_general":
        left, right = (x.mask | (x.value != 0) for x in operands)
        product = partial(lax.dot_general, dimension_numbers=params["dimension_numbers"])
        return [product(masks[0], right) | product(left, masks[1])]
    if name == "sort":
        keys = params["num_keys"]
        order = reduce(jnp.logical_or, masks[:keys]).any(params["dimension"], keepdims=True)
        moved = bind(equation, [*(x.value for x in operands[:keys]), *masks])[keys:]
        return [order | taint for taint in moved]
    if name == "top_k":
        return [masks[0].any(params["axis"], keepdims=True)] * 2
    if name in ("gather", "dynamic_slice"):
        return [_read(equation, operands)]
    if name.startswith(("scatter", "dynamic_update_slice")):
        return [_written(equation, operands, results[0])]
    return [_any(masks)] * len(results)


def _any(masks: Sequence[Array]) -> Array:
    return reduce(jnp.logical_or, (mask.any() for mask in masks), jnp.zeros((), bool))


def _settles(name: str, position: int, x: Array) -> Array:
    """Where this operand alone settles the result, whatever finite number the other is."""
    if name in ("mul", "prod", "and") or (name, position) in [("div", 0), ("pow", 1)]:
        return x == 0
    if x.dtype == bool and name in ("or", "max", "min"):
        return ~x if name == "min" else x
    if name in ("max", "min"):
        return x == (np.inf if name == "max" else -np.inf)
    if name in ("add", "sub", "sum", "lt", "le", "gt", "ge", "eq", "ne"):
        return jnp.isinf(x)
    return jnp.zeros((), bool)


def _over_slices(equation: JaxprEqn, of_index: Array) -> Array:
    """A flag for each index of a read, in a shape that broadcasts to the result."""
    if not of_index.ndim:
        return of_index
    return lax.expand_dims(of_index, equation.params["dimension_numbers"].offset_dims)


def _read(equation: JaxprEqn, operands: list[Tracked]) -> Array:
    table, *indices = operands
    is_gather = equation.primitive.name == "gather"
    lost = indices[0].mask.any(-1) if is_gather else _any([x.mask for x in indices])
    found = _over_slices(equation, lost)
    if table.taint is None:
        return found
    changes = {"fill_value": False} if is_gather else {}
    return found | bind(equation, [table.taint, *(x.value for x in indices)], **changes)[0]


def _written(equation: JaxprEqn, operands: list[Tracked], result: Array) -> Array:
    """A write at a tainted index might have gone anywhere, unless it has no effect."""
    name, params = equation.primitive.name, equation.params
    if name == "dynamic_update_slice":
        table, update, *starts = operands
        (found,) = bind(equation, [table.mask, update.mask, *(x.value for x in starts)])
        return found | _any([x.mask for x in starts])
    table, indices, update = operands
    layout, replaces = params["dimension_numbers"], name == "scatter" and not params["update_jaxpr"]
    write = lax.scatter if replaces else lax.scatter_max
    small = [mask.astype(np.uint8) for mask in (table.mask, update.mask)]
    found = write(small[0], indices.value, small[1], layout, mode=params["mode"]) > 0
    if indices.taint is None:
        return found
    lost = lax.expand_dims(indices.taint.any(-1), layout.update_window_dims)
    if name in ("scatter-add", "scatter-sub"):
        lost &= update.mask | (update.value != 0)
    # As in x.at[i].set(jnp.where(active, new, x[i])), which puts back what it read.
    puts_back = replaces & (lost & update.mask).all() & (result == table.value).all()
    return jnp.where(puts_back, table.mask, found | lost.any())
