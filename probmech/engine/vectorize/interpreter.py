"""Evaluate a jaxpr, for one draw or for a batch, with some of its steps replaced.

`reductions` has the steps that XLA runs slowly; `exact_ties`, `exact_sums` and `exact_logs`,
those that break ties.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, Var
from jax.typing import ArrayLike

from probmech.engine.jaxpr import exact_logs, exact_sums, exact_ties
from probmech.engine.jaxpr.exact_ties import Step
from probmech.engine.jaxpr.rewriter import bind
from probmech.engine.jaxpr.structure import (
    WITH_DERIVATIVES,
    aval_of,
    callee,
    own_copy,
    step_name,
)
from probmech.engine.random.bits import normal
from probmech.engine.vectorize import batch_last, loops


class Interpreter:
    """A jaxpr as one list of steps over numbered slots, with its inner jits opened up."""

    def __init__(
        self,
        closed: ClosedJaxpr,
        replacements: Mapping[str, Callable[..., list[Array] | None]],
        inner: bool = False,
    ) -> None:
        """An `inner` jaxpr is a loop's or a branch's, whose results go on to other steps."""
        self._replacements = replacements
        self._slots = itertools.count()
        self._constants: dict[int, Array] = {}
        self._steps: list[Step] = []
        self._logs: dict[int, Step] = {}
        self._booleans: dict[int, int] = {}  # the numbers that are booleans, and those booleans
        self._inputs = [next(self._slots) for _ in closed.in_avals]
        self._outputs = self._add(closed, self._inputs)
        self._pinned = set(exact_ties.compared(self._steps))
        # The outermost booleans are checks, which allow for rounding.
        pairs = zip(self._outputs, closed.out_avals, strict=True)
        numbers = [slot for slot, aval in pairs if inner or aval.dtype != bool]
        decisive = exact_sums.decisive(self._steps, numbers, numbers if inner else ())
        steps = [x for x in self._steps if decisive.intersection(x.outputs)]
        self._ordered = {step.outputs[0] for step in steps if exact_sums.applies_to(step)}
        self._rounded = exact_sums.added_products(steps)

    def _constant(self, var: Var | Literal, value: Array) -> int:
        slot = next(self._slots)
        self._constants[slot] = value if isinstance(var, Literal) else own_copy(var, value)
        return slot

    def _add(self, closed: ClosedJaxpr, inputs: list[int]) -> list[int]:
        jaxpr = closed.jaxpr
        constants = map(self._constant, jaxpr.constvars, closed.consts, strict=False)
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def find(var: Var | Literal) -> int:
            return self._constant(var, var.val) if isinstance(var, Literal) else slots[var]

        for equation in jaxpr.eqns:
            sources = [*map(find, equation.invars)]
            name = step_name(equation)
            if name not in WITH_DERIVATIVES and (inner := callee(equation)):
                results = self._add(inner, sources)
            elif (kept := exact_ties.repeated_operand(equation)) is not None:
                results = [sources[kept]]
            else:
                results = [next(self._slots) for _ in equation.outvars]
                step = exact_logs.recognised(Step(name, equation, sources, results), self._logs)
                self._steps.append(self._as_count(step))
                if name == "log":
                    self._logs[results[0]] = step
            slots.update(zip(equation.outvars, results, strict=True))
        return [*map(find, jaxpr.outvars)]

    def _as_count(self, step: Step) -> Step:
        """A sum of booleans needs fewer bits than JAX gives it."""
        if step.name == "convert_element_type" and "count" in self._replacements:
            if aval_of(step.equation.invars[0]).dtype == bool:
                self._booleans[step.outputs[0]] = step.inputs[0]
            elif step.inputs[0] in self._booleans:
                self._booleans[step.outputs[0]] = self._booleans[step.inputs[0]]
        if step.name == "reduce_sum" and step.inputs[0] in self._booleans:
            return step._replace(name="count", inputs=[self._booleans[step.inputs[0]]])
        return step

    def __call__(self, *args: ArrayLike) -> list[Array]:
        """The results of one run."""
        return self._run(self._constants, args, lambda step, operands: self._bind(step, *operands))

    def across(self, *args: ArrayLike) -> list[Array]:
        """The results of many runs. Arguments and results have a last axis; see `batch_last`."""
        read = partial(Interpreter, replacements=self._replacements, inner=True)

        def apply(step: Step, operands: list[Array]) -> list[Array]:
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

    def _run(
        self,
        constants: dict[int, Array],
        args: Sequence,
        apply: Callable[[Step, list[Array]], list[Array]],
    ) -> list[Array]:
        values = constants | dict(zip(self._inputs, args, strict=True))
        for step in self._steps:
            results = apply(step, [values[slot] for slot in step.inputs])
            for slot, value in zip(step.outputs, results, strict=True):
                values[slot] = self._settled(slot, value)
        return [values[slot] for slot in self._outputs]

    def _settled(self, slot: int, value: Array) -> Array:
        if slot in self._pinned:
            return exact_ties.once(value)
        return exact_sums.rounded(value) if slot in self._rounded else value

    def _bind(self, step: Step, *operands: Array) -> list[Array]:
        equation = step.equation
        params = equation.params
        if exact := exact_logs.EXACT.get(step.name):
            return [exact(*operands)]
        if self._ordered.intersection(step.outputs):
            return [exact_sums.evaluate(step, jnp.asarray(operands[0]))]
        if step.name == "count":
            params = params | {"dtype": aval_of(equation.outvars[0]).dtype}
        replacement = self._replacements.get(step.name)
        if replacement and (results := replacement(*operands, **params)) is not None:
            return results
        if step.name == "probmech_normal":
            return [normal(*operands)]
        if step.name in exact_ties.LOOPS:
            params = {name: self._repaired(value) for name, value in params.items()}
        return bind(equation, exact_ties.repaired(step, operands), **params)

    def _repaired(self, param: object) -> object:
        """A loop's parameter, with the steps of any jaxpr in it replaced too."""
        if type(param) is tuple:
            return tuple(map(self._repaired, param))
        if not isinstance(param, ClosedJaxpr):
            return param
        return jax.make_jaxpr(partial(Interpreter(param, self._replacements, inner=True)))(
            *param.in_avals
        )
