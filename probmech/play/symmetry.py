"""Whether the members of a role are interchangeable.

The game is played twice on the same noise, the second time with the members' own noise dealt out
in another order. If they are interchangeable, their types and utilities come out in that order.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.handler import SiteHandler
from probmech.engine.tracing.program import Cache, Program, split
from probmech.engine.tracing.trace_state import NoiseRequest, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params, keywords
from probmech.play import steps
from probmech.play.conditioning import find_dependencies
from probmech.play.own_noise import mean_over_noise
from probmech.protocol import ModelError, NotEnumerable

MIN_ROUNDS, MAX_ROUNDS, PROBE_WORK = 32, 2048, 2**23
COMMON_ACTIONS = 3  # which several agents may take at once, so that there are ties
SURE = 7  # standard errors


class Finding(NamedTuple):
    confirmed: bool
    refutation: str = ""  # empty if symmetry was neither confirmed nor refuted

    def require(self) -> None:
        if self.refutation:
            raise not_symmetric(self.refutation)


def not_symmetric(evidence: str) -> ModelError:
    return ModelError(
        f"The game is declared symmetric, but {evidence}. A common cause is a tie that argmax or "
        "sort gives to the first agent; pb.mechanisms.lottery breaks ties fairly. Another is a sum "
        "of decimals that meets a threshold in one order only; count in whole units. Otherwise "
        "drop symmetric=True, or give the agents who differ roles of their own."
    )


def examine(game: Game, params: Params, cache: Cache) -> Finding:
    """Look at the members of the game's role, or else of every role, at `params`."""
    values = params.copy()
    probe = cache.get("symmetry", values, lambda: _Probe(game.of_role(None), values))
    findings = [probe.finding(own, values) for own in ([game] if game.role else game.role_games)]
    return next((found for found in findings if found.refutation), min(findings))


def looks_symmetric(game: Game, params: Params, cache: Cache) -> bool:
    several = not game.roles or any(role.n > 1 for role in game.roles.values())
    return several and examine(game, params, cache).confirmed


def _varied_actions(trace: TraceState, game: Game, types: Any) -> Any:
    """Desired, random and common actions, in shares that change from round to round."""
    if game.actions is None:
        return steps.act_in_role(trace, game, _desired, types, jnp.zeros(()))
    uniform = game.actions.uniform()

    def shared() -> tuple[Array, Array]:
        odds = numpyro.sample("odds", dist.Exponential().expand([COMMON_ACTIONS + 2])) ** 3
        return odds / odds.sum(), numpyro.sample("common", uniform.expand([COMMON_ACTIONS]))

    shares, common = SiteHandler(trace, (steps.step_name(game, "probe"),)).call(shared)

    def agent(own_type: Any, _: Array, *, game: Game) -> Array:
        with numpyro.handlers.scope(prefix="desired"):
            desired = jnp.asarray(game.strategy(own_type))
        options = jnp.stack([*common, numpyro.sample("random", uniform), desired])
        return options[numpyro.sample("option", dist.Categorical(shares))]

    return steps.act_in_role(trace, game, agent, types, jnp.zeros(()))


def _desired(own_type: Any, _: Array, *, game: Game) -> Any:
    return game.strategy(own_type)


