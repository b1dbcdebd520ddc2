"""Run a jaxpr with other values wherever JAX made one up, to see whether they matter."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from probmech.engine.jaxpr.dataflow import Address
from probmech.engine.jaxpr.rewriter import Rewriter, Values, bind
from probmech.engine.jaxpr.suspects import Hazard, Suspect

MAX_ROUNDS = 10**4  # of a while loop, which might never end on a made-up value


def watch(
    closed: ClosedJaxpr, suspects: Sequence[Suspect], args: Sequence[Array], nudges: Array | None
) -> tuple[Values, Array]:
    """The results of `closed`, and for each suspect whether it made a value up.

    At a nudge of 0 a suspect is left alone. At -1 a low value stands in for the made-up one, and
    at 1 a high value.
    """
    watcher = _Watcher(suspects, nudges)
    return watcher.run(closed, args), jnp.stack(watcher.state)


class _Watcher(Rewriter):
    def __init__(self, suspects: Sequence[Suspect], nudges: Array | None) -> None:
        self._suspects, self._nudges = suspects, nudges
        self._numbers = {suspect.address: number for number, suspect in enumerate(suspects)}
        self.state = (jnp.zeros((), bool),) * len(suspects)

    def opens(self, equation: JaxprEqn, at: Address) -> bool:
        return any(address[: len(at)] == at for address in self._numbers)

    def goes_on(self, wanted: Array, rounds: Array) -> Array:
        reads = [n for n, suspect in enumerate(self._suspects) if suspect.hazard is Hazard.READ]
        astray = [self.state[number] for number in reads]
        if self._nudges is not None:
            astray.append((self._nudges != 0).any())
        return wanted & ((rounds < MAX_ROUNDS) | ~jnp.stack(astray).any()) if astray else wanted

    def step(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        results = bind(equation, operands)
        if (number := self._numbers.get(at)) is None:
            return results
        happens, instead = _WAYS[self._suspects[number].hazard]
        operands, state = [*map(jnp.asarray, operands)], list(self.state)
        state[number] |= happens(equation, operands).any()
        self.state = tuple(state)
        if self._nudges is None:
            return results
        nudge = self._nudges[number]
        others = instead(equation, operands, results[0], nudge > 0)
        return [jnp.where(nudge == 0, *pair) for pair in zip(results, others, strict=True)]


def outside(equation: JaxprEqn, operands: Values) -> Array:
    """Whether each index is out of range. JAX has already counted negative ones from the end."""
    name, params, shape = equation.primitive.name, equation.params, operands[0].shape
    if name.startswith("dynamic"):
        starts = operands[len(operands) - len(shape) :]
        sizes = params["slice_sizes"] if name == "dynamic_slice" else operands[1].shape
        axes: Sequence[int] = range(len(shape))
    else:
        starts, layout = list(jnp.unstack(operands[1], axis=-1)), params["dimension_numbers"]
        if name == "gather":
            axes, sizes = layout.start_index_map, params["slice_sizes"]
        else:
            lengths = iter(operands[2].shape[axis] for axis in layout.update_window_dims)
            single = (*layout.inserted_window_dims, *layout.operand_batching_dims)
            sizes = [1 if axis in single else next(lengths) for axis in range(len(shape))]
            axes = layout.scatter_dims_to_operand_dims
    found = jnp.zeros((), bool)
    for start, axis in zip(starts, axes, strict=True):
        found |= (start < 0) | (start > shape[axis] - sizes[axis])
    return found


def _as_read(equation: JaxprEqn, operands: Values, result: Array, high: Array) -> Values:
    """Any number might have been meant, so `taint` follows these in place of a stand-in."""
    return [result]


def _write(equation: JaxprEqn, operands: Values, result: Array, high: Array) -> Values:
    if equation.primitive.name == "dynamic_update_slice":
        return [jnp.where(outside(equation, operands), operands[0], result)]
    return bind(equation, operands, mode=lax.GatherScatterMode.CLIP, unique_indices=False)


def _has_fraction(equation: JaxprEqn, operands: Values) -> Array:
    return operands[0] != jnp.floor(operands[0])


def _rounded_out(equation: JaxprEqn, operands: Values, result: Array, high: Array) -> Values:
    (x,) = operands
    return bind(equation, [jnp.where(x > 0, jnp.ceil(x), jnp.where(x == x, jnp.floor(x), 1))])


def _is_negative(equation: JaxprEqn, operands: Values) -> Array:
    return operands[0] < 0


def _halved(equation: JaxprEqn, operands: Values, result: Array, high: Array) -> Values:
    return [jnp.where(operands[0] < 0, 0, result)]


def _has_nan(equation: JaxprEqn, operands: Values) -> Array:
    return jnp.array([jnp.isnan(x).any() for x in operands[: equation.params.get("num_keys")]])


def _decided(equation: JaxprEqn, operands: Values, result: Array, high: Array) -> Values:
    """As if each NaN were the least or the greatest of numbers."""
    name = equation.primitive.name
    if name == "convert_element_type":
        return [jnp.where(jnp.isnan(operands[0]), high.astype(result.dtype), result)]
    if result.dtype == bool and name != "sort":
        return [jnp.where(jnp.isnan(operands[0]) | jnp.isnan(operands[1]), high, result)]
    extreme = jnp.where(high, jnp.inf, -jnp.inf)
    keys = [
        jnp.where(jnp.isnan(x), extreme, x).astype(x.dtype) if x.dtype.kind == "f" else x
        for x in operands[: equation.params.get("num_keys")]
    ]
    if name == "sort":  # the NaN itself stays among the results, where it may yet be masked
        return bind(equation, [*keys, *operands])[len(keys) :]
    return bind(equation, keys)


# For each hazard: where it happens, and the results with another value in that place.
_WAYS = {
    Hazard.READ: (outside, _as_read),
    Hazard.WRITE: (outside, _write),
    Hazard.FRACTION: (_has_fraction, _rounded_out),
    Hazard.POWER: (_is_negative, _halved),
    Hazard.NAN: (_has_nan, _decided),
}
