"""A margin from any NumPyro model of the level."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.tracing.handler import SiteHandler, as_arrays
from probmech.engine.tracing.program import abstract_trace, tracing
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game import bounds as declared
from probmech.game.bounds import Bounds
from probmech.game.keywords import Params, call, numeric_params
from probmech.margins.base import name_columns, per_column, require_columns
from probmech.margins.compiled import CompiledMargin, Listing
from probmech.play.steps import check_bounds
from probmech.protocol import Constraints, ModelError


def model_margin(
    model: Callable[..., ArrayLike],
    *,
    bounds: Bounds,
    params: Mapping[str, ArrayLike] | None = None,
    labels: Iterable[str] | None = None,
) -> ModelMargin:
    """Does the mean of what a NumPyro model returns stay at or above 0?

    Parameters
    ----------
    model
        `model(gamma)` returns a scalar, or a vector with one entry for each constraint.
    bounds
        `(low, high)`, each a number or a vector; or a function of the parameters.
    params
        Values for the model's keyword-only arguments.
    labels
        A name for each constraint.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def model(gamma, *, target):
    ...     return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - target
    >>> margin = pb.model_margin(model, bounds=(-1, 1), params={"target": 0.7})
    >>> round(float(pb.robustness(margin).upper), 6)
    0.3
    """
    if not callable(model):
        raise ModelError(f"model must be a function of gamma, got {model!r}.")
    return ModelMargin(Direct(model, bounds), numeric_params(params), labels)


@dataclass(frozen=True, eq=False)
class Direct:
    """One term: what the model returns."""

    model: Callable[..., ArrayLike]
    bounds: Bounds

    @property
    def functions(self) -> list[object]:
        return [self.model, *declared.pieces(self.bounds)]

    def inputs(self, params: Params, exact: bool) -> dict[str, PyTree]:
        return {"params": params.copy(), "bounds": declared.resolve("bounds", self.bounds, params)}

    def policies(self, params: Params, number: int) -> None:
        return None

    def __call__(
        self, trace: TraceState, gamma: Array, params: Params, inputs: PyTree
    ) -> list[Term]:
        value = as_arrays(
            SiteHandler(trace, ("model",)).call(call, self.model, (gamma,), params), "model"
        )
        if getattr(value, "ndim", 2) > 1 or not value.size:
            got = getattr(value, "shape", type(value).__name__)
            raise ModelError(f"The model must return a scalar or a vector, got {got}.")
        value = value.astype(float).ravel()
        require_columns(inputs["bounds"], len(value))
        check_bounds(trace, value, inputs["bounds"], "model's value", "bounds")
        return [Term(value)]


class ModelMargin(CompiledMargin):
    """See `model_margin`."""

    def __init__(self, part: Direct, params: Params, labels: Iterable[str] | None) -> None:
        super().__init__([part], params)
        self._labels = labels if isinstance(labels, str | None) else tuple(labels)
        self._check()

    def _list(self) -> Listing:
        (part,), (inputs,) = self.parts, self._sampling_inputs

        def model(trace: TraceState, gamma: Array, inputs: PyTree) -> Array:
            return part(trace, gamma, Params(inputs["params"]), inputs)[0].value

        def size() -> int:
            with tracing():
                return abstract_trace(model, inputs, exact=False)[1].out_avals[0].size

        count = self.cache.get("size", inputs, size)
        ends = per_column(inputs["bounds"], count)
        return Listing(Constraints(name_columns(self._labels, count), *ends), np.arange(count))
