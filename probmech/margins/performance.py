"""The performance margin: how far an objective stays above a target or a rival mechanism."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core import validation
from probmech.engine.tracing.program import Cache
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game import bounds as declared
from probmech.game.bounds import Bounds
from probmech.game.game import Game, rational
from probmech.game.keywords import Params, keywords, name_of
from probmech.margins.compiled import CompiledMargin, Listing
from probmech.margins.parts import with_faulty_agents
from probmech.margins.rival_params import Sharing, sharing
from probmech.play import steps
from probmech.play.action_table import act
from probmech.play.faulty_agents import Faulty, faulty_in, show_attack, worst_value
from probmech.play.own_noise import mean_over_noise
from probmech.play.steps import Agent
from probmech.policies.solve import Policies
from probmech.protocol import Constraints, ModelError
from probmech.tables.gains import Contrast


@dataclass(frozen=True, eq=False)
class Baseline:
    """A rival mechanism, as the threshold of a performance margin.

    It runs beside the main game, on the same noise wherever sites have the same name and shape,
    so its sampling error is inside the stated error rate.

    When a parameter changes, one of the world's that has the same value in both games changes in
    both, as does one that only the agents or the objective read. One that differs stays as it is
    in the rival. For any other that both games have, `shared` must say which is meant.

    Parameters
    ----------
    game
        The rival game.
    agent
        How its agents act. By default, as the margin's agent does.
    gamma
        Its fixed level, or None for the same level as the main game.
    objective
        By default the margin's. It must keep within the margin's bounds.
    shared
        The mechanism's parameters that move in both games. The rest keep the rival's values.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def world():
    ...     return numpyro.sample("value", dist.Uniform().expand([3]))
    >>> auction = pb.Game(world=world, mechanism=lambda bids: bids.sort()[-2])
    >>> posted = auction.replace(mechanism=lambda bids: 0.4 * (bids.max() > 0.4))
    >>> margin = pb.performance_margin(
    ...     auction, lambda value, gamma: value * (1 - gamma), lambda values, revenue: revenue,
    ...     threshold=pb.Baseline(posted), bounds=(0, 1))
    """

    game: Game
    agent: Agent | None = None
    _: KW_ONLY
    gamma: float | None = 0.0
    objective: Callable[..., Any] | None = None
    shared: Iterable[str] | None = None

    def __post_init__(self) -> None:
        steps.require_game(self.game, self.agent or rational)
        if self.shared is not None:
            names = (self.shared,) if isinstance(self.shared, str) else tuple(self.shared)
            object.__setattr__(self, "shared", names)
        if self.gamma is not None:
            validation.number("A Baseline's gamma", self.gamma, 0, 1, error=ModelError)


Target = float | Callable[..., Any] | Baseline


def performance_margin(
    game: Game,
    agent: Agent,
    objective: Callable[..., Any],
    *,
    threshold: Target | None = None,
    at_most: Target | None = None,
    bounds: Bounds,
) -> PerformanceMargin:
    """Does the mean of an objective stay at or above a threshold, when all agents are noisy?

    Parameters
    ----------
    agent
        `agent(type, gamma)` is how every agent acts. It may sample.
    objective
        `objective(types, outcome)` returns a scalar.
    threshold
        A number, a function of the parameters, or a `Baseline`.
    at_most
        The same, in place of `threshold`, for a cost or a budget that the mean must not exceed.
    bounds
        `(low, high)` for the objective, or a function of the parameters that returns them.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def world():
    ...     return numpyro.sample("value", dist.Uniform().expand([3]))
    >>> def revenue(values, price):
    ...     return price
    >>> auction = pb.Game(world=world, mechanism=lambda bids: bids.sort()[-2])
    >>> pb.performance_margin(auction, lambda value, gamma: value * (1 - gamma), revenue,
    ...                       threshold=0.4, bounds=(0, 1))
    <PerformanceMargin with 1 constraint(s)>
      revenue >= 0.4
      agent: <lambda>
    """
    steps.require_game(game, agent)
    if not callable(objective):
        raise ModelError(f"objective must be a function (types, outcome), got {objective!r}.")
    if (threshold is None) == (at_most is None):
        raise ModelError(
            "Give one of threshold=, the least that the objective's mean may be, and at_most=, the "
            "most. For both, make two margins."
        )
    target = at_most if threshold is None else threshold
    if isinstance(target, Game):
        raise ModelError("To compare with a rival game, pass threshold=pb.Baseline(game).")
    return PerformanceMargin(
        Objective(game, agent, objective, bounds, 1 if at_most is None else -1), target
    )


@dataclass(frozen=True, eq=False)
class Objective:
    """One term: the objective of one game, with the sign that it has in the margin."""

    game: Game
    agent: Agent
    objective: Callable[..., Any]
    bounds: Bounds
    sign: int
    rival: Baseline | None = None
    faulty: Faulty | None = None  # with worst-case agents, `agent` is how the honest act
    cache: Cache = field(default_factory=Cache)
    focal = (0,)  # one set of values, as if for one agent

    @property
    def functions(self) -> list[Any]:
        own = self.objective, *declared.pieces(self.bounds)
        return [*steps.functions_of(self.game, self.agent), *own]

    @property
    def level(self) -> float | None:
        return self.rival.gamma if self.rival else None

    def inputs(self, params: Params, exact: bool) -> dict[str, Any]:
        ends = declared.resolve("bounds", self.bounds, params)
        if ends[0].ndim:
            raise ModelError(f"bounds must be two numbers, (low, high), got {self.bounds!r}.")
        return {"params": params.copy(), "bounds": ends}

    def policies(self, params: Params, number: int) -> Policies:
        return Policies(self.game, self.agent, params, self.cache, number, self.level)

    def __call__(self, trace: TraceState, gamma: Array, params: Params, inputs: Any) -> list[Term]:
        game = self.game.at(params)
        level = gamma if self.level is None else jnp.asarray(self.level, float)
        sampled = steps.draw_world(trace, game)
        steps.show_world(trace, sampled)
        actions = act(trace, game, self.agent, sampled.types, level)

        def value(actions: Any, trace: TraceState) -> Array:
            outcome = steps.outcome_of(trace, game, sampled, actions)
            found = steps.objective(trace, game, self.objective, sampled, outcome)
            whose = "baseline's objective" if self.rival else "objective"
            steps.check_bounds(trace, found, inputs["bounds"], whose, "bounds")
            return found if self.sign > 0 else -found

        def mean_value(trace: TraceState, actions: Any) -> Array:
            return mean_over_noise(trace, partial(value, actions))

        if not self.faulty or self.faulty.refusal:
            return [Term(value(actions, trace))]
        least, attack = worst_value(trace, game, self.faulty, actions, level, mean_value)
        show_attack(trace, game, self.faulty, attack)
        return [Term(least)]

    def contrasts(self, inputs: Any, seat: int, offset: float) -> list[Contrast]:
        return [Contrast(np.array([[self.sign]], float), None, offset)]


class PerformanceMargin(CompiledMargin):
    """See `performance_margin`."""

    def __init__(self, main: Objective, threshold: Any) -> None:
        self.main, self.threshold = main, threshold
        parts, params = [main], main.game.params.copy()
        self._sharing = Sharing({}, {})
        if isinstance(threshold, Baseline):
            agent, objective = threshold.agent or main.agent, threshold.objective or main.objective
            steps.require_game(threshold.game, agent)
            if threshold.gamma == 0 and (faulty := faulty_in(threshold.game, agent)):
                agent = faulty.stand_in
            parts.append(
                Objective(threshold.game, agent, objective, main.bounds, -main.sign, threshold)
            )
            self._sharing = sharing(main.game, threshold.game, threshold.shared)
            params = threshold.game.params.copy() | params
        super().__init__(parts, Params(params))
        self.parts = tuple(
            with_faulty_agents(part, self.params_of_part(self.params, number))
            for number, part in enumerate(parts)
        )
        self._check(also=[threshold])

    def with_params(self, **changes: Any) -> Self:
        other = super().with_params(**changes)
        self._sharing.refuse_ambiguous(other.params)
        return other

    def params_of_part(self, params: Params, number: int) -> Params:
        """A rival borrows the main game's parameters only for what it shares, such as the agent."""
        values, game = params.copy(), self.parts[number].game  # type: ignore[attr-defined]
        if number == 0:
            return Params({name: values[name] for name in game.params})
        self._sharing.refuse_ambiguous(params)
        functions = game.world, game.mechanism, *(own.strategy for own in game.role_games)
        own = {name for function in functions for name in keywords(function)}
        offered = (name for name in values if name in game.params or name not in own)
        return Params({name: values[name] for name in offered} | self._sharing.kept)

    def offset_at(self, params: Params) -> float:
        if isinstance(self.threshold, Baseline):
            return 0.0
        value = np.asarray(declared.evaluate(self.threshold, params))
        if value.ndim or value.dtype.kind not in "iuf" or not np.isfinite(value):
            raise ModelError(f"threshold must be a finite number or a pb.Baseline, got {value!r}.")
        return -self.main.sign * float(value)

    def _list(self) -> Listing:
        sign, offset = self.main.sign, self.offset_at(self.params)
        signed = zip((sign, -sign), self._sampling_inputs, strict=False)
        low, high = offset + np.sum([np.sort(s * np.array(own["bounds"])) for s, own in signed], 0)
        name = name_of(self.main.objective).replace("<lambda>", "objective")
        target = "baseline" if len(self.parts) > 1 else format(0 - sign * offset, ".10g")
        label = f"{name} {'>=' if sign > 0 else '<='} {target}"
        return Listing(Constraints((label,), np.array([low]), np.array([high])), np.arange(1))

    def _remarks(self) -> Iterable[str]:
        yield from self._on_symmetry()
        if isinstance(self.threshold, Baseline):
            fixed = self.threshold.gamma
            level = "the same level" if fixed is None else f"gamma = {fixed:g}"
            yield f"The baseline runs at {level}; any sampling error in it is inside delta."
