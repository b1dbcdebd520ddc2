"""The posterior of the level and of a game's parameters, given observed play."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from probmech.agents.adversary import worst_case
from probmech.core import doubts, validation
from probmech.core.provenance import record, stamp
from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.game.policy import Population
from probmech.game.spaces import Finite, Interval, Space
from probmech.inference import groups, nuts, policy_error, starts
from probmech.inference.data import observations
from probmech.inference.data.observations import Observations
from probmech.inference.data.resolution import NARROW, off_step, resolution_of
from probmech.inference.identification import identification
from probmech.inference.likelihood.rounds import Likelihood
from probmech.inference.likelihood.world_density import outline
from probmech.inference.log_posterior import Density
from probmech.inference.precision import precision
from probmech.inference.priors import LEVEL, Priors
from probmech.margins import agent_identity
from probmech.margins.varying_levels import is_share
from probmech.play import steps
from probmech.protocol import Floats, ModelError

type Table = ArrayLike | pd.DataFrame | str | os.PathLike[str]
PRIOR_DRAWS = 500
PILOT_DRAWS, MAX_PASSES = 200, 20  # for an interpolated likelihood


def fit(
    game: Game,
    agent: Callable[..., Any],
    actions: Table,
    *,
    types: ArrayLike | pd.DataFrame | None = None,
    priors: Mapping[str, dist.Distribution | float] | None = None,
    columns: Mapping[str, object] | None = None,
    labels: Sequence[object] | Mapping[object, ArrayLike] | None = None,
    vary: bool = True,
    resolution: float | None = None,
    role: str | None = None,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    target_accept: float = 0.9,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.DataTree:
    """Infer gamma, and any parameters that have priors, from observed actions, by NUTS.

    Each round is an independent run of the game's world and of `agent`. If the table names
    subjects, each has a level of her own, from a Beta population whose mean is gamma. Hidden types
    are summed out exactly. What is missing must be missing for reasons unrelated to its value.

    Parameters
    ----------
    game, agent
        As for a margin.
    actions
        A long table with one row for each action, or the path of such a CSV file. Or an array,
        list or table over (round, agent). Entries are values or labels; None or NaN if missing.
    types
        For an array of actions, the same of the types that are known. Hidden ones must be finite.
    priors : dict, optional
        A NumPyro distribution for each parameter to fit; the rest keep the game's values. "gamma"
        and "gamma_spread" are uniform by default, and a number holds either fixed.
    columns : dict, optional
        A long table's columns for "round" (one or several) and "action"; and optionally for
        "subject", "agent" (the place in the game), "type", "weight", and any site of the world.
    labels : list or dict, optional
        The table's word for each value of a `Finite` of actions, in order; or `{word: value}`.
    vary : bool
        Whether subjects have levels of their own. False gives them all the same one.
    resolution : float, optional
        The step to which actions on an interval were rounded. By default the data show it.
    role : str, optional
        In a game with roles, the one whose actions these are.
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
        ArviZ's groups `posterior`, `prior`, `sample_stats`, `log_likelihood`, `observed_data` and
        `posterior_predictive`; and `checks`, which compares statistics of the data with their
        predictions. Read `pb.summary` of it for warnings.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    >>> reports = [[0, 0]] * 85 + [[0, 1]] * 75 + [[1, 1]] * 40
    >>> fitted = pb.fit(game, pb.agents.bad_mouther, reports)
    >>> round(fitted["posterior"]["gamma"].mean().item(), 1)
    0.4
    """
    settings: dict[str, Any] = {
        "draws": validation.count("draws", draws),
        "warmup": validation.count("warmup", warmup),
        "target_accept": validation.fraction("target_accept", target_accept),
    }
    chains = validation.count("chains", chains)
    for_prior, for_nuts, for_replicas = validation.seed_sequence(seed).spawn(3)
    reading: dict[str, Any] = {"columns": columns, "labels": labels, "resolution": resolution}
    density = prepare(game, agent, actions, types, priors, vary=vary, role=role, **reading)
    likelihood, fixed = density.likelihood, density.priors.fixed

    free = density.priors.sample(PRIOR_DRAWS, for_prior)
    found, estimate = _sample(density, free, chains, for_nuts, settings | {"progress": progress})
    positions = found.positions.reshape(-1, density.size)
    posterior = density.decode(positions)
    error, ignored = identification(density, positions)
    derived = precision(
        likelihood,
        np.resize((fixed | posterior.values)[LEVEL], len(positions)),
        posterior.points.fitted,
    )
    of_actions, notes = groups.of_actions(density, posterior, chains, for_replicas)
    of_actions["checks"]["gamma_error"] = error
    held = {k: v for k, v in (game.params.copy() | fixed).items() if k not in posterior.values}
    root = stamp(
        xr.Dataset(),
        "fit",
        seed=seed,
        options={**settings, "chains": chains, "resolution": likelihood.density.resolution},
        agent=agent_identity.of(likelihood.model),
        is_share=is_share(likelihood.game, likelihood.model),
        role=likelihood.game.role,
        rounds=len(likelihood.pattern),
        priors=density.priors.described(),
        held=held,
        ignored=ignored,
        policy_doubts=estimate.doubts if estimate else [],
        notes=[*notes, *_remarks(likelihood, held), *([estimate.note] if estimate else [])],
    )
    tree = {
        "/": root,
        "posterior": groups.posterior(density, posterior, derived, chains),
        "prior": groups.of_draws(density.priors.values_at(free), 1),
        "sample_stats": groups.of_draws({k: v.ravel() for k, v in found.stats.items()}, chains),
    }
    return _with_portable_record(xr.DataTree.from_dict(tree | of_actions))


def _with_portable_record(fitted: xr.DataTree) -> xr.DataTree:
    """Let the draws carry what a verdict must know, since they are often taken out of the fit."""
    made = record(fitted.dataset)
    kept = {name: made[name] for name in ("agent", "is_share", "role", "held")}
    found = [*doubts.of_fit(fitted), *made["policy_doubts"]]
    fitted["posterior"].attrs["probmech"] = stamp(xr.Dataset(), "", doubts=found, **kept).probmech
    return fitted


def prepare(
    game: Game,
    agent: Callable[..., Any],
    actions: Table,
    types: object = None,
    priors: object = None,
    *,
    columns: object = None,
    labels: object = None,
    vary: bool = True,
    resolution: float | None = None,
    role: str | None = None,
) -> Density:
    """The density that `fit` samples."""
    steps.require_game(game, agent)
    vary = validation.one_of("vary", vary, (True, False))
    fitted = game.params.keys() & (priors if isinstance(priors, Mapping) else ())
    game = game.replace(params=game.params.copy() | {k: game.params[k] * 1.0 for k in fitted})
    game = steps.chosen_role(game, role)
    agent = _single(steps.agent_of(game, agent))
    world, listed = outline(game), steps.settled(game, game.params)
    # An interval of types may end at a fitted parameter, so it is the world that bounds them.
    bounded = not (isinstance(game.types, Interval) and world.read & fitted)
    spaces = listed.types if bounded else None, listed.actions
    seen = observations.read(actions, types, columns, labels, spaces, world)
    checked = Priors(priors, game.params, vary and seen.subjects is not None)
    _refuse_unfittable(game, seen, fitted)
    resolution = _resolution(listed.actions, seen, resolution)
    return Density(Likelihood(game, agent, world, seen, checked, resolution), checked)


def _single(agent: Callable[..., Any] | Population) -> Callable[..., Any]:
    if agent is worst_case:
        raise ModelError(
            "worst_case has no behaviour to fit. Fit pb.agents.trembling: the share who err under "
            "it may be passed to pb.posterior_robustness with a worst-case margin."
        )
    if isinstance(agent, Population):
        raise ModelError(
            "A Population cannot be fitted, because its agents do not act independently. Fit an "
            "agent, a function (type, gamma): pb.agents.share(agent) is a shared_shock(agent) "
            "whose members err apart."
        )
    return agent


def _refuse_unfittable(game: Game, seen: Observations, fitted: set[str]) -> None:
    hidden = seen.actions.seen & ~seen.types.seen
    if hidden.any() and not isinstance(game.types, Finite):
        raise ModelError(
            f"The action in {seen.where(int(hidden.argmax()))} has no type, and hidden types can "
            "be summed out only if they are finite. Give one for every action, as types= or a "
            '"type" in columns=; drop the rows that have none; or declare the types as a pb.Finite.'
        )
    if game.actions is not None:
        game.actions.at(params := Params(game.params.copy()))
        if moving := sorted(params.read & fitted):
            raise ModelError(
                f"The Interval of actions would move as {moving} is fitted. Give it fixed ends."
            )


def _resolution(space: Space | None, seen: Observations, given: float | None) -> float | None:
    if isinstance(space, Finite):
        if given is not None:
            raise ValueError(f"resolution= is for an Interval of actions, but they are {space!r}.")
        return None
    rows = np.flatnonzero(seen.actions.seen)
    recorded = seen.actions.decoded()[rows]
    span = np.max(space.high - space.low) if space else np.ptp(recorded) or abs(recorded).max()
    if given is None:
        return resolution_of(recorded, float(span))
    step = validation.number("resolution", given, 0, above=True)
    # Cells centred on such actions would overlap, and excuse any error below half a step.
    if step > NARROW * span and (off := off_step(recorded, step)).any():
        first, odd = (f"{seen.where(int(rows[k]))} has {recorded[k]}" for k in (0, off.argmax()))
        raise ValueError(
            f"The actions were not rounded to resolution={step:g}: {first}, and {odd}. "
            "Round them all to that step, or leave resolution= out."
        )
    return step


def _sample(
    density: Density,
    free: Floats,
    chains: int,
    seed: np.random.SeedSequence,
    settings: dict[str, Any],
) -> tuple[nuts.Chains, policy_error.PolicyError | None]:
    """Run NUTS, again and again if its draws show that an interpolation or a policy is coarse."""
    agent, final = density.likelihood.agent, not density.likelihood.agent.interpolated
    for number, own in enumerate(seed.spawn(MAX_PASSES)):
        for_starts, for_nuts = own.spawn(2)
        begin = starts.find(density, free, chains, for_starts)
        own_settings = settings if final else {**settings, "draws": PILOT_DRAWS}
        found = nuts.run(density, begin if final else begin[:2], seed=for_nuts, **own_settings)
        draws = density.decode(found.positions.reshape(-1, density.size))
        points, walls = draws.points, agent.walls
        if agent.refine(points.levels, points.free, final):
            density.refresh()
        elif final:
            error = policy_error.measure(density, draws)
            if not (error and error.matters and agent.refine_policies(points.levels, points.free)):
                return found, error
            density.refresh()
        final = number > 1 or np.array_equal(walls, agent.walls)  # type: ignore[arg-type]
    raise ModelError(
        "The posterior kept moving as the agent's likelihood was interpolated more finely. Narrow "
        "the priors, or smooth the agent with pb.agents.noisy."
    )


def _remarks(likelihood: Likelihood, held: Mapping[str, ArrayLike]) -> list[str]:
    notes, agent = [], likelihood.agent
    if held:
        listed = ", ".join(f"{name} = {np.round(v, 6).tolist()}" for name, v in held.items())  # type: ignore[arg-type]
        notes.append(f"Held fixed: {listed}.")
    if resolution := likelihood.density.resolution:
        notes.append(f"Actions count as rounded to the nearest {resolution:g}; see resolution=.")
    if agent.interpolated:
        notes.append(
            f"The agent's probabilities are interpolated between {agent.solves:,} settings, and "
            "were checked where the posterior lies."
        )
    return [*notes, *likelihood.seen.notes, *likelihood.notes, *agent.notes]
