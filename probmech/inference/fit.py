"""The posterior of the level and of a game's parameters, given observed play."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from probmech.core import validation
from probmech.core.numerics import spaced
from probmech.core.provenance import stamp
from probmech.engine.random.samplers import unwrap
from probmech.game.game import Game
from probmech.game.spaces import Interval
from probmech.inference import diagnostics, nuts, observations
from probmech.inference.collapse import Observed
from probmech.inference.likelihood import Likelihood
from probmech.inference.log_posterior import Density, Evaluation, checked_priors
from probmech.inference.observations import Observations
from probmech.inference.site_densities import IMPOSSIBLE, outline
from probmech.play import steps
from probmech.protocol import Floats, ModelError

PRIOR_DRAWS = 500
RIVALS = 16  # a chain starts at the best of so many draws from the prior
# The posterior predictive is thinned to about so many actions, or more to keep enough data sets.
PREDICTED, MAX_PREDICTED, ENOUGH_REPLICAS = 2**22, 2**25, 200
_DIMS = ("chain", "draw")


def fit(
    game: Game,
    agent: Any,
    actions: Any,
    *,
    types: Any = None,
    priors: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    target_accept: float = 0.9,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.DataTree:
    """Infer gamma, and any parameters that have priors, from observed actions, by NUTS.

    Each round counts as an independent run of the game's world and of `agent`. Hidden types are
    summed out exactly. What is missing must be missing for reasons unrelated to its value.

    Parameters
    ----------
    game, agent
        As for a margin. The mechanism is not run.
    actions
        An array, list or pandas table over (round, agent), of values or of a Finite's labels;
        None or NaN where missing. Or a long table, with one row for each action.
    types
        The same for the types, as far as they are known. Hidden ones must be finite.
    priors : dict, optional
        A NumPyro distribution for each parameter to fit; the rest keep the game's values.
        "gamma" is uniform by default, and a number holds it fixed.
    columns : dict, optional
        A long table's columns for "round", "action", and optionally "agent" and "type", if they
        are not so named. Without an agent, a round's rows fill the world's places in order.
    draws, warmup, chains : int
        The steps that each chain keeps, those before them, and the number of chains.
    target_accept : float
        Raise it towards 1 if steps diverge.
    seed : int
        The same seed gives the same result.
    progress : bool, optional
        Whether to show a bar. By default, on a terminal or in a notebook.

    Returns
    -------
    xarray.DataTree
        ArviZ's groups `posterior`, `prior`, `sample_stats`, `log_likelihood` (of each round),
        `observed_data` and `posterior_predictive`; and `checks`, which compares action frequencies
        and the agreement rate with their predictions. Read `pb.summary` of it for warnings.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    >>> reports = [[0, 0]] * 85 + [[0, 1]] * 75 + [[1, 1]] * 40
    >>> fitted = pb.fit(game, pb.agents.bad_mouther, reports)
    >>> round(fitted["posterior"]["gamma"].mean().item(), 1)
    0.4
    """
    steps.require_game(game, agent)
    settings: dict[str, Any] = {
        "draws": validation.count("draws", draws),
        "warmup": validation.count("warmup", warmup),
        "target_accept": validation.fraction("target_accept", target_accept),
    }
    chains = validation.count("chains", chains)
    for_prior, for_nuts, for_replicas = validation.seed_sequence(seed).spawn(3)
    density, seen = prepare(game, agent, actions, types, priors, columns)
    likelihood = density.likelihood

    candidates = density.from_prior(max(PRIOR_DRAWS, RIVALS * chains), for_prior)
    prior = density.at(candidates)
    starts = _starts(density, candidates, prior, chains, seen)
    found = nuts.run(density, starts, seed=for_nuts, progress=progress, **settings)
    positions = found.positions.reshape(-1, density.size)
    posterior = density.at(positions)
    error, ignored = diagnostics.identification(density, positions)
    groups = {
        "posterior": _draws(posterior.values, chains),
        "prior": _draws(prior.values, 1),
        "sample_stats": _draws({k: v.ravel() for k, v in found.stats.items()}, chains),
        "log_likelihood": _draws({"action": posterior.observed[:, likelihood.pattern]}, chains)
        .rename(action_dim_0="round")
        .assign_coords(round=_labels(seen.rounds)),
        "observed_data": _observed(seen),
    }
    groups |= _predictions(game, likelihood, seen, groups["posterior"], density.level, for_replicas)
    groups["checks"]["gamma_error"] = error
    root = stamp(
        xr.Dataset(),
        "fit",
        seed=seed,
        options={**settings, "chains": chains},
        priors={name: _describe(distribution) for name, distribution in density.priors.items()},
        ignored=ignored,
        notes=[*_remarks(game, density, seen), *likelihood.notes],
    )
    return xr.DataTree.from_dict({"/": root, **groups})


def prepare(
    game: Game, agent: Any, actions: Any, types: Any = None, priors: Any = None, columns: Any = None
) -> tuple[Density, Observations]:
    """The density that `fit` samples, and the data as it has read them."""
    site_distributions, level = checked_priors(priors, game.params)
    fitted = [name for name in site_distributions if name != "gamma"]
    game = game.replace(params=game.params.copy() | {k: game.params[k] * 1.0 for k in fitted})
    world, listed = outline(game), steps.settled(game, game.params)
    # An interval of types may end at a fitted parameter, so it is the world that bounds them.
    bounded = not (isinstance(game.types, Interval) and world.read & set(fitted))
    spaces = listed.types if bounded else None, listed.actions
    seen = observations.read(actions, types, columns, spaces, world.types.shape)
    likelihood = Likelihood(game, agent, world, seen.types, seen.actions, fitted)
    return Density(likelihood, site_distributions, level), seen


def _starts(
    density: Density, candidates: Floats, prior: Evaluation, chains: int, seen: Observations
) -> Floats:
    """Each chain has rivals of its own, so that chains can still find different modes."""
    if prior.failed.any():
        raise density.explain(candidates[prior.failed.argmax()])
    possible = np.flatnonzero(np.isfinite(prior.log_density))
    if not len(possible):
        usable = (prior.joint > IMPOSSIBLE / 1e6) & (prior.joint < np.inf)
        worst = usable[:, density.likelihood.pattern].sum(0).argmin()
        raise ModelError(
            f"The data are impossible under all {len(candidates)} draws from the priors; see round "
            f"{seen.rounds[worst]}. Check the data and the priors, or give the agent a chance of "
            "every action, as pb.agents.trembling does."
        )
    rivals = np.resize(possible, (RIVALS, chains))
    return candidates[rivals[prior.log_density[rivals].argmax(0), np.arange(chains)]]


def _draws(values: Mapping[str, np.ndarray], chains: int) -> xr.Dataset:
    group = xr.Dataset(
        {
            name: (
                [*_DIMS, *(f"{name}_dim_{axis}" for axis in range(array.ndim - 1))],
                array.reshape(chains, -1, *array.shape[1:]),
            )
            for name, array in values.items()
        }
    )
    return group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()})


def _labels(index: pd.Index) -> np.ndarray:
    """Labels that netCDF can hold, and that tell the entries apart."""
    labels = np.asarray(index)
    labels = labels if labels.dtype.kind in "iuf" else np.array([*map(str, index)])
    return labels if len(np.unique(labels)) == len(labels) else np.arange(len(labels))


def _entries(
    name: str, values: np.ndarray, mask: np.ndarray, seen: Observations, *lead: str
) -> Any:
    """Types or actions over (*lead, round, agent, ...), with NaN where they were not seen."""
    parts = [f"{name}_dim_{axis}" for axis in range(values.ndim - len(lead) - 2)]
    values = values.astype(np.int8) if values.dtype == bool else values
    if not mask.all():
        values = np.where(mask[..., *[None] * len(parts)], values, np.nan)
    coords = {"round": _labels(seen.rounds), "agent": _labels(seen.agents)}
    return xr.DataArray(values, dims=[*lead, "round", "agent", *parts], coords=coords)


def _observed(seen: Observations) -> xr.Dataset:
    roles: dict[str, Observed] = {"action": seen.actions, "type": seen.types}
    return xr.Dataset(
        {
            name: _entries(name, own.values[own.codes], own.seen, seen)
            for name, own in roles.items()
            if own.seen.any()
        }
    )


def _predictions(
    game: Game,
    likelihood: Likelihood,
    seen: Observations,
    posterior: xr.Dataset,
    level: float | None,
    seed: np.random.SeedSequence,
) -> dict[str, xr.Dataset]:
    chains, draws = (posterior.sizes[dim] for dim in _DIMS)
    size = seen.actions.codes.size
    replicas = np.clip(ENOUGH_REPLICAS, PREDICTED // size, MAX_PREDICTED // size)
    kept = posterior.isel(draw=spaced(draws, int(np.clip(replicas // chains, 1, draws))))
    values = {name: v.values.reshape(-1, *v.shape[2:]) for name, v in kept.items()}
    gammas = values.pop("gamma") if level is None else np.full(chains * len(kept["draw"]), level)
    actions = likelihood.replicate(gammas.astype(float), values, seed)
    actions = actions.reshape(chains, -1, *actions.shape[1:])
    groups = {
        "posterior_predictive": xr.Dataset(
            {"action": _entries("action", actions, seen.actions.seen, seen, *_DIMS)}
        ),
        "checks": diagnostics.predictive(game, seen, actions),
    }
    coords = {dim: kept[dim].values for dim in _DIMS}
    return {name: group.assign_coords(coords) for name, group in groups.items()}


def _describe(prior: Any) -> str:
    distribution = unwrap(prior)
    own = {
        name: np.asarray(v).tolist()
        for name, v in vars(distribution).items()
        if name in distribution.arg_constraints
    }
    arguments = ", ".join(f"{name}={value}" for name, value in own.items())
    return f"{type(distribution).__name__}({arguments})"


def _remarks(game: Game, density: Density, seen: Observations) -> list[str]:
    values = game.params.copy() | {"gamma": density.level}
    fixed = [name for name in values if name not in density.priors]
    listed = ", ".join(f"{name} = {np.round(values[name], 6).tolist()}" for name in fixed)
    dropped = f"{seen.dropped:,} round(s) with nothing observed are left out."
    return [f"Held fixed: {listed}."] * bool(fixed) + [dropped] * bool(seen.dropped)
