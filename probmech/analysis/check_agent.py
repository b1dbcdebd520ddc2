"""Check an agent model on its own, before any margin rests on it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import xarray as xr
from jax.typing import ArrayLike

from probmech.analysis.action_probs import sample_actions
from probmech.core import validation
from probmech.core.numerics import ROUNDING
from probmech.core.provenance import stamp
from probmech.game.game import Game
from probmech.game.spaces import Interval, Rankings, Space, describe
from probmech.play import steps
from probmech.protocol import Floats, ModelError

LEVELS = np.sort([*np.arange(21) / 20, 1e-6, 1 - 1e-6])  # formulas tend to break next to the ends
MAX_LISTED = 24  # types or actions in the table of choices; more are grouped


class Sample(NamedTuple):
    """Every agent of every draw at one level, along the leading axis."""

    types: Any
    desired: Any
    actions: Any


def check_agent(
    agent: steps.Agent,
    game: Game,
    gamma: ArrayLike | None = None,
    *,
    role: str | None = None,
    draws: int = 2000,
    seed: int = 0,
) -> xr.Dataset:
    """Check that an agent is rational at level 0, stays in the action space, and stays finite.

    The checks are on simulated play, so a fault that is rarer than one in `draws` may be missed.

    Parameters
    ----------
    agent
        An agent, a `PolicyAgent` or a `Population`.
    game
        The game that it plays.
    gamma
        The levels to try, besides 0. By default, steps of 0.05 and a level next to each end.
    role
        The role whose play is checked, in a game with several.
    draws
        How many times to draw the world.

    Returns
    -------
    xarray.Dataset
        The verdicts `rational_at_zero`, `in_space`, `finite` and, for all three, `passed`. Over
        `gamma`, the shares of actions that are not the desired one (`departs`), `outside` the
        space or `nonfinite`; the mean `distance` from the desired action, as a share of the
        space's range or of a row's entries; and any `error` raised. `choice` is the frequency of
        each action given each type, over (gamma, type, action).

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3))
    >>> check = pb.check_agent(lambda value, gamma: value + gamma, game)
    >>> bool(check.rational_at_zero), bool(check.in_space)
    (True, False)
    """
    if isinstance(agent, Game):
        raise ModelError("check_agent takes the agent first: pb.check_agent(agent, game).")
    steps.require_game(game, agent)
    game = steps.chosen_role(game, role)
    levels = LEVELS if gamma is None else np.union1d(validation.levels(gamma), 0.0)
    draws = validation.count("draws", draws)
    found = _try_levels(game, agent, levels, draws, seed)
    samples = {level: sample for level, sample in found.items() if isinstance(sample, Sample)}
    if not samples:
        raise found[0]  # type: ignore[misc]
    game = steps.settled(game, game.params)
    result = _tabulate(game, samples).reindex(gamma=levels)
    errors = [str(found[level]) if level not in samples else "" for level in levels]
    verdicts = {
        "rational_at_zero": 0 in samples and _is_rational(game, samples[0]),
        "in_space": not (result.outside > 0).any(),
        "finite": bool((result.nonfinite == 0).all()),
    }
    result = result.assign(
        verdicts | {"passed": all(verdicts.values()), "error": ("gamma", errors)}
    )
    name = steps.agent_name(steps.agent_of(game, agent))
    space = None if game.actions is None else repr(game.actions)
    return stamp(result, "behaviour", seed=seed, options={"draws": draws}, agent=name, space=space)


def _try_levels(
    game: Game, agent: steps.Agent, levels: Floats, draws: int, seed: int
) -> dict[float, Sample | ModelError]:
    """A sample for each level, or the error that it raises. Halving finds those in few calls."""
    try:
        stacked = sample_actions(game, agent, levels, draws=draws, seed=seed)
    except ModelError as error:
        if len(levels) == 1:
            return {levels[0]: error}
        first, second = (
            _try_levels(game, agent, h, draws, seed) for h in np.array_split(levels, 2)
        )
        return first | second

    def at(k: int) -> Sample:
        return Sample(*jax.tree.map(lambda leaf: leaf[k].reshape(-1, *leaf.shape[3:]), stacked))

    return {level: at(k) for k, level in enumerate(levels)}


def _rows(values: Any) -> Floats:
    """One row of numbers for each agent, whatever the shape or pytree of a value."""
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) * 1.0 for leaf in jax.tree.leaves(values)])


def _departs(sample: Sample) -> np.ndarray:
    actions, desired = _rows(sample.actions), _rows(sample.desired)
    if actions.shape != desired.shape:
        raise ModelError(
            f"Each action holds {actions.shape[1]} number(s), but the desired one holds "
            f"{desired.shape[1]}. An agent takes one type and returns one action."
        )
    return ~(abs(actions - desired) <= ROUNDING * abs(desired).max()).all(1)


def _distance(sample: Sample, span: float) -> float:
    """The mean gap from the desired action, over `span`; between rows, the share that differ."""
    gaps = abs(_rows(sample.actions) - _rows(sample.desired))
    return (gaps / span if gaps.shape[1] == 1 else gaps > ROUNDING).mean()


def _tabulate(game: Game, samples: dict[float, Sample]) -> xr.Dataset:
    departs = [_departs(sample).mean() for sample in samples.values()]
    types, desired, actions = jax.tree.map(lambda *rows: np.concatenate(rows), *samples.values())
    finite = np.isfinite(_rows(actions)).all(1)
    inside = np.ones_like(finite)
    if game.actions is not None:
        if np.shape(actions)[1:] != game.actions.shape:
            raise ModelError(f"Actions of shape {np.shape(actions)[1:]} are not in {game.actions}.")
        inside = _of_each(game.actions, "contains", actions)
    listed = game.actions is not None and not game.actions.shape
    span = np.ptp(game.actions.values * 1.0 if listed else _rows(desired)) or 1.0  # type: ignore[union-attr]
    (row, type_names), (column, names) = _groups(game.types, types), _groups(game.actions, actions)
    counts = np.zeros((len(samples), len(type_names), len(names)))
    level = np.repeat(np.arange(len(samples)), finite.size // len(samples))
    np.add.at(counts, (level, row, column), finite & inside)
    seen = np.bincount(row, minlength=len(type_names))[:, None] / len(samples)
    return xr.Dataset(
        {
            "departs": ("gamma", departs),
            "distance": ("gamma", [_distance(sample, span) for sample in samples.values()]),
            "outside": ("gamma", (finite & ~inside).reshape(len(samples), -1).mean(1)),
            "nonfinite": ("gamma", (~finite).reshape(len(samples), -1).mean(1)),
            "choice": (("gamma", "type", "action"), counts / np.where(seen, seen, np.nan)),
        },
        {"gamma": list(samples), "type": list(type_names), "action": list(names)},
    )


def _of_each(space: Space, method: str, values: Any) -> np.ndarray:
    """A method of a space for many values. Equal intervals share a compilation."""
    if isinstance(space, Interval) and not space.shape:
        space = _one_interval(space.low, space.high, space.grid)
    return np.asarray(_mapped(getattr(space, method), values))


_one_interval = lru_cache(Interval)
_mapped = jax.jit(lambda method, values: jax.vmap(method)(values), static_argnums=0)


def _groups(space: Space | None, values: Any) -> tuple[np.ndarray, Sequence[str]]:
    """Sort values into a few named groups: by the space if it is small, else by first number."""
    if isinstance(space, Interval):
        each_side = max(int(MAX_LISTED ** (1 / np.prod(space.shape))), 2)
        space = Interval(space.low, space.high, min(space.grid, each_side))
    if space is not None and space.size <= MAX_LISTED:
        index = _of_each(space, "index", values * 1)
        return index.clip(0, space.size - 1).astype(int), list(map(space.label, space.values))
    rows = _rows(values)
    first = np.nan_to_num(rows[:, 0], posinf=0, neginf=0)
    marks = np.unique(first)
    if len(marks) > MAX_LISTED and not isinstance(space, Rankings):
        marks = np.linspace(marks[0], marks[-1], MAX_LISTED)
    form = "{}" if rows.shape[1] == 1 else "({}, ...)"
    index = np.searchsorted((marks[1:] + marks[:-1]) / 2, first)
    return index, [form.format(describe(mark)) for mark in marks]


def _is_rational(game: Game, sample: Sample) -> bool:
    """Whether play is as desired: draw by draw, or in distribution if the strategy is mixed."""
    if not _departs(sample).any():
        return True
    one_type = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf[0]), sample.types)
    with numpyro.handlers.trace() as sites, numpyro.handlers.seed(rng_seed=0):
        game.call(game.strategy, one_type, index=0)
    if not any(site["type"] == "sample" for site in sites.values()):
        return False
    both = jax.tree.map(lambda *rows: np.concatenate(rows), sample.desired, sample.actions)
    (row, _), (column, names) = _groups(game.types, sample.types), _groups(game.actions, both)
    cells = row * len(names) + column.reshape(2, -1)
    desired, played = (np.bincount(half, minlength=cells.max() + 1) for half in cells)
    return bool((abs(desired - played) <= 5 * np.sqrt(desired + played)).all())
