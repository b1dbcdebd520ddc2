"""The agent's part of the likelihood: one log probability for each distinct case.

A *choice* is a place, a type and an action. A *case* is a choice by one subject. A cell whose type
is hidden has a case for each type.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit

from probmech.engine.tracing.program import Cache, Tables
from probmech.engine.tracing.trace_state import Check, Rule
from probmech.game.game import Game
from probmech.game.keywords import changed
from probmech.inference.likelihood import surrogate
from probmech.inference.likelihood.agent_density import AgentDensity, Choice
from probmech.inference.likelihood.collapse import Collapsed, padded, unique_rows
from probmech.inference.likelihood.quadrature import Quadrature
from probmech.inference.likelihood.scoring import POSSIBLE
from probmech.inference.likelihood.surrogate import FINEST, MAX_AXES, MAX_LOGIT, Grid, Surrogate
from probmech.inference.likelihood.walls import brackets
from probmech.inference.likelihood.world_density import Arrays
from probmech.inference.priors import LEVEL, Priors
from probmech.policies.solve import Policies
from probmech.protocol import Floats, ModelError

FIRST_LOGITS = 6.0  # levels are first solved at about every whole logit up to this
FIRST_QUANTILES = (0.02, 0.2, 0.5, 0.8, 0.98)  # and parameters at these of their priors
KEPT_SETTINGS = 512


class Estimate(NamedTuple):
    """Policies from other grids and draws than those that a fit uses."""

    steps: int  # of accuracy, above the fit's
    sample: int


OWN = Estimate(0, 0)


class Cases(NamedTuple):
    subject: np.ndarray
    choice: np.ndarray
    choices: Choice
    of_known: np.ndarray  # the case of each cell whose type is known
    of_hidden: np.ndarray  # over (cell, type)
    grid: Grid | None


class AgentTerms:
    def __init__(
        self,
        game: Game,
        agent: Callable[..., Any],
        density: AgentDensity,
        priors: Priors,
        rounds: Collapsed,
        values: Choice,
    ) -> None:
        """`values` holds the index of each seat, and the type and the action of each code."""
        self._game, self._model, self._density, self._priors = game, agent, density, priors
        self._rounds, self._cache = rounds, Cache()
        self.cases = _cases(rounds, values)
        self.strategic = bool(density.program.tables)
        self._policies = lru_cache(KEPT_SETTINGS)(self._policies_at)
        self._finer = 0  # steps of accuracy beyond the policies' own choice
        self.notes: dict[str, None] = {}
        self._read = [name for name in priors.params if self.strategic or name in density.reads]
        self.axes = [int(place) for name in self._read for place in priors.places[name]]
        self._surrogate: Surrogate | None = None
        if not (density.quick or (density.differentiable and self._read)):
            self._quadrature = Quadrature(density, self.cases.choices)
            self._surrogate = self._first_surrogate()
            self.cases = self.cases._replace(grid=self._surrogate.grid)

    @property
    def interpolated(self) -> bool:
        return self._surrogate is not None

    @property
    def solves(self) -> int:
        return self._surrogate.solves if self._surrogate else 0

    def _first_surrogate(self) -> Surrogate:
        priors = self._priors
        if len(self.axes) > MAX_AXES:
            raise ModelError(
                f"This agent is solved or integrated anew at each setting, so at most {MAX_AXES} "
                f"numbers that it reads can be fitted besides gamma; {self._read} hold "
                f"{len(self.axes)}. Set some in the game's params, and remove their priors."
            )
        if LEVEL in priors.fixed and not priors.varies:
            limits, logits = (0.0, 0.0), logit([priors.fixed[LEVEL]]).clip(-1e3, 1e3)
        else:
            ends = logit((0, 1) if priors.varies else priors.ends(LEVEL)).clip(
                -MAX_LOGIT, MAX_LOGIT
            )
            low = max(ends[0], min(-FIRST_LOGITS, ends[1] - FIRST_LOGITS))
            high = min(ends[1], max(FIRST_LOGITS, ends[0] + FIRST_LOGITS))
            limits, logits = (
                (ends[0], ends[1]),
                np.linspace(low, high, max(round(high - low), 4) + 1),
            )
        draws = priors.sample(500, np.random.SeedSequence(0))[:, self.axes]
        return Surrogate(
            self._solve, [logits, *np.quantile(draws, FIRST_QUANTILES, axis=0).T], limits
        )

    def _policies_at(
        self, setting: tuple[float, ...], finer: int, sample: int
    ) -> tuple[Policies | None, Arrays]:
        free = np.zeros((1, self._priors.size))
        free[0, self.axes] = setting
        values = self._priors.values_at(free) if setting else {}
        params = changed(self._game.params, {name: values[name][0] for name in self._read})
        solver = Policies(self._game, self._model, params, self._cache) if self.strategic else None
        if solver and (finer or sample):
            solver = solver.moved(finer, sample)
        return solver, params.copy()

    def tables(self, setting: tuple[float, ...], level: float, estimate: Estimate = OWN) -> Tables:
        """A strategic agent's policies, where the axes of its parameters are at `setting`."""
        policies = self._policies(setting, self._finer + estimate.steps, estimate.sample)[0]
        if policies is None:
            return {}
        tables = policies.tables(level)
        self.notes |= dict.fromkeys(policies.notes if not setting and estimate == OWN else ())
        return tables

    def _solve(
        self, setting: tuple[float, ...], logits: Sequence[float], estimate: Estimate = OWN
    ) -> Floats:
        params = self._policies(setting, self._finer, 0)[1]
        try:
            solved = ((x, self.tables(setting, x, estimate)) for x in expit(logits))
            return np.array([self._quadrature(x, tables, params) for x, tables in solved])
        except ModelError as error:
            if not setting:
                raise
            allowed = {name: np.round(params[name], 6).tolist() for name in self._read}
            raise ModelError(f"{error}\nThe priors allow {allowed}. Narrow them.") from None

    def __call__(
        self, levels: Array, free: Array, params: Arrays, cases: Cases
    ) -> tuple[Array, dict[Rule, Check]]:
        """Each case's log probability and the checks, at each subject's level."""
        own = levels[cases.subject] if len(levels) > 1 else levels
        if cases.grid is None:
            choices = jax.tree.map(lambda part: part[cases.choice], cases.choices)
            level, axis = (own, 0) if len(levels) > 1 else (own[0], None)
            return jax.vmap(self._density, (axis, None, None, 0))(level, {}, params, choices)
        logits = jax.scipy.special.logit(jnp.clip(levels, 1e-300, 1 - 1e-16))
        point = [
            logits[cases.subject] if len(levels) > 1 else logits,
            *(free[a] for a in self.axes),
        ]
        return surrogate.interpolate(cases.grid, point, cases.choice), {}

    def refine(self, levels: Floats, free: Floats, final: bool) -> bool:
        """Interpolate more finely where these draws lie, and say whether that was needed."""
        if self._surrogate is None:
            return False
        draws = self._on_axes(levels, free)
        before, sd = self.solves, np.maximum(draws[0].std(0), 1e-6)
        inside, outside = self._walls()
        reach = np.array([draws[0].min(0) - inside[0], inside[1] - draws[0].max(0)])
        with np.errstate(invalid="ignore"):  # where there is no wall
            near = reach < sd * (1 if final else 3)
            while (
                wide := near & (abs(inside - outside) > FINEST * sd * (1 if final else 0.25))
            ).any():
                self._surrogate.add_levels((inside + outside)[wide] / 2)
                inside, outside = self._walls()
        cases = self.cases.subject, self.cases.choice
        self._surrogate.refine(draws, cases, self._discrepancy, final)
        if final and self.solves > before:  # reach further too, lest the next draws need more again
            self.refine(levels, free, final=False)
        self.cases = self.cases._replace(grid=self._surrogate.grid)
        return self.solves > before

    def _on_axes(self, levels: Floats, free: Floats) -> list[Floats]:
        return [logit(levels).clip(-MAX_LOGIT, MAX_LOGIT), *(free[:, [a]] for a in self.axes)]

    def _estimated_policies(self, free: Floats) -> Policies | None:
        """Those at the first of these draws, unless they are exact."""
        policies = self._policies(tuple(free[0, self.axes]), self._finer, 0)[0]
        return policies if policies and policies.estimated else None

    def cases_under(self, estimate: Estimate, levels: Floats, free: Floats) -> Cases | None:
        """The cases around these draws, under other policies. None if these are exact."""
        if not (self._surrogate and self._estimated_policies(free)):
            return None
        solve, draws = partial(self._solve, estimate=estimate), self._on_axes(levels, free)
        return self.cases._replace(grid=self._surrogate.solved_by(solve, draws))

    def refine_policies(self, levels: Floats, free: Floats) -> bool:
        """Start again with policies that are one step finer, if those can be afforded."""
        policies = self._estimated_policies(free)
        # With fitted parameters, every setting would cost what a whole solve may.
        # A fresh copy is asked, since the levels that were explored need not be solved again.
        if self.axes or not (policies and policies.moved(0).can_be_refined):
            return False
        self._finer += 1
        self.notes.clear()
        self._surrogate = self._first_surrogate()
        self.refine(levels, free, final=False)
        return True

    @property
    def walls(self) -> Floats | None:
        """The least and the greatest logit that each subject's level can have, if any is known."""
        inside = self._walls()[0] if self._surrogate else np.inf
        return inside if np.isfinite(inside).any() else None  # type: ignore[return-value]

    def _walls(self) -> tuple[Floats, Floats]:
        assert self._surrogate is not None
        knots, known, cases = self._surrogate.knots[0], self._rounds.known, self.cases
        possible = np.ones((cases.subject.max() + 1, len(knots)), bool)
        if known and not self.axes:  # a wall that moved with a parameter would have no one place
            own = cases.of_known[known.action >= 0]
            allowed = self._surrogate.possible().T[cases.choice[own]]
            np.logical_and.at(possible, cases.subject[own], allowed)
        return brackets(knots, possible.T)

    def _discrepancy(self, first: Floats, second: Floats) -> Floats:
        rounds, cases = self._rounds, self.cases
        first, second = np.maximum(first, POSSIBLE), np.maximum(second, POSSIBLE)
        errors = [
            (first - second)[cases.of_known] * (rounds.known.action >= 0 if rounds.known else 0)
        ]
        if rounds.hidden:  # a type matters as far as it could explain the action
            both = np.stack([first, second])[:, cases.of_hidden]
            odds = np.exp(both - both.max((0, 2), keepdims=True))
            errors.append(abs(odds[0] - odds[1]).sum(1))
        error = np.concatenate(errors)
        subject = np.concatenate([cells.subject for cells in rounds[:2] if cells])
        weights = rounds.pairs.times * rounds.repeats[rounds.pairs.pattern]
        times = np.bincount(rounds.pairs.cell, weights, len(error))
        # Errors that happen to cancel at a knot need not do so beside it.
        together, apart = (np.bincount(subject, times * x) for x in (error, error**2))
        return np.maximum(abs(together), np.sqrt(apart))


def _cases(rounds: Collapsed, values: Choice) -> Cases:
    keys, count = [np.zeros((0, 4), int)], len(values.type)
    if known := rounds.known:
        # A cell without an action needs some case, whose term is then ignored.
        acted = np.where(known.action >= 0, np.arange(len(known.action)), known.action.argmax())
        own = known.subject, values.place[known.seat], known.type, np.maximum(known.action, 0)
        keys.append(np.stack(own, axis=1)[acted])
    if hidden := rounds.hidden:
        own = hidden.subject, values.place[hidden.seat], hidden.type, hidden.action
        keys.append(np.stack(own, axis=1).repeat(count, axis=0))
        keys[-1][:, 2] = np.tile(np.arange(count), len(hidden.seat))
    cases, which = unique_rows(np.concatenate(keys))
    choices, choice = unique_rows(cases[:, 1:])
    index, own_type, action = padded(choices).T
    of_known, of_hidden = np.split(which, [len(known.seat) if known else 0])
    return Cases(
        padded(cases[:, 0]).copy(),
        padded(choice),
        Choice(index.copy(), values.type[own_type], values.action[action]),
        of_known,
        of_hidden.reshape(-1, count),
        None,
    )
