"""A margin as the source of rewards: an action's covariate is its level."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from probmech.bandits.allocator import Allocator
from probmech.bandits.arrays import run_arrays
from probmech.bandits.inputs import Scale
from probmech.bandits.outcome import Run, allocation
from probmech.bandits.problem import Problem, row
from probmech.core.rejection import NUMBERS_PER_CALL, Arrays, accepted
from probmech.core.validation import progress_bar, seed_sequence
from probmech.protocol import Floats, Margin, Sampler

CALLS_PER_STEP = 16  # of the progress bar


def margin_scale(margin: Margin, bounds: Any) -> Scale:
    constraints = margin.constraints
    if len(constraints.labels) != 1:
        raise ValueError(
            "A margin gives rewards only if it has one constraint; this has "
            f"{len(constraints.labels)}, starting with {constraints.labels[:3]}. Use a "
            "performance margin, or narrow an incentive margin by focal, deviations and ex_ante."
        )
    if bounds is not None:
        raise ValueError("A margin declares its own bounds. Leave out bounds=.")
    return Scale(float(constraints.low[0]), float(constraints.high[0]))


def conditional_draws(sampler: Sampler, levels: Floats, rng: np.random.Generator) -> Floats:
    """One draw of Q itself, without a weight, at each level."""

    def propose(size: int, actions: np.ndarray) -> tuple[Arrays, Floats]:
        own = levels[actions[: NUMBERS_PER_CALL // size + 1]]
        value, weight = (x.reshape(size, -1) for x in sampler.draws(np.tile(own, size)))
        return {"margin": value}, weight

    def describe(action: int) -> str:
        return f"the margin at level {levels[action]:g}"

    return accepted(propose, (1, len(levels)), rng, describe, shared=False)["margin"][0]


def allocate_draws(
    margin: Margin, scale: Scale, problem: Problem, replicates: int | None, progress: bool | None
) -> xr.Dataset:
    if problem.covariates.min() < 0 or problem.covariates.max() > 1:
        raise ValueError(
            "With a margin, the covariates are its levels and must lie in [0, 1], got "
            f"{problem.covariates.min():g} to {problem.covariates.max():g}."
        )
    note = (
        f"A reward is one draw of {margin.constraints.labels[0]!r}, rescaled from "
        f"[{scale.low:g}, {scale.high:g}] to [0, 1]. Regret is in the same units."
    )
    means = None if problem.means is None else scale.to_unit(problem.means)
    problem = dataclasses.replace(problem, means=means, notes=(*problem.notes, note))

    runs = [_run(margin, scale, problem, r, progress) for r in range(replicates or 1)]
    result = allocation(problem, runs, replicated=replicates is not None)
    return result.assign(margin=scale.low + (scale.high - scale.low) * result["reward"])


def _run(
    margin: Margin, scale: Scale, problem: Problem, replicate: int, progress: bool | None
) -> Run:
    levels = row(problem.covariates, replicate)
    sampler = margin.sampler(seed_sequence(problem.seed, 1, replicate))
    rng = np.random.default_rng(seed_sequence(problem.seed, 2, replicate))

    def rewards(own: Floats) -> Floats:
        # The sampler has checked the bounds, so only rounding can be left to clip.
        return np.clip(scale.to_unit(conditional_draws(sampler, own, rng)), 0, 1)

    if problem.actions >= problem.budget * sampler.at_once:
        allocator = Allocator.of(problem, replicate)
        return allocator.spend(lambda action: rewards(levels[[action]])[0], progress)
    # Drawing for every action takes fewer calls, and the policy still sees only those it takes.
    step = CALLS_PER_STEP * sampler.at_once
    steps = np.split(levels, range(step, len(levels), step))
    drawn = np.concatenate([rewards(own) for own in progress_bar(progress, iterable=steps)])
    return run_arrays(problem, drawn, [replicate])[0]
