"""The solvers that Hu, Zhang and Li (2019) compare theirs with. None of them has a guarantee.

A level's reward is -|E Q|, which no single draw reveals. The two bandits therefore score an arm by
minus the size of its average, in units of the margin's range; with several constraints, of the
lowest average.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation
from probmech.protocol import Batch, Floats, Margin, Sums
from probmech.solvers import request
from probmech.solvers.baselines.tree import Tree
from probmech.solvers.betting.tally import Tally
from probmech.solvers.outcome import Outcome
from probmech.solvers.pool import Indices, Pool
from probmech.solvers.result import to_dataset

Mean = Callable[[float], Any] | None


def ucb1(
    margin: Margin,
    *,
    arms: int = 512,
    max_draws: int = 15_000,
    mean: Mean = None,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate a root with UCB1 (Auer, Cesa-Bianchi and Fischer, 2002). There is no guarantee.

    Parameters
    ----------
    margin : Margin
    arms : int
        The arms are the levels 1/arms, 2/arms, ..., 1.
    max_draws : int
        The number of steps, each of one draw.
    mean, seed, progress
        As for `cabs`.

    Returns
    -------
    Dataset
        As from `robustness`. `lower` and `upper` are the cell around the arm played most.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.simulator_margin(lambda rng, gamma, size: [0.5 - gamma] * size, bounds=(-1, 1))
    >>> result = pb.ucb1(margin, arms=4, max_draws=500)
    >>> result.lower.item(), result.upper.item(), result.guaranteed.item()
    (0.375, 0.625, 0)
    """
    arms, steps = validation.count("arms", arms), validation.count("max_draws", max_draws)
    pulls = _Pulls(_pool(margin, seed), np.arange(1, arms + 1) / arms, steps)
    score, inverse_root = np.zeros(arms), np.zeros(arms)
    for step in validation.progress_bar(progress, iterable=range(steps)):
        arm = step
        if step >= arms:
            arm = int((score + math.sqrt(2 * math.log(step)) * inverse_root).argmax())
        pulls.pull(arm)
        count = pulls.counts[arm]
        score[arm] = -abs((pulls.total[arm] / pulls.ranges).min()) / count
        inverse_root[arm] = count**-0.5
    best = pulls.levels[np.lexsort((score, pulls.counts))[-1]]
    outcome = pulls.outcome(best - 0.5 / arms, min(best + 0.5 / arms, 1))
    asked = {"arms": arms, "max_draws": steps}
    return to_dataset(
        outcome, pulls.pool, method="ucb1", seed=seed, options=asked, resolution=1 / arms, mean=mean
    )


