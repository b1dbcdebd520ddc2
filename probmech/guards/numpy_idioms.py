"""Refuse habits from NumPy and plain Python that run without complaint and give a wrong number."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from probmech.engine.jaxpr import queries
from probmech.game.keywords import located, positionals
from probmech.guards.places import Place, users_equations
from probmech.protocol import ModelError

_KEEPING_SIGN = {"or", "broadcast_in_dim", "reshape", "squeeze", "slice", "transpose"}


def refuse_mistakes(jaxpr: Any) -> None:
    """Refuse the slips that show in a traced model without running it."""
    inverted = {}
    for equation, place in users_equations(jaxpr):
        if _is_discarded_update(equation, place):
            raise place.error(
                "This line does nothing: JAX returns a new array and leaves the old one as it is. "
                "Assign the result, as in x = x.sort() or x = x.at[i].set(value)."
            )
        if _is_inverted_integer(equation, place):
            inverted[equation.outvars[0]] = place
    if inverted:
        _follow_inverted(jaxpr, inverted, {})


def _is_discarded_update(equation: Any, place: Place) -> bool:
    if equation.effects or [i.opname for i in place.instructions[1:2]] != ["POP_TOP"]:
        return False
    inside = (e for inner in jaxprs_in_params(equation.params) for e, _ in queries.equations(inner))
    updates = ("sort", "scatter", "dynamic_update_slice")
    return any(e.primitive.name.startswith(updates) for e in (equation, *inside))


def _is_inverted_integer(equation: Any, place: Place) -> bool:
    signed = equation.primitive.name == "not" and equation.outvars[0].aval.dtype.kind == "i"
    return signed and place.instructions[0].opname == "UNARY_INVERT"


def _follow_inverted(jaxpr: Any, inverted: Mapping[Any, Place], found: dict[Any, Place]) -> None:
    """Refuse `~` of an integer that ends up as a truth value or an amount.

    `found` gains the variables that still hold such a value. Masking, as in `x & ~bits`, and
    indexing, as in `x[~i]`, are proper uses and end the trail.
    """

    def origins(variables: Any) -> list[Place | None]:
        return [None if isinstance(var, Literal) else found.get(var) for var in variables]

    def mark(variables: Any, places: Any) -> None:
        found.update((var, place) for var, place in zip(variables, places, strict=False) if place)

    for equation in jaxpr.eqns:
        name, places = equation.primitive.name, origins(equation.invars)
        place = next(filter(None, places), None)
        if place and _takes_as_number(equation):
            raise place.error(
                "`~` on an integer is not `not`: it turns a 0/1 draw into -1 or -2, and both count "
                "as true. Write x == 0."
            )
        if name in _KEEPING_SIGN or (name == "and" and all(places)):
            mark(equation.outvars, [place])
        elif not place:
            mark(equation.outvars, map(inverted.get, equation.outvars))
        for inner in jaxprs_in_params(equation.params):
            # Calls of one jit share its variables, so each call gets a trail of its own.
            passed = zip(inner.invars, places, strict=True) if name == "jit" else ()
            own = {var: place for var, place in passed if place}
            _follow_inverted(inner, inverted, own)
            if name == "jit":
                outputs = [None if isinstance(v, Literal) else own.get(v) for v in inner.outvars]
                mark(equation.outvars, outputs)


def _takes_as_number(equation: Any) -> bool:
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


def refuse_swapped(role: str, function: Callable[..., Any]) -> None:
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


def refuse_late_binding(rules: Mapping[Any, Any]) -> None:
    """Refuse functions made in a loop that all see the last value of its variable."""
    seen: dict[Any, Any] = {}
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
