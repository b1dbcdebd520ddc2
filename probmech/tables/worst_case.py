"""The worst that faulty agents can do, on a table of payoffs.

A group's count vectors are extended with a cell for its faulty members of each kind. An extended
vector's value is the least over the actions of one faulty member, so values are found in layers,
with one more faulty member in each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from probmech.protocol import Floats, NotEnumerable
from probmech.tables.counts import Counts, how_many, log_of, log_orders
from probmech.tables.gains import Gain
from probmech.tables.multinomial import Terms, joint_counts
from probmech.tables.payoff_table import Group, PayoffTable

MAX_EXTENDED = 2**23  # vectors of all groups together
FEW_EXTENDED, MAX_KEPT = 2**14, 256  # for so few, this many attacks are kept
IMPOSSIBLE = -1e200  # stands for log 0, and unlike -inf may be multiplied by a count of 0


class Extension(NamedTuple):
    """A group's extended vectors. The table's own come first, and then each layer's."""

    vectors: Counts  # the group's cells, and then the faulty of each kind
    options: list[np.ndarray]  # for each layer, (vector, action): where one faulty member may go


def extended_size(groups: Sequence[Group], faulty: Sequence[bool]) -> int:
    size = math.prod(
        how_many(len(group.seats), group.cells + group.kinds * is_faulty)
        for group, is_faulty in zip(groups, faulty, strict=True)
    )
    if size > MAX_EXTENDED:
        raise NotEnumerable(
            f"There are more than {MAX_EXTENDED:,} ways to count honest and faulty agents."
        )
    return size


def _extend(group: Group, counts: Counts) -> Extension:
    layer = np.pad(counts, ((0, 0), (0, group.kinds)))
    # A random linear hash names each vector, and moving an agent changes it by a constant.
    codes = np.random.default_rng(0).integers(-(2**62), 2**62, (len(layer.T),))
    moves = codes[: group.cells].reshape(group.kinds, -1) - codes[group.cells :, None]
    layers, options, start = [layer], [], 0
    for _ in group.seats:
        keys = layer @ codes
        parents, kinds = layer[:, : group.cells : group.actions].nonzero()
        new_keys, first = np.unique(keys[parents] - moves[kinds, 0], return_index=True)
        parents, kinds, order = parents[first], kinds[first], keys.argsort(kind="stable")
        found = order[keys[order].searchsorted(new_keys[:, None] + moves[kinds])]
        options.append((start + found).astype(np.int32))
        start, layer = start + len(layer), layer[parents]
        layer[np.arange(len(layer)), kinds * group.actions] -= 1
        layer[np.arange(len(layer)), group.cells + kinds] += 1
        layers.append(layer)
    return Extension(np.concatenate(layers), options)


