"""What a strategic agent's grids do about spikes of utility: put nodes on them, or refuse.

A spike that stays where it is gets nodes. One that moves with a continuous type, or with beliefs,
cannot, since an interpolated action would fall off it. Nor can one in a box.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probmech.engine.execution.sampler import child
from probmech.policies.sampling import Finding, Sampling, TablesFor
from probmech.policies.situation import Beliefs
from probmech.protocol import Floats, ModelError
from probmech.tables.spikes import MAX_SPIKES, Spike, find_spikes, most_for_a_type, outline

# As shares of an interval. Every grid meets a wider peak; the finest ones do, and err unalike.
WIDE, RESOLVED = 1 / 32, 1 / 256
FIRST_TOLERANCE, MAX_NODES = 0.02, 4096  # of an outline, as a share of its height; in all of them
MAX_FRUITLESS = 8  # searches, which by then have covered beliefs from one end to the other
NEAR = 3  # spacings of an even grid
REFUSAL = (
    "For the type {type} the utility has a narrow peak at the action {top}, which the grids of a "
    "strategic agent cannot follow: it moves with the type or with beliefs, or lies in a box. List "
    "the types or the actions in a pb.Finite, or measure actions from the peak, or widen it."
)
TOO_MANY = (
    f"The utility has more than {MAX_SPIKES} narrow peaks, or {MAX_NODES:,} nodes would not trace "
    "them, so a strategic agent cannot weigh them all. List the actions in a pb.Finite."
)


class Missed(NamedTuple):
    """Why a grid cannot give a best response, or a density, if it cannot."""

    by_best_response: str = ""
    by_density: str = ""
    has_spikes: bool = False  # if so, the desired action may be on one, and says nothing of others

    def __or__(self, other: Missed) -> Missed:
        return Missed(
            self.by_best_response or other.by_best_response,
            self.by_density or other.by_density,
            self.has_spikes or other.has_spikes,
        )


class NarrowPeaks:
    """For the `types` of one grid, which are all that there are if they are `listed`.

    What one grid finds serves the role's others too.
    """

    def __init__(self, sampling: Sampling, types: np.ndarray, listed: bool, step: int) -> None:
        self._sampling, self._types, self._listed = sampling, types, listed
        self._terrain, self._seed = sampling.terrains[1], child(sampling.seed, 2)
        self._tolerance = FIRST_TOLERANCE / 3**step

    def _gains(
        self, beliefs: Beliefs, table_for: TablesFor, types: np.ndarray, actions: Floats, calls: int
    ) -> Floats:
        shaped = actions.reshape(-1, *self._terrain.space.shape)
        return self._sampling.estimate(beliefs, table_for, types, shaped, self._seed, calls).gains

    def find(self, name: Hashable, beliefs: Beliefs, table_for: TablesFor) -> list[Spike]:
        """Against the policy with that `name`. Those that the first search found are left out."""
        findings, key = self._sampling.findings, (name, beliefs.key)
        if key not in findings:
            later = [own.spikes for own in findings.values()][1:]
            if beliefs.has_other_params and len(later) >= MAX_FRUITLESS and not any(later):
                return []
            findings[key] = self._search(beliefs, table_for, next(iter(findings.values()), None))
        return findings[key].spikes

    def _search(self, beliefs: Beliefs, table_for: TablesFor, first: Finding | None) -> Finding:
        sampling, terrain, listed = self._sampling, self._terrain, self._listed
        shared = 0.0, sampling.tables(beliefs, table_for), beliefs.params.copy()
        seen = [np.zeros(0)]

        def landmarks(*request: Any) -> list[Floats]:
            found = sampling.landmarks(beliefs)(shared, terrain, self._seed, *request)
            seen.extend(found)
            return [np.setdiff1d(own, first.settled if first else []) for own in found]

        gains = partial(self._gains, beliefs, table_for)
        found = find_spikes(gains, landmarks, terrain, self._types, listed)
        if most_for_a_type(found) > MAX_SPIKES:
            raise ModelError(TOO_MANY)
        if terrain.space.shape:
            return Finding(found, np.zeros(0))
        span, marks = terrain.high[0] - terrain.low[0], np.unique(np.concatenate(seen))
        found = [own._replace(is_fixed=own.is_fixed or listed) for own in found]
        found = [own for own in found if own.width < span * (WIDE if own.is_fixed else RESOLVED)]
        reaches = np.reshape([own.reach for own in found if own.is_fixed], (-1, 2, 1))
        return Finding(found, marks[((reaches[:, 0] <= marks) & (marks <= reaches[:, 1])).any(0)])

    def with_nodes(self, name: Hashable, table_for: TablesFor) -> tuple[list[Spike], Floats]:
        """The spikes under true beliefs, and nodes for those that can have them."""
        beliefs, nodes = self._sampling.true_beliefs, np.zeros(0)
        spikes, gains = (
            self.find(name, beliefs, table_for),
            partial(self._gains, beliefs, table_for),
        )
        for spike in () if self._terrain.space.shape else spikes:
            if spike.is_fixed:
                nodes = np.union1d(nodes, outline(gains, spike, self._tolerance))
            if len(nodes) > MAX_NODES:
                raise ModelError(TOO_MANY)
        return spikes, nodes

    def missed(
        self, spikes: list[Spike], beliefs: Beliefs, table_for: TablesFor, nodes: Floats
    ) -> Missed:
        """A spike is missed if it beats every node, unless the best one is nearly as good."""
        terrain, missed = self._terrain, Missed()
        nodes = nodes.reshape(len(nodes), -1)
        in_a_box = bool(terrain.space.shape)
        spikes = [own for own in spikes if in_a_box or not (nodes == own.top).all(1).any()]
        if not spikes:
            return missed
        near = NEAR * (terrain.high - terrain.low) / len(nodes) ** (1 / nodes.shape[1])
        types, tops, feet = (
            np.array([getattr(own, name) for own in spikes]) for name in ("own_type", "top", "foot")
        )
        types, rows = np.unique(types, axis=0, return_inverse=True)
        actions, calls = np.vstack([tops, feet, nodes]), self._sampling.replicates
        table = self._gains(beliefs, table_for, types, actions, calls)
        for number, spike in enumerate(spikes):
            for gains in table[:, :, rows[number]].swapaxes(0, 1):
                top, foot = gains[:, number], gains[:, len(spikes) + number]
                best = gains[:, 2 * len(spikes) :].mean(0).argmax()
                lead, height = top - gains[:, 2 * len(spikes) + best], abs(top - foot).mean()
                is_far = (abs(nodes[best] - spike.top) > near).any()
                is_missed = _is_plain(lead, height) and (is_far or lead.mean() > height / 2)
                # A node on the spike is not enough for a density, which fills the node's cell.
                is_smeared = in_a_box and lead.mean() > -height / 2
                why = REFUSAL.format(type=_shown(spike.own_type), top=_shown(spike.top))
                if is_missed and _is_plain(top, height):  # it beats the desired action too
                    missed = missed._replace(by_best_response=why)
                if spike.width and (is_missed or is_smeared):
                    missed = missed._replace(by_density=why)
        return missed._replace(has_spikes=True)


def _is_plain(leads: Floats, scale: float) -> bool:
    """Whether a lead shows on average and no replicate belies it."""
    return bool(leads.mean() > 1e-9 * scale and leads.min() >= 0)


def _shown(member: np.ndarray) -> str:
    return np.array2string(np.squeeze(member), precision=8, separator=", ")
