"""The likelihood of observed rounds, from the declarations that are simulated."""

from collections.abc import Collection
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.tracing.program import Cache, Program, Tables, first_failure
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy import Population
from probmech.game.spaces import Finite, Interval
from probmech.inference.collapse import Cells, Collapsed, Observed, collapse
from probmech.inference.site_densities import HINT, AgentDensity, Outline, WorldDensity
from probmech.play import steps
from probmech.policies.interpolation import SOLVED_LEVELS, between_levels, solve_levels
from probmech.policies.solve import Policies
from probmech.protocol import ModelError

MAX_TERMS = 2**22  # in one evaluation; NUTS takes about 50,000 of them
CALL_NUMBERS = 2**20


class Data(NamedTuple):
    """Everything of one data set that the likelihood reads."""

    rounds: Collapsed
    types: np.ndarray  # the values that codes stand for
    actions: np.ndarray
    candidates: np.ndarray | None  # (scene, row, agent, ...): the types that the world scores
    params: dict[str, Any]
    solved: Tables  # stacked over levels


class Likelihood:
    """Each round is an independent draw of the world and of every agent's noise."""

    def __init__(
        self,
        game: Game,
        agent: Any,
        world: Outline,
        types: Observed,
        actions: Observed,
        fitted: Collection[str],
    ) -> None:
        self._game, self._model = game, agent
        self.notes: list[str] = []
        self.hidden = bool((actions.seen & ~types.seen).any())
        _refuse_unfittable(game, agent, self.hidden, fitted)
        self._types = types._replace(values=_in_dtype(types.values, world.types.dtype))
        self._agent = AgentDensity(game, agent, self._types.values[0], actions.values[0])
        self._world = None
        if self.hidden or world.read & set(fitted):
            self._world = WorldDensity(game, world, complete=bool(types.seen.all()))
        else:
            self.notes.append("The world reads no fitted parameter, so the types count as given.")
        self.latents = self._world.latents if self._world else {}
        by_round = bool(self._world and (self.latents or not self._world.listed))
        alike = self._agent.alike and (not self._world or self._world.alike)
        rounds, self.pattern = collapse(types, actions, alike=alike, by_round=by_round)
        self.data = Data(
            rounds,
            self._types.values,
            actions.values,
            self._candidates(by_round),
            game.params.copy(),
            self._solve_policies(fitted),
        )
        self._refuse_large()
        if isinstance(game.actions, Interval) and self._agent.site is None:
            self.notes.append("Each action counts for the nearest point of its Interval's grid.")

    @property
    def program(self) -> Program:
        return self._agent.program

    def _candidates(self, by_round: bool) -> np.ndarray | None:
        codes, values = self._types
        if self._world is None:
            return None
        if not self._world.listed:
            return values[np.maximum(codes, 0)][:, None]
        every = np.broadcast_to(np.arange(len(values))[:, None], (len(values), codes.shape[1]))
        return values[every][None].repeat(len(codes) if by_round else 1, axis=0)

    def _solve_policies(self, fitted: Collection[str]) -> Tables:
        if not self._agent.program.tables:
            return {}
        if fitted:
            raise ModelError(
                "A PolicyAgent is solved on the host at fixed parameters, so only gamma can be "
                f"fitted with it. Remove the priors on {sorted(fitted)}."
            )
        policies = Policies(self._game, self._model, self._game.params, Cache())
        solved = solve_levels(policies)
        self.notes += [
            f"Policies are interpolated between {SOLVED_LEVELS} levels.",
            *policies.notes,
        ]
        return solved

    def _refuse_large(self) -> None:
        rounds, candidates = self.data.rounds, self.data.candidates
        known, hidden = (len(cells.agent) if cells else 0 for cells in rounds[:2])
        pairs = known + hidden * len(self.data.types)
        terms = pairs * self._agent.states
        if self._world and candidates is not None:
            terms += self._world.states * (pairs + len(rounds.repeats) + candidates.size)
        if terms > MAX_TERMS:
            raise ModelError(
                f"The likelihood has {terms:.1e} terms, and the limit is {MAX_TERMS:.1e}. Fit "
                f"fewer rounds, or give the agent and the world fewer states. {HINT}"
            )

    def __call__(self, gamma: Array, fitted: Any, latents: Any, data: Data) -> tuple[Any, ...]:
        """For each pattern, the log density of its observations and of its latents; and faults."""
        params, rounds = data.params | fitted, data.rounds
        act = partial(self._agent, gamma, between_levels(data.solved, gamma), params)
        checks: dict[str, Any] = {}
        scores, weights = None, jnp.zeros((1, 1))
        if self._world:
            scores, weights, checks = jax.vmap(self._world, (None, 0, 0))(
                params, latents, data.candidates
            )
        terms = []
        for cells, score in (rounds.known, self._known), (rounds.hidden, self._hidden):
            if cells:
                term, own_checks = score(cells, act, scores, data)
                terms.append(term)
                checks |= {f"{len(terms)}{message}": f for message, f in own_checks.items()}
        by_cell = jnp.concatenate(terms)  # over (cell, state)
        if rounds.counts is None:
            by_pattern = jnp.pad(by_cell, ((0, 1), (0, 0)))[rounds.members].sum(1)
        else:
            by_pattern = rounds.counts @ by_cell
        joint = jax.nn.logsumexp(weights + by_pattern, axis=1)
        of_latents = jax.nn.logsumexp(weights, axis=1) if self.latents else jnp.zeros_like(joint)
        return joint - of_latents, of_latents, checks

    def _known(self, cells: Cells, act: Any, scores: Any, data: Data) -> tuple[Array, Any]:
        term, checks = jax.vmap(act)(
            cells.agent, data.types[cells.type], data.actions[jnp.maximum(cells.action, 0)]
        )
        term = jnp.where(cells.action >= 0, term, 0)[:, None]
        if self._world:
            term += scores[cells.scene, :, cells.type * self._world.listed, cells.agent]
        return term, checks

    def _hidden(self, cells: Cells, act: Any, scores: Any, data: Data) -> tuple[Array, Any]:
        over_types = jax.vmap(act, (None, 0, None))
        term, checks = jax.vmap(over_types, (0, None, 0))(
            cells.agent, data.types, data.actions[cells.action]
        )
        term = term[:, None] + scores[cells.scene, :, :, cells.agent]
        return jax.nn.logsumexp(term, axis=-1), checks

    def replicate(self, gammas: np.ndarray, fitted: Any, seed: np.random.SeedSequence) -> Any:
        """Simulated actions over (draw, round, agent, ...). Types are kept unless one is hidden."""
        types = self._types.values[np.maximum(self._types.codes, 0)]

        def model(trace: TraceState, gamma: Array, inputs: Any) -> Any:
            own = self._game.at(Params(inputs[0]))
            held = steps.draw_world(trace, own).types if self.hidden else inputs[1]
            return steps.act(trace, own, self._model, held, gamma, check=False)

        program = Program(model, (self.data.params, types[0]), exact=False)

        def kernel(gamma: Array, fitted: Any, random_bits: Array, fixed: Any) -> Any:
            params, solved, types = fixed
            trace = partial(program, gamma, between_levels(solved, gamma))
            output = jax.vmap(lambda held, noise: trace((params | fitted, held), noise))(
                types, random_bits
            )
            return output.result, output.checks

        size = int(np.clip(CALL_NUMBERS // (types.size + len(types) * program.rows), 1, 64))
        rng, compiled, found = np.random.default_rng(seed), None, []
        for start in range(0, len(gammas), size):
            some = np.arange(start, start + size) % len(gammas)
            random_bits = rng.integers(
                2**32, size=(size, len(types), program.rows), dtype=np.uint32
            )
            own = {name: values[some] for name, values in fitted.items()}
            inputs = gammas[some], own, random_bits, (self.data.params, self.data.solved, types)
            batched = jax.vmap(kernel, (0, 0, 0, None))
            compiled = compiled or program.compile("replicate", batched, *inputs)
            actions, checks = compiled(*inputs)
            if any(check.broken.any() for check in checks.values()):
                raise _earliest_failure(checks, gammas[some])
            found.append(actions)
        return np.concatenate(found)[: len(gammas)]


def _refuse_unfittable(game: Game, agent: Any, hidden: bool, fitted: Collection[str]) -> None:
    if isinstance(agent, Population):
        raise ModelError(
            "A Population cannot be fitted, because its agents do not act independently. Fit an "
            "agent, a function (type, gamma)."
        )
    if hidden and not isinstance(game.types, Finite):
        raise ModelError(
            "Hidden types can be summed out only if they are finite. Pass types= with a type for "
            "every observed action, or declare the game's types as a pb.Finite."
        )
    game.replace(types=None).at(params := Params(game.params.copy()))
    if moving := sorted(params.read & set(fitted)):
        raise ModelError(
            f"The Interval of actions would move as {moving} is fitted. Give it fixed ends."
        )


def _in_dtype(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Types as the world gives them, since agents may index with them."""
    if not np.allclose(cast := values.astype(dtype), values, rtol=1e-6, atol=0):
        raise ModelError(
            f"The world's types are of type {dtype}, but {values.tolist()[:8]} are not."
        )
    return cast


def _earliest_failure(checks: Any, gammas: np.ndarray) -> ModelError:
    by_draw = (jax.tree.map(itemgetter(at), checks) for at in range(len(gammas)))
    return next(filter(None, map(first_failure, by_draw, gammas)))
