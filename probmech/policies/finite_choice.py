"""Policies on a finite set of actions: probabilities over (row, action)."""

import numpy as np

from probmech.game.reasoning import Utilities
from probmech.protocol import Floats


class FiniteChoice:
    """`desired` is the strategy as such a table.

    Where types are interpolated between the rows, the strategy may switch between two of them. Such
    a choice is `flagged`: its tables have one more column, for whatever the strategy plays.
    """

    def __init__(self, actions: np.ndarray, desired: Floats, flagged: bool) -> None:
        self.actions, self.flagged = actions, flagged
        self.measure = np.ones(len(actions))
        self.uniform = self.listed(np.full(desired.shape, 1 / len(actions)))
        self.desired = desired
        if flagged:
            self.desired = np.hstack([np.zeros(desired.shape), np.ones((len(desired), 1))])

    def listed(self, probabilities: Floats) -> Floats:
        """The policy with these probabilities for the actions."""
        return np.pad(probabilities, [(0, 0), (0, 1)]) if self.flagged else probabilities

    def with_log_odds(self, logs: Floats) -> Floats:
        odds = np.exp(logs - logs.max(1, keepdims=True))
        return self.listed(odds / odds.sum(1, keepdims=True))

    def logit(self, utilities: Utilities, temperature: float) -> Floats:
        gains = utilities.mean[:, : len(self.actions)]
        return self.with_log_odds(log_odds(gains, temperature))

    def best_response(self, utilities: Utilities) -> Floats:
        loyal = utilities.tied * self.desired
        odds = np.where(loyal.any(1, keepdims=True), loyal, utilities.tied)
        return odds / odds.sum(1, keepdims=True)


def log_odds(gains: Floats, temperature: float) -> Floats:
    """Against the best in each row. They stay finite at any positive temperature."""
    behind = gains.max(1, keepdims=True) - gains
    return -np.minimum(behind, 1e15 * temperature) / temperature
