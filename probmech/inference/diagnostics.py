"""Whether a fit reproduces its data, and whether those data can tell the level."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from probmech.core.numerics import ROUNDING, spaced
from probmech.game.spaces import Finite, describe
from probmech.inference.log_posterior import Density
from probmech.inference.observations import Observations
from probmech.protocol import Floats

MAX_SHARES = 24
STEP = 1e-5
PROBED_DRAWS = 9
ROUNDS_PER_VALUE = 5  # with fewer, the rounds' gradients cannot stand for the information


def predictive(game: Any, seen: Observations, predicted: np.ndarray) -> xr.Dataset:
    """Statistics of the actions, and of each replica in `predicted` (chain, draw, round, ...)."""
    observed = seen.actions.values[seen.actions.codes]
    replicas = predicted.reshape(-1, *predicted.shape[2:])
    found = dict(_statistics(game, seen, np.concatenate([observed[None], replicas])))
    values = np.stack(list(found.values()), axis=-1)
    actual, copies = values[0], values[1:]
    equal = np.isclose(copies, actual, rtol=1e-9, atol=0)
    return xr.Dataset(
        {
            "observed": ("statistic", actual),
            "predicted": (("chain", "draw", "statistic"), copies.reshape(*predicted.shape[:2], -1)),
            "p_value": ("statistic", np.where(equal, 0.5, copies > actual).mean(0)),
        },
        coords={"statistic": list(found)},
    )


def _statistics(game: Any, seen: Observations, actions: np.ndarray) -> Iterator[tuple[str, Floats]]:
    """Each is taken over the observed entries of `actions` (data set, round, agent, ...)."""
    mask = seen.actions.seen
    actions = actions.reshape(*actions.shape[:3], -1)
    if not isinstance(game.actions, Finite):
        yield from _of_numbers(actions.astype(float), mask)
        return
    values = game.actions.values
    counts = np.bincount(seen.actions.codes[mask], minlength=len(values))
    shown = np.argsort(-counts, kind="stable")[:MAX_SHARES]
    few_types = isinstance(game.types, Finite) and game.types.size * len(values) <= MAX_SHARES
    by_type = few_types and seen.types.seen[mask].all()
    for code in np.sort(shown).tolist():
        taken = _equal(actions, values[code].ravel())
        name = f"share of action {_label(game.actions, code)}"
        yield name, taken[:, mask].mean(1)
        for own in np.unique(seen.types.codes[mask]) if by_type else ():
            among = mask & (seen.types.codes == own)
            yield f"{name} in type {_label(game.types, own)}", taken[:, among].mean(1)
    if pairs := (mask.sum(1) * (mask.sum(1) - 1)).sum():
        agreeing = np.zeros(len(actions))
        for value in values:
            takers = (_equal(actions, value.ravel()) & mask).sum(2)
            agreeing += (takers * (takers - 1)).sum(1)
        yield "agreement rate", agreeing / pairs


def _equal(actions: np.ndarray, value: np.ndarray) -> np.ndarray:
    if actions.dtype.kind != "f":
        return (actions == value).all(-1)
    return (abs(actions - value) <= ROUNDING * abs(value * 1.0)).all(-1)


def _label(space: Finite, code: int) -> str:
    labels = space.labels or [describe(value) for value in space.values[: code + 1]]
    return labels[code] if labels.count(labels[code]) == 1 else str(space.values[code].tolist())


def _of_numbers(actions: Floats, mask: np.ndarray) -> Iterator[tuple[str, Floats]]:
    yield "mean action", actions[:, mask].mean((1, 2))
    yield "standard deviation of actions", actions[:, mask].std((1, 2))
    if (shared := mask.sum(1) > 1).any():
        within = actions[:, shared].var(2, ddof=1, where=mask[shared, :, None])
        yield "standard deviation within a round", np.sqrt(within.mean((1, 2)))


def identification(density: Density, positions: Floats) -> tuple[float, list[str]]:
    """The standard error of gamma from the data alone, and the names that the data ignore.

    The information on gamma is that of the rounds' gradients, less what the other parameters can
    mimic. On a ridge of the likelihood it is 0, however well the chains mix along it.
    """
    size, repeats = density.fitted_size, density.data.rounds.repeats
    probed = positions[spaced(len(positions), min(PROBED_DRAWS, len(positions)))]
    steps = np.array([STEP, -STEP])[:, None, None, None] * np.eye(size, density.size)
    found = density.at((probed[:, None] + steps).reshape(-1, density.size))

    def slopes(values: np.ndarray) -> Floats:
        above, below = values.reshape(2, len(probed), size, -1)
        return (above - below) / (2 * STEP)

    gradients = slopes(found.joint) * np.sqrt(repeats)
    gradients[abs(slopes(found.joint)) < 1e-8] = 0  # rounding
    ignored = [
        name
        for name, values in found.values.items()
        if not gradients[:, slopes(values).any((0, 2))].any()
    ]
    if "gamma" not in found.values or repeats.sum() < ROUNDS_PER_VALUE * size:
        return math.nan, ignored
    stretches = slopes(found.values["gamma"])[:, 0, 0]  # gamma is the first entry of a position
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.median(stretches / np.array([*map(_own_part, gradients)]))), ignored


def _own_part(gradients: Floats) -> float:
    """The length of what no mixture of the other rows can reproduce of the first."""
    own, others = gradients[0], gradients[1:][gradients[1:].any(1)]
    others = others / np.linalg.norm(others, axis=1, keepdims=True)
    left = np.linalg.norm(own - np.linalg.lstsq(others.T, own, rcond=1e-6)[0] @ others)
    return float(left) if left > 1e-5 * np.linalg.norm(own) else 0.0
