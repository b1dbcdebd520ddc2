"""The keyword rule: a keyword-only argument is filled by name."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from probmech.core.user_code import may_hold_a_model
from probmech.core.widening import widened as widened
from probmech.protocol import ModelError

Function = Callable[..., Any]
RESERVED = ("game", "index")
_NOT_PARAMETERS = {
    "index": (
        "Only a strategy, an agent or a deviation acts for one participant. Other functions see "
        "them all, and a utility returns an entry for each: use jnp.arange(n) to tell them apart."
    ),
    "game": "Only the functions that a game calls are offered it.",
    "gamma": "Only an agent or a model sees the level, and takes it by position, before any `*`.",
}


class Params(Mapping[str, Any]):
    """Read-only parameters that remember which of them were read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr({name: np.asarray(value).tolist() for name, value in self._values.items()})

    def copy(self) -> dict[str, Any]:
        """The values as a dict. This does not count as reading them."""
        return dict(self._values)


def numeric_params(given: Mapping[str, Any] | None) -> Params:
    """Check users' parameters, and copy them so that later edits cannot change a result."""
    if not isinstance(given, Mapping | None):
        raise ModelError(f"params must be a dict of names and numbers, got {given!r}.")
    values = given.copy() if isinstance(given, Params) else given or {}
    return Params({name: _numeric(name, value) for name, value in values.items()})


def _numeric(name: str, value: object) -> np.ndarray | np.generic:
    if not isinstance(name, str) or not name.isidentifier() or name in (*RESERVED, "gamma"):
        raise ModelError(
            f"{name!r} cannot name a parameter. Use a Python name other than game, index or gamma."
        )
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ModelError(
            f"Parameter {name!r} must be a number or an array of numbers, got {value!r}. "
            "Bind anything else with functools.partial."
        )
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ModelError(f"Parameter {name!r} has masked entries. Give them values, with x.filled.")
    array = widened(array)
    array.flags.writeable = False
    return array[()]


