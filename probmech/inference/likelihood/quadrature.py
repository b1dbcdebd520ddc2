"""The probability of recorded actions at one level, integrated over an agent's inner sites.

In each state of its finite sites, the action is a function of one site's quantile u. Segments of u
are halved until that function is resolved near the edges of the recorded cell, and the halves
agree with the whole.
"""

from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.compile_cache import Compiled
from probmech.engine.tracing.program import Tables, digits
from probmech.inference.likelihood.agent_density import EPSILON, ON_EDGE, AgentDensity, Choice
from probmech.inference.likelihood.scoring import IMPOSSIBLE
from probmech.inference.likelihood.world_density import Arrays
from probmech.protocol import Floats, Mask

Setting = tuple[float, Tables, Arrays]  # the level, the policies and the parameters
SEGMENTS = 8  # at first
TOLERANCE = 1e-4  # of a segment, relative to the probability of its action
NEGLIGIBLE = 1e-6  # likewise, a segment's whole mass
LEAST, MOST = 1e-100, 1 - EPSILON  # of u; numbers are far denser near 0
HALVINGS = 330
RESTS = (0.382, 0.854)  # quantiles at which sites are held while another moves
CALL_NUMBERS, MAX_CALL = 2**19, 2**12
MAX_SEGMENTS = 2**23


class Nodes(NamedTuple):
    """The integrand at some values of u."""

    u: Floats
    probability: Floats  # of the recorded action
    weight: Floats  # the probability of the state, for each unit of u
    centre: Floats
    scale: Floats

    def take(self, chosen: Mask | np.ndarray) -> Nodes:
        return Nodes(*(part[chosen] for part in self))


