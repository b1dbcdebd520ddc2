"""Estimates of what each action is worth to each type, on common random numbers."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probmech.core.numerics import power_of_two_below
from probmech.engine.execution.kernel import CALL_WIDTH
from probmech.engine.execution.sampler import child
from probmech.engine.jaxpr import queries
from probmech.engine.random.noise import Noise
from probmech.engine.tracing.compile_cache import LIGHT, SPREAD
from probmech.engine.tracing.program import Program, Screened, Tables
from probmech.engine.tracing.trace_state import Term, TraceState
from probmech.game.keywords import Params
from probmech.play.constraint_filter import largest_weights
from probmech.play.deviation_utility import Gains
from probmech.protocol import Floats, Mask

CALL_WORK = 2**23
MIN_BATCH, MAX_BATCH = 64, 1024
REPLICATES = 8
SOBOL_ROWS = 32  # of the noise; later ones matter less
MAX_KEPT = 2**23  # random words, and weights of types


class Estimates(NamedTuple):
    """Independent replicates, each over (focal agent, type, ...)."""

    gains: Floats  # (replicate, agent, type, action): utility beyond that of the desired action
    desired: Floats  # (agent, type): its utility
    possible: Mask  # (agent, type): whether the type occurred


class Estimator:
    """Tables of any size from one compilation, in tiles of the size of the part's own lists.

    The part's first type must be one that can occur. Unless `bounded`, any finite utility will do.
    """

    def __init__(self, part: Gains, params: Params, bounded: bool = True) -> None:
        self._part, self._bounded = part, bounded
        self._weighted = bool(part.conditioning and part.conditioning.weighted)
        inputs = self.inputs(params)

        def model(trace: TraceState, gamma: Array, inputs: Any) -> list[Term]:
            return part(trace, gamma, Params(inputs["params"]), inputs)

        self.program = program = Program(model, inputs, exact=False)
        self._example = inputs
        columns = len(part.rules) if part.rules else len(inputs["actions"])
        self.tile = len(inputs["types"]), columns
        work = queries.work(program.jaxpr) + program.rows + 1
        room = CALL_WIDTH / max(queries.widest(program.jaxpr), program.rows)
        self.batch = power_of_two_below(min(np.clip(CALL_WORK / work, MIN_BATCH, MAX_BATCH), room))
        self.work = work * self.batch  # of one call
        self._noise = Noise(program.rows, self.batch)
        self._kept: dict[Any, Any] = {}
        self._kept_size = 0

    def inputs(self, params: Params, types: np.ndarray | None = None) -> dict[str, Any]:
        """`types` replaces the part's, some of which may be impossible at `params`."""
        part = self._part if types is None else replace(self._part, types=types)
        inputs = part.inputs(params, exact=False)
        if not self._bounded:
            inputs["bounds"] = -1e300, 1e300
        return jax.tree.map(np.asarray, inputs)

    def tiles(self, types: int, actions: int) -> int:
        return math.ceil(types / self.tile[0]) * math.ceil(actions / self.tile[1])

    def _sums(self, gamma: Array, tables: Tables, inputs: Any, noise: Array) -> Array:
        """Over (agent, type): the weight, and the weighted utility of staying and of each action.

        A failed check gives NaN. To search the checks apart would take longer than all the rest.
        """
        output = self.program.across(gamma[None], tables, inputs, noise)
        weight = output.result[0].weight[..., :1, :]
        values = [term.value * weight if self._weighted else term.value for term in output.result]
        values = [jnp.where(jnp.isfinite(value), value, 0) for value in values]
        # Under worst-case agents the one term is the difference itself.
        staying, leaving = values if len(values) == 2 else (jnp.zeros((1, 1)), *values)
        for broken, _ in output.checks.values():
            if broken.shape == leaving.shape:
                leaving = jnp.where(broken, jnp.nan, leaving)
            else:
                weight = jnp.where(broken.any(range(broken.ndim - 1)), jnp.nan, weight)

        def total(values: Array, columns: int) -> Array:
            found = values @ jnp.full(values.shape[-1], self.batch / values.shape[-1])
            return jnp.broadcast_to(found, (len(self._part.focal), self.tile[0], columns))

        return jnp.concatenate(
            [total(weight, 1), total(staying, 1), -total(leaving, self.tile[1])], -1
        )

    @cached_property
    def _screened(self) -> Screened:
        noise = np.zeros((self.program.rows, self.batch), np.uint32)
        examples = np.float64(0), self.program.tables, self._example, noise
        purpose = f"utilities {self._weighted}"
        return Screened(self.program, purpose, self._sums, *examples, options=SPREAD)

    def __call__(
        self,
        gamma: float,
        tables: Tables,
        inputs: dict[str, Any],
        types: np.ndarray,
        actions: np.ndarray | None,
        seed: np.random.SeedSequence,
        calls: int,
        replicates: int = REPLICATES,
        actual: dict[str, Any] | None = None,
    ) -> Estimates:
        """`calls` is for each tile: `replicates` times a power of 2. Equal seeds share noise.

        If the parameters are only believed, the `actual` ones say which types can occur. A type
        past the end of its own prior still has beliefs about the others, unless they hang on it.
        """
        judged = inputs
        if actual and not self._weighted:
            judged = inputs | {"params": inputs["params"] | actual}
        rows, columns = self.tile
        count = columns if actions is None else len(actions)
        sums = np.zeros((replicates, len(self._part.focal), len(types), 2 + count))
        per_round = replicates * max(
            MAX_KEPT // (replicates * self.batch * (self.program.rows + 1)), 1
        )
        for first in range(0, calls, per_round):
            numbers = range(first, min(first + per_round, calls))
            noise = [self._random_bits(seed, number, calls, replicates) for number in numbers]
            for top in range(0, len(types), rows):
                tile = inputs | self._for_types(judged, _padded(types, top, rows))
                for left in range(0, count, columns):
                    if actions is not None:
                        tile["actions"] = _padded(actions, left, columns)
                    found = self._run(gamma, tables, tile, noise)[:, :, : len(types) - top]
                    found = found.reshape(-1, replicates, *found.shape[1:]).sum(0)
                    own = sums[:, :, top : top + rows]
                    own[..., 2 + left : 2 + left + columns] += found[..., 2 : 2 + count - left]
                    own[..., :2] += found[..., :2] if left == 0 else 0
        return _ratios(sums)

    def _for_types(self, inputs: dict[str, Any], types: np.ndarray) -> dict[str, Any]:
        part, conditioning = self._part, self._part.conditioning
        if conditioning is None:
            return {}

        def ceiling() -> np.ndarray:
            # If no type at all could occur, the parameters would be taken to be at fault. So ask
            # in two goes, each beside the first of the part's types.
            known = inputs["types"]
            lists = (
                np.concatenate([known[:1], types[:-1]]),
                np.concatenate([known[:-1], types[-1:]]),
            )
            first, last = (
                largest_weights(part.game, conditioning, inputs | {"types": own}, part.cache)
                for own in lists
            )
            return np.hstack([first[:, 1:], last[:, -1:]]) * 1.0

        key = types.tobytes(), *(np.asarray(x).tobytes() for x in jax.tree.leaves(inputs["params"]))
        return {"types": types, "ceiling": self._remembered(key, ceiling)}

    def _random_bits(
        self, seed: np.random.SeedSequence, number: int, calls: int, replicates: int
    ) -> np.ndarray:
        """The calls of one replicate share a scrambled Sobol sequence, which beats blocks apart."""
        (place, replicate), key = (
            divmod(number, replicates),
            (str(seed.entropy), seed.spawn_key, calls),
        )
        leading = min(self.program.rows, SOBOL_ROWS) if calls > replicates else 0

        def sequence() -> Any:
            from scipy.stats import qmc

            rng = np.random.default_rng(child(seed, calls + replicate))
            return qmc.Sobol(leading, bits=32, seed=rng)

        def bits() -> np.ndarray:
            found = self._noise.random_bits(child(seed, number), self._noise.blocks[-1])
            if leading:
                sobol = self._remembered((*key, "sequence", replicate), sequence)
                if sobol.num_generated > place * self.batch:
                    sobol.reset()
                if behind := place * self.batch - sobol.num_generated:
                    sobol.fast_forward(behind)
                found[:leading] = sobol.random(self.batch).T * 2**32
            return found

        return self._remembered((*key, number), bits)

    def _remembered(self, key: Any, compute: Any) -> Any:
        if key not in self._kept:
            if self._kept_size > MAX_KEPT:
                self._kept, self._kept_size = {}, 0
            self._kept[key] = compute()
            self._kept_size += np.size(self._kept[key]) + 1000
        return self._kept[key]

    def _run(self, gamma: float, tables: Tables, tile: Any, noise: list[np.ndarray]) -> Floats:
        compiled = self._screened.compiled
        with jax.enable_x64(True):
            shared = jax.device_put((np.float64(gamma), tables, tile))
            started = [compiled.executable(*shared, own) for own in noise]
        sums = np.array(started)
        if not (failed := np.isnan(sums).any((1, 2, 3))).any():
            return sums
        if self._screened.look_closer(compiled):
            return self._run(gamma, tables, tile, noise)
        arguments = np.full(1, gamma, float), tables, tile, noise[failed.argmax()]
        draws = self.program.compile(
            "failed draws",
            lambda *given: self.program.across(*given).failed,
            *arguments,
            options=LIGHT,
        )(*arguments)
        raise self.program.explain(gamma, tables, tile, arguments[3][:, draws.argmax()])


def _padded(values: np.ndarray, start: int, size: int) -> np.ndarray:
    return np.asarray(values).take(np.arange(start, start + size), 0, mode="clip")


def _ratios(sums: Floats) -> Estimates:
    """Each replicate is linearised about the common ratio, so that they average to it."""
    weights = sums[..., :1]
    possible = weights.sum(0) > 0
    sums = np.where(possible, sums, 0)
    totals = np.concatenate([sums[..., 2:] - sums[..., 1:2], sums[..., 1:2]], -1)
    weight = np.where(possible, weights.mean(0), 1)
    mean = totals.mean(0) / weight
    replicates = mean + (totals - mean * weights) / weight
    return Estimates(replicates[..., :-1], mean[..., -1], possible[..., 0])
