"""What lets many settings of a margin share one list of constraints and one set of notes."""

import math

import jax
import numpy as np
from jax import Array

from probmech.engine.tracing.program import abstract_trace, tracing
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params
from probmech.margins.compiled import CompiledMargin
from probmech.margins.incentive.joint import JointMargin
from probmech.margins.incentive.margin import IncentiveMargin
from probmech.margins.parts import Played
from probmech.play import steps
from probmech.protocol import Margin


def is_plain(margin: Margin) -> bool:
    """Whether solving it exactly adds nothing but a bracket: no policies, search or attack."""
    if isinstance(margin, JointMargin):
        return all(map(is_plain, margin.members))
    return isinstance(margin, CompiledMargin) and not (
        margin.concave or margin.searches or margin.vetted.has_policies
    )


def describing(margin: Margin) -> set[str]:
    """The parameters that a plain margin's labels and notes may depend on.

    The world's and the mechanism's matter only by making a type impossible, which the means show.
    """
    if isinstance(margin, JointMargin):
        return set().union(*map(describing, margin.members))
    assert isinstance(margin, CompiledMargin)
    watched = [Params(margin.params.copy())]
    margin.offset_at(watched[0])
    found: set[str] = set()
    for number, part in enumerate(margin.parts):
        watched.append(Params(margin.params_of_part(margin.params, number).copy()))
        part.inputs(watched[-1], exact=False)  # which reads for the bounds and the grids
        if isinstance(part, Played):
            found |= _read_by_choices(part, watched[-1].copy())
    return found.union(*(params.read for params in watched))


def _read_by_choices(part: Played, values: dict[str, np.ndarray]) -> set[str]:
    read: set[str] = set()

    def choices(trace: TraceState, gamma: Array, values: dict[str, Array]) -> None:
        types = steps.draw_world(trace, part.game.at(Params(values))).types
        watched = Params(values)
        for game in part.game.at(watched).role_games:
            steps.act_in_role(trace, game, steps.agent_of(game, part.agent), game.own(types), gamma)
            first = jax.tree.map(lambda leaf: leaf[0], game.own(types))
            rules = (getattr(part, "rules", None) or {}) if game.role == part.game.role else {}
            for number, rule in enumerate([game.strategy, *rules.values()]):
                steps.decide(trace, game, f"rule {number}", rule, first, 0)
        read.update(watched.read)

    with tracing():
        abstract_trace(choices, values, exact=False)
    return read


def constraint_columns(margin: Margin) -> tuple[np.ndarray, int]:
    """Where its constraints lie among the means of `expectation(settings)`, and their count."""
    if isinstance(margin, JointMargin):
        columns, counts = zip(*map(constraint_columns, margin.members), strict=True)
        starts = np.cumsum([0, *counts])
        return np.concatenate([*map(np.add, columns, starts, strict=False)]), int(starts[-1])
    if isinstance(margin, IncentiveMargin):
        return margin.listing.columns, math.prod(margin.part.shape())
    return np.arange(count := len(margin.constraints.labels)), count
