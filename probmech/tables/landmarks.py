"""The actions at which some gap in the utility (see `engine/jaxpr/gaps.py`) comes nearest to 0.

Only those count that recur in another draw. One that moves with the noise, such as a rival's bid,
leaves no mark on the expected utility.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr

from probmech.engine.execution.kernel import CALL_WIDTH
from probmech.engine.execution.sampler import child
from probmech.engine.jaxpr import queries
from probmech.engine.jaxpr.gaps import Gaps
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.engine.tracing.program import Program, Tables
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params
from probmech.play.deviation_utility import Gains
from probmech.protocol import Floats
from probmech.tables.terrain import Terrain

POINTS, MAX_LINES = 16, 128  # on a line, and lines in a call
JITTER = 0.4  # of the spacing, lest a scan keep step with a periodic gap
SAMPLES, LEAST_DRAWS = 256, 16  # in all, and for each type
SIFTING, ROUNDS = 4, 22  # each narrows a landmark 7.5 times; the first ones weed out coincidences


class Tracks(NamedTuple):
    """Each follows one gap of one sample, which is a type and a draw, into a shrinking interval."""

    sample: np.ndarray
    gap: np.ndarray
    low: Floats
    high: Floats

    def take(self, chosen: np.ndarray) -> Tracks:
        return Tracks(*(own[chosen] for own in self))


class Landmarks:
    """For a `part` whose actions are an interval or a box."""

    def __init__(self, part: Gains, params: Params) -> None:
        assert part.actions is not None
        one_action = part.actions[:1]
        one_type = None if part.types is None else part.types[:1]
        part = replace(part, types=one_type, actions=one_action)
        self._inputs = inputs = jax.tree.map(np.asarray, part.inputs(params, exact=False))

        def model(trace: TraceState, gamma: Array, inputs: Any) -> Array:
            return part(trace, gamma, Params(inputs["params"]), inputs)[-1].value

        program = Program(model, inputs, exact=False)
        closed = program.closed
        utility = ClosedJaxpr(queries.pruned(closed.jaxpr, closed.jaxpr.outvars[:1]), closed.consts)
        flags = jax.tree.map(lambda _: False, (0, program.tables, inputs, 0))
        flags[2]["actions"] = True
        gaps = Gaps(utility, jax.tree.leaves(flags))

        def kernel(shared: Any, *lines: Array) -> Array:
            def along(own_type: Array, noise: Array, actions: Array) -> Array:
                def at(action: Array) -> Array:
                    own = shared[2] | {"types": own_type[None], "actions": action[None]}
                    return gaps(*jax.tree.leaves((*shared[:2], own, noise)))

                return jax.vmap(at, out_axes=1)(actions)

            return jax.vmap(along)(*lines)

        self._noise = Noise(program.rows, SAMPLES)
        self._lines = int(
            np.clip(CALL_WIDTH / POINTS / queries.widest(utility.jaxpr), 1, MAX_LINES)
        )
        examples = (
            (np.float64(0), program.tables, inputs),
            inputs["types"].repeat(self._lines, 0),
            np.zeros((self._lines, program.rows), np.uint32),
            one_action[None].repeat(self._lines, 0).repeat(POINTS, 1) * 1.0,
        )
        self._compiled = program.compile("gaps", kernel, *examples, options=LIGHT)

    def __call__(
        self,
        shared: tuple[float, Tables, dict[str, Any]],
        terrain: Terrain,
        seed: np.random.SeedSequence,
        types: np.ndarray,
        bases: Floats,
        side: int,
        scanned: int,
    ) -> list[Floats]:
        """For each type, those on the line along `side` through its base. The line's ends count.

        `shared` is the level, the policies' tables and the parameters. `scanned` is a number of
        points, a multiple of `POINTS`.
        """
        ends = terrain.low[side], terrain.high[side]
        draws = max(SAMPLES // len(types), LEAST_DRAWS) if self._noise.rows else 1
        count = draws * len(types)
        seeds = [child(seed, start) for start in range(0, count, SAMPLES)]
        noise = np.hstack([self._noise.random_bits(own, LEAST_DRAWS) for own in seeds]).T
        with jax.enable_x64(True):
            inputs = self._inputs | {"params": shared[2]}
            placed = jax.device_put((np.float64(shared[0]), shared[1], inputs))

        def gaps_at(samples: np.ndarray, points: Floats) -> Floats:
            """Over (line, gap, point), for at most a call's lines."""
            padded = np.arange(self._lines).clip(max=len(samples) - 1)
            rows = samples[padded] // draws
            actions = bases[rows, None].repeat(POINTS, 1)
            actions[..., side] = points[padded]
            found = self._compiled(
                placed,
                types[rows].astype(inputs["types"].dtype),
                noise[samples[padded]],
                actions.reshape(self._lines, POINTS, *inputs["actions"].shape[1:]),
            )
            return found[: len(samples)]

        def chunks(length: int) -> list[np.ndarray]:
            return np.split(np.arange(length), range(self._lines, length, self._lines))

        jitter = np.random.default_rng(seed).uniform(-JITTER, JITTER, scanned - 2)
        steps, found = np.arange(scanned) + np.pad(jitter, 1), []
        scan = np.interp(steps, [0, scanned - 1], ends)
        pieces = scan.reshape(-1, POINTS)
        at_once = max(self._lines // len(pieces), 1)
        for samples in np.split(np.arange(count), range(at_once, count, at_once)):
            whose, points = samples.repeat(len(pieces)), np.tile(pieces, (len(samples), 1))
            values = np.concatenate(
                [gaps_at(whose[own], points[own]) for own in chunks(len(whose))]
            )
            by_sample = values.reshape(len(samples), len(pieces), values.shape[1], POINTS)
            line, gap, at = _dips(np.concatenate(by_sample.swapaxes(0, 1), 2))
            found.append((samples[line], gap, scan[np.maximum(at - 1, 0)], scan[at + 1]))
        tracks = Tracks(*map(np.concatenate, zip(*found, strict=True)))

        places = np.zeros(0)
        for number in range(ROUNDS):
            if number <= SIFTING and draws > 1:
                _, group, sizes = _distinct(tracks.gap, tracks.low, tracks.high)
                tracks = tracks.take(sizes[group] > 1)
            if number == SIFTING:
                tracks = tracks.take(_distinct(tracks.sample // draws, *tracks[1:])[0])
            if not len(tracks.sample):
                return [np.array(ends)] * len(types)
            first, line, _ = _distinct(tracks.sample, tracks.low, tracks.high)
            points = np.linspace(tracks.low[first], tracks.high[first], POINTS, axis=1)
            at = np.zeros(len(line), int)
            for some in chunks(len(first)):
                own = (some[0] <= line) & (line <= some[-1])
                values = gaps_at(tracks.sample[first[some]], points[some])
                at[own] = _sizes(values[line[own] - some[0], tracks.gap[own]]).argmin(1)
            low, places, high = (points[line, np.clip(at + n, 0, POINTS - 1)] for n in (-1, 0, 1))
            tracks = tracks._replace(low=low, high=high)
        places = np.where(tracks.low * tracks.high <= 0, 0, places)  # floats crowd about 0
        return [np.union1d(places[tracks.sample // draws == n], ends) for n in range(len(types))]


def _distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first row of each group of equal rows, each row's group, and the groups' sizes."""
    return np.unique(np.stack(columns, 1), True, True, True, axis=0)[1:]  # type: ignore[call-overload]


def _sizes(gaps: Floats) -> Floats:
    """Absolute values along the last axis, with 0 just before a change of sign."""
    sizes, signs = abs(gaps), np.sign(gaps)
    sizes[..., :-1][signs[..., :-1] * signs[..., 1:] < 0] = 0
    return sizes


def _dips(gaps: Floats) -> tuple[np.ndarray, ...]:
    """Where the size of a gap falls, by more than rounding, and then does not fall further."""
    sizes = _sizes(gaps)
    falls = sizes[..., 1:] < sizes[..., :-1] * (1 - 1e-9)
    before = np.concatenate([(sizes[..., :1] == 0) & (sizes[..., 1:2] > 0), falls[..., :-1]], -1)
    return np.nonzero(before & ~falls)
