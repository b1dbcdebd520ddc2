"""Run a traced graph again, for one draw or for many, with some of its steps mended.

`replacements` has the steps that XLA runs slowly; `rounding` and `powers`, those that break ties.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Literal

from probmech.engine.jaxpr import exact_logs, exact_ties
from probmech.engine.jaxpr.exact_ties import Step
from probmech.engine.jaxpr.structure import WITH_DERIVATIVES, callee, own_copy
from probmech.engine.vectorize import batch_last, loops


class Interpreter:
    """A jaxpr as one list of steps over numbered slots, with its inner jits opened up."""

    def __init__(self, closed: Any, replacements: Mapping[str, Callable[..., Any]]) -> None:
        self._replacements = replacements
        self._slots = itertools.count()
        self._constants: dict[int, Any] = {}
        self._steps: list[Step] = []
        self._logs: dict[int, Step] = {}
        self._inputs = [next(self._slots) for _ in closed.in_avals]
        self._outputs = self._add(closed, self._inputs)
        self._pinned = set(exact_ties.compared(self._steps))

    def _constant(self, var: Any, value: Any) -> int:
        slot = next(self._slots)
        self._constants[slot] = value if isinstance(var, Literal) else own_copy(var, value)
        return slot

    def _add(self, closed: Any, inputs: list[int]) -> list[int]:
        jaxpr = closed.jaxpr
        constants = map(self._constant, jaxpr.constvars, closed.consts)
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def find(var: Any) -> int:
            return self._constant(var, var.val) if isinstance(var, Literal) else slots[var]

        for equation in jaxpr.eqns:
            sources = [*map(find, equation.invars)]
            if (name := _name(equation)) == "jit":
                results = self._add(equation.params["jaxpr"], sources)
            elif name in ("remat2", "call_hi_primitive"):
                results = self._add(callee(equation), sources)
            elif (kept := exact_ties.repeated_operand(equation)) is not None:
                results = [sources[kept]]
            else:
                results = [next(self._slots) for _ in equation.outvars]
                step = exact_logs.recognised(Step(name, equation, sources, results), self._logs)
                self._steps.append(step)
                if name == "log":
                    self._logs[results[0]] = step
            slots.update(zip(equation.outvars, results, strict=True))
        return [*map(find, jaxpr.outvars)]

    def __call__(self, *args: Any) -> list[Any]:
        """The results of one run."""
        return self._run(self._constants, args, lambda step, operands: self._bind(step, *operands))

    def across(self, *args: Any) -> list[Any]:
        """The results of many runs. Arguments and results have a last axis; see `batch_last`."""
        read = partial(Interpreter, replacements=self._replacements)

        def apply(step: Step, operands: list[Any]) -> list[Any]:
            if loop := loops.ACROSS.get(step.name):
                return loop(step.equation, operands, read)
            if step.name in WITH_DERIVATIVES:  # which draws have no use for
                return read(step.equation.params["call_jaxpr"]).across(*operands)
            return batch_last.across(step.name, step.equation, operands, partial(self._bind, step))

        constants = {slot: batch_last.unbatched(value) for slot, value in self._constants.items()}
        return self._run(constants, args, apply)

    def varying(self, inputs: Sequence[bool]) -> list[bool]:
        """Which results may depend on the flagged inputs."""
        found = set(itertools.compress(self._inputs, inputs))
        for step in self._steps:
            if found.intersection(step.inputs):
                found.update(step.outputs)
        return [slot in found for slot in self._outputs]

    def _run(self, constants: dict[int, Any], args: Any, apply: Callable[..., Any]) -> list[Any]:
        values = constants | dict(zip(self._inputs, args, strict=True))
        for step in self._steps:
            results = apply(step, [values[slot] for slot in step.inputs])
            for slot, value in zip(step.outputs, results, strict=True):
                values[slot] = exact_ties.once(value) if slot in self._pinned else value
        return [values[slot] for slot in self._outputs]

    def _bind(self, step: Step, *operands: Any) -> list[Any]:
        equation = step.equation
        primitive, params = equation.primitive, equation.params
        if exact := exact_logs.EXACT.get(step.name):
            return [exact(*operands)]
        replacement = self._replacements.get(step.name)
        if replacement and (results := replacement(*operands, **params)) is not None:
            return results
        if primitive.name in exact_ties.LOOPS:
            params = {name: self._repaired(value) for name, value in params.items()}
        with equation.ctx.manager:
            result = primitive.bind(
                *exact_ties.repaired(step, operands),
                **primitive.get_bind_params(params),
            )
        return result if primitive.multiple_results else [result]

    def _repaired(self, param: Any) -> Any:
        """A loop's parameter, with any graph in it mended too."""
        if type(param) is tuple:
            return tuple(map(self._repaired, param))
        if not hasattr(param, "in_avals"):
            return param
        like = [
            jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in param.in_avals
        ]
        return jax.make_jaxpr(partial(Interpreter(param, self._replacements)))(*like)


def _name(equation: Any) -> str:
    """The name of the primitive. A Gamma draw counts as one, since it is elementwise."""
    if equation.primitive.name == "custom_vmap_call":
        inner = [e.params.get("name") for e in equation.params["call"].eqns]
        if inner == ["standard_gamma"]:
            return "standard_gamma"
    return str(equation.primitive.name)
