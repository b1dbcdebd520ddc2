"""The exact solver: scan a fine grid for the first negative mean, then narrow down on it.

A mean within its rounding error of 0 counts as 0, unless it goes on to turn negative. It may then
have been negative all along, so the lower end goes back to where it was last surely not.
"""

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
NEAR_THE_ENDS = np.geomspace(1e-6, 5e-3, 31)  # among n agents, means change within 1 / n of an end
CELLS = 2**17  # settings times levels in one request, which bounds the memory


MeansAt = Callable[[Indices, Floats], tuple[Floats, Floats]]  # as `Expectation.means`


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
    sure: Floats  # (settings, constraints): the last of those passed with a mean surely >= 0, or 0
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
    grid = _levels(gamma_max, resolution or RESOLUTION)
    batch = min(expectation.batch for expectation in expectations)
    means = partial(means_at, expectations)
    search = _start(np.zeros(settings), np.full(settings, np.inf))
    lower, done = None, 0.0
    try:
        for levels in _pieces(grid, batch):
            if not len(active := np.flatnonzero(search.failed == np.inf)):
                break
            search = _probe(means, search, active, np.tile(levels, (len(active), 1)))
            share = float(np.where(search.failed < np.inf, 1, search.passed / gamma_max).mean())
            advance(share - done)
            done = share
        while len(active := _too_wide(search)):
            search = _probe(means, search, active, _between(search, active, batch))
        lower = _lower_ends(means, search, gamma_max, batch)
    except KeyboardInterrupt:
        pass
    crossed = search.failed < np.inf
    upper = np.where(crossed, search.failed, 1.0)
    if lower is None:
        finished = ~crossed & (search.passed == gamma_max)
        lower = np.where(finished, gamma_max, search.sure.min(1, initial=gamma_max))
        return Brackets(lower, upper, crossed, search.binding, True)
    return Brackets(lower, upper, crossed, search.binding, False)


def _levels(gamma_max: float, resolution: float) -> Floats:
    extra = np.r_[NEAR_THE_ENDS, 1 - NEAR_THE_ENDS]
    return np.union1d(spaced_levels(gamma_max, resolution, finest=1e-7), extra[extra < gamma_max])


def _start(passed: Floats, failed: Floats) -> _Search:
    return _Search(passed, failed, np.zeros((len(passed), 1)), np.full(len(passed), -1))


def _lower_ends(means: MeansAt, search: _Search, gamma_max: float, batch: int) -> Floats:
    """The last level up to which every constraint that turns negative was surely not."""
    in_doubt = (search.sure < search.passed[:, None]) & (search.failed < np.inf)[:, None]
    guilty = np.zeros_like(in_doubt)
    for some in _pieces(np.flatnonzero(in_doubt.any(1)), max(CELLS // batch, 1)):
        undecided = in_doubt[some]
        steps = np.union1d(np.geomspace(PRECISION, 1 / 32, 31), np.linspace(0, 1, 33))
        for piece in _pieces(steps, batch):
            mean, error = means(some, np.minimum(search.failed[some, None] + piece, gamma_max))
            is_clear = (mean < -error) | (mean >= error)
            first = is_clear.argmax(1)[:, None]
            guilty[some] |= undecided & np.take_along_axis(mean < -error, first, 1)[:, 0]
            if not (undecided := undecided & ~is_clear.any(1)).any():
                break

    def doubts_as_failures(settings: Indices, levels: Floats) -> tuple[Floats, Floats]:
        mean, error = means(settings, levels)
        return np.where(guilty[settings, None], mean - error, np.inf), np.zeros_like(error)

    sure = np.min(search.sure, 1, where=guilty, initial=np.inf)
    edge = _start(np.minimum(sure, search.passed), search.passed)
    while len(active := _too_wide(edge)):
        edge = _probe(doubts_as_failures, edge, active, _between(edge, active, batch))
    return edge.passed


def _pieces(values: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _too_wide(search: _Search) -> Indices:
    return np.flatnonzero((search.failed < np.inf) & (search.failed - search.passed > PRECISION))


def _between(search: _Search, active: Indices, batch: int) -> Floats:
    """Evenly spaced levels inside each bracket: as few as finish in the fewest requests."""
    passed, span = search.passed[active, None], (search.failed - search.passed)[active, None]
    shrink = span / PRECISION * 1.01
    requests = np.ceil(np.log(shrink) / np.log(batch + 1))
    parts = np.clip(np.ceil(shrink ** (1 / requests)), 2, batch + 1)
    # A row that needs fewer repeats its last, so that no bracket depends on the other settings.
    return passed + span * np.minimum(np.arange(1, parts.max()), parts - 1) / parts


def _probe(means: MeansAt, search: _Search, active: Indices, levels: Floats) -> _Search:
    """A new search that knows the means at `levels`, an ascending row for each active setting."""
    passed, failed, sure = search.passed.copy(), search.failed.copy(), search.sure.copy()
    binding = search.binding.copy()
    step = max(CELLS // levels.shape[1], 1)
    for start in range(0, len(active), step):
        some, at = active[start : start + step], levels[start : start + step]
        mean, error = means(some, at)
        negative = mean < -error
        fails = np.asarray(negative.any(2))
        first = np.where(fails, at, np.inf).min(1)
        before = np.where(at < first[:, None], at, 0)
        passed[some] = np.maximum(passed[some], before.max(1))
        failed[some] = np.minimum(failed[some], first)
        if sure.shape[1] != mean.shape[2]:
            sure = np.zeros((len(sure), mean.shape[2]))
        sure[some] = np.maximum(sure[some], np.where(mean >= error, before[..., None], 0).max(1))
        if len(found := np.flatnonzero(first < np.inf)):
            there = found, fails[found].argmax(1)
            binding[some[found]] = np.where(negative[there], mean[there], 0).argmin(1)
    return _Search(passed, failed, sure, binding)


def means_at(
    expectations: Sequence[Expectation], settings: Indices, levels: Floats
) -> tuple[Floats, Floats]:
    replies = [expectation.means(settings, levels) for expectation in expectations]
    mean, error = (np.concatenate(parts, axis=2) for parts in zip(*replies, strict=True))
    if (broken := np.isnan(mean)).any():
        level = levels[broken.any(2)][0]
        raise ModelError(f"A margin's mean is NaN at gamma = {level:g}. Check the model there.")
    return mean, error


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
    replies = [means_at(expectations, only, piece[None]) for piece in _pieces(levels, batch)]
    mean, error = np.concatenate(replies, axis=2)[:, 0]
    # A mean within its error of 0 is 0, and an infinite one marks a constraint that is absent.
    mean = np.where(np.isfinite(mean), np.where(abs(mean) <= error, 0, mean), np.nan)
    return Table(levels, columns, mean, error, np.zeros(mean.shape))
