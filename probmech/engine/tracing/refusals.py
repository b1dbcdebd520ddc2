"""Steps of a jaxpr that the engine would run without complaint, and get wrong."""

from jax.extend.core import ClosedJaxpr

from probmech.engine.jaxpr import dataflow, queries
from probmech.engine.jaxpr.places import place_of
from probmech.protocol import ModelError

MAX_WIDTH = 2**26  # numbers in one array of one draw, which then takes 512 MB
_PRINTING = ("debug_print", "debug_callback")  # these give the model nothing back


def frozen_randomness(who: str = "The model") -> ModelError:
    return ModelError(
        f"{who} draws from numpy.random, scipy.stats, random or a fixed JAX key, which would give "
        "every run the same value. Draw with numpyro.sample, make fixed tables outside the model, "
        "or use pb.simulator_margin for plain Python."
    )


def refuse_fixed_keys(closed: ClosedJaxpr) -> None:
    """Refuse `jax.random` on a key that does not come from the noise, which is the last input."""
    keyed: dict[dataflow.Address, bool] = {}

    def from_noise(node: dataflow.Node, operands: list[bool]) -> bool:
        if node.equation.primitive.name in ("random_bits", "random_gamma"):
            keyed[node.address] = operands[0]
        return any(operands)

    if queries.has_primitive(closed.jaxpr, "random_"):
        dataflow.follow(closed, [False] * (len(closed.in_avals) - 1) + [True], from_noise)
    if not all(keyed.values()):
        raise frozen_randomness()


def refuse_effects(closed: ClosedJaxpr) -> None:
    """The engine runs a step once for all draws if its inputs are the same, or not at all."""
    if not any(equation.effects for equation, _ in queries.equations(closed.jaxpr)):
        return
    for node in dataflow.nodes(closed):
        name = node.equation.primitive.name
        if node.equation.effects and name not in _PRINTING:
            place = place_of(node)
            raise ModelError(
                f"The model has a step with a side effect, {name!r}, but a compiled model must "
                "depend on its arguments and its sites alone. Draw with numpyro.sample, or use "
                f"pb.simulator_margin for plain Python.{place.quoted if place else ''}"
            )


def too_wide(numbers: int) -> str:
    return (
        f"One draw needs an array of {numbers:.1e} numbers; the limit is {MAX_WIDTH:.1e}. Use "
        "fewer agents, draw a count in place of its terms, or check fewer constraints: focal=[0] "
        "in a symmetric game, or a coarser grid."
    )
