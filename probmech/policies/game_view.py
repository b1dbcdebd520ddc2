"""The game as a strategic agent sees it: what each action is worth against a policy."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probmech.engine.execution.enumeration import every_state
from probmech.engine.execution.kernel import Kernel
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.program import Cache, Program
from probmech.game.game import Game, rational
from probmech.game.keywords import Params, changed
from probmech.play import steps
from probmech.play.action_table import choice_table
from probmech.play.conditioning import choose
from probmech.protocol import Floats, ModelError, NotEnumerable
from probmech.tables.estimates import Estimate, draws_for, estimate
from probmech.tables.payoffs import Payoffs, Polynomial

MAX_TABULATED = 2**25  # states times numbers in one
MAX_TABLES, MAX_ESTIMATES = 4, 64


def checked_policy(table: Any, shape: tuple[int, ...], source: str) -> Floats:
    table = np.asarray(table, float)
    if table.shape != shape:
        raise ModelError(f"{source} must have shape {shape}, (type, action); got {table.shape}.")
    if not ((table >= -1e-9).all() and np.allclose(table.sum(1), 1, rtol=0, atol=1e-6)):
        raise ModelError(f"Each row of {source} must be probabilities that sum to 1, got:\n{table}")
    return np.maximum(table, 0)


class GameView:
    """Tables are exact where the game is small, and otherwise estimated on one fixed sample."""

    def __init__(self, game: Game, params: Params, cache: Cache) -> None:
        self._declared, self._cache = game, cache
        self.game = steps.settled(game, params)
        self.uniform = np.full((self.game.types.size, self.game.actions.size), 1.0)
        self.uniform /= self.game.actions.size
        self.notes: dict[str, None] = {}
        self._inputs: dict[Any, Any] = {}
        self._polynomials: dict[Any, Polynomial] = {}
        self._estimates: dict[Any, Estimate] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    @cached_property
    def desired(self) -> Floats:
        return choice_table(self._declared, rational, self._cache).at(0.0, {}, self.game.params)

    @cached_property
    def precision(self) -> float:
        inputs = self._inputs_for(None, 0.0)
        engine = self._engine(None, inputs)
        low, high = inputs["bounds"]
        return float(high - low) / draws_for(engine) if isinstance(engine, Kernel) else 0.0

    @cached_property
    def error(self) -> float:
        if not self.precision:
            return 0.0
        inputs = self._inputs_for(None, 0.0)
        kernel = self._engine(None, inputs)
        return max(
            self._estimate(kernel, inputs | {"policy": policy}, (None, 0.0)).error
            for policy in (self.desired, self.uniform)
        )

    def _payoffs(self, transform: Any) -> Payoffs:
        game = self._declared
        steps.require_utility(game)
        conditioning = self._cache.get(
            "conditioning", self.game.params.copy(), lambda: choose(game)
        )
        return Payoffs(
            game=game,
            agent=rational,
            focal=game.focal or range(conditioning.dependencies.agents),
            conditioning=conditioning,
            transform=transform,
            cache=self._cache,
        )

    def _inputs_for(self, beliefs: Mapping[str, Any] | None, strength: float) -> dict[str, Any]:
        if beliefs:
            inputs = self._payoffs(None).inputs(changed(self.game.params, beliefs), exact=False)
        else:
            self._inputs = self._inputs or self._payoffs(None).inputs(self.game.params, exact=False)
            inputs = self._inputs
        return inputs | {"policy": self.uniform, "strength": np.float64(strength)}

    def _engine(self, transform: Any, inputs: Any) -> Any:
        """A function that tabulates every state, or where that is too much, a kernel."""

        def build() -> Any:
            payoffs = self._payoffs(transform)
            try:
                program = Program(payoffs.by_profile, inputs, exact=True)
                if math.prod(program.bases) * queries.widest(program.jaxpr) <= MAX_TABULATED:
                    return every_state(program, inputs, checked=True)
            except NotEnumerable:
                pass
            program = Program(payoffs.by_draw, inputs, exact=False)
            return Kernel(program, inputs, weighted=True)

        return self._cache.get(("payoffs", transform), inputs, build)

    def expected_utility(
        self,
        policy: ArrayLike,
        *,
        params: Mapping[str, Any] | None = None,
        transform: Callable[[Array, Array], Array] | None = None,
        strength: float = 0.0,
    ) -> Floats:
        policy = checked_policy(policy, self.uniform.shape, "the policy")
        beliefs = [(name, np.asarray(value).tobytes()) for name, value in (params or {}).items()]
        key = transform, float(strength), *beliefs
        if key not in self._polynomials:
            inputs = self._inputs_for(params, strength)
            engine = self._engine(transform, inputs)
            if isinstance(engine, Kernel):
                self._note_estimates(engine)
                return self._estimate(engine, inputs | {"policy": policy}, key).table.copy()
            if len(self._polynomials) >= MAX_TABLES:
                self._polynomials.popitem()
            self._polynomials[key] = Polynomial(*engine(inputs))
        total, mass = self._polynomials[key](policy)
        table = _pooled(total, mass, policy.shape)
        if not np.allclose(total, table * mass, atol=1e-12 * mass.max()):
            self.note("Strategic agents share one policy, made from their average payoffs.")
        return table

    def _note_estimates(self, kernel: Kernel) -> None:
        self.note(
            f"Strategic agents' expected utilities are estimated from {draws_for(kernel):,} "
            f"fixed draws, with standard errors of up to {self.error:.1g}. The result is about "
            "agents who act on those estimates: delta does not cover their error."
        )

    def _estimate(self, kernel: Kernel, inputs: Any, key: Any) -> Estimate:
        """An estimate, which is kept while it is among those most recently asked for."""
        key = *key, inputs["policy"].tobytes()
        known = self._estimates.pop(key, None)
        self._estimates[key] = known or estimate(kernel, inputs)
        if len(self._estimates) > MAX_ESTIMATES:
            del self._estimates[next(iter(self._estimates))]
        return self._estimates[key]


def _pooled(total: Floats, mass: Floats, shape: tuple[int, ...]) -> Floats:
    """The conditional mean over all focal agents."""
    return total.reshape(-1, *shape).sum(0) / np.maximum(mass.reshape(-1, *shape).sum(0), 1e-300)
