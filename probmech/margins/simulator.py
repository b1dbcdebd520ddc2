"""A margin from plain Python."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from probmech.core.free_variables import Snapshot
from probmech.core.numerics import ROUNDING
from probmech.engine.execution.sampler import add_up
from probmech.engine.tracing.context import own_traces
from probmech.game import bounds as declared
from probmech.game.bounds import Bounds
from probmech.game.keywords import call, keywords, name_of, numeric_params
from probmech.guards import dependent_draws
from probmech.margins.base import BaseMargin, foregone, name_columns, per_column, refuse_unread
from probmech.margins.fingerprint import fingerprint
from probmech.protocol import (
    Batch,
    Constraints,
    Draws,
    Floats,
    Mask,
    ModelError,
    NotEnumerable,
    Sums,
)

MAX_PER_CALL = 2**14  # draws; a simulator's own arrays grow with this
NUMBERS_PER_CALL = 2**20


def simulator_margin(
    simulate: Callable[..., ArrayLike],
    *,
    bounds: Bounds,
    params: Mapping[str, ArrayLike] | None = None,
    labels: Iterable[str] | None = None,
) -> SimulatorMargin:
    """Does the mean of what a plain Python simulator returns stay at or above 0?

    Parameters
    ----------
    simulate
        `simulate(rng, gamma, size)` returns `size` independent draws, of shape (size,) or
        (size, k). It must take all its randomness from `rng`, a `numpy.random.Generator`. It runs
        in the calling thread, with `size` at most 16,384. The variables that it reads must keep
        their values for as long as the margin is used, unless it changes them itself.
    bounds
        `(low, high)`, each a number or a vector; or a function of the parameters.
    params
        Values for the simulator's keyword-only arguments.
    labels
        A name for each constraint.

    Examples
    --------
    >>> import probmech as pb
    >>> def simulate(rng, gamma, size):
    ...     return (rng.random(size) > gamma) - 0.7
    >>> result = pb.robustness(pb.simulator_margin(simulate, bounds=(-0.7, 0.3)))
    >>> bool(result.lower <= 0.3 <= result.upper)
    True
    """
    if not callable(simulate):
        raise ModelError(f"simulate must be a function (rng, gamma, size), got {simulate!r}.")
    return SimulatorMargin(simulate, bounds, params, labels)


class SimulatorMargin(BaseMargin):
    """See `simulator_margin`."""

    small = False

    def __init__(
        self,
        simulate: Callable[..., ArrayLike],
        bounds: Bounds,
        params: Mapping[str, ArrayLike] | None,
        labels: Iterable[str] | None,
    ) -> None:
        self._simulate, self._bounds, self.params = simulate, bounds, numeric_params(params)
        self._labels = labels if isinstance(labels, str | None) else tuple(labels)
        refuse_unread(self.params, {name for each in self._functions for name in keywords(each)})
        self._token = uuid.uuid4().int
        self._snapshot = Snapshot(self._functions)
        with self.unchanged():
            self.constraints  # noqa: B018

    @property
    def _functions(self) -> list[Callable[..., object]]:
        return [*filter(callable, [self._simulate, *declared.pieces(self._bounds)])]

    def unchanged(self) -> AbstractContextManager[None]:
        """Refuse the draws made inside it if a variable that the simulator reads has changed."""
        return self._snapshot.running(self._functions)

    @cached_property
    def constraints(self) -> Constraints:
        ends = declared.resolve("bounds", self._bounds, self.params)
        count = self._call(np.random.default_rng(0), 0.0, 3).shape[1]
        return Constraints(name_columns(self._labels, count), *per_column(ends, count))

    @property
    def notes(self) -> tuple[str, ...]:
        assumed = "The simulator's draws are taken to be independent of each other."
        return *foregone(self.constraints), assumed

    def _call(self, rng: np.random.Generator, gamma: float, size: int) -> Floats:
        with own_traces(self._token):
            result = call(self._simulate, (rng, gamma, size), self.params)
        if isinstance(result, np.ma.MaskedArray) and np.ma.is_masked(result):
            raise ModelError(
                f"The simulator returned masked entries at gamma = {gamma:g}, but every draw needs "
                "a value. Say which, as in x.filled(0), or draw those entries again."
            )
        try:
            values = np.asarray(result, float)
        except TypeError, ValueError:
            raise ModelError(f"The simulator must return numbers, got {result!r:.200}.") from None
        if values.ndim not in (1, 2) or len(values) != size or not values.size:
            raise ModelError(
                f"{name_of(self._simulate)} was asked for {size} draws, so it must return shape "
                f"({size},) or ({size}, k); got {values.shape}."
            )
        return values.reshape(size, -1)

    def simulate(self, rng: np.random.Generator, gamma: float, size: int) -> Floats:
        """Checked draws, of shape (size, constraints)."""
        before = _progress(rng)
        values = self._call(rng, gamma, size)
        low, high = self.constraints.low, self.constraints.high
        if values.shape[1] != len(low):
            raise ModelError(f"The simulator gave {len(low)} column(s), then {values.shape[1]}.")
        slack = ROUNDING * (high - low)
        inside = (values >= low - slack) & (values <= high + slack)
        if not inside.all():
            row, k = np.argwhere(~inside)[0]
            raise ModelError(
                f"The simulator must return numbers within bounds ({low[k]:g}, {high[k]:g}), but "
                f"gave {values[row, k]:.7g} at gamma = {gamma:g}. Widen the bounds, or fix it."
            )
        if _progress(rng) == before and np.ptp(values, axis=0).any():
            raise ModelError(
                "The simulator's draws vary, but it did not use `rng`. Draws from a generator "
                "of its own may repeat from call to call, and ignore the seed. Use `rng`, or "
                "seed your generator from it: seed = rng.integers(2**63)."
            )
        return values

    @cached_property
    def trials(self) -> dependent_draws.Trials:
        count = len(self.constraints.labels)
        return dependent_draws.Trials(self.simulate, self._call, count, _largest_call(count))

    def sampler(self, seed: np.random.SeedSequence) -> HostSampler:
        return HostSampler(self, np.random.default_rng(copy(seed)))  # which spawning would change

    def expectation(self, settings: object = None) -> NoReturn:
        raise NotEnumerable("A simulator cannot be enumerated; use method='betting' or 'auto'.")

    def fingerprint(self) -> str:
        # A few draws show what the code does not, such as the content of a file that it reads.
        draws = []
        # The simulator may refuse levels past the solve's gamma_max.
        with self.unchanged(), suppress(Exception):
            for level in (0.0, 0.25, 0.75):
                draws.append(self._call(np.random.default_rng(0), level, 64))
        return fingerprint(self._simulate, self.constraints, self.params.copy(), draws)


def _largest_call(columns: int) -> int:
    return int(np.clip(NUMBERS_PER_CALL // columns, 1, MAX_PER_CALL))


def _progress(rng: np.random.Generator) -> object:
    """This changes when `rng` is used, be it only to spawn other generators."""
    return rng.bit_generator.state, getattr(rng.bit_generator.seed_seq, "n_children_spawned", 0)


class HostSampler:
    blocks, at_once = (1,), 1

    def __init__(self, margin: SimulatorMargin, rng: np.random.Generator) -> None:
        self._margin, self._rng = margin, rng
        self._count = len(margin.constraints.labels)
        self._earlier = dependent_draws.EarlierCalls(margin.constraints)
        self._step = _largest_call(self._count)

    def _calls(self, level: float, size: int) -> Iterable[Floats]:
        if size > 1:  # one draw has no others to depend on
            self._margin.trials.before(float(level))
        for done in range(0, size, self._step):
            values = self._margin.simulate(self._rng, float(level), min(self._step, size - done))
            self._earlier.compare(float(level), values)
            yield values

    def sums(self, batches: Sequence[Batch], wanted: Mask | None = None) -> Sums:
        found = np.zeros((len(Sums._fields), len(batches), self._count))
        with self._margin.unchanged():
            for number, batch in enumerate(batches):
                for values in self._calls(batch.level, int(batch.size)):
                    found[:, number] += add_up(values.T, None, 1)
        return Sums(*(found if wanted is None else found * wanted))

    def draws(self, levels: Floats) -> Draws:
        value = np.empty((len(levels), self._count))
        order = np.argsort(levels, kind="stable")
        distinct, starts = np.unique(np.asarray(levels)[order], return_index=True)
        with self._margin.unchanged():
            for level, at in zip(distinct, np.split(order, starts[1:]), strict=False):
                value[at] = np.concatenate(list(self._calls(level, len(at))))
        return Draws(value, np.ones_like(value))
