"""Questions about a traced program: what depends on what, how much work it is, what it holds."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

WHILE_STEPS = 8  # a guess, where the number of steps is not known


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Every equation at any depth, with how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        if equation.primitive.name == "custom_vmap_call":
            continue  # its own batching rule decides how much work it is
        steps = WHILE_STEPS if equation.primitive.name == "while" else 1
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * equation.params.get("length", steps))


def reached(jaxpr: Any, sources: Iterable[Any]) -> set[Any]:
    """The variables that may depend on `sources`."""
    found = set(sources)
    for equation in jaxpr.eqns:
        if any(depends(var, found) for var in equation.invars):
            found.update(equation.outvars)
    return found


def depends(var: Any, found: set[Any]) -> bool:
    return not isinstance(var, Literal) and var in found


def pruned(jaxpr: Any, outputs: Sequence[Any]) -> Any:
    """`jaxpr` with these outputs, and only the equations that they or an effect need."""
    needed, kept = {var for var in outputs if not isinstance(var, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or needed.intersection(equation.outvars):
            needed.update(var for var in equation.invars if not isinstance(var, Literal))
            kept.append(equation)
    names = jaxpr.debug_info._replace(result_paths=None)
    return jaxpr.replace(eqns=kept[::-1], outvars=list(outputs), debug_info=names)


def carried(scan: Any) -> slice:
    """Which operands of a scan pass from round to round. Its first results match them."""
    body = scan.params["jaxpr"]

    def unsliced(variables: Any, avals: Any) -> int:
        return sum(var.aval.ndim == aval.ndim for var, aval in zip(variables, avals, strict=True))

    whole = unsliced(scan.invars, body.in_avals)
    return slice(whole - unsliced(scan.outvars, body.out_avals), whole)


def _elements(equation: Any) -> int:
    return sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)


def _restricted(jaxpr: Any, among: set[Any] | None) -> Any:
    if among is None:
        return jaxpr
    return jaxpr.replace(eqns=[e for e in jaxpr.eqns if among.intersection(e.outvars)])


def work(jaxpr: Any, among: set[Any] | None = None) -> int:
    """Roughly how many numbers a run computes, in all or `among` some variables."""
    return sum(_elements(e) * repeats for e, repeats in equations(_restricted(jaxpr, among)))


def widest(jaxpr: Any, among: set[Any] | None = None) -> int:
    """The most numbers that one step of a run holds."""
    return max([1, *(_elements(e) for e, _ in equations(_restricted(jaxpr, among)))])


def has_primitive(jaxpr: Any, word: str) -> bool:
    return any(word in equation.primitive.name for equation, _ in equations(jaxpr))


def has_single_precision(closed: Any) -> bool:
    """Whether any value passes through float32."""
    used = [var.aval for equation, _ in equations(closed.jaxpr) for var in equation.invars]
    return any(
        getattr(x, "dtype", None) in (np.float32, np.float16) for x in (*used, *closed.consts)
    )


def own_copy(var: Any, constant: Any) -> Any:
    """A copy of a NumPy constant, in the precision that its graph expects.

    While a graph holds a user's array, JAX gives every other trace that array in the same
    precision, whatever was asked for. Sampling and enumeration differ in theirs.
    """
    return np.array(constant, var.aval.dtype) if isinstance(constant, np.ndarray) else constant


def with_own_constants(closed: Any) -> Any:
    return ClosedJaxpr(closed.jaxpr, [*map(own_copy, closed.jaxpr.constvars, closed.consts)])


def digest(closed: Any) -> str:
    """A digest of the operations and of every constant, the same in any process."""
    found = hashlib.sha256()
    numbers: dict[Any, int] = {}

    def add_constant(value: Any) -> None:
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        found.update(np.asarray(value).tobytes())

    def add_variables(variables: Iterable[Any]) -> None:
        for var in variables:
            found.update(str(var.aval).encode())
            if isinstance(var, Literal):
                add_constant(var.val)
            else:
                found.update(b"v%d" % numbers.setdefault(var, len(numbers)))

    def add(node: Any) -> None:
        if hasattr(node, "eqns"):
            jaxpr = getattr(node, "jaxpr", node)
            for constant in map(own_copy, jaxpr.constvars, getattr(node, "consts", ())):
                add_constant(constant)
            add_variables([*jaxpr.constvars, *jaxpr.invars])
            for equation in jaxpr.eqns:
                found.update(equation.primitive.name.encode())
                add_variables([*equation.invars, *equation.outvars])
                add([value for _, value in sorted(equation.params.items())])
            add_variables(jaxpr.outvars)
        elif isinstance(node, list | tuple):
            found.update(b"(%d" % len(node))
            for item in node:
                add(item)
        elif " at 0x" not in (text := repr(node)):  # derivative and batching rules change no value
            found.update(text.encode())

    add(closed)
    return found.hexdigest()
