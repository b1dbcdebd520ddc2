"""The logit map of a game, on flat vectors over the roles' (class, type, action).

Utilities are divided by each role's scale, so one temperature, gamma / (1 - gamma), serves all.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from probmech.agents.responses import against_desired
from probmech.game.reasoning import ByRole, Policy, Worth
from probmech.protocol import Floats

if TYPE_CHECKING:
    from probmech.policies.game_view import GameView

LEAPS = (0.02, 0.2, 0.7, 2.0, 5.0)  # in log temperature, past the end of a branch
SENTENCES = {
    "adrift": "The desired strategy is not clearly an isolated equilibrium, so the branch of logit "
    "equilibria is the one to which logit dynamics lead from it at γ = {:.3g}.",
    "unstable": "The logit equilibrium turns unstable at γ = {:.6g}: people who adjusted to each "
    "other would drift away from it.",
    "stable": "The logit equilibrium is unstable just below γ = {:.6g}, and stable above.",
    "ends": "A branch of logit equilibria ends at γ = {:.6g}, where play jumps to the equilibrium "
    "to which logit dynamics lead.",
    "cycles": "Logit dynamics do not settle at γ = {:.6g}, so from there on the logit equilibrium "
    "is on the branch that starts at uniform play.",
}
FOLLOWS = "The logit equilibrium follows the branch from the desired strategy."


class Event(NamedTuple):
    kind: Literal["adrift", "unstable", "stable", "ends", "cycles"]
    temperature: float

    def __str__(self) -> str:
        return SENTENCES[self.kind].format(self.temperature / (1 + self.temperature))


class Found(NamedTuple):
    policy: Policy
    notes: list[str]
    doubt: str = ""  # why the true equilibrium may be far from this one


class NoEquilibrium(Exception):
    """Neither continuation nor logit dynamics found one."""


class Equations:
    """`scales` has None for a role that plays as desired."""

    def __init__(self, view: GameView, scales: Sequence[float | None]) -> None:
        self.view = view
        self.scales = {role: scale for role, scale in enumerate(scales) if scale}
        self.against_desired = against_desired(view)
        self.choices = {role: view.grids[role].choice for role in self.scales}
        self._shapes = {
            role: (len(self.against_desired[role].mean), len(choice.measure))
            for role, choice in self.choices.items()
        }
        ends = np.cumsum([rows * columns for rows, columns in self._shapes.values()]).tolist()
        self.slices = dict(
            zip(self.scales, map(slice, [0, *ends], ends, strict=False), strict=False)
        )
        lengths = np.concatenate([[columns] * rows for rows, columns in self._shapes.values()])
        self.starts, self.row = (
            np.cumsum(lengths) - lengths,
            np.arange(len(lengths)).repeat(lengths),
        )
        self.size = ends[-1]
        self._measure = self.flat(lambda role: self.choices[role].measure)

    def flat(self, table_of: Callable[[int], Floats]) -> Floats:
        """From a table for each role, whose further columns are dropped."""
        tables = (
            np.broadcast_to(table_of(role)[..., : shape[1]], shape)
            for role, shape in self._shapes.items()
        )
        return np.concatenate([*tables], axis=None)

    def table(self, vector: Floats, role: int) -> Floats:
        return vector[self.slices[role]].reshape(self._shapes[role])

    def gains(self, worth: Worth) -> Floats:
        return self.centred(self.flat(lambda role: worth[role].mean / self.scales[role]))

    @cached_property
    def against_uniform(self) -> Worth:
        return self.view.utilities(self.policy(np.zeros(self.size)))

    @cached_property
    def stakes(self) -> float:
        tables = self.against_desired, self.against_uniform
        return max(-self.gains(own).min() for own in tables) or 1.0

    @cached_property
    def lead(self) -> float:
        """The least by which a best reply to desired play beats an action that is no tie."""
        tied = self.flat(lambda role: self.against_desired[role].tied) > 0
        return -self.gains(self.against_desired).max(where=~tied, initial=-np.inf)

    def centred(self, vector: Floats) -> Floats:
        """With the largest entry of each row at 0."""
        return vector - np.maximum.reduceat(vector, self.starts)[self.row]

    def best(self, vector: Floats) -> np.ndarray:
        """For each entry, the position of the largest in its row."""
        columns = [self.table(vector, role).argmax(1) for role in self.scales]
        return (self.starts + np.concatenate(columns))[self.row]

    def row_sums(self, vector: Floats) -> Floats:
        return np.add.reduceat(vector, self.starts)[self.row]

    def probabilities(self, log_odds: Floats) -> Floats:
        odds = np.exp(self.centred(log_odds)) * self._measure
        return odds / self.row_sums(odds)

    def log_odds(self, probabilities: Floats) -> Floats:
        return np.log(np.maximum(probabilities / self._measure, 1e-300))

    def distance(self, first: Floats, second: Floats) -> float:
        """The most probability that any row moves."""
        return np.add.reduceat(abs(first - second), self.starts).max() / 2

    def policy(self, log_odds: Floats) -> Policy:
        return ByRole(
            self.choices[role].with_log_odds(self.table(log_odds, role))
            if role in self.scales
            else desired
            for role, desired in enumerate(self.view.desired)
        )


def settle[T](
    equations: Equations,
    reply: Callable[[Floats], Floats],
    solve: Callable[[Floats], T | None],
    start: Floats,
    near: float,
    steps: int,
) -> T | None:
    """Where logit dynamics lead from the probabilities `start`, if they come to rest.

    `reply` gives the log odds of the response to some probabilities. Where those barely move,
    `solve` looks for the equilibrium beside them.
    """
    rate, last, next_try, current = 0.5, np.zeros_like(start), 0, start
    for step in range(steps):
        pull = equations.probabilities(reply(current)) - current
        if step >= next_try and equations.distance(pull, 0 * pull) < near / 2:
            if (found := solve(current)) is not None:
                return found
            next_try = step + 10
        rate = rate / 2 if pull @ last < 0 else min(1.2 * rate, 0.5)
        current, last = current + rate * pull, pull
    return None
