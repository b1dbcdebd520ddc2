"""A digest of a jaxpr: equal digests mean equal results, in any process."""

import enum
import hashlib
from collections.abc import Iterable, Mapping

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from probmech.engine.jaxpr.structure import callee, carried, own_copy
from probmech.protocol import ModelError

_PLAIN = (int, float, complex, str, bytes, type(None), slice, range, enum.Enum, np.dtype, type)
# The text of these says all that there is to know.
_DESCRIPTIVE = (jax.sharding.Sharding, jax.core.ShapedArray, jax.tree_util.PyTreeDef)
# The parameters that bear on a call's values. The rest are names, layouts and derivative rules.
_CALLS = {
    "jit": ("jaxpr",),
    "remat2": ("jaxpr",),
    "custom_jvp_call": ("call_jaxpr",),
    "custom_vjp_call": ("call_jaxpr",),
    "custom_vmap_call": ("call",),
}


def digest(closed: ClosedJaxpr) -> str:
    """It covers every operation and constant, but not what a callback does."""
    found = _Digest()
    found.add(closed, "")
    return found.hash.hexdigest()


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._numbers: dict[Var, int] = {}

    def add(self, thing: object, step: str) -> None:
        if isinstance(thing, Jaxpr):
            self._add_jaxpr(thing)
        elif isinstance(thing, _PLAIN + _DESCRIPTIVE):
            self.hash.update(f"{thing!r},".encode())
        elif isinstance(thing, np.ndarray | np.generic):
            self.add((thing.shape, thing.dtype, thing.tobytes()), step)
        elif isinstance(thing, Mapping):
            self.add(sorted(thing.items()), step)
        elif isinstance(thing, frozenset):
            self.add(sorted(thing), step)
        elif isinstance(thing, list | tuple):
            self.hash.update(b"(%d" % len(thing))
            for item in thing:
                self.add(item, step)
        elif not callable(thing) and (fields := _fields(thing)):
            self.add((type(thing), fields), step)
        else:
            raise ModelError(
                f"The model has a step, {step!r}, that holds a {type(thing).__name__}, so probmech "
                "cannot tell what it computes. Write it with jax.numpy or jax.pure_callback, or "
                "use pb.simulator_margin."
            )

    def _add_jaxpr(self, jaxpr: Jaxpr) -> None:
        for constant in map(own_copy, jaxpr.constvars, jaxpr.consts, strict=False):
            self._add_constant(constant)
        self._add_variables([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            self.hash.update(equation.primitive.name.encode())
            self._add_variables([*equation.invars, *equation.outvars])
            self.add(_parameters(equation), equation.primitive.name)
        self._add_variables(jaxpr.outvars)

    def _add_constant(self, value: jax.Array) -> None:
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        self.hash.update(np.asarray(value).tobytes())

    def _add_variables(self, variables: Iterable[Var | Literal]) -> None:
        for var in variables:
            self.hash.update(str(var.aval).encode())
            if isinstance(var, Literal):
                self._add_constant(var.val)
            else:
                self.hash.update(b"v%d" % self._numbers.setdefault(var, len(self._numbers)))


def _fields(record: object) -> dict[str, object]:
    slots = {name for kind in type(record).__mro__ for name in getattr(kind, "__slots__", ())}
    named = {name: getattr(record, name, None) for name in slots if not name.startswith("__")}
    return named | getattr(record, "__dict__", {})


def _parameters(equation: JaxprEqn) -> object:
    name, params = equation.primitive.name, equation.params
    if name == "call_hi_primitive":
        return callee(equation)
    if name == "scan":
        return params["jaxpr"], params["length"], params["reverse"], carried(equation)
    if name in _CALLS:
        return [params[key] for key in _CALLS[name]]
    if "callback" in name or name == "debug_print":
        return None
    if name.startswith("random_"):
        return {key: str(value) for key, value in params.items()}  # a generator goes by its name
    # The rule for reducing is there twice: as a Python function, and as a jaxpr.
    return {key: value for key, value in params.items() if key != "computation"}
