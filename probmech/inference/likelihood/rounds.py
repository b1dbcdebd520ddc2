"""The likelihood of observed rounds, from the declarations that are simulated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.text import plural
from probmech.engine.tracing.trace_state import Check, Rule
from probmech.game.game import Game, truthful
from probmech.inference.data.observations import Observations
from probmech.inference.data.resolution import tidied
from probmech.inference.likelihood.agent_density import AgentDensity, Choice
from probmech.inference.likelihood.agent_terms import AgentTerms, Cases
from probmech.inference.likelihood.collapse import Cells, Collapsed, collapse, unique_rows
from probmech.inference.likelihood.scoring import Numbers
from probmech.inference.likelihood.world_density import HINT, Arrays, Outline, WorldDensity
from probmech.inference.priors import Priors
from probmech.protocol import ModelError

MAX_TERMS = 2**22  # in one evaluation; NUTS takes about 50,000 of them
AFTER = 500_000  # the serial number of the agent's first check, which follows all of the world's
FLOOR = -1e6  # for a term that is taken out of a sum again, and must leave the rest of it intact


class Data(NamedTuple):
    """Everything of one data set that the likelihood reads."""

    rounds: Collapsed
    cases: Cases
    candidates: Numbers | None  # (context, row, agent, ...): the types that the world scores
    observed: dict[str, np.ndarray]  # each context's sites; NaN where they were not seen
    params: dict[str, np.ndarray]


class Point(NamedTuple):
    """The unknowns."""

    levels: Numbers  # one for each subject, or one for all
    fitted: dict[str, Array]  # parameters of the game
    free: Numbers  # the vector of `Priors` that they come from
    latents: dict[str, Array]  # over rounds, on the real line


class Details(NamedTuple):
    joint: Array  # each pattern's log density, with that of its latents
    pointwise: (
        Array  # for each pair, the log probability of its action given all else that was seen
    )
    states: Numbers  # (pattern, state): log weights, given all but the actions
    scores: Numbers  # (context, state, type, seat): log probabilities of hidden types


class _Terms(NamedTuple):
    whole: Array  # (cell, state)
    bare: Array  # the same without the actions
    weights: Array  # (pattern, state)
    scores: Array
    checks: dict[Rule, Check]


class Likelihood:
    """Given the subjects' levels, each round is an independent draw of the world and the agents."""

    def __init__(
        self,
        game: Game,
        agent: Callable[..., Any],
        world: Outline,
        seen: Observations,
        priors: Priors,
        resolution: float | None,
    ) -> None:
        self.game, self.model, self.seen, self._agents = game, agent, seen, world.agents
        self.notes: list[str] = []
        self.hidden = bool((seen.actions.seen & ~seen.types.seen).any())
        self.types = _in_dtype(seen.types.values, world.types.dtype)
        actions = tidied(seen.actions.values, resolution) if resolution else seen.actions.values
        self.density = AgentDensity(
            game, agent, Choice(np.int64(0), self.types[0], actions[0]), resolution
        )
        self._world = None
        if self.hidden or world.read & set(priors.params):
            complete = bool((np.bincount(seen.rounds.codes, seen.types.seen) == world.agents).all())
            always = {name: bool(site.seen.all()) for name, site in seen.sites.items()}
            self._world = WorldDensity(
                game, world, complete, int(seen.seats.codes.max()) + 1, always
            )
        else:
            self.notes.append("The world reads no fitted parameter, so the types count as given.")
        self.latents = self._world.latents if self._world else {}
        self._check_sizes(world)

        contexts, observed = self._contexts()
        alike = self.density.alike and (
            not self._world or (self._world.alike and self._world.listed)
        )
        if not (alike or seen.seated):
            self._refuse_unplaced()
        self.subjects = len(seen.subjects.names) if seen.subjects and priors.varies else 1
        self.rows = Cells(
            contexts[seen.rounds.codes],
            seen.seats.codes * (not alike),
            seen.subjects.codes if seen.subjects and priors.varies else 0 * seen.seats.codes,
            seen.types.codes,
            seen.actions.codes,
        )
        rounds, self.pattern, self.pair = collapse(seen.rounds.codes, self.rows)
        candidates = self._candidates(contexts.max() + 1)
        self._refuse_large(rounds, candidates)
        self.index = np.arange(self.rows.seat.max() + 1) * (not self.density.alike)
        values = Choice(self.index, self.types, actions)
        self.agent = AgentTerms(game, agent, self.density, priors, rounds, values)
        self._data = Data(rounds, self.agent.cases, candidates, observed, game.params.copy())

    @property
    def data(self) -> Data:
        return self._data._replace(cases=self.agent.cases)

    def _check_sizes(self, world: Outline) -> None:
        """A round may be larger than the game where nobody's type or play depends on its size."""
        seen, agents, strategic = self.seen, world.agents, bool(self.density.program.tables)
        sized = strategic or self.game.strategy is not truthful
        if (row := int(seen.seats.codes.argmax())) and seen.seats.codes[row] >= agents:
            paired = agents == 2 and not world.independent and self.game.strategy is truthful
            if not self.density.alike or (self._world and not self._world.alike):
                reason = "its world or its agent may treat each place differently"
            elif sized and not paired:
                reason = "its strategy or its agent is worked out for that number"
            else:
                reason = ""
            if reason:
                raise ValueError(
                    f"Round {seen.rounds.names[seen.rounds.codes[row]]} has "
                    f"{seen.seats.codes[row] + 1} participants (see {seen.where(row)}), more than "
                    f"the world's {agents}, and {reason}. If it takes several columns to tell "
                    'rounds apart, list them all under "round". Otherwise build the game for that '
                    "many agents, and fit each size of round on its own."
                )
            if sized:
                self.notes.append("In larger rounds, each is taken to play against one other.")
        elif sized and (short := int((np.bincount(seen.rounds.codes) < agents).sum())):
            self.notes.append(
                f"All play as in a game of {agents}, also in the {plural(short, 'round')} with "
                "fewer participants."
            )

    def _refuse_unplaced(self) -> None:
        """Where places differ, the order of a round's rows does not say whose row is absent."""
        rounds = self.seen.rounds
        if (short := (np.bincount(rounds.codes) < self._agents)[rounds.codes]).any():
            row = int(short.argmax())
            raise ValueError(
                f"Round {rounds.names[rounds.codes[row]]} (see {self.seen.where(row)}) has fewer "
                f"participants than the world's {self._agents}, and its world or its agent may "
                'treat each place differently. Say who had which, in an "agent" column of numbers '
                "from 0."
            )

    def _contexts(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each round's context, and each context's observed sites."""
        rounds, sites = len(self.seen.rounds.names), self.seen.sites if self._world else {}
        if self._world and (self.latents or not self._world.listed):
            contexts = np.arange(rounds)
        else:
            codes = np.stack([np.zeros(rounds, int), *(site.codes for site in sites.values())], 1)
            contexts = unique_rows(codes)[1]
        firsts = np.unique(contexts, return_index=True)[1]
        values = {k: np.where(site.seen, site.decoded(), np.nan) for k, site in sites.items()}
        return contexts, {name: own[firsts] for name, own in values.items()}

    def _candidates(self, contexts: int) -> np.ndarray | None:
        if self._world is None:
            return None
        if self._world.listed:
            every = np.arange(len(self.types))[:, None]
            return self.types[np.broadcast_to(every, (contexts, len(every), self._agents))]
        row, agent = np.divmod(self.rows.seat, self._agents)
        codes = np.zeros((contexts, self._world.rows, self._agents), int)
        codes[self.rows.context, row, agent] = self.rows.type
        return self.types[codes]

    def _refuse_large(self, rounds: Collapsed, candidates: np.ndarray | None) -> None:
        known, hidden = (len(cells.seat) if cells else 0 for cells in rounds[:2])
        cases = known + hidden * len(self.types)
        terms = cases * self.density.states
        if self._world and candidates is not None:
            terms += self._world.states * (cases + len(rounds.pairs.cell) + candidates.size)
        if terms > MAX_TERMS:
            raise ModelError(
                f"The likelihood has {terms:.1e} terms, and the limit is {MAX_TERMS:.1e}. Fit "
                f"fewer rounds, or give the agent and the world fewer states. {HINT}"
            )

    def _terms(self, point: Point, data: Data) -> _Terms:
        params: Arrays = data.params | point.fitted
        rounds, cases = data.rounds, data.cases
        logs, own_checks = self.agent(point.levels, point.free, params, cases)
        scores, weights, checks = jnp.zeros((1, 1, 1, 1)), jnp.zeros((1, 1)), dict[Rule, Check]()
        if self._world:
            each_context = jax.vmap(self._world, (None, 0, 0, 0))
            scores, weights, checks = each_context(
                params, point.latents, data.observed, data.candidates
            )
        whole, bare = [], []
        if cells := rounds.known:
            bare.append(jnp.zeros((len(cells.seat), 1)))
            if self._world:
                row, agent = jnp.divmod(cells.seat, self._agents)
                bare[0] = scores[cells.context, :, cells.type if self._world.listed else row, agent]
            whole.append(bare[0] + jnp.where(cells.action >= 0, logs[cases.of_known], 0)[:, None])
        if cells := rounds.hidden:
            each_type = scores[cells.context, :, :, cells.seat % self._agents]
            whole.append(jax.nn.logsumexp(each_type + logs[cases.of_hidden][:, None], axis=-1))
            bare.append(jnp.zeros_like(whole[-1]))
        checks = checks | {
            Rule(AFTER + at, rule.kind, rule.message): own
            for at, (rule, own) in enumerate(sorted(own_checks.items()))
        }
        weights = weights[rounds.context] if len(weights) > 1 else weights
        return _Terms(jnp.concatenate(whole), jnp.concatenate(bare), weights, scores, checks)

    def __call__(self, point: Point, data: Data) -> tuple[Array, dict[Rule, Check]]:
        """For each pattern, the log density of its observations and its latents; and the checks."""
        terms = self._terms(point, data)
        by_state = terms.weights + _by_pattern(terms.whole, data.rounds)
        return jax.nn.logsumexp(by_state, axis=1), terms.checks

    def details(self, point: Point, data: Data) -> tuple[Details, dict[Rule, Check]]:
        terms, rounds = self._terms(point, data), data.rounds
        joint = jax.nn.logsumexp(terms.weights + _by_pattern(terms.whole, rounds), axis=1)
        whole, bare = jnp.maximum(terms.whole, FLOOR), jnp.maximum(terms.bare, FLOOR)
        by_state = (terms.weights + _by_pattern(whole, rounds))[rounds.pairs.pattern]
        without = by_state + (bare - whole)[rounds.pairs.cell]
        pointwise = jax.nn.logsumexp(by_state, axis=1) - jax.nn.logsumexp(without, axis=1)
        states = terms.weights + _by_pattern(bare, rounds)
        seats = min(len(self.index), self._agents)
        scores = terms.scores[..., :seats] if self.hidden else jnp.zeros(())
        return Details(joint, pointwise, states, scores), terms.checks


def _by_pattern(by_cell: Array, rounds: Collapsed) -> Array:
    if rounds.counts is not None:
        return rounds.counts @ by_cell
    pairs = rounds.pairs
    terms = pairs.times[:, None] * by_cell[pairs.cell]
    return jax.ops.segment_sum(terms, pairs.pattern, len(rounds.repeats))


def _in_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Types as the world gives them, since agents may index with them."""
    if not np.allclose(cast := values.astype(dtype), values, rtol=1e-6, atol=0):
        raise ModelError(
            f"The world's types are of type {dtype}, but {values.tolist()[:8]} are not."
        )
    return cast
