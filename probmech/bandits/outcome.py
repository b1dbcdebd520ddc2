"""From what was taken to a Dataset: the actions in order, counts by bin, and regret."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.bandits.problem import Problem, row
from probmech.core.provenance import stamp
from probmech.protocol import Floats

Variables = dict[str, tuple[tuple[str, ...], Any]]


class Run(NamedTuple):
    queue: np.ndarray
    edges: np.ndarray
    places: np.ndarray  # in the queue, of the action taken at each step
    rewards: Floats


def allocation(problem: Problem, runs: Sequence[Run], *, replicated: bool) -> xr.Dataset:
    each = [_variables(problem, run, replicate) for replicate, run in enumerate(runs)]
    variables = each[0]
    coords: dict[str, Any] = {
        "step": np.arange(1, len(runs[0].places) + 1),
        "bin": range(problem.policy.bins),
    }
    if replicated:
        coords["replicate"] = range(len(runs))
        variables = {
            name: (("replicate", *dims), np.stack([one[name][1] for one in each]))
            for name, (dims, _) in variables.items()
        }
    result = xr.Dataset(variables, coords)
    return stamp(
        result, "allocation", seed=problem.seed, options=problem.options, notes=problem.notes
    )


def _variables(problem: Problem, run: Run, replicate: int) -> Variables:
    covariates, chosen = row(problem.covariates, replicate), run.queue.take(run.places)
    available, queued = np.diff(run.edges), covariates.take(run.queue)
    bins = run.edges.searchsorted(run.places, side="right") - 1
    taken, paid = (np.bincount(bins, weights, len(available)) for weights in (None, run.rewards))
    variables: Variables = {
        "chosen": (("step",), chosen),
        "covariate": (("step",), queued.take(run.places)),
        "reward": (("step",), run.rewards),
        "available": (("bin",), available),
        "taken": (("bin",), taken),
        "bin_low": (("bin",), _by_bin(np.minimum, queued, run.edges, np.nan)),
        "bin_high": (("bin",), _by_bin(np.maximum, queued, run.edges, np.nan)),
        "bin_reward": (("bin",), paid / np.where(taken, taken, np.nan)),
    }
    if problem.labels is not None:
        variables["label"] = (("step",), problem.labels[chosen])
    if problem.means is not None:
        variables |= _against_oracle(row(problem.means, replicate).take(run.queue), run)
    return variables


def _by_bin(reduce: np.ufunc, queued: Floats, edges: np.ndarray, empty: float = 0) -> Floats:
    filled = np.diff(edges) > 0
    values = np.full(len(filled), empty, float)
    values[filled] = reduce.reduceat(queued, edges[:-1][filled])
    return values


def _against_oracle(means: Floats, run: Run) -> Variables:
    """The oracle takes the highest means. Where several tie for last, each counts in part."""
    steps = len(run.places)
    best = np.sort(means)[::-1][:steps]
    so_far = np.maximum(np.cumsum(best - means.take(run.places)), 0)  # but for rounding it is
    last = best[-1] if steps else np.inf
    above, tied = means > last, means == last
    wanted = above + tied * (steps - above.sum()) / max(tied.sum(), 1)
    return {
        "regret": ((), so_far[-1] if steps else 0.0),
        "regret_so_far": (("step",), so_far),
        "random_regret": ((), max(best.sum() - steps * means.mean(), 0.0)),
        "oracle_taken": (("bin",), _by_bin(np.add, wanted, run.edges)),
    }
