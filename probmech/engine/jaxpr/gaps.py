"""The quantities inside a program on which its result can turn abruptly.

A narrow feature of a function, such as `abs(x - 0.73) < 1e-5`, hides between the points of any
scan. The quantities that it is built from do not: `x - 0.73` passes through 0 just there. We call
them *gaps*: the differences that a program takes, and those between the things that it compares.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn

from probmech.engine.jaxpr.dataflow import Address, Flags, Node, follow
from probmech.engine.jaxpr.rewriter import Rewriter, Values, bind
from probmech.engine.jaxpr.structure import aval_of

COMPARING = {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "le_to", "lt_to", "max", "min"}
CANCELLING = {"add", "sub", "rem", "reduce_sum", "dot_general", "log", "sin", "cos"}
LOOKING_UP = {"gather", "dynamic_slice"}


class Gaps(Rewriter):
    """`Gaps(closed, moving)(*args)` lists the gaps that depend on the `moving` arguments.

    A step in a loop gives the gap of the round in which it is nearest to 0.
    """

    def __init__(self, closed: ClosedJaxpr, moving: Sequence[bool]) -> None:
        self._closed = closed
        self._shapes: dict[Address, tuple[int, ...]] = {}
        follow(closed, moving, self._note)
        self._slots = {at: slot for slot, at in enumerate(self._shapes)}

    def _note(self, node: Node, moves: Flags) -> bool:
        name, operands = node.equation.primitive.name, node.equation.invars
        if any(moves) and name in COMPARING | CANCELLING and aval_of(operands[0]).dtype != bool:
            self._shapes[node.address] = aval_of(node.equation.outvars[0]).shape
        if name in LOOKING_UP and moves == [False, True] and aval_of(operands[0]).ndim == 1:
            self._shapes[node.address] = 2, aval_of(operands[1]).size
        return any(moves)

    def __call__(self, *args: Array) -> Array:
        self.state = tuple(jnp.full(shape, jnp.inf) for shape in self._shapes.values())
        self.run(self._closed, args)
        return jnp.concatenate([jnp.zeros(0), *(gap.ravel() for gap in self.state)])

    def opens(self, equation: JaxprEqn, at: Address) -> bool:
        return True

    def step(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        results = bind(equation, operands)
        if (slot := self._slots.get(at)) is not None:
            new, old = _gap(equation.primitive.name, operands, results[0]), self.state[slot]
            nearest = jnp.where(abs(new) < abs(old), new, old)
            self.state = (*self.state[:slot], nearest, *self.state[slot + 1 :])
        return results


def _gap(name: str, operands: Values, result: Array) -> Array:
    if name in CANCELLING:
        return jnp.asarray(result, float)
    first, second = (jnp.asarray(own, float) for own in operands)
    if name in COMPARING:
        return first - second
    extremes = jnp.stack([first.argmin(), first.argmax()])  # of a table
    return second.ravel() - extremes[:, None]
