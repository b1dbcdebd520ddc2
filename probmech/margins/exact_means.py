"""The exact means of a declared margin: which method serves each part, and the sum of the parts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from probmech.engine.execution.state_sums import LEVELS_PER_CALL, MAX_COST, Enumerator, Means
from probmech.engine.tracing.program import Cache, Program
from probmech.margins.counted import Counter
from probmech.margins.parts import Part, Played, run_parts
from probmech.protocol import Floats, Mask, NotEnumerable

# Costs are in numbers computed during a whole scan, of which a core does a few billion a second.
TRIVIAL_COST = 2e8  # not worth looking for a better method
INSTANT_COST = 5e9  # not worth trying a few draws first
QUICK_COST = 4e10  # the most that "auto" enumerates
QUICK_COUNT = 1e11  # and counts; in a crowd, margins are often too small to sample

Method = Enumerator | Counter


def choose_method(
    number: int, part: Part, inputs: Any, cache: Cache, vet: Callable[[], None], patient: bool
) -> Method:
    """The cheapest exact method for a part. Unless `patient`, it must be quick too."""
    reasons: list[str] = []

    def attempt(name: str, build: Callable[[], Method]) -> Iterator[Method]:
        def built() -> Method | str:
            try:
                method = build()
            except NotEnumerable as reason:
                return str(reason)
            vet()
            return method

        found = cache.get((name, number), inputs, built)
        if isinstance(found, str):
            reasons.append(found)
        else:
            yield found

    def enumerator() -> Enumerator:
        return Enumerator(Program(partial(run_parts, {number: part}), [inputs], exact=True))

    played = part if isinstance(part, Played) else None
    faulty = played.faulty if played else None
    methods = [] if faulty else [*attempt("enumerated", enumerator)]
    if played and not (methods and methods[0].cost <= TRIVIAL_COST):
        if played.game.symmetric:
            methods += attempt("counted", partial(Counter, played, inputs, pooled=True))
        methods.sort(key=lambda method: method.cost)

    def candidates() -> Iterator[Method]:
        yield from methods
        if played and faulty:
            yield from attempt("tabulated", partial(Counter, played, inputs, pooled=False))
            yield from () if faulty.refusal else attempt("enumerated", enumerator)

    for method in candidates():
        quick = QUICK_COUNT if isinstance(method, Counter) else QUICK_COST
        if method.cost > (MAX_COST if patient else quick):
            reasons.append("It would take too long.")
            continue
        try:
            if isinstance(method, Counter):  # filling the table shows whether it applies
                method.gains(inputs, method.part.focal[0], 0.0)
        except NotEnumerable as reason:
            reasons.append(str(reason))
        else:
            return method
    raise NotEnumerable(" ".join(dict.fromkeys(reasons)))


class Summand(Protocol):
    def means(self, settings: np.ndarray, levels: Floats, careful: bool) -> Means: ...


class ExactMeans:
    """The sum of a margin's parts, which are worked out apart, since expectations add.

    `columns` picks the constraints from the values. `absent`, over (setting, value), marks those
    that a setting lacks.
    """

    batch = LEVELS_PER_CALL

    def __init__(self, summands: Sequence[Summand], columns: Any, absent: Mask | None) -> None:
        self._summands, self._columns, self._absent = summands, columns, absent

    def means(self, settings: np.ndarray, levels: Floats) -> tuple[Floats, Floats]:
        settings, levels = np.asarray(settings), np.asarray(levels, float)
        mean, error, rough = self._add(settings, levels, careful=False)
        in_doubt = np.asarray(np.any(abs(mean) < error, axis=2)) & rough
        if in_doubt.any():
            rows, columns = np.flatnonzero(in_doubt.any(1)), np.flatnonzero(in_doubt.any(0))
            at = np.ix_(rows, columns)
            mean[at], error[at], _ = self._add(settings[rows], levels[at], careful=True)
        return mean, error

    def _add(
        self, settings: np.ndarray, levels: Floats, careful: bool
    ) -> tuple[Floats, Floats, bool]:
        parts = [summand.means(settings, levels, careful) for summand in self._summands]
        mean = np.sum([part.mean for part in parts], 0)
        error = np.sum([part.error for part in parts], 0)
        if len(parts) > 1:
            error += 1e-15 * np.sum([abs(part.mean) for part in parts], 0)
        else:
            mean = np.where(parts[0].never_negative, np.maximum(mean, 0), mean)
            error = np.where(parts[0].never_negative, np.minimum(error, mean), error)
        absent = np.isnan(mean)  # a type of probability 0
        if self._absent is not None:
            absent |= self._absent[settings, None]
        mean, error = np.where(absent, np.inf, mean), np.where(absent, 0, error)
        return mean[..., self._columns], error[..., self._columns], any(p.rough for p in parts)
