"""Run a loop for many draws, which stay on the last axis inside it too. See `batch_last`."""

from collections.abc import Callable, Sequence
from typing import Protocol

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from probmech.engine.jaxpr.structure import aval_of, carried
from probmech.engine.vectorize.batch_last import spread


class Body(Protocol):
    def across(self, *args: Array) -> list[Array]: ...

    def varying(self, inputs: Sequence[bool]) -> list[bool]: ...


def _varies(values: Sequence[Array]) -> list[bool]:
    return [value.shape[-1] > 1 for value in values]


def _settle(flags: list[bool], step: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
    """Which carried values come to differ between draws. A counter does not, so it stays cheap."""
    while (grown := [a or b for a, b in zip(flags, step(flags), strict=False)]) != flags:
        flags = grown
    return flags


def _shapes(equation: JaxprEqn, flags: list[bool], operands: list[Array]) -> list[tuple[int, ...]]:
    batch_size = max((x.shape[-1] for x in operands), default=1)
    return [
        (*aval_of(var).shape, batch_size if varies else 1)
        for var, varies in zip(equation.outvars, flags, strict=False)
    ]


def scan(
    equation: JaxprEqn, operands: list[Array], read: Callable[[ClosedJaxpr], Body]
) -> list[Array]:
    inner, length = equation.params["jaxpr"], equation.params["length"]
    own = carried(equation)
    fixed, start, xs = operands[: own.start], operands[own], operands[own.stop :]
    body = read(inner)
    flags = _settle(_varies(start), lambda now: body.varying([*_varies(fixed), *now, *_varies(xs)]))
    shapes = _shapes(equation, flags, operands)

    def step(carry: list[Array], x: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body.across(*fixed, *carry, *x)
        return [*map(spread, results, shapes, strict=False)], results[len(start) :]

    xs = [spread(x, (length, *x.shape[1:])) for x in xs]
    end, ys = lax.scan(
        step, [*map(spread, start, shapes, strict=False)], xs, length, equation.params["reverse"]
    )
    return [*end, *ys]


def while_loop(
    equation: JaxprEqn, operands: list[Array], read: Callable[[ClosedJaxpr], Body]
) -> list[Array]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    for_test, fixed, start = operands[:first], operands[first:second], operands[second:]
    test, body = read(params["cond_jaxpr"]), read(params["body_jaxpr"])

    def after(flags: list[bool]) -> list[bool]:
        (ends_apart,) = test.varying([*_varies(for_test), *flags])
        return [ends_apart or varies for varies in body.varying([*_varies(fixed), *flags])]

    shapes = _shapes(equation, _settle(_varies(start), after), operands)

    def tested(carry: Sequence[Array]) -> tuple[Array, list[Array]]:
        carry = [*map(spread, carry, shapes, strict=False)]
        return test.across(*for_test, *carry)[0], carry

    def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        going, carry = state
        results = body.across(*fixed, *carry)
        if going.size == 1:
            return tested(results)
        # Under an outer vmap the test has leading axes, which every carried value shares.
        masks = (lax.expand_dims(going, range(going.ndim - 1, old.ndim - 1)) for old in carry)
        return tested([*map(jnp.where, masks, results, carry, strict=False)])

    return lax.while_loop(lambda state: state[0].any(), step, tested(start))[1]


ACROSS = {"scan": scan, "while": while_loop}
