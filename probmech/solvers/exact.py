"""The exact solver: scan a fine grid for the first negative mean, then narrow down on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from probmech.core import validation
from probmech.protocol import Expectation, Floats, Mask, ModelError
from probmech.solvers.grid import spaced_levels
from probmech.solvers.outcome import Outcome, Table, merge, status_of
from probmech.solvers.pool import Indices

RESOLUTION = 1 / 1024
PRECISION = 5e-10
DEPTHS = (4, 256)  # in rounding errors below 0; where a mean reaches them sizes its root's fuzz
CELLS = 2**17  # settings times levels in one request, which bounds the memory


class Brackets(NamedTuple):
    """One entry for each setting. Where nothing was seen to fail, `upper` is 1."""

    lower: Floats
    upper: Floats
    crossed: Mask
    binding: Indices  # a constraint that is negative at `upper`, or -1
    interrupted: bool


class _Search(NamedTuple):
    """For each setting, the levels that enclose its first failure so far."""

    passed: Floats  # the last with no negative mean
    failed: Floats  # the first with one
    clear: Floats  # (2, settings): the first with one below each of DEPTHS
    binding: Indices


def progress_bar(progress: bool | None) -> tqdm:
    """A bar whose `update` serves as `advance`. Rounding may take the shares just past 1."""
    style = "Enumerating: {percentage:3.0f}%|{bar}| {elapsed}"
    return validation.progress_bar(progress, total=1 + 1e-9, bar_format=style)


def exact_brackets(
    expectations: Sequence[Expectation],
    settings: int = 1,
    *,
    gamma_max: float = 1.0,
    resolution: float | None = None,
    advance: Callable[[float], object] = lambda share: None,
) -> Brackets:
    """Solve many settings of the parameters at once, for the constraints of all `expectations`.

    `advance` is told each further share of the scan that is done; the shares add up to 1.
    After Ctrl-C the brackets are valid but wide, and `interrupted` is set.
    """
    resolution = resolution or RESOLUTION
    grid = spaced_levels(gamma_max, resolution, finest=1e-7)
    batch = min(expectation.batch for expectation in expectations)
    probe = partial(_probe, expectations)
    never = np.full(settings, np.inf)
    search = _Search(np.zeros(settings), never, np.array([never, never]), np.full(settings, -1))
    interrupted, done = False, 0.0
    try:
        for levels in _pieces(grid, batch):
            if not len(active := np.flatnonzero(search.failed == np.inf)):
                break
            search = probe(search, active, np.tile(levels, (len(active), 1)))
            share = float(np.where(search.failed < np.inf, 1, search.passed / gamma_max).mean())
            advance(share - done)
            done = share
        while len(active := _too_wide(search)):
            search = probe(search, active, _between(search, active, batch))
        # Look just past each failure, in doubling steps, for where it leaves the rounding behind.
        doublings = np.arange(np.log2(resolution / PRECISION), dtype=np.float64)
        for steps in _pieces(PRECISION * np.exp2(doublings), batch):
            if len(active := np.flatnonzero(search.clear[1] > search.failed + 2 * steps[0])):
                past = np.minimum(search.failed[active, None] + steps, gamma_max)
                search = search._replace(clear=probe(search, active, past).clear)
    except KeyboardInterrupt:
        interrupted = True
    return _conclude(search, gamma_max, resolution, interrupted)


def _pieces(values: Floats, size: int) -> Iterator[Floats]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _too_wide(search: _Search) -> Indices:
    return np.flatnonzero((search.failed < np.inf) & (search.failed - search.passed > PRECISION))


def _between(search: _Search, active: Indices, batch: int) -> Floats:
    """Evenly spaced levels inside each bracket: as few as finish in the fewest requests."""
    passed, span = search.passed[active, None], (search.failed - search.passed)[active, None]
    shrink = span.max() / PRECISION * 1.01
    requests = np.ceil(np.log(shrink) / np.log(batch + 1))
    parts = int(np.clip(np.ceil(shrink ** (1 / requests)), 2, batch + 1))
    return passed + span * np.arange(1, parts) / parts


def _probe(
    expectations: Sequence[Expectation], search: _Search, active: Indices, levels: Floats
) -> _Search:
    """A new search that knows the means at `levels`, an ascending row for each active setting."""
    passed, failed, clear = search.passed.copy(), search.failed.copy(), search.clear.copy()
    binding = search.binding.copy()
    step = max(CELLS // levels.shape[1], 1)
    for start in range(0, len(active), step):
        some, at = active[start : start + step], levels[start : start + step]
        mean, error = _means(expectations, some, at)
        negative = mean < -error
        fails = np.asarray(negative.any(2))
        first = np.where(fails, at, np.inf).min(1)
        passed[some] = np.maximum(passed[some], np.where(at < first[:, None], at, 0).max(1))
        failed[some] = np.minimum(failed[some], first)
        deep = [np.where((mean < -depth * error).any(2), at, np.inf).min(1) for depth in DEPTHS]
        clear[:, some] = np.minimum(clear[:, some], deep)
        if len(found := np.flatnonzero(first < np.inf)):
            there = found, fails[found].argmax(1)
            binding[some[found]] = np.where(negative[there], mean[there], 0).argmin(1)
    return _Search(passed, failed, clear, binding)


def _means(
    expectations: Sequence[Expectation], settings: Indices, levels: Floats
) -> tuple[Floats, Floats]:
    replies = [expectation.means(settings, levels) for expectation in expectations]
    mean, error = (np.concatenate(parts, axis=2) for parts in zip(*replies, strict=True))
    if (broken := np.isnan(mean)).any():
        level = levels[broken.any(2)][0]
        raise ModelError(f"A margin's mean is NaN at gamma = {level:g}. Check the model there.")
    return mean, error


def _conclude(search: _Search, gamma_max: float, resolution: float, interrupted: bool) -> Brackets:
    crossed = search.failed < np.inf
    # Rounding hides a mean that has only just left 0, as -gamma**2 has until about 1e-7. It left
    # 0 no further back than it then takes to reach the far depth, for any power up to the eighth.
    # The near depth is enough for a line, whose two distances differ 85-fold; a parabola's differ
    # 15-fold, and each is known to within a factor of 2.
    near, far = np.minimum(search.clear - search.passed, resolution)
    fuzz = np.where(far > 35 * near, near, far)
    holds = ~crossed & (search.passed == gamma_max)
    lower = np.where(holds, gamma_max, np.maximum(search.passed - fuzz, 0))
    upper = np.where(crossed, search.failed, 1.0)
    return Brackets(lower, upper, crossed, search.binding, interrupted)


def solve(
    expectations: Sequence[Expectation],
    columns: Indices,
    *,
    gamma_max: float,
    resolution: float | None,
    advance: Callable[[float], object],
) -> Outcome:
    """Solve one setting, and keep a coarse curve of the means."""
    found = exact_brackets(
        expectations, gamma_max=gamma_max, resolution=resolution, advance=advance
    )
    lower, upper, crossed = float(found.lower[0]), float(found.upper[0]), bool(found.crossed[0])
    table, stopped = merge([]), "interrupted"
    if not found.interrupted:
        # One step past the crossing shows a narrow dip that the coarse curve would miss.
        past = [upper, upper + (resolution or RESOLUTION)] if crossed else []
        levels = np.append(np.linspace(0, gamma_max, 33), np.minimum([lower, *past], gamma_max))
        with suppress(KeyboardInterrupt):
            table, stopped = _curve(expectations, columns, np.unique(levels)), "width"
    status = status_of(upper, crossed=crossed, cleared=lower == gamma_max)
    binding = int(columns[found.binding[0]]) if crossed else None
    return Outcome(lower, upper, status, stopped, table, binding)


def _curve(expectations: Sequence[Expectation], columns: Indices, levels: Floats) -> Table:
    batch = min(expectation.batch for expectation in expectations)
    only = np.zeros(1, np.intp)
    replies = [_means(expectations, only, piece[None]) for piece in _pieces(levels, batch)]
    mean, error = np.concatenate(replies, axis=2)[:, 0]
    # A mean within its error of 0 is 0, and an infinite one marks a constraint that is absent.
    mean = np.where(np.isfinite(mean), np.where(abs(mean) <= error, 0, mean), np.nan)
    return Table(levels, columns, mean, error, np.zeros(mean.shape))
