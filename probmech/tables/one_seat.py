"""Rewrite a jaxpr so that it computes one agent's utility, where it computed all and picked one.

XLA would do so itself, but the steps that keep NumPy's rounding make it store the whole array.
"""

from collections.abc import Iterator
from typing import Any

from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.structure import ELEMENTWISE, aval_of

# Calls made of these alone, as `where` and `clip` are, mean nothing more to any later pass.
_PLAIN = {"broadcast_in_dim", "convert_element_type", "max", "min", "select_n"}

type _Need = tuple[int, int] | None  # the position of a pick and its axis here, or else all


def picking_early(closed: ClosedJaxpr, seat: Var) -> ClosedJaxpr:
    """Move each pick of one entry before the elementwise steps that lead to it and nothing else.

    A pick is a slice at a fixed place, or at one that `seat` gives. No value is computed twice.
    """
    jaxpr = closed.jaxpr
    steps = [step for equation in jaxpr.eqns for step in _opened(equation)]
    by_seat = queries.reached(jaxpr, [seat]) - queries.reached(jaxpr, {*jaxpr.invars} - {seat})

    needs: dict[Var, _Need] = {var: None for var in jaxpr.outvars if isinstance(var, Var)}
    moved: dict[int, list[tuple[JaxprEqn, int]]] = {}  # for each pick, the steps that it passes
    for position, step in reversed([*enumerate(steps)]):
        wanted: list[_Need] = [None] * len(step.invars)
        need = needs.get(step.outvars[0]) if len(step.outvars) == 1 else None
        if need and (axes := _operand_axes(step, need[1])) is not None:
            moved[need[0]].insert(0, (step, need[1]))
            wanted = [None if axis is None else (need[0], axis) for axis in axes]
        elif (axis := _picked_axis(step, by_seat)) is not None:
            moved[position], wanted[0] = [], (position, axis)
        for var, own in zip(step.invars, wanted, strict=True):
            if isinstance(var, Var):
                needs[var] = own if needs.get(var, own) == own else None

    passed = {step.outvars[0] for own in moved.values() for step, _ in own}
    found: list[JaxprEqn] = []
    for position, step in enumerate(steps):
        if moved.get(position):
            found += _narrowed(moved[position], step)
        elif passed.isdisjoint(step.outvars):
            found.append(step)
    return ClosedJaxpr(jaxpr.replace(eqns=found), closed.consts)


def _opened(equation: JaxprEqn) -> list[JaxprEqn]:
    """The steps of a plain call, or else the equation itself."""
    if equation.primitive.name != "jit":
        return [equation]
    inner = equation.params["jaxpr"].jaxpr
    is_plain = inner.eqns and {step.primitive.name for step in inner.eqns} <= _PLAIN
    if not is_plain or inner.constvars or [*inner.outvars] != [*inner.eqns[-1].outvars]:
        return [equation]
    names: dict[Any, Any] = {var: Var(var.aval) for step in inner.eqns for var in step.outvars}
    names |= zip(inner.invars, equation.invars, strict=True)
    names |= zip(inner.outvars, equation.outvars, strict=True)
    return [
        step.replace(
            invars=[var if isinstance(var, Literal) else names[var] for var in step.invars],
            outvars=[names[var] for var in step.outvars],
            source_info=equation.source_info,
        )
        for step in inner.eqns
    ]


def _picked_axis(step: JaxprEqn, by_seat: set[Var]) -> int | None:
    """The axis along which a step keeps one entry, if it keeps the others whole."""
    name, params = step.primitive.name, step.params
    if name not in ("slice", "gather"):
        return None
    before, after = aval_of(step.invars[0]).shape, aval_of(step.outvars[0]).shape
    changed = [axis for axis in range(len(before)) if after == _one_along(before, axis) != before]
    if not changed:
        return None
    if name == "slice":
        return changed[0]
    is_window = params["dimension_numbers"] == _window(len(before), changed[0])
    clips = params["mode"] == lax.GatherScatterMode.CLIP
    return changed[0] if is_window and clips and queries.depends(step.invars[1], by_seat) else None


def _operand_axes(step: JaxprEqn, axis: int) -> list[int | None] | None:
    """The axis of each operand that becomes `axis`, unless the step mixes the entries along it."""
    shapes = [aval_of(var).shape for var in step.invars]
    if step.primitive.name in ELEMENTWISE:
        return [axis if shape and shape[axis] > 1 else None for shape in shapes]
    if step.primitive.name == "broadcast_in_dim" and len(shapes) == 1:
        goes = [*step.params["broadcast_dimensions"]]
        return [goes.index(axis) if axis in goes and shapes[0][goes.index(axis)] > 1 else None]
    return None


def _narrowed(passed: list[tuple[JaxprEqn, int]], pick: JaxprEqn) -> Iterator[JaxprEqn]:
    """The steps on one entry each, with the pick applied to whatever they read from elsewhere."""
    narrow: dict[Var, Var] = {pick.invars[0]: pick.outvars[0]}  # type: ignore[dict-item]
    made = {step.outvars[0] for step, _ in passed}
    picked: dict[tuple[int, int], Var] = {}
    for step, axis in passed:
        operands = [*step.invars]
        for place, own in enumerate(_operand_axes(step, axis) or ()):
            if own is None:
                continue
            var = operands[place]
            if isinstance(var, Var) and var in made:
                operands[place] = narrow[var]
                continue
            if (id(var), own) not in picked:
                picked[id(var), own] = _one_entry(var, own)
                yield _repeated(pick, var, own, picked[id(var), own])
            operands[place] = picked[id(var), own]
        result = narrow.setdefault(step.outvars[0], _one_entry(step.outvars[0], axis))
        shape = {"shape": aval_of(result).shape} if "shape" in step.params else {}
        yield step.replace(invars=operands, outvars=[result], params=step.params | shape)


def _repeated(pick: JaxprEqn, operand: Var | Literal, axis: int, result: Var) -> JaxprEqn:
    """The same pick, along `axis` of another array."""
    sizes = aval_of(result).shape
    changes: dict[str, Any]
    if pick.primitive.name == "slice":
        shapes = zip(aval_of(pick.invars[0]).shape, aval_of(pick.outvars[0]).shape, strict=True)
        start = pick.params["start_indices"][[a != b for a, b in shapes].index(True)]
        starts = tuple(start if own == axis else 0 for own in range(len(sizes)))
        limits = tuple(first + size for first, size in zip(starts, sizes, strict=True))
        changes = {"start_indices": starts, "limit_indices": limits, "strides": None}
    else:
        changes = {"dimension_numbers": _window(len(sizes), axis), "slice_sizes": sizes}
    invars = [operand, *pick.invars[1:]]
    return pick.replace(invars=invars, outvars=[result], params=pick.params | changes)


def _window(rank: int, axis: int) -> lax.GatherDimensionNumbers:
    return lax.GatherDimensionNumbers(tuple(range(rank)), (), (axis,))


def _one_along(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _one_entry(var: Var | Literal, axis: int) -> Var:
    return Var(aval_of(var).update(shape=_one_along(aval_of(var).shape, axis)))
