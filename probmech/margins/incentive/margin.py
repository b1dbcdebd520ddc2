"""The incentive margin: how much the desired action beats each deviation by."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from probmech.core import validation
from probmech.engine.execution.sampler import Plan, child
from probmech.game import bounds
from probmech.game.keywords import Params
from probmech.game.spaces import Finite, Interval, describe
from probmech.margins.compiled import CompiledMargin, Listing
from probmech.margins.incentive import focal as focal_agents
from probmech.margins.incentive.part import MAX_LISTED_PAIRS, Incentives
from probmech.margins.search.landscape import Landscape
from probmech.margins.search.proposals import Proposals
from probmech.margins.search.search import Search
from probmech.play import steps, symmetry
from probmech.play.constraint_filter import repeats_desired
from probmech.protocol import Constraints, Floats, Mask, ModelError

MAX_CONSTRAINTS = 10**6
MAX_UNSEARCHED = 256  # pairs, even where a search is asked for
MANY_AGENTS = 8  # to check one by one


def check_epsilon(epsilon: Any, on_grid: bool) -> float:
    epsilon = validation.number("epsilon", epsilon, error=ModelError)
    if on_grid and epsilon <= 0:
        raise ModelError(
            "On a continuous action space epsilon must be positive. The slightest noise moves a "
            "best response a little, so at epsilon = 0 the answer would measure only the spacing "
            "of the grid. Pass epsilon=, the gain from deviating that you tolerate."
        )
    return epsilon


class IncentiveMargin(CompiledMargin):
    """See `incentive_margin`."""

    _effort: float | None = None  # set if a search was asked for
    _proposals: Proposals | None = None  # set after a search, whose finds `part` then lists

    def __init__(self, part: Incentives, epsilon: Any, also_read: Iterable[Any] = ()) -> None:
        super().__init__([part], part.game.params)
        self.part, self._declared, self._epsilon = part, part, epsilon
        self.offset_at(self.params)
        self.weighted = bool(part.conditioning and part.conditioning.weighted)
        if (count := math.prod(part.shape())) > MAX_CONSTRAINTS:
            raise ModelError(
                f"There are {count:,} (agent, type, deviation) triples; the limit is "
                f"{MAX_CONSTRAINTS:,}. Check fewer with symmetric=True in the game, or with "
                "focal=, types= or deviations=."
            )
        self._check(also=[epsilon, *also_read])

    @property
    def epsilon(self) -> float:
        return self.offset_at(self.params)

    def with_epsilon(self, epsilon: float) -> Self:
        """The same margin at another tolerance, sharing its compilation."""
        other = copy.copy(self)
        other._epsilon = epsilon
        other.offset_at(other.params)
        return other

    def with_params(self, **changes: Any) -> Self:
        if "epsilon" in changes and "epsilon" not in self.params:
            return self.with_epsilon(changes.pop("epsilon")).with_params(**changes)
        return super().with_params(**changes)

    def _validate(self, params: Params) -> None:
        if self.part.by_symmetry:
            finding = symmetry.examine(self.part.game, params, self.part.cache)
            if not finding.confirmed:
                raise symmetry.not_symmetric(finding.refutation or "not at these parameters")

    @property
    def searches(self) -> bool:  # type: ignore[override]
        part = self.part
        is_asked = self._effort is not None and part.pairs > MAX_UNSEARCHED
        is_needed = part.is_continuous or part.pairs > MAX_LISTED_PAIRS
        return bool(part.open_spaces(self.params)) and (is_asked or is_needed)

    def with_search(self, effort: float) -> Self:
        """The same margin, searched with this effort unless it has only a few constraints."""
        return self._twin(_effort=effort)

    def _search(self, seed: np.random.SeedSequence) -> Search:
        self.vetted.refuse_changes()
        landscape = Landscape(self._declared, self.params, self.tables, child(seed, 0))
        return Search(landscape, child(seed, 1), self._effort or 1.0)

    def searched(self, levels: Floats, width: float, seed: np.random.SeedSequence) -> Self:
        if not (self.searches or self._proposals):
            return self
        search = self._search(seed)
        proposals = Proposals.of(search.run(levels, self.epsilon, width), search.landscape)
        other = copy.copy(self)
        other.part = replace(
            self._declared,
            types=proposals.types if self.part.conditioning else None,
            actions=None if self.part.rules else proposals.actions,
        )
        other.parts, other._proposals = (other.part,), proposals
        other.search_draws += search.landscape.draws
        return other.with_policies(self.policies)

    def overlooked(self, level: float, width: float, seed: np.random.SeedSequence) -> float:
        if not self._proposals:
            return 0.0
        return self._search(seed).improvement(level, self._proposals.pairs, width)

    def cases(self) -> Sequence[np.ndarray]:
        self._require_sampling()
        return list(np.transpose(np.unravel_index(self.listing.columns, self.part.shape())))

    def _settings(self) -> dict[str, str]:
        return super()._settings() | ({"epsilon": f"{self.epsilon:g}"} if self.epsilon else {})

    def offset_at(self, params: Params) -> float:
        part = self._declared
        every_action = part.actions is None and part.rules is None
        on_grid = every_action and isinstance(part.game.actions, Interval)
        return check_epsilon(bounds.evaluate(self._epsilon, params), on_grid)

    def _list(self) -> Listing:
        part, (inputs,) = self.part, self._sampling_inputs
        self._validate(self.params)
        exists = (inputs["ceiling"] > 0)[..., None] & ~self._repeats(inputs, self.epsilon)
        if self._proposals:
            exists = exists & self._proposals.chosen
        columns = np.flatnonzero(np.broadcast_to(exists, part.shape()))
        game = steps.settled(part.game, self.params)
        types = _labels(game.types, inputs["types"]) if part.conditioning else ["any"]
        deviations = list(part.rules or _labels(game.actions, inputs["actions"]))
        names = [
            (focal_agents.agent_label(game, part.focal[agent]), types[row], deviations[column])
            for agent, row, column in np.transpose(np.unravel_index(columns, part.shape())).tolist()
        ]
        reach = float(inputs["bounds"][1] - inputs["bounds"][0])
        low, high = self.epsilon - reach, self.epsilon + reach
        if self.weighted:  # a weight may be 0
            low, high = min(low, 0), max(high, 0)
        form = "{}, type {} -> {}" if game.roles else "agent {}, type {} -> {}"
        constraints = Constraints(
            labels=tuple(itertools.starmap(form.format, names)),
            low=np.full(len(names), low),
            high=np.full(len(names), high),
            parts={
                field: tuple(name[position] for name in names)
                for position, field in enumerate(("agent", "type", "deviation"))
            },
        )
        return Listing(constraints, columns)

    def _absent(self, every: Sequence[Params]) -> Mask | None:
        if min(map(self.offset_at, every)) >= 0:
            return None  # the desired action then passes as a deviation
        repeats = [self._repeats(self.inputs_at(params, exact=True)[0], -1) for params in every]
        return np.array([np.broadcast_to(own, self.part.shape()).ravel() for own in repeats])

    def _repeats(self, inputs: Any, epsilon: float) -> Mask:
        part = self.part
        if epsilon < 0 and part.is_mixed:  # the desired action would fail as its own deviation
            return part.repeats_by_probability(inputs)
        types = part.game.types
        if not (
            part.conditioning or (isinstance(types, Finite) and types.size <= MAX_LISTED_PAIRS)
        ):
            return np.array(False)
        inputs = {name: inputs[name] for name in inputs.keys() - {"bounds", "ceiling"}}
        if not part.conditioning:
            inputs["types"] = np.asarray(part.game.types.values)  # type: ignore[union-attr]
        found = repeats_desired(part.game, part.choices, part.rule_steps, inputs, part.cache)
        return found if part.conditioning else np.all(found, axis=1)[:, None]

    def _remarks(self) -> Iterable[str]:
        part, (_, types, deviations) = self.part, self.part.shape()
        if self.epsilon > 0:
            yield f"A gain of up to epsilon = {self.epsilon:g} from deviating is tolerated."
        elif self.epsilon < 0:
            yield f"The desired action must beat every other by {-self.epsilon:g}."
        yield from self._who_is_checked()
        yield "A deviation is one agent's. The others move without seeing it."
        yield from self._on_symmetry(slow=len(part.focal) >= MANY_AGENTS)
        if not part.conditioning:
            yield "Gains are averaged over the focal agent's type."
            if not part.rules:
                yield (
                    "Each deviation takes one fixed action whatever the type. One that depends on "
                    "the type could break sooner: pass it in deviations=, or drop ex_ante."
                )
        is_partial = (
            self.searches or part.types is not None or part.actions is not None or part.rules
        )
        if self._proposals:
            yield (
                f"A search proposed {self._proposals.chosen.sum()} (type, deviation) pairs, which "
                "were then tested afresh. The upper end is rigorous. The lower end covers only the "
                "deviations examined; others could break sooner."
            )
        elif is_partial:
            covered = f"{types} type(s) and " if part.conditioning else ""
            yield (
                f"The lower end covers the {covered}{deviations} deviation(s) examined; others "
                "could break sooner."
            )
        if part.conditioning and part.conditioning.way == "replace":
            yield "Types are taken to be independent, as given=pb.independent declares."

    def _who_is_checked(self) -> Iterable[str]:
        part, role = self.part, self.part.game.role
        if part.by_symmetry:
            member = "agent" if role is None else f"member of {role!r}"
            yield f"One {member} stands for all; renumbering them changed nothing in trial rounds."
        elif len(part.focal) < part.count:
            among = "" if role is None else f" of the role {role!r}"
            yield f"Only agent(s) {', '.join(map(str, part.focal))}{among} are checked."
        else:
            yield "Every agent is checked." if role is None else f"Every {role!r} is checked."

    def narrower_plan(self, wanted: Mask, current: Plan) -> Plan:
        """Keep only the agents, types and actions that some wanted constraint involves."""
        part, (inputs,) = self.part, self._sampling_inputs
        where = np.unravel_index(self.listing.columns, part.shape())
        # Rounding the sizes up leaves few shapes to compile.
        kept = [
            np.resize(used, min(1 << (len(used) - 1).bit_length(), size))
            for used, size in zip((np.unique(a[wanted]) for a in where), part.shape(), strict=True)
        ]
        if part.rules:
            kept[2] = np.arange(part.shape()[2])
        if not 0 < 3 * math.prod(map(len, kept)) <= current.kernel.outputs:
            return current
        few = inputs | {
            "focal": inputs["focal"][kept[0]],
            "types": inputs["types"][kept[1]],
            "ceiling": inputs["ceiling"][np.ix_(kept[0], kept[1])],
        }
        if not part.rules:
            few["actions"] = inputs["actions"][kept[2]]
        rows = np.full(part.shape(), -1)
        rows[np.ix_(*kept)] = np.arange(math.prod(map(len, kept))).reshape([*map(len, kept)])
        return Plan(self._kernel([few]), [few], rows[where])


def _labels(space: Any, values: np.ndarray) -> list[str]:
    labels = [space.label(value) if space else describe(value) for value in values]
    if len(set(labels)) < len(np.unique(values, axis=0)):
        return [str(value.tolist()) for value in values]  # six digits do not tell them apart
    return labels
