"""Questions about a traced program: what depends on what, how much work it is."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from probmech.engine.jaxpr.digest import digest as digest
from probmech.engine.jaxpr.structure import carried as carried

WHILE_STEPS = 8  # a guess, where the number of steps is not known


def equations(jaxpr: Jaxpr, repeats: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Every equation at any depth, with how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        if equation.primitive.name == "custom_vmap_call":
            continue  # its own batching rule decides how much work it is
        steps = WHILE_STEPS if equation.primitive.name == "while" else 1
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * equation.params.get("length", steps))


def reached(jaxpr: Jaxpr, sources: Iterable[Var]) -> set[Var]:
    """The variables that may depend on `sources`."""
    found = set(sources)
    for equation in jaxpr.eqns:
        if any(depends(var, found) for var in equation.invars):
            found.update(equation.outvars)
    return found


def depends(var: Var | Literal, found: set[Var]) -> bool:
    return not isinstance(var, Literal) and var in found


def pruned(jaxpr: Jaxpr, outputs: Sequence[Var | Literal]) -> Jaxpr:
    """`jaxpr` with these outputs, and only the equations that they or an effect need."""
    needed, kept = {var for var in outputs if not isinstance(var, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or needed.intersection(equation.outvars):
            needed.update(var for var in equation.invars if not isinstance(var, Literal))
            kept.append(equation)
    names = jaxpr.debug_info._replace(result_paths=None)
    return jaxpr.replace(eqns=kept[::-1], outvars=list(outputs), debug_info=names)


def _elements(equation: JaxprEqn) -> int:
    return sum(math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars)


def _restricted(jaxpr: Jaxpr, among: set[Var] | None) -> Jaxpr:
    if among is None:
        return jaxpr
    return jaxpr.replace(eqns=[e for e in jaxpr.eqns if among.intersection(e.outvars)])


def work(jaxpr: Jaxpr, among: set[Var] | None = None) -> int:
    """Roughly how many numbers a run computes, in all or `among` some variables."""
    return sum(_elements(e) * repeats for e, repeats in equations(_restricted(jaxpr, among)))


def widest(jaxpr: Jaxpr, among: set[Var] | None = None) -> int:
    """The most numbers that one step of a run holds."""
    return max([1, *(_elements(e) for e, _ in equations(_restricted(jaxpr, among)))])


def has_primitive(jaxpr: Jaxpr, word: str) -> bool:
    return any(word in equation.primitive.name for equation, _ in equations(jaxpr))


def callbacks(jaxpr: Jaxpr) -> list[Callable[..., object]]:
    """The Python functions whose results the program uses."""
    steps = (step for step, _ in equations(jaxpr) if step.primitive.name == "pure_callback")
    return [step.params["callback"].callback_func for step in steps]
