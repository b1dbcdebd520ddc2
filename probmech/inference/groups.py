"""A fit's draws and data as the groups that ArviZ reads."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from probmech.core.numerics import spaced
from probmech.game.spaces import Finite, Interval, Space
from probmech.inference import checks
from probmech.inference.data.observations import Observations
from probmech.inference.likelihood.agent_density import EPSILON
from probmech.inference.likelihood.quadrature import LEAST
from probmech.inference.likelihood.rounds import Likelihood
from probmech.inference.log_posterior import Density, Draws, take
from probmech.inference.predictive import predict
from probmech.inference.priors import LEVEL
from probmech.protocol import Floats, ModelError

DIMS = ("chain", "draw")
# Groups over actions are thinned to about so many entries, or more to keep enough draws.
PREDICTED, MAX_PREDICTED, ENOUGH_DRAWS = 2**22, 2**25, 400
NEAR_LIMIT, RARE = 100, 0.01  # a factor above the least probability, and a share of the draws


def of_draws(values: Mapping[str, np.ndarray], chains: int) -> xr.Dataset:
    """`values` have a first axis over all draws, chain after chain."""
    group = xr.Dataset(
        {
            name: (
                [*DIMS, *(f"{name}_dim_{axis}" for axis in range(array.ndim - 1))],
                array.reshape(chains, -1, *array.shape[1:]),
            )
            for name, array in values.items()
        }
    )
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()})


def posterior(
    density: Density, draws: Draws, derived: Mapping[str, np.ndarray], chains: int
) -> xr.Dataset:
    group = of_draws({**draws.values, **derived}, chains)
    if (subjects := density.likelihood.seen.subjects) and density.priors.varies:
        levels = draws.points.levels.reshape(chains, -1, len(subjects.names))
        group[f"{LEVEL}_subject"] = (*DIMS, "subject"), levels
        group = group.assign_coords(
            {"subject": _storable(subjects.names)} | {k: np.arange(group.sizes[k]) for k in DIMS}
        )
    return group


def of_actions(
    density: Density, draws: Draws, chains: int, seed: np.random.SeedSequence
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """The groups over observed actions and the checks; and any notes."""
    likelihood, length = density.likelihood, len(draws.log_prior) // chains
    seen, space = likelihood.seen, likelihood.game.at(likelihood.game.params).actions
    taken = seen.actions.take(seen.actions.seen)
    wanted = np.clip(ENOUGH_DRAWS, PREDICTED // len(taken.codes), MAX_PREDICTED // len(taken.codes))
    kept = spaced(length, int(np.clip(wanted // chains, 1, length)))
    points = take(draws.points, (length * np.arange(chains)[:, None] + kept).ravel())
    log_likelihood, simulated = predict(density, points, seed)

    _refuse_unresolved(likelihood, log_likelihood, simulated)
    notes = _outside(space, simulated, likelihood.density.resolution)
    if isinstance(space, Finite):
        actions = np.concatenate([taken.codes[None], _codes(space, simulated)], dtype=np.int32)
    else:
        actions = np.concatenate([taken.decoded()[None], simulated])
    found = checks.predictive(likelihood.game, seen, actions, pooled=not density.priors.varies)
    predicted = found["predicted"].values.reshape(chains, len(kept), -1)
    found["predicted"] = (*DIMS, "statistic"), predicted
    if isinstance(space, Finite) and not space.shape:  # ArviZ compares numbers, so rows stay codes
        actions = _compact(np.asarray(space.values))[actions]

    parts = [f"action_dim_{axis}" for axis in range(actions.ndim - 2)]
    labels = {"chain": np.arange(chains), "draw": kept}
    coords = labels | {"observation": np.arange(len(taken.codes))}

    def over_draws(values: np.ndarray) -> xr.Dataset:
        dims = (*DIMS, "observation", *parts[: values.ndim - 2])
        return xr.Dataset({"action": (dims, values.reshape(chains, -1, *values.shape[1:]))}, coords)

    observed = xr.Dataset({"action": (("observation", *parts), actions[0])}, _context(seen, space))
    return {
        "log_likelihood": over_draws(log_likelihood),
        "observed_data": observed,
        "posterior_predictive": over_draws(actions[1:]),
        "checks": found.assign_coords(labels),
    }, notes


def _refuse_unresolved(likelihood: Likelihood, logs: Floats, simulated: np.ndarray) -> None:
    """Quadrature takes a tiny probability for 0, which would cut the posterior short."""
    agent, seen = likelihood.density, likelihood.seen
    if not agent.inner:
        return
    rows = np.flatnonzero(seen.actions.seen)
    in_lower_tail = seen.actions.decoded()[rows] < simulated.min(0)
    least = np.where(in_lower_tail, LEAST, EPSILON) if agent.site is None else np.finfo(float).tiny
    shares = (logs < np.log(NEAR_LIMIT * least)).mean(0)
    if shares.max() > RARE:
        worst = int(rows[shares.argmax()])
        cure = "pb.agents.noisy(agent)" if agent.site is None else "a larger scale="
        raise ModelError(
            f"The action in {seen.where(worst)} is too unlikely under this agent "
            f"for its probability to be computed, and it alone would decide γ. Drop that row, or "
            f"allow for such slips with {cure}, in the margin too."
        )


def _outside(space: Space | None, simulated: np.ndarray, resolution: float | None) -> list[str]:
    if not isinstance(space, Interval) or resolution is None:
        return []
    if ((simulated >= space.low - resolution) & (simulated <= space.high + resolution)).all():
        return []
    return [
        f"The agent sometimes acts outside {space!r}, which a margin will refuse. "
        "pb.agents.noisy keeps its error inside."
    ]


def _codes(space: Finite, actions: np.ndarray) -> np.ndarray:
    """The position of the nearest value of the space."""
    from scipy.spatial import KDTree

    values = np.asarray(space.values, float)
    if space.shape:
        rows = actions.reshape(-1, values[0].size)
        return KDTree(values.reshape(space.size, -1)).query(rows)[1].reshape(actions.shape[:2])
    order = np.argsort(values)
    return order[np.searchsorted((values[order][1:] + values[order][:-1]) / 2, actions)]


def _compact(values: np.ndarray) -> np.ndarray:
    small = values.dtype.kind in "biu" and abs(values * 1).max() < 2**7
    return values.astype(np.int16) if small else values


def _context(seen: Observations, space: Space | None) -> dict[str, tuple]:
    """What else is known of each action. ArviZ would want to predict it if it were a variable."""
    acted = seen.actions.seen
    names = {"round": seen.rounds, "agent": seen.seats, "subject": seen.subjects}
    found = {key: _storable(own.names)[own.codes[acted]] for key, own in names.items() if own}
    known = {"type": seen.types, **{k: v.take(seen.rounds.codes) for k, v in seen.sites.items()}}
    if isinstance(space, Finite) and space.shape:
        known["row"] = seen.actions
    for key, coded in known.items():
        if (own := coded.take(acted)).seen.any():
            values = _compact(own.decoded())
            found[key] = values if own.seen.all() else np.where(own.seen, values.T, np.nan).T
    found["observation"] = np.arange(acted.sum())
    return {
        key: (("observation", *(f"{key}_dim_{axis}" for axis in range(values.ndim - 1))), values)
        for key, values in found.items()
    }


def _storable(names: np.ndarray) -> np.ndarray:
    """Numbers if they all are, and otherwise text, since netCDF cannot hold a mixture."""
    inferred = pd.Series(names, dtype=object).infer_objects().to_numpy()
    return inferred if inferred.dtype.kind in "iuf" else np.array([*map(str, names)])
