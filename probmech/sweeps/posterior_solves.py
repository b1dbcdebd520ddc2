"""R under some settings of the parameters, and whether the constraints hold at given levels."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np

from probmech.margins.compiled import CompiledMargin
from probmech.protocol import (
    Batch,
    Draws,
    Expectation,
    Floats,
    Margin,
    Mask,
    NotEnumerable,
    Refinable,
    Sampler,
    Sums,
)
from probmech.solvers import exact
from probmech.solvers.request import Request
from probmech.solvers.robustness import robustness
from probmech.sweeps.factories import share_of, with_params
from probmech.sweeps.runner import certified

Setting = dict[str, Any]
HOLDS, FAILS, UNDECIDED = 1, 0, -1
MAX_TESTED = 32  # levels of one setting that are tested by sampling
ANY_LEVEL = 1e-4  # the range that the solver is given, for a margin that ignores the level


class Task(NamedTuple):
    settings: list[Setting]
    levels: list[list[float]]  # those that were drawn with each setting
    seed: int | None  # None if the margins are enumerated


class Answer(NamedTuple):
    """Plain lists, with an entry for each setting, so that it can be stored as JSON."""

    lower: list[float]
    upper: list[float]
    finished: list[bool]
    holds: list[list[int]]
    method: str
    stopped: str
    notes: list[str]


def solve(margins: list[Margin], request: Request, task: Task) -> Answer:
    return (_enumerate if task.seed is None else _sample)(margins, request, task)


def _enumerate(margins: list[Margin], request: Request, task: Task) -> Answer:
    expectations = [one.expectation([share_of(one, s) for s in task.settings]) for one in margins]
    found = exact.exact_brackets(
        expectations, len(task.settings), gamma_max=request.gamma_max, resolution=request.resolution
    )
    settled = (found.upper - found.lower <= request.width) | (found.lower == request.gamma_max)
    levels = _padded(task.levels)
    holds = np.where(levels < found.lower[:, None], HOLDS, UNDECIDED)
    if len(unsafe := np.flatnonzero((holds != HOLDS).any(1))) and not found.interrupted:
        holds[unsafe] = _exactly(expectations, unsafe, levels[unsafe])
    best = task.settings[found.lower.argmax()]
    return Answer(
        found.lower.tolist(),
        found.upper.tolist(),
        (settled | (not found.interrupted)).tolist(),
        [row[: len(own)] for row, own in zip(holds.tolist(), task.levels, strict=True)],
        "exact",
        "interrupted" if found.interrupted else "width",
        [note for margin in margins for note in _notes_at(margin, best, found.lower.max())],
    )


def _padded(levels: list[list[float]]) -> Floats:
    return np.array([np.resize(own, max(map(len, levels))) for own in levels])


def _exactly(
    expectations: Sequence[Expectation], settings: np.ndarray, levels: Floats
) -> np.ndarray:
    replies = (expectation.means(settings, levels) for expectation in expectations)
    fails = np.any([(mean < -error).any(-1) for mean, error in replies], axis=0)
    return np.where(fails, FAILS, HOLDS)


def _notes_at(margin: Margin, setting: Setting, level: float) -> list[str]:
    """A margin's notes, and those that its strategic agents leave only once they are solved."""
    own = margin.with_params(**share_of(margin, setting))
    before = own.notes
    if isinstance(own, CompiledMargin):
        own.tables(level)
    solved = [note for note in own.notes if note not in before]
    return [*before, *(f"In a draw of high R: {note}" for note in solved)]