class Quadrature:
    """Not differentiable, so a fit calls it at some levels and interpolates between them."""

    def __init__(self, agent: AgentDensity, choices: Choice) -> None:
        self._agent, self._choices, program = agent, choices, agent.program
        self._digits = np.asarray(digits(cast(Array, np.arange(agent.states)), program.bases)).T
        # An item is one choice in one state.
        self._items = np.arange(len(choices.place) * agent.states)
        self._size = int(np.clip(CALL_NUMBERS // queries.widest(program.jaxpr), 16, MAX_CALL))
        if not agent.inner:
            self._size = min(self._size, len(self._items))
        self._compiled: Compiled | None = None

    def __call__(self, gamma: float, tables: Tables, params: Arrays) -> Floats:
        """The log probability of each choice."""
        setting, states = (np.float64(gamma), tables, params), self._agent.states
        resting = np.full((len(self._items), len(self._agent.inner)), RESTS[0])
        log_state, log_action = self._run(setting, self._items, resting)[0][:2]
        logs = (log_state + log_action).reshape(-1, states)
        if not self._agent.inner:
            return np.maximum(np.logaddexp.reduce(logs, axis=1), IMPOSSIBLE)
        site = self._moving_sites(setting)
        totals = np.where(site.reshape(-1, states) < 0, np.exp(logs), 0).sum(1)
        totals = self._integrate(setting, site, totals)
        return np.where(totals > 0, np.log(np.maximum(totals, 1e-320)), IMPOSSIBLE)

    def _run(self, setting: Setting, items: np.ndarray, shares: Floats) -> tuple[Floats, Floats]:
        """Rows of (log P(state), log P(action), centre, scale); and the sites' log weights."""
        program = self._agent.program

        def one(setting: Setting, choice: Choice, shares: Array, state: Array) -> tuple[Array, ...]:
            output = program(setting[0], setting[1], (choice, setting[2], shares), state)
            given = output.result
            rows = output.log_probability, given.log_probability, given.centre.sum(), given.scale
            return jax.numpy.stack(rows), given.log_weights, output.failed

        def inputs(some: np.ndarray) -> tuple[Choice, Floats, np.ndarray]:
            which, state = np.divmod(items[some], self._agent.states)
            return (
                Choice(*(part[which] for part in self._choices)),
                shares[some],
                self._digits[state],
            )

        found = []
        for start in range(0, len(items), self._size):
            some = np.minimum(np.arange(start, start + self._size), len(items) - 1)
            own = inputs(some)
            self._compiled = self._compiled or program.compile(
                "quadrature", jax.vmap(one, (None, 0, 0, 0)), setting, *own
            )
            rows, weights, failed = self._compiled(setting, *own)
            if failed.any():
                choice, share, state = inputs(some[failed.argmax()])
                raise program.explain(setting[0], setting[1], (choice, setting[2], share), state)
            found.append((rows, weights))
        rows, weights = (np.concatenate(parts)[: len(items)] for parts in zip(*found, strict=True))
        return rows.T, weights

    def _nodes(
        self,
        setting: Setting,
        items: np.ndarray,
        site: np.ndarray,
        u: Floats,
        rest: float = RESTS[0],
    ) -> Nodes:
        shares, each = np.full((len(items), len(self._agent.inner)), rest), np.arange(len(items))
        shares[each, site] = u.clip(LEAST, MOST)
        (log_state, log_action, centre, scale), weights = self._run(setting, items, shares)
        return Nodes(u, np.exp(log_action), np.exp(log_state + weights[each, site]), centre, scale)

    def _moving_sites(self, setting: Setting) -> np.ndarray:
        """For each item, the inner site that matters, or -1 if none does."""
        count, grid = len(self._agent.inner), np.linspace(0, 1, SEGMENTS + 1).clip(LEAST, MOST)
        moves, items = np.zeros((count, len(self._items)), bool), self._items.repeat(len(grid))
        for site in range(count):
            for rest in RESTS[:count]:
                shares = np.full((len(items), count), rest)
                shares[:, site] = np.tile(grid, len(self._items))
                rows = self._run(setting, items, shares)[0].reshape(4, -1, len(grid))
                possible = (rows[0] > -np.inf).any(1)
                moves[site] |= possible & (rows != rows[..., :1]).any((0, 2))
        if (several := moves.sum(0) > 1).any():
            names = np.array(self._agent.inner)[moves[:, several.argmax()]].tolist()
            raise self._agent.unfittable(f"One action depends on the continuous sites {names}.")
        return np.where(moves.any(0), moves.argmax(0), -1)

    def _integrate(self, setting: Setting, site: np.ndarray, totals: Floats) -> Floats:
        """`totals`, with each choice's integrals added."""
        if not len(moving := np.flatnonzero(site >= 0)):
            return totals
        items, grid = moving.repeat(SEGMENTS + 1), np.linspace(0, 1, SEGMENTS + 1)
        nodes = self._nodes(setting, items, site[items], np.tile(grid, len(moving)))
        items, left, right = items[nodes.u < 1], nodes.take(nodes.u < 1), nodes.take(nodes.u > 0)
        for halving in range(HALVINGS + 1):
            middle = self._nodes(setting, items, site[items], (left.u + right.u) / 2)
            which = items // self._agent.states
            cell = self._cell(self._choices.action[which] * 1.0)
            whole = _mass(left, right, cell)
            halves = _mass(left, middle, cell) + _mass(middle, right, cell)
            size = (totals + np.bincount(which, halves, len(totals)))[which]
            heaviest = np.maximum.reduce([left.weight, middle.weight, right.weight])
            split = (abs(halves - whole) > TOLERANCE * size) | _unresolved(
                left, middle, right, cell
            )
            split &= heaviest * (right.u - left.u) > NEGLIGIBLE * size
            split &= (right.u - left.u > EPSILON * right.u) & (halving < HALVINGS)
            # Where the integrand is smooth, Simpson's rule improves on the two trapezoids.
            smooth = (middle.scale > 0) & (abs(halves - whole) < halves)
            best = halves + np.where(smooth, (halves - whole) / 3, 0)
            totals = totals + np.bincount(which[~split], best[~split], len(totals))
            if not split.any():
                break
            if split.sum() > MAX_SEGMENTS:
                raise self._agent.unfittable("The action varies too wildly to be integrated.")
            items = np.tile(items[split], 2)
            left, middle, right = left.take(split), middle.take(split), right.take(split)
            left = Nodes(*map(np.append, left, middle, strict=False))
            right = Nodes(*map(np.append, middle, right, strict=False))
        return totals

    def _cell(self, recorded: Floats) -> tuple[Floats, Floats]:
        width = self._agent.resolution or ON_EDGE * (1 + abs(recorded))
        return recorded - width / 2, recorded + width / 2


def _mass(left: Nodes, right: Nodes, cell: tuple[Floats, Floats]) -> Floats:
    """The probability of the cell that a segment holds, if all is linear along it."""
    low, high = np.minimum(left.centre, right.centre), np.maximum(left.centre, right.centre)
    sloped = (left.scale + right.scale == 0) & (high - low > ON_EDGE * (cell[1] - cell[0]))
    overlap = np.maximum(np.minimum(high, cell[1]) - np.maximum(low, cell[0]), 0)
    crossing = overlap / np.where(sloped, high - low, 1) * (left.weight + right.weight)
    ends = left.probability * left.weight + right.probability * right.weight
    return np.where(sloped, crossing, ends) * (right.u - left.u) / 2


def _unresolved(left: Nodes, middle: Nodes, right: Nodes, cell: tuple[Floats, Floats]) -> Mask:
    """Whether the action may cross an edge of the cell between the nodes, unseen by them."""
    low = np.minimum.reduce([left.centre, middle.centre, right.centre])
    high = np.maximum.reduce([left.centre, middle.centre, right.centre])
    bend = abs(middle.centre - (left.centre + right.centre) / 2)
    reach = 2 * bend + 3 * middle.scale
    near = np.logical_or(*((low - reach <= edge) & (edge <= high + reach) for edge in cell))
    straight = bend <= TOLERANCE * np.minimum(cell[1] - cell[0], high - low)
    return near & ~np.where(middle.scale > 0, high - low <= middle.scale, straight)
