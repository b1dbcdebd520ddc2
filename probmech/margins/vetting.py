"""Find the mistakes in a declaration that show without drawing."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr

from probmech.core.free_variables import Snapshot, changed
from probmech.engine.execution.sampler import Plan
from probmech.engine.execution.trial import Trial
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.dependence import Dependence, any_of
from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.tracing.context import forget_traces
from probmech.engine.tracing.program import Model, trace_abstractly, tracing
from probmech.engine.tracing.refusals import frozen_randomness, refuse_effects
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params, keywords
from probmech.guards import foreign_rng, numpy_idioms
from probmech.margins import level_notes
from probmech.margins.base import refuse_unread
from probmech.protocol import Constraints, ModelError

TRIAL_DRAWS = 64


class Vetted(NamedTuple):
    """What tracing showed of a model when its margin was made."""

    model: Model
    inputs: PyTree
    digest: str
    notes: tuple[str, ...]
    has_policies: bool
    of_callbacks: Snapshot | None  # if it has any
    # Around the solving of a policy, which runs or traces the user's functions long afterwards.
    unchanged: Callable[[], AbstractContextManager[None]]

    def try_out(self, plan: Callable[[], Plan], constraints: Constraints) -> None:
        """Refuse a callback that gives two answers to one question."""
        if self.of_callbacks is None:
            return
        kernel, inputs, _ = plan()
        trial = Trial(kernel.program, inputs, TRIAL_DRAWS)
        first, second = (jax.tree.leaves(trial.unchecked(0.5, inputs)) for _ in range(2))
        if not all(map(partial(np.array_equal, equal_nan=True), first, second, strict=False)):
            raise ModelError(
                "A callback of the model gave two results for the same arguments. Draw its "
                "randomness with numpyro.sample and pass it in, or use pb.simulator_margin."
            )

    def refuse_changes(self) -> None:
        """Sampling and enumeration are traced on first use, and must see one and the same model."""
        traced = _trace(self.model, self.inputs)
        if traced.digest != self.digest:
            raise changed()
        if self.of_callbacks:
            self.of_callbacks.refuse_changes(queries.callbacks(traced.closed.jaxpr))


def vet(
    model: Model, inputs: PyTree, functions: Iterable[Callable[..., object]], params: Params
) -> Vetted:
    """`functions` are all of the user's that may ask for one of `params`."""
    functions = list(functions)
    forget_traces()
    with foreign_rng.watching(functions):
        trace, closed, dependence, digest = _trace(model, inputs)
    with jax.enable_x64(True):
        numpy_idioms.refuse_mistakes(closed)
        terms_moved, _ = dependence.on(lambda gamma, inputs: gamma)
    notes = () if trace.policies or any_of(terms_moved) else (level_notes.UNMOVED,)
    solvers = [agent.solve for agent, _ in trace.policies.values()]
    unchanged: Callable[[], AbstractContextManager[None]] = nullcontext
    if solvers:
        unchanged = partial(Snapshot(functions).running, functions)
    with unchanged():
        if _trace(model, inputs).digest != digest:
            raise frozen_randomness()
    refuse_unread(params, trace.read.union(*map(keywords, [*functions, *solvers])))
    callbacks = queries.callbacks(closed.jaxpr)
    snapshot = Snapshot(callbacks) if callbacks else None
    return Vetted(model, inputs, digest, notes, bool(solvers), snapshot, unchanged)


class _Traced(NamedTuple):
    trace: TraceState
    closed: ClosedJaxpr
    dependence: Dependence  # of (terms, checks) on (gamma, inputs)
    digest: str


def _trace(model: Model, inputs: PyTree) -> _Traced:
    def with_checks(trace: TraceState, gamma: Array, inputs: PyTree) -> PyTree:
        return model(trace, gamma, inputs), trace.checks

    with tracing():
        trace, closed, dependence = trace_abstractly(with_checks, inputs, exact=False)
        refuse_effects(closed)
        return _Traced(trace, closed, dependence, queries.digest(closed))