class _Probe:
    """Rounds of varied play, which give everyone's types and utilities."""

    def __init__(self, game: Game, params: dict[str, np.ndarray]) -> None:
        self._game = game
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._feeding = {own.role: _sites_behind_types(own) for own in game.role_games}
        try:
            self._averaged = True
            program = Program(self._model, params, exact=False)
        except NotEnumerable:
            self._averaged = False
            program = Program(self._model, params, exact=False)
        self._requests = program.requests
        work = queries.work(program.jaxpr) + program.rows + 1
        rounds = int(np.clip(PROBE_WORK // work, MIN_ROUNDS, MAX_ROUNDS))
        self._bits = _with_rare_events(program, rounds)

        def kernel(params: Any, bits: Array) -> Any:
            found = program.across(jnp.zeros(1), {}, params, bits).result
            like = program.shapes.result
            return jax.tree.map(lambda x, y: jnp.broadcast_to(x, (*y.shape, rounds)), found, like)

        self._play = program.compile("symmetry", kernel, params, self._bits, options=LIGHT)

    def _model(self, trace: TraceState, _: Array, params: Any) -> Any:
        game = self._game.at(Params(params))
        sampled = steps.draw_world(trace, game)
        actions = game.by_role(lambda own: _varied_actions(trace, own, own.own(sampled.types)))

        def utilities(trace: TraceState) -> Any:
            outcome = steps.outcome_of(trace, game, sampled, actions)
            return steps.utilities(trace, game, sampled, outcome)

        found = mean_over_noise(trace, utilities) if self._averaged else utilities(trace)
        # Draws seldom show a probability that differs only a little. Its logarithm always does.
        densities = {
            name: own.log_prob(sampled.sites[name])
            for name, own in sampled.site_distributions.items()
            if own.batch_shape
        }
        return sampled.types, found, densities

    def finding(self, game: Game, params: dict[str, np.ndarray]) -> Finding:
        key = game.role, *(np.asarray(value).tobytes() for value in params.values())
        if key not in self._findings:
            self._findings[key] = self._examine(game, params)
        return self._findings[key]

    def _examine(self, game: Game, params: dict[str, np.ndarray]) -> Finding:
        *before, densities = self._play(params, self._bits)
        count, rounds = game.own(before[1]).shape
        if count == 1:
            return Finding(True)
        order = np.random.default_rng(0).random((count, rounds)).argsort(0)
        bits, dealt = self._dealt(game, order)
        *after, new_densities = self._play(params, bits)
        types_follow, utilities_follow = (
            _agree(
                game.with_own(first, jax.tree.map(lambda x: _take(x, order), game.own(first))),
                second,
            )
            for first, second in zip(before, after, strict=True)
        )
        if types_follow and utilities_follow:
            pairs = [(densities[name], new_densities[name]) for name in dealt & densities.keys()]
            return Finding(all(_follows(*pair, order) for pair in pairs))
        members = "the agents" if game.role is None else f"the members of {game.role!r}"
        # A site with an axis of this length need not be the agents'. Dealing it changes the game.
        read = {name for f in (game.mechanism, game.utility) if f for name in keywords(f)}
        if types_follow and self._averaged and not (dealt and read & {*dealt, "game"}):
            return Finding(False, f"renumbering {members} changes what they get")
        for name, values in zip(("type", "utility"), before, strict=True):
            if (odd := _stands_out(game.own(values))) is not None:
                return Finding(False, f"among {members}, the {name} of number {odd} stands out")
        return Finding(False)

    def _dealt(self, game: Game, order: np.ndarray) -> tuple[np.ndarray, set[str]]:
        """The noise with each member's in a new place, and the sites of the world that it moves."""
        others = [own for own in game.role_games if own.role != game.role]
        their_sites = set().union(*(self._feeding[own.role] for own in others))
        fixed = {steps.step_name(own, "agent") for own in others}
        fixed |= {steps.step_name(own, "probe") for own in game.role_games}

        def is_personal(request: NoiseRequest) -> bool:
            step, site = request.path[:2]
            theirs = step in fixed or (step == "world" and site in their_sites)
            return len(order) in request.shape and not theirs

        bits, dealt = self._bits.copy(), set()
        numbers: Any = np.arange(len(bits))
        for request, own in split(self._requests, numbers).items():
            if is_personal(request):
                rows = np.moveaxis(np.asarray(own), request.shape.index(len(order)), 0)
                bits[rows] = _take(self._bits[rows], order)
                dealt |= {request.path[1]} if request.path[0] == "world" else set()
        return bits, dealt


def _with_rare_events(program: Program, rounds: int) -> np.ndarray:
    """Random bits. In every other round, half of the world's lie in a tail, at any depth."""
    bits = Noise(program.rows, rounds).random_bits(np.random.SeedSequence(0))
    rng = np.random.default_rng(0)
    sizes = [math.prod(request.shape) for request in program.requests]
    of_world = np.repeat([request.path[0] == "world" for request in program.requests], sizes)
    is_rare = (
        (rng.random(bits.shape) < 0.5)
        & of_world[:, None].astype(bool)
        & (np.arange(rounds) % 2 == 0)
    )
    low = bits >> rng.integers(32, size=bits.shape, dtype=np.uint32)
    return np.where(is_rare, np.where(bits % 2, low, ~low), bits)


def _sites_behind_types(game: Game) -> set[str | None]:
    if game.role is None:
        return set()
    found = find_dependencies(game)
    return {found.site, *found.parents}


def _take(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`values`, over (member, ..., round), in each round's `order` of the members."""
    return np.take_along_axis(values, np.expand_dims(order, tuple(range(1, values.ndim - 1))), 0)


def _follows(before: np.ndarray, after: np.ndarray, order: np.ndarray) -> bool:
    if len(order) not in before.shape[:-1]:
        return False
    first, second = (np.moveaxis(x, before.shape.index(len(order)), 0) for x in (before, after))
    return _agree(_take(first, order), second)


def _agree(first: Any, second: Any) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        a, b = (np.nan_to_num(x * 1.0, posinf=0, neginf=0) for x in (a, b))
        return bool(abs(a - b).max() <= 1e-10 * np.ptp(a) + 1e-14 * abs(a).max())

    return all(map(close, jax.tree.leaves(first), jax.tree.leaves(second), strict=False))


def _stands_out(values: Any) -> int | None:
    """A member who is above the median more or less often than the next one, beyond all doubt."""
    for leaf in jax.tree.leaves(values):
        entries = leaf.reshape(len(leaf), -1, leaf.shape[-1]) * 1.0
        middle = np.median(entries, (0, 2), keepdims=True)
        for event in entries > middle, entries >= middle:
            gaps = 1.0 * event - np.roll(event, -1, 0)
            beyond = abs(gaps.sum(-1)) > SURE * np.sqrt(abs(gaps).sum(-1))
            if beyond.any():
                return int(beyond.any(1).argmax())
    return None
