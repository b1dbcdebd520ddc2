"""Evaluate a jaxpr step by step, so that a subclass can change some steps at any depth."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.typing import ArrayLike

from probmech.engine.jaxpr.dataflow import Address
from probmech.engine.jaxpr.structure import WITH_DERIVATIVES, callee, carried, own_copy

Values = list[Array]


def bind(equation: JaxprEqn, operands: Sequence[ArrayLike], **changes: object) -> Values:
    """Apply the equation's primitive, with `changes` to its parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


class Rewriter:
    """Runs a jaxpr as it is. Whatever a subclass keeps in `state` is carried out of loops."""

    state: tuple[Array, ...] = ()

    def constant(self, var: Var | Literal, value: Array) -> Array:
        return value if isinstance(var, Literal) else own_copy(var, value)

    def step(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        return bind(equation, operands)

    def opens(self, equation: JaxprEqn, at: Address) -> bool:
        """Whether to go inside a function that has its own derivative, which is then lost."""
        return False

    def goes_on(self, wanted: Array, rounds: Array) -> Array:
        """The test of a while loop."""
        return wanted

    def run(self, closed: ClosedJaxpr, args: Sequence[Array], at: Address = ()) -> Values:
        jaxpr = closed.jaxpr
        constants = map(self.constant, jaxpr.constvars, closed.consts, strict=False)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

        def read(variables: Sequence) -> Values:
            return [
                self.constant(v, v.val) if isinstance(v, Literal) else values[v] for v in variables
            ]

        for position, equation in enumerate(jaxpr.eqns):
            results = self._apply(equation, read(equation.invars), (*at, position))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        name = equation.primitive.name
        if name in WITH_DERIVATIVES and not self.opens(equation, at):
            return self.step(equation, operands, at)
        if inner := callee(equation):
            return self.run(inner, operands, at)
        control = {"cond": self._cond, "scan": self._scan, "while": self._while}
        return control.get(name, self.step)(equation, operands, at)

    def _inside(
        self, closed: ClosedJaxpr, at: Address, state: tuple[Array, ...], args: Sequence[Array]
    ) -> tuple[tuple[Array, ...], Values]:
        self.state = state
        results = self.run(closed, args, at)
        return self.state, results

    def _cond(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        branches = [
            partial(self._inside, branch, (*at, number))
            for number, branch in enumerate(equation.params["branches"])
        ]
        self.state, results = lax.switch(operands[0], branches, self.state, operands[1:])
        return results

    def _scan(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        params, own = equation.params, carried(equation)

        def one_round(carry: tuple, sliced: Values) -> tuple[tuple, Values]:
            state, kept = carry
            args = [*operands[: own.start], *kept, *sliced]
            state, results = self._inside(params["jaxpr"], at, state, args)
            return (state, results[: len(kept)]), results[len(kept) :]

        start, xs = (self.state, operands[own]), operands[own.stop :]
        (self.state, end), ys = lax.scan(one_round, start, xs, params["length"], params["reverse"])
        return [*end, *ys]

    def _while(self, equation: JaxprEqn, operands: Values, at: Address) -> Values:
        params = equation.params
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def tested(rounds: Array, state: tuple[Array, ...], kept: Values) -> tuple:
            args = [*operands[:first], *kept]
            state, (wanted,) = self._inside(params["cond_jaxpr"], (*at, 0), state, args)
            return self.goes_on(wanted, rounds), rounds, state, kept

        def one_round(carry: tuple) -> tuple:
            going, rounds, state, kept = carry
            args = [*operands[first:second], *kept]
            state, results = self._inside(params["body_jaxpr"], (*at, 1), state, args)
            if going.ndim:  # a loop under `vmap`, whose elements end apart
                masks = (lax.expand_dims(going, range(going.ndim, x.ndim)) for x in kept)
                results = [*map(jnp.where, masks, results, kept, strict=False)]
            return tested(rounds + 1, state, results)

        start = tested(jnp.zeros((), int), self.state, operands[second:])
        _, _, self.state, end = lax.while_loop(lambda carry: carry[0].any(), one_round, start)
        return end
