"""The utility of each column of a policy, against others who play the policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.tracing.handler import SiteHandler, each_agent
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy import action_at, draw_column
from probmech.play import steps
from probmech.play.deviation_utility import Gains
from probmech.play.steps import WorldSample
from probmech.protocol import Floats, NotEnumerable


@dataclass(frozen=True, eq=False, kw_only=True)
class Payoffs(Gains):
    """One term over (focal agent, type, column). The policy is among the inputs."""

    transform: Callable[[Array, Array], Array] | None
    paired: bool = True

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        # Each type is paired with itself, so that its actions are worked out once for all draws.
        inputs = super().inputs(params, exact)
        return inputs | {"actions": inputs["types"]}

    def _follow(
        self, trace: TraceState, game: Game, sampled: WorldSample, inputs: Any
    ) -> dict[str, Array]:
        """Each agent's action, and the cell of the policy that it came from."""

        def follow(own_type: Array, *, game: Any) -> dict[str, Array]:
            column = draw_column(game, inputs["policy"], own_type)
            cell = game.types.index(own_type) * game.actions.size + column
            return {"action": action_at(game, column, own_type), "cell": cell}

        return each_agent(
            trace, ("agent",), lambda t, i: game.call(follow, t, index=i), sampled.types
        )

    def others(
        self, trace: TraceState, game: Game, sampled: WorldSample, gamma: Array, inputs: Any
    ) -> Any:
        return self._follow(trace, game, sampled, inputs)["action"]

    def choices(
        self, trace: TraceState, game: Game, index: Any, own_type: Array, listed: Any
    ) -> Any:
        def columns(*, game: Any) -> Array:
            return action_at(game, jnp.arange(game.actions.size), listed)

        every = SiteHandler(trace, ("strategy",)).call(game.call, columns, index=index)
        return every[0], every

    def felt(self, utility: Array, inputs: Any) -> Array:
        # Deviations enter a margin with a minus sign, which this cancels.
        return -(self.transform(utility, inputs["strength"]) if self.transform else utility)

    def by_draw(self, trace: TraceState, gamma: Array, inputs: Any) -> list[Term]:
        return self(trace, gamma, Params(inputs["params"]), inputs)[1:]

    def by_profile(self, trace: TraceState, gamma: Array, inputs: Any) -> tuple[Term, Array]:
        """The term, and the cells that the agents played."""
        if self.conditioning and self.conditioning.way == "given":
            raise NotEnumerable("Each type has a world of its own.")
        game = self.game.at(Params(inputs["params"]))
        sampled = steps.draw_world(trace, game)
        played = self._follow(trace, game, sampled, inputs)
        return self.against(trace, game, sampled, played["action"], gamma, inputs)[1], played[
            "cell"
        ]


class Polynomial:
    """Expected utilities as a polynomial in the policy's cells, with one monomial for each profile.

    Its coefficients come from all the states under uniform play, so the mechanism runs only once.
    """

    def __init__(self, result: Any, probability: Floats) -> None:
        from scipy.sparse import csr_array

        (value, weight), cells = result
        possible = np.flatnonzero(probability > 0)
        self._profiles, profile_of = _distinct(np.sort(cells[:, possible], axis=0))
        adder = csr_array(
            (probability[possible], (profile_of, possible)),
            shape=(self._profiles.shape[1], len(probability)),
        )
        weight = np.where(weight > 0, weight, 0)
        sums = np.array([np.where(np.isfinite(value), value, 0) * weight, weight])
        self._coefficients = adder @ sums.reshape(-1, len(probability)).T
        self._shape = sums.shape[:-1]

    def __call__(self, policy: Floats) -> Floats:
        """The sums of weighted utilities and of weights, up to a common factor."""
        odds = (policy * policy.shape[1]).ravel()[self._profiles].prod(0)
        return (odds @ self._coefficients).reshape(self._shape)


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(columns, axis=1, return_inverse=True)`, many times sooner."""
    order = np.lexsort(columns)
    is_new = np.r_[True, np.diff(columns[:, order]).any(0)]
    inverse = np.empty(len(order), int)
    inverse[order] = np.cumsum(is_new) - 1
    return columns[:, order[is_new]], inverse
