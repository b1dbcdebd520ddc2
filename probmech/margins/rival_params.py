"""Which parameters of a rival game move when those of the main game do."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jax import Array

from probmech.engine.tracing.program import abstract_trace, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game, rational
from probmech.game.keywords import Params
from probmech.play import steps
from probmech.protocol import ModelError

Values = dict[str, np.ndarray]


class AmbiguousChange(ModelError):
    """A fault of the question, which no other value of the parameter would cure."""


class Sharing(NamedTuple):
    kept: Values  # the rival's own values, which never move
    ambiguous: Values  # those that may be meant to move or to stay

    def refuse_ambiguous(self, params: Params) -> None:
        values = params.copy()
        for name, value in self.ambiguous.items():
            if not np.array_equal(values[name], value):
                raise AmbiguousChange(
                    f"{name!r} is a parameter of both the mechanism and its rival, so changing it "
                    f"is ambiguous. Write pb.Baseline(rival, shared=[{name!r}]) to change it in "
                    "both, or pb.Baseline(rival, shared=[]) to leave the rival as it is."
                )


def sharing(main: Game, rival: Game, shared: Iterable[str] | None) -> Sharing:
    ours, theirs = main.params.copy(), rival.params.copy()
    both = {name: value for name, value in theirs.items() if name in ours}
    equal = {name for name in both if np.array_equal(ours[name], theirs[name])}
    for name in shared or ():
        if name not in equal:
            raise ModelError(
                f"shared= names {name!r}, but a shared parameter must have one value in both "
                f"games. These do: {sorted(equal)}."
            )
    unsettled = equal & _mechanisms_params(rival) - set(shared or ()) if equal else set()
    kept = {name: both[name] for name in sorted(both.keys() - equal | unsettled)}
    return Sharing(kept, {name: both[name] for name in sorted(unsettled) if shared is None})


def _mechanisms_params(game: Game) -> set[str]:
    """The parameters that the mechanism or the desired strategy reads, and the world does not."""
    for_world, for_rules = Params(game.params.copy()), Params(game.params.copy())

    def model(trace: TraceState, gamma: Array, _: None) -> None:
        sampled = steps.draw_world(trace, game.at(for_world))
        own = game.at(for_rules)
        steps.outcome_of(trace, own, sampled, steps.act(trace, own, rational, sampled.types, gamma))

    with tracing():
        abstract_trace(model, None, exact=False)
    return for_rules.read - for_world.read