def name_of(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    inner = getattr(function, "solve", getattr(function, "model", function))
    return getattr(
        inner if inspect.isfunction(inner) else function, "__name__", type(function).__name__
    )


def located(function: Function) -> str:
    """A function's name for an error message. A lambda has none, so it gets its file and line."""
    while isinstance(function, functools.partial):
        function = function.func
    if name_of(function) != "<lambda>" or not inspect.isfunction(function):
        return name_of(function)
    code = function.__code__
    return f'the lambda in "{code.co_filename}", line {code.co_firstlineno},'


def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # some built-ins have none
        return None


def _slots(signature: inspect.Signature | None) -> list[inspect.Parameter]:
    arguments = signature.parameters.values() if signature else ()
    return [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]


def positionals(function: Function) -> list[str]:
    """The names of the arguments that are filled by position."""
    return [slot.name for slot in _slots(_signature(function))]


def keywords(function: Function) -> dict[str, bool]:
    """The keyword-only arguments that are still open, and whether each is required."""
    signature, bound = _signature(function), getattr(function, "keywords", {})
    return {
        name: argument.default is argument.empty
        for name, argument in (signature.parameters if signature else {}).items()
        if argument.kind is argument.KEYWORD_ONLY and name not in bound
    }


def call(
    function: Function, args: tuple[Any, ...], params: Mapping[str, Any], /, **extra: Any
) -> Any:
    """Call `function`, filling its keywords from `params` and `extra`."""
    _check_positional(function, len(args), [*params, *extra])
    filled = {}
    for name, required in keywords(function).items():
        if name in extra:
            filled[name] = extra[name]
        elif name in params:
            filled[name] = params[name]
        elif required:
            raise ModelError(
                f"{located(function)} asks for {name!r}, which nothing supplies. Known names here: "
                f"{sorted([*params, *extra])}. "
                + _NOT_PARAMETERS.get(name, "Add it to params, or give it a default.")
            )
    _refuse_near_misses(function, len(args), [*params, *extra])
    _refuse_hidden_keywords(function, {*params, *extra} - filled.keys())
    return function(*args, **filled)


def _refuse_hidden_keywords(function: Function, withheld: set[str]) -> None:
    """Nothing is filled through `*args, **kwargs`, so what lies behind would keep its default."""
    if not withheld or not _is_variadic(function):
        return
    while isinstance(function, functools.partial):
        withheld, function = withheld - function.keywords.keys(), function.func
    for inner, asked in _behind(function):
        if hidden := sorted(withheld & asked):
            raise ModelError(
                f"{located(inner)} asks for {hidden[0]!r} from behind *args or **kwargs, where "
                "nothing fills it. Put @functools.wraps(function) on a decorator's wrapper, or "
                f"take it by name: `*, {hidden[0]}`."
            )


def _is_variadic(function: Function) -> bool:
    signature = _signature(function)
    kinds = (argument.kind for argument in signature.parameters.values()) if signature else ()
    return any(kind.name.startswith("VAR_") for kind in kinds)


def _behind(wrapper: Function) -> Iterator[tuple[Function, set[str]]]:
    """The functions that it may pass its arguments on to, each with the names that it asks for."""
    found = [wrapper]
    for outer in found:  # which grows, through decorators upon decorators
        signature, bound = _signature(outer), getattr(outer, "keywords", {})
        arguments = signature.parameters.values() if signature else ()
        optional = {a.name for a in arguments if a.default is not a.empty and a.name not in bound}
        yield outer, optional | keywords(outer).keys()
        plain = inspect.unwrap(outer)
        body = getattr(
            plain, "__func__", plain if inspect.isroutine(plain) else type(plain).__call__
        )
        if not (inspect.isfunction(body) and _is_variadic(body) and _is_users(body)):
            continue
        if body.__code__.co_flags & inspect.CO_VARKEYWORDS:  # as in kwargs.get("prize", 1)
            yield outer, {key for key in body.__code__.co_consts if isinstance(key, str)}
        seen = inspect.getclosurevars(body)
        state = getattr(getattr(plain, "__self__", plain), "__dict__", {})
        for held in (*seen.nonlocals.values(), *seen.globals.values(), *state.values()):
            if callable(held) and not isinstance(held, type) and all(held is not x for x in found):
                found.append(held)


def _refuse_near_misses(function: Function, given: int, known: list[str]) -> None:
    """A misspelt argument that has a default would keep it, and ignore the parameter."""
    signature = _signature(function)
    arguments = list(signature.parameters.values()) if signature else []
    taken, bound = {argument.name for argument in arguments}, getattr(function, "keywords", {})
    passed = {slot.name for slot in _slots(signature)[:given]}
    for argument in arguments:
        if argument.default is argument.empty or argument.name in (*known, *bound, *passed):
            continue
        meant = [name for name in known if name not in taken and _is_near(argument.name, name)]
        if meant and _is_users(function):
            raise ModelError(
                f"{located(function)} takes {argument.name!r}, which nothing supplies, so it would "
                f"keep its default. Did you mean {meant[0]!r}? If not, rename it, or bind it with "
                "functools.partial."
            )


def _is_users(function: Function) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return not type(function).__module__.startswith("probmech.")
    return may_hold_a_model(code.co_filename)


def _is_near(first: str, second: str) -> bool:
    """Whether two names differ by one slip of the hand, and not as `cost_a` and `cost_b` do."""
    if any(re.search(r"(\d|_[^_])$", name) for name in (first, second)) and (
        first.rstrip("0123456789") == second.rstrip("0123456789") or first[:-1] == second[:-1]
    ):
        return False
    short, long = sorted((name.lower().replace("_", "") for name in (first, second)), key=len)
    if short == long:
        return len(short) > 1  # `n` and `N` are often two things
    at = next((n for n, letter in enumerate(short) if letter != long[n]), len(short))
    swapped = long[:at] + long[at : at + 2][::-1] + long[at + 2 :]
    if short == swapped:
        return len(short) > 2
    rest = short[at + 1 :] if len(short) == len(long) else short[at:]
    return len(long) > 3 and rest == long[at + 1 :]


def _check_positional(function: Function, given: int, known: list[str]) -> None:
    signature = _signature(function)
    if signature is None:
        return
    arguments, slots = signature.parameters.values(), _slots(signature)
    for slot in slots[given:]:
        # One with a default would otherwise keep it, and silently ignore the parameter.
        if slot.name in _NOT_PARAMETERS.keys() - known and slot.default is slot.empty:
            raise ModelError(
                f"{located(function)} is called with {given} positional argument(s), so nothing "
                f"fills {slot.name!r}. {_NOT_PARAMETERS[slot.name]}"
            )
        if slot.name in known or slot.default is slot.empty:
            raise ModelError(
                f"{located(function)} is called with {given} positional argument(s), so nothing "
                f"fills {slot.name!r}. Only keyword-only arguments are filled by name: write "
                f"`*, {slot.name}`. Known names here: {sorted(known)}."
            )
    if len(slots) < given and not any(a.kind is a.VAR_POSITIONAL for a in arguments):
        raise ModelError(
            f"{located(function)} must take {given} positional argument(s), not {signature}. An "
            "agent takes (type, gamma), a strategy (type), a mechanism (actions), a utility or "
            "objective (types, outcome), and a model (gamma). If it makes such a function, call it."
        )


def changed(params: Params, changes: Mapping[str, Any]) -> Params:
    """`params` with new values, which keep their old number type so that nothing recompiles."""
    values = params.copy()
    if unknown := sorted(set(changes) - set(values)):
        raise ModelError(f"There is no parameter {unknown[0]!r}. Known names: {sorted(values)}.")
    for name, value in numeric_params(changes).copy().items():
        if np.can_cast(value.dtype, values[name].dtype) and value.dtype.kind != "f":
            value = value.astype(values[name].dtype)
        values[name] = value
    return Params(values)
