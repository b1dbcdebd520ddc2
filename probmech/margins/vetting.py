"""Find the mistakes in a declaration that show without drawing."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jax import Array
from jax.extend.core import ClosedJaxpr

from probmech.engine.execution.sampler import Plan
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Model, abstract_trace, tracing
from probmech.engine.tracing.refusals import frozen_randomness
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params, keywords
from probmech.guards import foreign_rng, numpy_idioms, out_of_range
from probmech.margins import level_notes
from probmech.margins.base import refuse_unread
from probmech.protocol import Constraints, ModelError


class Vetted(NamedTuple):
    """What tracing showed of a model when its margin was made."""

    model: Model
    inputs: Any
    digest: str
    notes: tuple[str, ...]
    has_policies: bool
    indexes: bool  # whether it may index out of range

    def try_out(self, plan: Callable[[], Plan], constraints: Constraints) -> None:
        """Refuse the mistakes that a few draws show."""
        if self.indexes:
            out_of_range.refuse_harmful(plan(), constraints.high - constraints.low)

    def refuse_changes(self) -> None:
        """Sampling and enumeration are traced on first use, and must see one and the same model."""
        if queries.digest(_trace(self.model, self.inputs)[1]) != self.digest:
            raise ModelError(
                "A variable that the model reads has changed since this margin was made. Make the "
                "margin again, or pass the value through params. In a loop, bind it with "
                "functools.partial."
            )


def vet(
    model: Model, inputs: Any, functions: Iterable[Callable[..., Any]], params: Params
) -> Vetted:
    """`functions` are all of the user's that may ask for one of `params`."""
    functions = list(functions)
    with foreign_rng.watching(functions):
        trace, closed = _trace(model, inputs)
    digest = queries.digest(closed)
    numpy_idioms.refuse_mistakes(closed.jaxpr)
    notes = level_notes.unmoved(closed.jaxpr, trace)
    indexes = bool(out_of_range.suspects(closed.jaxpr))
    del closed  # see `queries.own_copy`
    if queries.digest(_trace(model, inputs)[1]) != digest:
        raise frozen_randomness()
    solvers = [agent.solve for agent, _ in trace.policies.values()]
    refuse_unread(params, trace.read.union(*map(keywords, [*functions, *solvers])))
    return Vetted(model, inputs, digest, notes, bool(solvers), indexes)


def _trace(model: Model, inputs: Any) -> tuple[TraceState, ClosedJaxpr]:
    def with_checks(trace: TraceState, gamma: Array, inputs: Any) -> Any:
        return model(trace, gamma, inputs), trace.checks

    with tracing():
        return abstract_trace(with_checks, inputs, exact=False)