def _sample(margins: list[Margin], request: Request, task: Task) -> Answer:
    (setting,), levels = task.settings, np.array(task.levels[0])
    own = with_params(margins, **setting)
    found = robustness(own, seed=task.seed or 0, progress=False, **asdict(request))
    (lower, upper), stopped = map(float, certified(found)), found["stopped"].item()
    holds = np.where(levels < lower, HOLDS, UNDECIDED)
    unsafe = holds != HOLDS
    if any(isinstance(margin, Refinable) and margin.estimated for margin in own):
        unsafe &= levels >= upper  # inside the bracket, the policies' own error could decide
    if unsafe.any() and stopped != "interrupted":
        try:
            holds[unsafe] = _tested(own, request, levels[unsafe], task.seed or 0)
        except KeyboardInterrupt:
            stopped = "interrupted"
    notes = [note for margin in own for note in margin.notes]
    finished, method = stopped != "interrupted", found["method"].item()
    return Answer([lower], [upper], [finished], [holds.tolist()], method, stopped, notes)


def _tested(margins: list[Margin], request: Request, levels: Floats, seed: int) -> np.ndarray:
    """A level between two that were tested shares their verdict, if they agree."""
    tested = np.unique(levels)
    if len(tested) > MAX_TESTED:
        tested = np.unique(np.quantile(levels, np.linspace(0, 1, MAX_TESTED), method="nearest"))
    seeds = np.random.SeedSequence(seed).generate_state(len(tested)).tolist()
    verdicts = np.array([_at(margins, request, *own) for own in zip(tested, seeds, strict=True)])
    above = np.searchsorted(tested, levels)
    below = np.where(tested[above] == levels, above, above - 1)
    return np.where(verdicts[below] == verdicts[above], verdicts[above], UNDECIDED)


def _at(margins: list[Margin], request: Request, level: float, seed: int) -> int:
    small = [one for one in margins if request.method == "auto" and one.small]
    only, there = np.zeros(1, int), np.full((1, 1), level)
    if small and _exactly([one.expectation() for one in small], only, there).item() == FAILS:
        return FAILS
    sampled = [
        _AtLevel(_searched(one, level, request, seed), level) for one in margins if one not in small
    ]
    if any(one.doubted for one in sampled):
        return UNDECIDED
    options = {
        name: getattr(request, name) for name in ("delta", "max_draws", "tie_draws", "blocks")
    }
    found = robustness(sampled, gamma_max=ANY_LEVEL, seed=seed, progress=False, **options)
    if found["stopped"] == "interrupted":
        raise KeyboardInterrupt
    if found["upper"] < 1:
        return FAILS
    return HOLDS if found["lower"] > 0 else UNDECIDED


def _searched(margin: Margin, level: float, request: Request, seed: int) -> Margin:
    """The margin of the worst deviations at this level, where they must be searched for."""
    if not isinstance(margin, Refinable):
        return margin
    stream = np.random.SeedSequence([seed, 1])
    return margin.for_question(seed).searched(np.array([level]), request.width, stream)


class _AtLevel:
    """A margin that stays at one level, whichever it is asked about, so that R is 0 or 1."""

    small = False

    def __init__(self, margin: Margin, level: float) -> None:
        self._margin, self._level = margin, level
        self.constraints, self.params, self.notes = margin.constraints, margin.params, ()
        self.doubted = isinstance(margin, Refinable) and bool(margin.doubt(level))

    def with_params(self, **params: object) -> Self:
        return type(self)(self._margin.with_params(**params), self._level)

    def sampler(self, seed: np.random.SeedSequence) -> Sampler:
        return _SamplerAtLevel(self._margin.sampler(seed), self._level)

    def expectation(self, settings: Sequence[Mapping[str, object]] | None = None) -> Expectation:
        raise NotEnumerable("A margin that is held at one level is only sampled.")

    def fingerprint(self) -> str:
        return f"{self._margin.fingerprint()} at {self._level!r}"


class _SamplerAtLevel:
    def __init__(self, sampler: Sampler, level: float) -> None:
        self._sampler, self._level = sampler, level
        self.blocks, self.at_once = sampler.blocks, sampler.at_once

    def sums(self, batches: Sequence[Batch], wanted: Mask | None = None) -> Sums:
        return self._sampler.sums([batch._replace(level=self._level) for batch in batches], wanted)

    def draws(self, levels: Floats) -> Draws:
        return self._sampler.draws(np.full_like(levels, self._level))
