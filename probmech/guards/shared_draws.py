"""Find a random number that a whole call of a simulator shares, however rarely it matters.

A shock in one call of a thousand would never show in a trial. So each place that takes only a few
numbers from the generator is given its least and its greatest of very many tries. If those two
calls differ plainly, the number bears on all their draws. A seed does not, nor does a number that
belongs to one draw.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from probmech.protocol import Floats

SMALL, LARGE = 256, 4096  # draws in a call: to find a suspect, and to convict it
SUSPICIOUS = 0.15  # between distribution functions; chance gives it to small calls once in 100
TRIES, MAX_PLACES = 2**17, 4


class Place(NamedTuple):
    """A call of one of the generator's methods."""

    method: str
    file: str
    line: int


class _Spy(np.random.Generator):
    """Counts the numbers that each place takes, and makes the first at `target` an extreme."""

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self.taken = Counter[Place]()
        self.target: Place | None = None
        self.high = False


def _watched(name: str) -> Callable[..., Any]:
    plain = getattr(np.random.Generator, name)

    def method(spy: _Spy, *args: object, **options: object) -> Any:
        drawn, caller = plain(spy, *args, **options), sys._getframe(1)
        place = Place(name, caller.f_code.co_filename, caller.f_lineno)
        is_first = place not in spy.taken
        spy.taken[place] += np.size(drawn)
        if place == spy.target and is_first:
            request = inspect.signature(plain).bind(np.random.default_rng(1), *args, **options)
            return _extreme(plain, request, drawn, spy.high)
        return drawn

    return method


def _extreme(method: Callable, request: inspect.BoundArguments, drawn: Any, high: bool) -> Any:
    shape, count = np.shape(drawn), TRIES // np.size(drawn)
    is_vector = method.__name__.startswith(("multi", "dirichlet"))  # `size` leaves out its axis
    request.arguments["size"] = (count, *(shape[:-1] if is_vector else shape))
    tries = method(*request.args, **request.kwargs)
    # Unequal weights tell apart vectors with one sum.
    scores = tries.reshape(count, -1) @ np.linspace(1, 2, np.size(drawn))
    found = tries[scores.argmax() if high else scores.argmin()]
    return found if isinstance(drawn, np.ndarray | np.generic) else found.item()


for _name, _method in inspect.getmembers(np.random.Generator, callable):
    if not _name.startswith("_") and "size" in inspect.signature(_method).parameters:
        setattr(_Spy, _name, _watched(_name))


def find(
    simulate: Callable[[np.random.Generator, int], Floats], largest: int, false_alarm: float
) -> Place | None:
    """A place whose numbers all draws share. `simulate` takes a size of at most `largest`."""

    def gap(place: Place, size: int) -> tuple[float, int]:
        calls = []
        for high in (False, True):
            spy = _Spy(np.random.PCG64(0))
            spy.target, spy.high = place, high
            calls.append(simulate(spy, size))
        return max(map(_distance, calls[0].T, calls[1].T, strict=True)), calls[0].shape[1]

    small, large, spy = min(SMALL, largest), min(LARGE, largest), _Spy(np.random.PCG64(0))
    with suppress(Exception):  # the solve itself meets any error that is not of this trial's making
        simulate(spy, small)
    few = sorted((count, place) for place, count in spy.taken.items() if 0 < count < small)
    for _, place in few[:MAX_PLACES]:
        with suppress(Exception):
            if gap(place, small)[0] > SUSPICIOUS:
                # Dvoretzky, Kiefer and Wolfowitz's bound, for every call that was chosen among.
                found, columns = gap(place, large)
                if found > np.sqrt(2 * np.log(4 * columns * TRIES / false_alarm) / large):
                    return place
    return None


def _distance(first: Floats, second: Floats) -> float:
    """Between the distribution functions of two samples of one size."""
    points = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(x), points, "right") for x in (first, second)]
    return float(abs(below[0] - below[1]).max() / len(first))
