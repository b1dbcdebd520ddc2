"""Refuse habits from NumPy and plain Python that run without complaint and give a wrong number."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from probmech.engine.jaxpr import dataflow
from probmech.engine.jaxpr.places import Place, place_of
from probmech.engine.jaxpr.structure import aval_of
from probmech.game.keywords import located, positionals
from probmech.protocol import ModelError

_KEEPING_SIGN = {"or", "broadcast_in_dim", "reshape", "squeeze", "slice", "transpose"}


def refuse_mistakes(closed: ClosedJaxpr) -> None:
    """Refuse the mistakes that show in a traced model without running it."""
    inversions: list[Place] = []

    def is_inverted(node: dataflow.Node, operands: list[bool]) -> bool:
        """Masking, as in `x & ~bits`, and indexing, as in `x[~i]`, are proper uses of `~`."""
        name = node.equation.primitive.name
        if name.startswith(("sort", "scatter", "dynamic_update_slice")):
            _refuse_discarded(place_of(node))
        if any(operands) and _takes_as_number(node.equation):
            raise inversions[-1].error(
                "`~` on an integer is not `not`: it turns a 0/1 draw into -1 or -2, and both count "
                "as true. Write x == 0."
            )
        if (
            name == "not"
            and aval_of(node.equation.outvars[0]).dtype.kind == "i"
            and not operands[0]
        ):
            place = place_of(node)
            if place and not place.within:
                inversions.append(place)
                return True
        return all(operands) if name == "and" else name in _KEEPING_SIGN and any(operands)

    dataflow.follow(closed, [False] * len(closed.in_avals), is_inverted)


def _refuse_discarded(place: Place | None) -> None:
    if place and place.is_discarded:
        raise place.error(
            "This line does nothing: JAX returns a new array and leaves the old one as it is. "
            "Assign the result, as in x = x.sort() or x = x.at[i].set(value)."
        )


def _takes_as_number(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name == "convert_element_type":
        return np.dtype(equation.params["new_dtype"]).kind in "bf"
    if name == "ne":
        return any(isinstance(var, Literal) and not np.any(var.val) for var in equation.invars)
    return name in ("mul", "reduce_sum")


class _Argument(NamedTuple):
    """The names that an argument goes by."""

    surely: set[str]
    perhaps: set[str]

    def fits(self, name: str) -> bool:
        return name in self.surely | self.perhaps


_TYPE = _Argument(
    {"type", "types", "own_type"},
    {"value", "values", "signal", "signals", "cost", "costs", "theta", "valuation", "valuations"},
)
_LEVEL = _Argument({"gamma"}, {"level", "noise", "irrationality"})
_OUTCOME = _Argument(
    {"outcome"}, {"outcomes", "result", "allocation", "pay", "payment", "payments", "revenue"}
)


def refuse_swapped(role: str, function: Callable[..., object]) -> None:
    """Refuse an agent, a utility or an objective whose arguments are named in the wrong order."""
    names = positionals(function)
    if len(names) < 2:
        return
    first, second = names[:2]
    later, order = (_LEVEL, "type, gamma") if role == "agent" else (_OUTCOME, "types, outcome")
    if (
        (later.fits(first) and _TYPE.fits(second))
        or (first in later.surely and not later.fits(second))
        or (second in _TYPE.surely and not _TYPE.fits(first))
    ):
        raise ModelError(
            f"The {role} is called as ({order}), but {located(function)} takes "
            f"({first}, {second}). Swap its arguments, or rename them if the order is right."
        )


def refuse_uncalled(agent: Any) -> None:
    """Refuse a factory from the catalogue in place of the agent that it makes."""
    ours = inspect.isfunction(agent) and str(agent.__module__).startswith("probmech.agents.")
    if ours and agent.__qualname__ == agent.__name__ and positionals(agent)[1:2] != ["gamma"]:
        name = f"pb.agents.{agent.__name__}"
        raise ModelError(f"{name} makes an agent, so call it: {name}(...).")


def refuse_late_binding(rules: Mapping[str, object]) -> None:
    """Refuse functions made in a loop that all see the last value of its variable."""
    seen: dict[tuple[int, ...], str] = {}
    for label, rule in rules.items():
        if not inspect.isfunction(rule) or not (rule.__closure__ or rule.__code__.co_names):
            continue
        defaults = *(rule.__defaults__ or ()), *(rule.__kwdefaults__ or {}).values()
        held = rule.__code__, rule.__globals__, *(rule.__closure__ or ()), *defaults
        earlier = seen.setdefault(tuple(map(id, held)), label)
        if rules[earlier] is not rule:
            raise ModelError(
                f"Deviations {earlier!r} and {label!r} are the same: {located(rule)} is made in a "
                "loop, and sees only the last value of the loop's variable. Bind it, as in "
                "lambda own, k=k: ..."
            )
