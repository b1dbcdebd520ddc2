"""The precision λ of a logit agent, which is what experimenters report."""

import jax
import numpy as np
from jax import Array

from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.handler import SiteHandler
from probmech.engine.tracing.program import Program
from probmech.engine.tracing.trace_state import Slot, TraceState
from probmech.game.keywords import Params
from probmech.inference.likelihood.rounds import Likelihood
from probmech.inference.likelihood.world_density import Arrays
from probmech.protocol import Floats

NAME = "lambda"


def precision(likelihood: Likelihood, levels: Floats, fitted: Arrays) -> dict[str, Floats]:
    """λ at each of `levels`, if the agent calls exactly one policy that has a precision."""
    game, params = likelihood.game, likelihood.game.params.copy()
    if not likelihood.agent.strategic:
        return {}

    def model(trace: TraceState, gamma: Array, values: Arrays) -> dict[Slot, Array]:
        own, handler = game.at(Params(values)), SiteHandler(trace, ("agent",))
        handler.call(
            own.call, likelihood.model, jax.numpy.asarray(likelihood.types[0]), gamma, index=0
        )
        return trace.levels

    program = Program(model, params, exact=False)
    rules = {
        slot: getattr(agent.solve, "precision", None)
        for slot, (agent, _) in program.policies.items()
    }
    logits = [(slot, rule) for slot, rule in rules.items() if rule]
    if len(logits) != 1:
        return {}
    ((slot, rule),) = logits

    def own_level(gamma: Array, own: Arrays, values: Arrays) -> Array:
        noise = np.zeros(program.rows, np.uint32)
        return program(gamma, program.tables, {**values, **own}, noise).result[slot]

    kernel, inputs = jax.vmap(own_level, (0, 0, None)), (levels, fitted, params)
    with np.errstate(divide="ignore"):
        return {
            NAME: rule(program.compile(f"level {slot}", kernel, *inputs, options=LIGHT)(*inputs))
        }
