"""Margins with known means, whose sums of any number of draws are exact and instant."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from probmech.protocol import Constraints, Draws, NotEnumerable, Sums


@dataclass(frozen=True)
class Fake:
    """A draw is one of the two `values`, with the probabilities that give `mean(gamma)`.

    With `values=None` it is the mean itself. In a block, all but one in `gain` of the draws are
    replaced by their mean, which divides the variance by `gain`. A draw has weight 1 with
    probability `share`, and 0 otherwise.
    """

    mean: Callable
    values: tuple | None = (-1.0, 1.0)
    bounds: tuple | None = None
    blocks: tuple = (1,)
    gain: float | Callable = 1  # or a function of the block size
    share: float = 1.0
    at_once: int = 1
    small: bool = False
    batch: int = 32
    error: float = 1e-15
    parts: dict = field(default_factory=dict)
    notes: tuple = ()
    params: dict = field(default_factory=dict)
    before: Callable = lambda: None  # runs before each request
    calls: list = field(default_factory=list)

    def means_at(self, gamma, **params):
        return np.atleast_1d(np.asarray(self.mean(gamma, **{**self.params, **params}), float))

    @property
    def constraints(self):
        count = len(self.means_at(0.0))
        bounds = self.bounds or self.values or (-1.0, 1.0)
        low, high = (np.broadcast_to(np.asarray(end, float), count) for end in bounds)
        return Constraints(tuple(f"c{k}" for k in range(count)), low, high, self.parts)

    def with_params(self, **params):
        return replace(self, params={**self.params, **params})

    def sampler(self, seed):
        return FakeSampler(self, np.random.default_rng(seed), self.blocks, self.at_once)

    def expectation(self, settings=None):
        if not self.small:
            raise NotEnumerable("This model is continuous.")
        return FakeExpectation(self, settings or [{}], self.batch)

    def fingerprint(self):
        return repr(self)


@dataclass
class FakeSampler:
    margin: Fake
    rng: np.random.Generator
    blocks: tuple
    at_once: int = 1

    def sums(self, batches, wanted=None):
        self.margin.before()
        self.margin.calls.append((list(batches), wanted))
        sums = np.array([self._sums(*batch) for batch in batches]).swapaxes(0, 1)
        return Sums(*(sums if wanted is None else sums * wanted))

    def _sums(self, level, size, block):
        assert 0 <= level <= 1
        assert size > 0
        assert block in self.blocks
        assert size % block == 0
        mean = self.margin.means_at(level)
        count = np.full(mean.shape, size)
        if self.margin.share < 1:
            count = self.rng.binomial(count, self.margin.share)
        if self.margin.values is None:
            return count * mean, count * block * mean**2, count, count * block**3 * mean**4
        low, high = self.margin.values
        chance = np.clip((mean - low) / np.subtract(high, low), 0, 1)
        if block == 1:
            highs = self.rng.binomial(count, chance)
            lows = count - highs
            total, squares, fourths = (
                lows * np.power(low, k) + highs * np.power(high, k) for k in (1, 2, 4)
            )
            return total, squares, count, fourths
        gain = self.margin.gain(block) if callable(self.margin.gain) else self.margin.gain
        random = max(round(block / gain), 1)
        highs = np.arange(random + 1)[:, None]
        value = highs * high + (random - highs) * low + (block - random) * mean
        counts = self.rng.multinomial(size // block, _binomial_pmf(random, chance).T).T
        total, squares, fourths = ((counts * value**k).sum(0) for k in (1, 2, 4))
        return total, squares, count, fourths

    def draws(self, levels):
        self.margin.before()
        self.margin.calls.append((levels, None))
        distinct, position = np.unique(levels, return_inverse=True)
        value = np.array([self.margin.means_at(level) for level in distinct])[position]
        if self.margin.values is not None:
            low, high = self.margin.values
            value = np.where(self.rng.uniform(low, high, value.shape) < value, high, low)
        return Draws(value, 1.0 * (self.rng.random(value.shape) < self.margin.share))


def _binomial_pmf(trials, chance):
    k = np.arange(trials + 1)[:, None]
    log_factorial = np.append(0, np.log(np.arange(1, trials + 1)).cumsum())[:, None]
    chance = np.clip(chance, 1e-300, 1 - 1e-16)
    log_ways = log_factorial[-1] - log_factorial - log_factorial[::-1]
    pmf = np.exp(log_ways + k * np.log(chance) + (trials - k) * np.log1p(-chance))
    return pmf / pmf.sum(0)


@dataclass
class FakeExpectation:
    margin: Fake
    settings: list
    batch: int

    def means(self, settings, levels):
        self.margin.before()
        self.margin.calls.append((settings, levels))
        mean = np.array(
            [
                [self.margin.means_at(level, **self.settings[setting]) for level in row]
                for setting, row in zip(settings, levels, strict=True)
            ]
        )
        return mean, np.full(mean.shape, self.margin.error)


def line(root, slope=0.5):
    return lambda gamma: slope * (np.asarray(root) - gamma)


def bracket(result):
    return result.lower.item(), result.upper.item()


def covers(result, truth):
    return result.lower.item() <= truth <= result.upper.item()
