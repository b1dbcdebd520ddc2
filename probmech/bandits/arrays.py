"""Allocation when every potential reward is at hand: all replicates in one compiled call."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from probmech.bandits.outcome import Run
from probmech.bandits.problem import Problem, row
from probmech.bandits.visits import Array, Plan, spend
from probmech.protocol import Floats


@functools.partial(jax.jit, static_argnames="steps")
def _visit_starts(plans: Plan, queued: Array, steps: int) -> Array:
    # Not vmap, under which every replicate would wait for the longest visit of any.
    return jax.lax.map(lambda one: spend(one[0], one[1], steps)[1], (plans, queued))


def run_arrays(problem: Problem, rewards: Floats, replicates: Sequence[int]) -> list[Run]:
    queues, plans = zip(*(problem.line_up(r, problem.luck(r)) for r in replicates), strict=True)
    queued = np.zeros((len(replicates), _round_up(problem.actions)))
    for r, queue, own in zip(replicates, queues, queued, strict=True):
        row(rewards, r).take(queue, out=own[: len(queue)], mode="clip")  # "raise" buffers
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *plans)
    with jax.enable_x64(True):
        starts = _visit_starts(stacked, problem.scale.to_unit(queued), _round_up(problem.budget))
    places = map(_places, np.asarray(starts)[:, : problem.budget])
    return [
        Run(queue, plan.edges, taken, values.take(taken))
        for queue, plan, taken, values in zip(queues, plans, places, queued, strict=True)
    ]


def _round_up(size: int) -> int:
    """A power of two, so that problems of about one size share a compilation."""
    return max(1024, 1 << (size - 1).bit_length())


def _places(starts: np.ndarray) -> np.ndarray:
    """The place of every step's action: within a visit, they count up from its start."""
    first = np.flatnonzero(starts >= 0)
    return np.repeat(starts[first] - first, np.diff(first, append=len(starts))) + np.arange(
        len(starts)
    )
