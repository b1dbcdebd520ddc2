"""The summands of a declared margin."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from jax import Array

from probmech.engine.tracing.program import Cache, abstract_trace, tracing
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.play.faulty_agents import Faulty, faulty_in
from probmech.play.steps import Agent
from probmech.policies.solve import Policies
from probmech.protocol import NotEnumerable
from probmech.tables.gains import Contrast


class Part(Protocol):
    """One summand of a margin."""

    @property
    def functions(self) -> Iterable[Any]:
        """Everything of the user's that may ask for a parameter."""

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        """The arrays that a run needs, with "params" and "bounds" among them."""

    def __call__(
        self, trace: TraceState, gamma: Array, params: Params, inputs: Any
    ) -> list[Term]: ...

    def policies(self, params: Params, number: int) -> Policies | None: ...


@runtime_checkable
class Played(Part, Protocol):
    """A part in which agents play a game, so that a table of its payoffs may serve."""

    @property
    def game(self) -> Game: ...

    @property
    def agent(self) -> Agent: ...

    @property
    def faulty(self) -> Faulty | None: ...

    @property
    def cache(self) -> Cache: ...

    @property
    def objective(self) -> Callable[..., Any] | None:
        """What is tabulated, or None for the focal agent's utility."""

    @property
    def level(self) -> float | None:
        """A level at which the agents stay, whatever the margin's."""

    @property
    def focal(self) -> Sequence[int]: ...

    def contrasts(self, inputs: Any, seat: int, offset: float) -> list[Contrast]:
        """The part's values for one focal agent, in terms of the tabulated payoffs."""


def declared_agent(part: Played) -> Agent:
    return part.faulty.declared if part.faulty else part.agent


def run_parts(
    parts: Mapping[int, Part], trace: TraceState, gamma: Array, inputs: Any
) -> list[Term]:
    terms = []
    for (trace.part, part), own in zip(parts.items(), inputs, strict=True):
        params = Params(own["params"])
        terms += part(trace, gamma, params, own)
        trace.read |= params.read
    return terms


def with_faulty_agents[PlayedPart: Played](part: PlayedPart, params: Params) -> PlayedPart:
    """`part`, with any worst-case agents set apart from those that have a behaviour."""
    if (faulty := faulty_in(part.game, part.agent)) is None:
        return part

    def under(faulty: Faulty) -> PlayedPart:
        return replace(part, agent=faulty.stand_in, faulty=faulty)  # type: ignore[type-var]

    try:
        with tracing():
            inputs = [part.inputs(params, exact=False)]
            abstract_trace(partial(run_parts, {0: under(faulty)}), inputs, exact=False)
    except NotEnumerable as reason:
        return under(faulty._replace(refusal=str(reason)))
    return under(faulty)