def treed_bandit(
    margin: Margin,
    *,
    depth: int = 9,
    max_draws: int = 15_000,
    delta: float = 0.05,
    nu: float = 16.0,
    mean: Mean = None,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate a root with an adaptive-treed bandit (after Bull, 2015). There is no guarantee.

    Parameters
    ----------
    margin : Margin
    depth : int
        How often an interval can be halved, at most 16. Draws are at the smallest ones' midpoints.
    max_draws : int
        The number of steps, each of one draw.
    delta : float
        The error rate in the confidence radii. It says nothing about R.
    nu : float
        An interval is halved once its rewards are seen to differ by this many of its radii.
    mean, seed, progress
        As for `cabs`.

    Returns
    -------
    Dataset
        As from `robustness`. `lower` and `upper` are the unsplit interval that was played most.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.simulator_margin(lambda rng, gamma, size: [0.4 - gamma] * size, bounds=(-1, 1))
    >>> result = pb.treed_bandit(margin, max_draws=500)
    >>> result.lower.item(), result.upper.item()
    (0.0, 1.0)
    """
    depth = request.depth(depth, most=16)
    steps = validation.count("max_draws", max_draws)
    delta, nu = validation.fraction("delta", delta), validation.number("nu", nu, 0, above=True)
    pulls = _Pulls(_pool(margin, seed), (np.arange(2**depth) + 0.5) / 2**depth, steps)
    tree = Tree(depth, len(pulls.ranges), delta, nu)
    # A path of its own keeps this stream apart from the margin's.
    places = np.random.default_rng(validation.seed_sequence(seed, 0, 0, 0)).random(steps)
    for place in validation.progress_bar(progress, iterable=places.tolist()):
        box = tree.most_promising()
        leaf = tree.leaf(box, place)
        tree.learn(box, leaf, pulls.pull(leaf) / pulls.ranges)
    asked = {"depth": depth, "max_draws": steps, "delta": delta, "nu": nu}
    outcome = pulls.outcome(*tree.most_played())
    return to_dataset(outcome, pulls.pool, method="treed", seed=seed, options=asked, mean=mean)


def monte_carlo_grid(
    margin: Margin,
    *,
    arms: int = 512,
    draws_per_arm: int = 5_000,
    max_draws: int | None = None,
    mean: Mean = None,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate R by simulating each level of a grid in turn. There is no guarantee.

    Parameters
    ----------
    margin : Margin
    arms : int
        The levels are 1/arms, 2/arms, ..., 1, in that order.
    draws_per_arm : int
    max_draws : int, optional
        Stop after this many draws. By default every level is simulated.
    mean, seed, progress
        As for `cabs`.

    Returns
    -------
    Dataset
        As from `robustness`. `lower` and `upper` are the cell that ends at the first negative
        average.

    Examples
    --------
    >>> import probmech as pb
    >>> margin = pb.simulator_margin(lambda rng, gamma, size: [0.4 - gamma] * size, bounds=(-1, 1))
    >>> result = pb.monte_carlo_grid(margin, arms=8, draws_per_arm=10)
    >>> result.lower.item(), result.upper.item(), result.draws.item()
    (0.375, 0.5, 80)
    """
    arms, each = validation.count("arms", arms), validation.count("draws_per_arm", draws_per_arm)
    steps = arms * each if max_draws is None else validation.count("max_draws", max_draws)
    pool = _pool(margin, seed)
    batches = [
        Batch((arm + 1) / arms, min(each, steps - arm * each))
        for arm in range(min(arms, math.ceil(steps / each)))
    ]
    columns, starts = np.arange(len(pool.owner)), range(0, len(batches), 32)
    pieces = [
        pool.sums(batches[start : start + 32], columns)
        for start in validation.progress_bar(progress, iterable=starts)
    ]
    sums = Sums(*np.concatenate(pieces, axis=1))
    history = np.array(batches)[:, :2]
    levels, sizes = history.T
    edges = np.concatenate([[0], levels, [1]])
    first = np.append((sums.total < 0).any(1), True).argmax()
    outcome = _estimate(edges[first], edges[first + 1], levels, sizes, sums, history, len(pieces))
    asked = {"arms": arms, "draws_per_arm": each, "max_draws": steps}
    return to_dataset(
        outcome, pool, method="grid", seed=seed, options=asked, resolution=1 / arms, mean=mean
    )


def _pool(margin: Margin, seed: int) -> Pool:
    pool = Pool(validation.margins(margin), seed)
    if len(pool.margins) > 1 or not len(pool.owner):
        raise ValueError(
            "The comparison solvers take one margin with at least one constraint. "
            "Use pb.robustness for anything else."
        )
    return pool


def _estimate(
    lower: float,
    upper: float,
    levels: Floats,
    draws: Floats,
    sums: Sums,
    history: Floats,
    rounds: int,
) -> Outcome:
    """An outcome that claims nothing, from the statistics at each of `levels`."""
    tally = Tally.open(np.ones(1), np.arange(sums.total.shape[1]), levels)
    table = tally.after(levels, draws, np.ones(len(levels)), sums).table()
    return Outcome(lower, upper, "undecided", "budget", table, history=history, rounds=rounds)


class _Pulls:
    """Single draws of arms, fetched ahead in bulk. Only those that are used are counted."""

    def __init__(self, pool: Pool, levels: Floats, steps: int) -> None:
        self.pool, self.levels, self.ranges = pool, levels, pool.ranges
        self.counts = np.zeros(len(levels))
        self.sums = np.zeros((len(levels), len(Sums._fields), len(self.ranges)))
        self.total = self.sums[:, 0]
        self.played: list[int] = []
        self.rounds = 0
        self.most = max(2**21 // self.sums[:, 0].size, 1)  # waiting for an arm, to bound memory
        ahead = self._fetch(np.arange(len(levels)), 2 * steps // len(levels) + 1)
        self.waiting = [iter(rows) for rows in ahead]

    def pull(self, arm: int) -> Floats:
        """The next weighted draw of each constraint."""
        if (row := next(self.waiting[arm], None)) is None:
            self.waiting[arm] = iter(self._fetch(np.array([arm]), int(self.counts[arm]))[0])
            row = next(self.waiting[arm])
        self.sums[arm] += row
        self.counts[arm] += 1
        self.played.append(arm)
        return row[0]

    def outcome(self, lower: float, upper: float) -> Outcome:
        history = np.column_stack([self.levels[self.played], np.ones(len(self.played))])
        sums = Sums(*self.sums.swapaxes(0, 1))
        return _estimate(lower, upper, self.levels, self.counts, sums, history, self.rounds)

    def _fetch(self, arms: Indices, each: int) -> Floats:
        each = min(each, self.most)
        value, weight = self.pool.sampler(0).draws(np.repeat(self.levels[arms], each))
        self.rounds += 1
        weighted = np.where(weight > 0, value * weight, 0)
        sums = np.stack(Sums(weighted, weighted**2, weight, weighted**4), axis=1)
        return sums.reshape(len(arms), each, *sums.shape[1:])