class Adversary:
    """Faulty agents in some groups of one table.

    `policies` has, for each group, the P(action | type) of its honest members, or None if they
    follow an agent that depends on the level.
    """

    def __init__(
        self, table: PayoffTable, faulty: Sequence[bool], policies: Sequence[Floats | None]
    ) -> None:
        self.table, self._policies = table.without_payoffs(), policies
        self.extensions = [
            _extend(group, counts) if is_faulty else Extension(counts, [])
            for group, counts, is_faulty in zip(table.groups, table.counts, faulty, strict=True)
        ]
        self._orders = [log_orders(own.vectors) for own in self.extensions]
        self.at_risk = sum(len(own.options) for own in self.extensions)
        pairs = zip(table.groups, self.extensions, strict=True)
        self.faulty_counts = self._over_groups([e.vectors[:, g.cells :].sum(1) for g, e in pairs])
        self._moving = [k for k, policy in enumerate(policies) if policy is None]
        self.is_small = len(self.faulty_counts) <= FEW_EXTENDED
        self._kept: dict[int | bytes, np.ndarray] = {}

    def _remembered(self, key: int | bytes, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """A design asks for one attack again at each corner of its box."""
        if not self.is_small:
            return compute()
        if (found := self._kept.get(key)) is None:
            if len(self._kept) >= MAX_KEPT:
                self._kept.clear()
            found = self._kept[key] = compute()
        return found

    def _over_groups(self, each: Sequence[np.ndarray]) -> np.ndarray:
        """The sums of one entry of each group's, over all extended vectors."""
        total = np.zeros(1, int)
        for own in each:
            total = np.add.outer(total, own).ravel()
        return total

    def choices(self, values: Floats) -> np.ndarray:
        """For each extended vector, the entry of `values` that the faulty agents bring about."""
        entries: np.ndarray = np.arange(values.size, dtype=np.int32).reshape(values.shape)
        for axis, (vectors, options) in enumerate(self.extensions):
            entries = np.moveaxis(entries, axis, 0)
            done = len(entries)
            entries = np.resize(entries, (len(vectors), *entries.shape[1:]))
            for layer in options:
                offered = entries[layer]
                worst = values.take(offered).argmin(1)[:, None]
                entries[done : done + len(layer)] = np.take_along_axis(offered, worst, 1)[:, 0]
                done += len(layer)
            entries = np.moveaxis(entries, 0, axis)
        return entries.ravel()

    def log_weights(self, state: int) -> Floats:
        """Of each extended vector, but for the factors that depend on the level."""
        each = []
        for number, group in enumerate(self.table.groups):
            vectors, policy = self.extensions[number].vectors, self._policies[number]
            logs = self._orders[number]
            if policy is not None:
                honest = self.table.cell_probabilities(group, policy)[state]
                cells = np.r_[honest, honest.reshape(group.kinds, -1).sum(1)][: vectors.shape[1]]
                logs = logs + vectors @ np.maximum(log_of(cells), IMPOSSIBLE)
            each.append(logs)
        return self._over_groups(each)

    def attacks(self, gain: Gain, planned_for: Gain) -> Iterator[tuple[int, Floats, np.ndarray]]:
        """For each row, its number, and each extended vector's log weight and chosen entry."""
        state, weights = None, np.zeros(0)
        for row, values in enumerate(planned_for.values):
            if state != gain.states[row]:
                state = int(gain.states[row])
                weights = self._remembered(state, partial(self.log_weights, state))
            entries = self._remembered(values.tobytes(), partial(self.choices, values))
            yield row, weights + gain.log_weights[row], entries

    def expected_gain(self, gain: Gain, planned_for: Gain | None = None) -> Terms:
        """The mean of `gain` under the attack that is worst for it, or else for `planned_for`.

        Its cells are those of the groups whose policy depends on the level, and then two more: of
        the faulty agents, and of those who might have been.
        """
        sizes = [len(own.vectors) for own in self.extensions]
        strides = np.cumprod([self.at_risk + 1, *(sizes[k] for k in self._moving[::-1])])
        place = dict(zip(self._moving[::-1], strides, strict=False))
        steps = [np.arange(size) * place.get(k, 0) for k, size in enumerate(sizes)]
        bins = self._over_groups(steps) + self.faulty_counts
        states = len(self.table.world.log_states) if self._moving else 1
        scales = np.full((states, strides[-1]), IMPOSSIBLE / 2)
        sums = np.zeros((2, *scales.shape))
        for row, logs, entries in self.attacks(gain, planned_for or gain):
            errors = gain.errors[row].take(entries)
            kept = (errors > 0) & (logs > IMPOSSIBLE / 2)
            state, at, logs = gain.states[row] % states, bins[kept], logs[kept]
            before = scales[state].copy()
            np.maximum.at(scales[state], at, logs)
            weights = np.exp(logs - scales[state, at])
            sums[:, state] *= np.exp(before - scales[state])
            for total, own in zip(sums, (gain.values[row].take(entries), errors), strict=True):
                total[state] += np.bincount(at, weights * own[kept], len(before))
        state, number = sums[1].nonzero()
        number_moving, faulty = np.divmod(number, self.at_risk + 1)
        counts, _ = joint_counts([self.table.counts[k] for k in self._moving], number_moving)
        counts = np.column_stack([counts, faulty, self.at_risk - faulty])
        values, errors = sums[:, state, number, None]
        return Terms(state, counts, scales[state, number], values, errors)
