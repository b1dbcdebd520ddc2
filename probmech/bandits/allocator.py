"""Ask and tell: allocation one action at a time, with rewards from outside."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import xarray as xr

from probmech.bandits import inputs, visits
from probmech.bandits.inputs import UNIT
from probmech.bandits.outcome import Run, allocation
from probmech.bandits.problem import Problem, even_split, row
from probmech.bandits.visits import Luck, Plan, State, Visit
from probmech.core.provenance import record
from probmech.core.validation import progress_bar


@jax.jit
def _start(plan: Plan) -> tuple[State, Visit]:
    state = visits.begin(plan)
    return state, visits.arrive(plan, state)


@jax.jit
def _move_on(plan: Plan, state: State, visit: Visit) -> tuple[State, Visit]:
    state = visits.leave(plan, state, visit)
    return state, visits.arrive(plan, state)


_see = jax.jit(visits.see)


class Allocator:
    """Spend a budget one action at a time: `ask` for an action, then `tell` its reward.

    The parameters are those of `allocate`, and the same seed and rewards give the same actions.
    `result()` is also the whole state: `pb.save` it, and `Allocator.resume` goes on from there.

    Examples
    --------
    >>> import probmech as pb
    >>> allocator = pb.Allocator([12, 55, 31, 78, 40], budget=3)
    >>> action = allocator.ask()
    >>> allocator.tell(action, 0.5)
    >>> pb.Allocator.resume(allocator.result())
    Allocator(smooth, 1 of 3 spent on 5 actions)
    """

    def __init__(
        self,
        covariates: Any,
        budget: int,
        *,
        policy: str = "smooth",
        bounds: tuple[float, float] = (0, 1),
        means: Any = None,
        bins: int | None = None,
        delta: float | None = None,
        covariate_bounds: tuple[float, float] | None = None,
        seed: int = 0,
    ) -> None:
        problem = Problem.state(
            covariates,
            budget,
            policy=policy,
            bounds=bounds,
            means=means,
            bins=bins,
            delta=delta,
            covariate_bounds=covariate_bounds,
            seed=seed,
        )
        if inputs.count_replicates(None, covariates=problem.covariates, means=problem.means):
            raise ValueError("An Allocator makes one run, so covariates and means must be vectors.")
        self._begin(problem, 0, problem.luck(0))

    @classmethod
    def of(cls, problem: Problem, replicate: int = 0, luck: Luck | None = None) -> Self:
        """An allocator for one replicate of a problem that is already checked."""
        allocator = cls.__new__(cls)
        allocator._begin(problem, replicate, luck or problem.luck(replicate))
        return allocator

    def _begin(self, problem: Problem, replicate: int, luck: Luck) -> None:
        # Copies, because the caller may edit the arrays between one step and the next.
        covariates = row(problem.covariates, replicate).copy()
        means = None if problem.means is None else row(problem.means, replicate).copy()
        self._problem = dataclasses.replace(problem, covariates=covariates, means=means)
        self._luck = luck
        self._queue, plan = problem.line_up(replicate, luck)
        self._history: list[tuple[int, float]] = []  # each step's place in the queue, and reward
        with jax.enable_x64(True):
            self._plan = jax.device_put(plan)
            self._state, self._visit = _start(self._plan)

    @classmethod
    def resume(cls, saved: xr.Dataset) -> Self:
        """Go on from an Allocator's `result()`, exactly as that Allocator would have."""
        if not isinstance(saved, xr.Dataset) or "lottery" not in saved:
            raise ValueError(
                "resume takes the Dataset from an Allocator's result(). "
                "If that is in a file, pass pb.load(path)."
            )
        made = record(saved)
        problem = Problem.state(
            saved["covariates"].values,
            means=saved.get("means"),
            seed=made["seed"],
            **made["options"],
        )
        if problem.options["covariate_bounds"] is None and even_split(UNIT) in made["notes"]:
            # A run keeps the bins that it began with, however unevenly they are filled.
            problem = dataclasses.replace(
                problem, seen=problem.covariates, notes=tuple(made["notes"])
            )
        if "labels" in saved:
            problem = dataclasses.replace(problem, labels=saved["labels"].values)
        allocator = cls.of(problem, luck=Luck(saved["lottery"].values, saved["tie_break"].values))
        for action, reward in zip(saved["chosen"].values, saved["reward"].values, strict=True):
            if allocator.done or action != allocator.ask():
                raise ValueError(
                    f"Step {allocator.spent + 1} of the saved run is not what the policy chooses. "
                    f"The run was edited, or needs probmech {made['versions']['probmech']}."
                )
            allocator.tell(action, reward)
        return allocator

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling JAX's own arrays would cut them to float32.
        return type(self).resume, (self.result(),)

    def __repr__(self) -> str:
        problem = self._problem
        spent = f"{self.spent:,} of {problem.budget:,} spent on {problem.actions:,} actions"
        return f"Allocator({problem.options['policy']}, {spent})"

    @property
    def spent(self) -> int:
        """How many rewards have been told."""
        return len(self._history)

    @property
    def done(self) -> bool:
        """Whether the whole budget is spent."""
        return self.spent == self._problem.budget

    def ask(self) -> int:
        """The next action, as a position in the covariates. It stays the same until `tell`."""
        if self.done:
            raise ValueError(f"The budget of {self.spent:,} is spent. See result().")
        return int(self._queue[int(self._visit.place)])

    def tell(self, action: int, reward: float) -> None:
        """Report the reward of the action that was asked for. A refused call changes nothing."""
        asked = self.ask()
        if np.ndim(action) or action != asked:
            raise ValueError(f"The action awaiting its reward is {asked}, not {action!r}.")
        name, scale = f"The reward of action {asked}", self._problem.scale
        value = inputs.numbers(name, reward)
        if value.size != 1:
            raise ValueError(f"{name} must be one number, got shape {value.shape}.")
        scale.check(name, value.reshape(()), "bounds")
        with jax.enable_x64(True):
            visit = _see(self._plan, self._visit, scale.to_unit(value.item()))
            after = (
                (self._state, visit) if visit.staying else _move_on(self._plan, self._state, visit)
            )
        self._history.append((int(self._visit.place), value.item()))
        self._state, self._visit = after

    def run(self, reward: Callable[[int], float], *, progress: bool | None = None) -> xr.Dataset:
        """Spend the rest of the budget, calling `reward(action)` once for each action taken.

        If that fails or is interrupted, the exception's `allocation` is the `result()` so far.
        """
        self.spend(reward, progress)
        return self.result()

    def spend(self, reward: Callable[[int], float], progress: bool | None = None) -> Run:
        """The loop of `run`, without the Dataset."""
        try:
            with progress_bar(progress, total=self._problem.budget, initial=self.spent) as bar:
                while not self.done:
                    action = self.ask()
                    self.tell(action, reward(action))
                    bar.update()
        except BaseException as error:
            vars(error)["allocation"] = self.result()
            error.add_note(
                f"The {self.spent:,} rewards so far are kept. Catch this as `error`, and go on "
                "from pb.Allocator.resume(error.allocation)."
            )
            raise
        return self._so_far()

    def result(self) -> xr.Dataset:
        """The allocation so far, as from `allocate`, with all that `resume` needs."""
        problem = self._problem
        per_action = {
            "covariates": problem.covariates,
            "means": problem.means,
            "labels": problem.labels,
            "lottery": self._luck.lottery,
        }
        kept = {name: ("action", v.copy()) for name, v in per_action.items() if v is not None}
        kept["tie_break"] = ("bin", self._luck.tie_break.copy())
        return allocation(problem, [self._so_far()], replicated=False).assign(kept)

    def _so_far(self) -> Run:
        places, rewards = np.reshape(self._history, (-1, 2)).T
        return Run(self._queue, np.asarray(self._plan.edges), places.astype(int), rewards)
