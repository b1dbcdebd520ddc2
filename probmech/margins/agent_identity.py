"""What tells one agent from another, in a form that can be saved with a fit.

A level means something else under each agent, and under each setting of an agent's options.
"""

import functools
import inspect
import sys
from collections.abc import Mapping
from importlib.metadata import version
from numbers import Real

import jax
import numpy as np
import numpyro.distributions as dist

from probmech.game.keywords import name_of
from probmech.game.policy import PolicyAgent, Population
from probmech.margins.fingerprint import fingerprint


def of(agent: object) -> dict[str, str]:
    """A `name` to show; and a `digest`, which only the same `versions` can reproduce."""
    code: list[object] = []
    name = _describe(agent, code, ())
    return {
        "name": name,
        "function": name_of(agent),  # type: ignore[arg-type]
        "digest": fingerprint(name, code),
        "versions": f"{version('probmech')} {sys.implementation.cache_tag}",
    }


def same(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    key = "digest" if first["versions"] == second["versions"] else "function"
    return first[key] == second[key]


def _describe(thing: object, code: list[object], outer: tuple[int, ...]) -> str:
    """Such as "noisy(agent=trembling, scale=2)". The functions' code is added to `code`."""

    def inner(part: object) -> str:
        return _describe(part, code, (*outer, id(thing)))

    def call(name: str, arguments: Mapping[str, object]) -> str:
        listed = ", ".join(f"{key}={inner(value)}" for key, value in arguments.items())
        return f"{name}({listed})" if listed else name

    if id(thing) in outer:  # a function that refers to itself
        return "..."
    if isinstance(thing, PolicyAgent | Population):
        return inner(thing.solve if isinstance(thing, PolicyAgent) else thing.model)
    if isinstance(thing, functools.partial):
        return call(inner(thing.func), {"args": thing.args, **thing.keywords})
    if inspect.isfunction(thing):
        variables = inspect.getclosurevars(thing)
        settings = {k: v for k, v in variables.globals.items() if isinstance(v, Real | np.ndarray)}
        code.append((thing.__code__, inner(settings), inner(thing.__kwdefaults__)))
        return call(thing.__name__, variables.nonlocals)
    if isinstance(thing, dist.Distribution):
        code.append(inner(jax.tree.leaves(thing)))
        return type(thing).__name__
    if isinstance(thing, Mapping):
        return "{" + ", ".join(f"{key!r}: {inner(value)}" for key, value in thing.items()) + "}"
    if isinstance(thing, list | tuple):
        return f"[{', '.join(map(inner, thing))}]"
    if isinstance(thing, Real | np.ndarray | jax.Array):
        code.append(numbers := np.asarray(thing, float))
        return f"{numbers:g}" if not numbers.ndim else np.array2string(numbers, threshold=6)
    if isinstance(thing, str | None):
        return repr(thing)
    if callable(thing) and hasattr(thing, "__dict__") and not isinstance(thing, type):
        return call(type(thing).__name__, vars(thing))
    return type(thing).__name__
