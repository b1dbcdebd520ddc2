"""A finite world as hidden states, given which the members of a role are independent and alike.

A member's *kind* is the value of all the sites that are drawn for her alone. It fixes her type.
Where agents are not pooled, every site is part of the state, and each agent has one kind.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.engine.tracing.program import Program, abstract_trace, digits, split, tracing
from probmech.engine.tracing.trace_state import NoiseRequest, TraceState
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.spaces import Finite, describe
from probmech.play import steps
from probmech.play.conditioning import find_dependencies
from probmech.play.steps import WorldSample
from probmech.protocol import Floats, NotEnumerable
from probmech.tables.counts import log_sum
from probmech.tables.profiles import ProfileRunner, profile_of

MAX_STATES = 2**16  # times the kinds of every role
PROBES = 256

Values = dict[str, np.ndarray]


class Distribution(NamedTuple):
    """The world at one setting of the parameters. Lists have an entry for each role."""

    log_states: Floats  # (state,)
    log_kinds: list[Floats]  # (state, kind), given the state
    types: list[np.ndarray]  # (state, kind, member), as positions in the role's space


def _bases(requests: Sequence[NoiseRequest], skipped_axes: int) -> list[int]:
    count = sum(math.prod(own.shape[skipped_axes:]) * math.log(own.radix) for own in requests)
    if count > math.log(MAX_STATES):
        raise NotEnumerable(f"The world has more than {MAX_STATES:,} hidden states and types.")
    return [own.radix for own in requests for _ in range(math.prod(own.shape[skipped_axes:]))]


class WorldStates:
    sizes: list[int]  # of the roles, known once the world is traced

    def __init__(self, game: Game, params: Values, pooled: bool) -> None:
        self.game, self.pooled = game.of_role(None), pooled
        for own in game.role_games:
            if not (isinstance(own.types, Finite) and isinstance(own.actions, Finite)):
                raise NotEnumerable("A table of payoffs needs finite types and actions.")
        requests = self._trace(params)
        self._personal = [
            self._personal_requests(own, size, requests) if pooled and size > 1 else []
            for own, size in zip(game.role_games, self.sizes, strict=True)
        ]
        self._shared = [r for r in requests if not any(r in own for own in self._personal)]
        self._shared_bases = _bases(self._shared, 0)
        self._personal_bases = [_bases(own, 1) for own in self._personal]
        self.states = math.prod(self._shared_bases)
        self.kinds = [math.prod(bases) for bases in self._personal_bases]
        if (count := self.states * math.prod(self.kinds)) > MAX_STATES:
            raise NotEnumerable(f"The world has more than {MAX_STATES:,} hidden states and types.")
        self.program = Program(self._model, params, exact=False)
        self._run = ProfileRunner(self.program, params, max(count, PROBES))

    def _trace(self, params: Values) -> list[NoiseRequest]:
        def model(trace: TraceState, _: Array, params: Values) -> None:
            types = steps.draw_world(trace, self.game.at(Params(params))).types
            self.sizes = [steps.headcount(own.own(types)) for own in self.game.role_games]

        with tracing():
            return list(abstract_trace(model, params, exact=True)[0].requests)

    def _personal_requests(
        self, game: Game, size: int, requests: list[NoiseRequest]
    ) -> list[NoiseRequest]:
        """A guess at the sites that are drawn for each member, which `at` verifies."""
        found = find_dependencies(game)
        behind_types = {found.site, *found.parents}
        others = [find_dependencies(own) for own in game.role_games if own.role != game.role]
        behind_types -= {site for own in others for site in (own.site, *own.parents)}
        return [r for r in requests if r.path[1] in behind_types and r.shape[:1] == (size,)]

    @property
    def may_hide_members(self) -> bool:
        """Whether a site of the state has an axis as long as a role, and so may be the members'."""
        return any(size > 1 and size in own.shape for own in self._shared for size in self.sizes)

    def sample(
        self, game: Game, state: Array, kinds: Sequence[Array]
    ) -> tuple[WorldSample, TraceState]:
        """Inside a model, the world in a state, where each role's members have these `kinds`."""
        feed = split(self._shared, digits(state[None], self._shared_bases)[:, 0])
        for requests, bases, own in zip(self._personal, self._personal_bases, kinds, strict=True):
            rows = digits(own, bases)
            for request in requests:
                count = math.prod(request.shape[1:])
                feed[request], rows = rows[:count].T.reshape(request.shape), rows[count:]
        trace = TraceState(True, feed)
        return steps.draw_world(trace, game), trace

    def by_role(self, everyones: Array) -> list[Array]:
        return jnp.split(everyones, np.cumsum(self.sizes)[:-1])

    def _model(self, trace: TraceState, _: Array, params: Values) -> list[Array]:
        game, profile = self.game.at(Params(params)), profile_of(trace, 1 + sum(self.sizes))
        sampled, inner = self.sample(game, profile[0], self.by_role(profile[1:]))
        trace.adopt(inner.checks)
        types = [jax.vmap(own.types.index)(own.own(sampled.types)) for own in game.role_games]  # type: ignore[union-attr]
        return [jnp.asarray(inner.log_probability, float), *types]

    def at(self, params: Values) -> Distribution:
        """With all n members of one kind, a world is as likely as its state, times P(kind) ** n."""
        shape = self.states, *self.kinds
        profiles = np.indices(shape).reshape(len(shape), -1).T.repeat([1, *self.sizes], axis=1)
        logs, *types = self._run(params, profiles)
        logs, states = np.where(logs > -np.inf, logs, -np.inf).reshape(shape), np.arange(shape[0])
        likeliest = np.unravel_index(logs.reshape(len(logs), -1).argmax(1), self.kinds)
        found = Distribution(logs[states, *likeliest], [], [])
        possible = found.log_states > -np.inf
        for role, size in enumerate(self.sizes):
            at = [own[:, None] for own in (states, *likeliest)]
            at[1 + role] = np.arange(self.kinds[role])[None]
            odds = np.where(possible[:, None], logs[*at] / size, 0)
            found.log_kinds.append(odds - log_sum(odds)[:, None])
            found.types.append(types[role].T.reshape(*shape, size)[*at])
            found.log_states[:] -= size * found.log_kinds[role][states, likeliest[role]]
        if self.pooled:
            self._verify(params, found)
        return found._replace(log_states=found.log_states - log_sum(found.log_states))

    def _verify(self, params: Values, found: Distribution) -> None:
        """Worlds with members of mixed kinds must be as likely, and have the types, as claimed."""
        rng, possible = np.random.default_rng(0), np.flatnonzero(found.log_states > -np.inf)
        states = np.resize(possible, max(PROBES, len(possible)))[:, None]
        kinds = [
            (rng.random((len(states), size, logs.shape[1])) + (logs[states] > -np.inf)).argmax(-1)
            for size, logs in zip(self.sizes, found.log_kinds, strict=True)
        ]
        logs, *types = self._run(params, np.hstack([states, *kinds]))
        claimed = found.log_states[states[:, 0]]
        alike = True
        for role, own in enumerate(kinds):
            claimed = claimed + found.log_kinds[role][states, own].sum(1)
            alike &= np.array_equal(types[role].T, found.types[role][states, own, 0])
        if not (alike and np.allclose(logs, claimed, rtol=1e-12, atol=1e-12)):
            raise NotEnumerable(
                "Counting needs types that are independent and alike within each role, given the "
                "world's other sites. Draw them under one numpyro.plate for each role."
            )

    def describe(self, params: Values, state: int) -> str:
        """The values of the sites that make up a state, such as "state = 1"."""
        with tracing():
            kinds = [jnp.zeros(size, int) for size in self.sizes]
            sites = self.sample(self.game.at(Params(params)), jnp.asarray(state), kinds)[0].sites
        names = dict.fromkeys(request.path[1] for request in self._shared)
        return ", ".join(f"{name} = {describe(sites[name])}" for name in names if name in sites)
