"""One agent's expected utilities against the others' policies, from her table of payoffs."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from probmech.protocol import Floats
from probmech.tables.counts import log_orders
from probmech.tables.payoff_table import Group, PayoffTable

IMPOSSIBLE = -1e4  # as the logarithm of 0. Its exponential is 0, and 0 times it is not NaN.

PolicyOf = Callable[[Group], Floats]  # P(action | type) of a group's members


class ExpectedPayoffs:
    """Tables over (type, action), for the agent who has `seat` in `role`.

    Gains are measured from each type's `reference` action before they are weighted. So a lead of
    1e-40, such as a juror's among a thousand, keeps its digits beside a payoff of 1.
    """

    def __init__(
        self, table: PayoffTable, role: int, seat: int, reference: np.ndarray, rounding: float
    ) -> None:
        self._table = table.without_payoffs()
        self._types = table.world.types[role][..., seat]
        self.shape = len(reference), table.values.shape[2]
        self.opponents = sum(len(group.seats) for group in table.groups)
        logs = table.world.log_states[:, None] + table.world.log_kinds[role]
        largest = np.full(len(reference), -np.inf)
        np.maximum.at(largest, self._types, logs)
        self.possible = largest > -np.inf
        weights = np.exp(logs - np.where(self.possible, largest, 0)[self._types])
        totals = np.bincount(self._types.ravel(), weights.ravel(), len(reference))
        self._weights = weights / np.where(self.possible, totals, 1)[self._types]
        self._by_type = _matrix(
            self._weights, self._types, np.arange(logs.size), (len(reference), logs.size)
        )

        chosen = (*np.indices(logs.shape), reference[self._types])
        self._base = table.values[chosen][:, :, None]
        self._gains = table.values - self._base
        errors = table.errors + table.errors[chosen][:, :, None]
        self._errors = np.where(self._gains == 0, 0, errors + rounding * abs(self._gains))
        self.size = 2 * self._gains.size

    def gains(self, policy_of: PolicyOf) -> Floats:
        return self._mean(self._gains, self._profile_weights(policy_of))

    def everything(self, policy_of: PolicyOf) -> tuple[Floats, Floats, Floats]:
        """The gains, their rounding errors, and the utility of the reference action."""
        weights = self._profile_weights(policy_of)
        gains, errors, base = self._gains, self._errors, self._base
        return self._mean(gains, weights), self._mean(errors, weights), self._mean(base, weights)

    def derivatives(self, policy_of: PolicyOf) -> Iterator[tuple[Group, Floats]]:
        """For each group, those of the gains with respect to its policy, both flattened."""
        weights, (types, actions) = self._profile_weights(policy_of), self.shape
        for number, group in enumerate(self._table.groups):
            others = weights[:number] + weights[number + 1 :]
            by_vector = _contract(np.moveaxis(self._gains, 3 + number, 3), others)
            counts = self._table.counts[number]
            if len(group.seats) == 1:
                by_cell = by_vector[..., counts.argmax(0)]
            else:
                cells = self._table.cell_probabilities(group, policy_of(group))[:, None, None]
                scores = (by_vector * weights[number][:, None, None]) @ self._counts[number]
                by_cell = scores / np.where(cells > 0, cells, 1)
            by_kind = by_cell.reshape(-1, actions, group.kinds, group.actions).swapaxes(1, 2)
            pairs = self._pairs(number, len(policy_of(group)))
            found = pairs @ by_kind.reshape(-1, actions * group.actions)
            found = found.reshape(types, -1, actions, group.actions).swapaxes(1, 2)
            yield group, found.reshape(types * actions, -1)

    def _mean(self, values: Floats, weights: list[Floats]) -> Floats:
        return self._by_type @ _contract(values, weights).reshape(-1, values.shape[2])

    @cached_property
    def _counts(self) -> list[Floats]:
        return [own.astype(float) for own in self._table.counts]

    @cached_property
    def _orders(self) -> list[np.ndarray]:
        """For a lone agent, her cell in each count vector; else log multinomial coefficients."""
        pairs = zip(self._table.groups, self._table.counts, strict=True)
        return [own.argmax(1) if len(group.seats) == 1 else log_orders(own) for group, own in pairs]

    def _profile_weights(self, policy_of: PolicyOf) -> list[Floats]:
        """For each group, the probability of each count vector, over (state, vector)."""
        found = []
        for number, (group, orders) in enumerate(
            zip(self._table.groups, self._orders, strict=True)
        ):
            cells = self._table.cell_probabilities(group, policy_of(group))
            if len(group.seats) == 1:
                found.append(cells[:, orders])
            else:
                logs = np.log(cells, out=np.full(cells.shape, IMPOSSIBLE), where=cells > 0)
                found.append(np.exp(logs @ self._counts[number].T + orders))
        return found

    @cached_property
    def _known_pairs(self) -> dict[int, csr_array | Floats]:
        return {}

    def _pairs(self, number: int, their_types: int) -> csr_array | Floats:
        """The weight of each (state, own kind, their kind) in each (own type, their type)."""
        if number not in self._known_pairs:
            group = self._table.groups[number]
            weights, types = self._table.kind_weights(group)
            kinds = np.arange(weights.shape[1]) * (group.kinds > 1)
            own = np.arange(self._types.size).reshape(*self._types.shape, 1)
            self._known_pairs[number] = _matrix(
                self._weights[..., None] * weights[:, None],
                self._types[..., None] * their_types + types[:, None],
                own * group.kinds + kinds,
                (self.shape[0] * their_types, own.size * group.kinds),
            )
        return self._known_pairs[number]


def _matrix(
    values: Floats, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> csr_array | Floats:
    """Entries in one place add up. A small matrix is quicker dense."""
    found = csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape=shape)
    return found.toarray() if shape[0] * shape[1] <= 2**12 else found


def _contract(values: Floats, weights: list[Floats]) -> Floats:
    """Average out the last axes of `values`, with weights that depend on its first."""
    for own in reversed(weights):
        flat = values.reshape(len(own), -1, own.shape[1]) @ own[:, :, None]
        values = flat.reshape(values.shape[:-1])
    return values
