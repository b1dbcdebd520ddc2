"""The exact means of a declared margin: which method serves each part, and the sum of the parts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from probmech.engine.execution.state_sums import LEVELS_PER_CALL, MAX_COST, Enumerator, Means
from probmech.engine.tracing.program import Cache, Program
from probmech.margins.exact.counted import Counter
from probmech.margins.parts import Part, Played, run_parts
from probmech.protocol import Floats, Mask, NotEnumerable

# Costs are in numbers computed during a whole scan, of which a core does a few billion a second.
TRIVIAL_COST = 2e8  # not worth looking for a better method
INSTANT_COST = 5e9  # not worth trying a few draws first
QUICK_COST = 4e10  # the most that "auto" enumerates
QUICK_COUNT = 1e11  # and counts; in a crowd, margins are often too small to sample

MAX_ORIGINS = 2  # values from which to measure a margin and its rival again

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
                method.table(inputs, method.part.focal[0])
        except NotEnumerable as reason:
            reasons.append(str(reason))
        else:
            return method
    raise NotEnumerable(" ".join(dict.fromkeys(reasons)))


class Summand(Protocol):
    def means(self, settings: np.ndarray, levels: Floats, careful: bool) -> Means: ...

    def plus(self, amount: float) -> Summand:
        """The same, with `amount` added to every value before it is weighted."""


class ExactMeans:
    """The sum of a margin's parts, which are worked out apart, since expectations add.

    `columns` picks the constraints from the values. `absent`, over (setting, value), marks those
    that a setting lacks.
    """

    batch = LEVELS_PER_CALL

    def __init__(self, summands: Sequence[Summand], columns: Any, absent: Mask | None) -> None:
        self._summands, self._columns, self._absent = summands, columns, absent
        self._shifted: dict[float, list[Summand]] = {}

    def means(self, settings: np.ndarray, levels: Floats) -> tuple[Floats, Floats]:
        settings, levels = np.asarray(settings), np.asarray(levels, float)
        parts = [summand.means(settings, levels, careful=False) for summand in self._summands]
        mean, error = self._add(parts, settings)

        def look_again(summands: Sequence[Summand], where: Mask) -> None:
            in_doubt = where & np.asarray(np.any(abs(mean) < error, axis=2))
            rows, columns = np.flatnonzero(in_doubt.any(1)), np.flatnonzero(in_doubt.any(0))
            if len(rows):
                at = np.ix_(rows, columns)
                again = [own.means(settings[rows], levels[at], careful=True) for own in summands]
                found = np.array(self._add(again, settings[rows]))
                mean[at], error[at] = np.where(found[1] <= error[at], found, [mean[at], error[at]])

        if any(part.rough for part in parts):
            look_again(self._summands, np.ones(levels.shape, bool))
        if len(parts) == 2:
            # Two mechanisms that nearly always give one value differ only in the rare other cases.
            rounded = parts[0].mean[..., 0].astype(np.float32).astype(str).astype(float)
            saturated = np.isclose(parts[0].mean[..., 0], rounded, rtol=1e-11, atol=0)
            for value in np.unique(rounded[saturated & (abs(mean) < error)[..., 0]])[:MAX_ORIGINS]:
                look_again(self._measured_from(value), saturated & (rounded == value))
        return mean, error

    def _measured_from(self, value: float) -> list[Summand]:
        if value not in self._shifted:
            main, rival = self._summands
            self._shifted = {value: [main.plus(-value), rival.plus(value)]}
        return self._shifted[value]

    def _add(self, parts: Sequence[Means], settings: np.ndarray) -> tuple[Floats, Floats]:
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
        return mean[..., self._columns], error[..., self._columns]
