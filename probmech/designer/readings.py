"""What a search sees of a design: its mean margins at some levels, on common random numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probmech.core import validation
from probmech.designer.problem import Problem, margin_at, means_at
from probmech.margins.simulator import HostSampler, SimulatorMargin
from probmech.protocol import Batch, Floats, Margin, Sampler

SEARCH_STREAM = 2**31  # no solver's seeds start with it, so the final bracket's draws are fresh
MIN_BLOCKS = 16  # at one level, so that their variance can be estimated


class Question(NamedTuple):
    """A design to read. Those of one `stage` share their noise, as do the levels of one."""

    point: Floats
    levels: Floats  # 0 is among them, and the last is the highest
    sizes: np.ndarray  # (margins, levels): the draws to take; the objective takes its last
    stage: int
    objective_level: float


class Means(NamedTuple):
    """Of one margin. Arrays are (levels, constraints)."""

    mean: Floats  # exactly 0 where it is within rounding of 0, and inf for an absent constraint
    error: Floats  # a standard error; 0 if exact


class Reader:
    """Reads designs, here or in a worker."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._box, self._margins, self._seed = problem.box, problem.all_margins, seed
        self._count = len(problem.margins)
        self.exact = np.array([problem.is_exact(margin) for margin in self._margins])

    def cost(self, question: Question) -> int:
        """The draws that a reading takes."""
        sizes = question.sizes * ~self.exact[:, None]
        return int(sizes[: self._count].sum() + sizes[self._count :, -1].sum())

    def __call__(self, questions: Sequence[Question]) -> list[list[Means]]:
        return [
            [self._read(number, question) for number in range(len(self._margins))]
            for question in questions
        ]

    def _read(self, number: int, question: Question) -> Means:
        margin = margin_at(self._margins[number], self._box.values(question.point))
        levels, sizes = question.levels, question.sizes[number]
        if number == self._count:
            levels, sizes = np.array([question.objective_level]), sizes[-1:]
        if self.exact[number]:
            mean, rounding = means_at(margin.expectation(), levels)
            mean, error = np.where(abs(mean) <= rounding, 0, mean), np.zeros(mean.shape)
        else:
            seed = validation.seed_sequence(self._seed, SEARCH_STREAM, question.stage, number)
            found = [_estimate(margin, seed, *each) for each in zip(levels, sizes, strict=True)]
            mean, error = np.swapaxes(found, 0, 1)
        return Means(mean, error)


def _estimate(margin: Margin, seed: np.random.SeedSequence, level: float, size: int) -> Floats:
    """Each constraint's mean and its standard error. A type that is never drawn counts as 0."""
    sampler: Sampler
    if isinstance(margin, SimulatorMargin):
        # Its own `sampler` begins with 192 trial calls. The final bracket makes those.
        sampler = HostSampler(margin, np.random.default_rng(seed))
    else:
        sampler = margin.sampler(seed)
    block = max(block for block in sampler.blocks if block == 1 or block * MIN_BLOCKS <= size)
    sums, blocks = sampler.sums([Batch(float(level), int(size), block)]), size // block
    scatter = (sums.squares - sums.total**2 / blocks).clip(min=0) * blocks / max(blocks - 1, 1)
    return np.concatenate([sums.total, np.sqrt(scatter)]) / np.maximum(sums.weight, 1e-300)
