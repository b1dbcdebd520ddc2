"""Follow a property of values through a jaxpr, into its calls, branches and loops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr.structure import callee, carried

Address = tuple[int, ...]  # an equation's position in each enclosing jaxpr, and which branch
Flags = list[bool]


class Node(NamedTuple):
    """One use of an equation. Those in a jitted function are used once for each call."""

    equation: JaxprEqn
    address: Address
    calls: tuple[JaxprEqn, ...]  # the enclosing calls, outermost first


Transfer = Callable[[Node, Flags], bool]  # whether a step's results have the property


def follow(
    closed: ClosedJaxpr,
    inputs: Sequence[bool],
    transfer: Transfer,
    of_constant: Callable[[object], bool] = lambda _: False,
) -> Flags:
    """Which outputs have a property, given which inputs do.

    `transfer` sees a step in a loop several times, and last with the flags of every round.
    """

    def through(
        closed: ClosedJaxpr, flags: Sequence[bool], at: Address, calls: tuple[JaxprEqn, ...]
    ) -> Flags:
        jaxpr: Jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.constvars, map(of_constant, closed.consts), strict=True))
        known.update(zip(jaxpr.invars, flags, strict=True))

        def read(variables: Sequence) -> Flags:
            return [of_constant(v.val) if isinstance(v, Literal) else known[v] for v in variables]

        for position, equation in enumerate(jaxpr.eqns):
            results = step(Node(equation, (*at, position), calls), read(equation.invars))
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def step(node: Node, flags: Flags) -> Flags:
        equation, at, calls = node
        name, params = equation.primitive.name, equation.params
        if inner := callee(equation):
            return through(inner, flags, at, (*calls, equation))
        if name == "cond":
            branches = enumerate(params["branches"])
            results = [through(branch, flags[1:], (*at, n), calls) for n, branch in branches]
            return [flags[0] or any(each) for each in zip(*results, strict=True)]
        if name == "scan":
            return settle(params["jaxpr"], flags, carried(equation), at, calls)
        if name == "while":
            first, count = params["cond_nconsts"], params["body_nconsts"]
            state = settle(params["body_jaxpr"], flags[first:], slice(count, None), (*at, 1), calls)
            (ends,) = through(params["cond_jaxpr"], flags[:first] + state, (*at, 0), calls)
            return [ends or flag for flag in state]
        return [transfer(node, flags)] * len(equation.outvars)

    def settle(
        body: ClosedJaxpr, flags: Flags, carry: slice, at: Address, calls: tuple[JaxprEqn, ...]
    ) -> Flags:
        while True:
            results = through(body, flags, at, calls)
            grown = [a or b for a, b in zip(flags[carry], results, strict=False)]
            if grown == flags[carry]:
                return grown + results[len(grown) :]
            flags[carry] = grown

    return through(closed, inputs, (), ())


def nodes(closed: ClosedJaxpr) -> list[Node]:
    """Every step, at any depth, that is not itself a call, a branch or a loop."""
    found: list[Node] = []

    def note(node: Node, _: Flags) -> bool:
        found.append(node)
        return False

    follow(closed, [False] * len(closed.in_avals), note)
    return found
