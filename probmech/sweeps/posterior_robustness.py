"""The robustness under each draw of a posterior."""

import os
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation as check
from probmech.core.provenance import record, stamp
from probmech.margins import varying_levels
from probmech.policies.mixed_levels import SPREAD, Cells
from probmech.protocol import Margin
from probmech.solvers import exact
from probmech.solvers.request import Request
from probmech.solvers.robustness import SAMPLED_RESOLUTION, check_options
from probmech.sweeps import executors, posterior_fit, posterior_input
from probmech.sweeps.checkpoints import Store
from probmech.sweeps.factories import parameters_of
from probmech.sweeps.grid import digest
from probmech.sweeps.posterior_solves import HOLDS, UNDECIDED, Answer, Setting, Task, solve

NEGLIGIBLE = 2 * exact.PRECISION
ENUMERATED_TOGETHER = 128  # settings in one task
_OF_A_FIT = {SPREAD, "gamma_subject", "lambda"}  # variables that are no parameters of a game


def posterior_robustness(
    margins: Margin | Sequence[Margin],
    posterior: object,
    *,
    gamma: str | None = None,
    var_names: str | Sequence[str] | Mapping[str, str] | None = None,
    num_samples: int | None = None,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket R under each draw of the parameters, and say whether that draw's level is below it.

    A `pb.fit` must have been made under the margins' agent, and its doubts go into the summary's
    headline. If its subjects differ, each agent draws a level of her own from their population,
    and R is a bound on that population's mean.

    Ctrl-C returns what has been solved; `robustness` is NaN for the other draws.

    Parameters
    ----------
    margins : Margin or list of them
        Each takes the parameters that it has. With several, R is the smallest of theirs.
    posterior
        A `pb.fit`, an ArviZ DataTree, a Dataset, a NumPyro MCMC, a table, or a
        dict of arrays whose leading axes are (chain, draw) or (draw).
    gamma : str, optional
        The posterior's variable for the population's level. A `pb.fit` names its own.
    var_names : list or dict, optional
        The parameters to take from the posterior, or `{parameter: variable}` where their names
        differ. By default all that it has. The rest keep the margins' values; `[]` keeps them all.
    num_samples : int, optional
        Use only this many draws, evenly spaced. A sampled margin is solved once for each.
    executor, store
        As for `pb.sweep`. The result depends on neither.
    **options
        Those of `pb.robustness`, with `seed` and `progress`. `delta` is for each draw.

    Returns
    -------
    xarray.Dataset
        Over (chain, draw): the bracket `lower`, `upper`; `robustness`, which is its middle, or
        `lower` where it is wider than `width`; `at_zero` and `at_one`, 1 where R is shown to be
        that; and the parameters. With a level, also `gamma`; `safe`, 1 where gamma < `lower`;
        `undecided`, 1 where gamma is inside the bracket, which does not count as safe; `holds`, 1
        where every constraint is shown to hold at gamma itself; and `may_hold`, 1 where none is
        shown to fail there.

    Examples
    --------
    >>> import probmech as pb
    >>> def model(gamma, *, prize):
    ...     return prize - gamma
    >>> margin = pb.model_margin(model, bounds=(-2, 2), params={"prize": 0.5})
    >>> draws = {"prize": [0.2, 0.4, 0.6, 1.5], "level": [0.3, 0.3, 0.7, 0.7]}
    >>> result = pb.posterior_robustness(margin, draws, gamma="level")
    >>> result.robustness.round(6).values.tolist(), result.safe.mean().item()
    ([[0.2, 0.4, 0.6, 1.0]], 0.5)
    """
    listed, request = check.margins(margins), check_options(**options)
    pool, shelf = executors.checked(executor), None if store is None else Store(store)
    variables, fit = posterior_input.variables_of(posterior), posterior_fit.fit_behind(posterior)
    params, notes = parameters_of(listed), list[str]()
    if fit is not None:
        notes += posterior_fit.check_agents(fit, listed)
        notes += posterior_fit.remarks(fit, params)
        variables = posterior_fit.with_held_level(variables, fit)
        gamma = "gamma" if gamma is None and "gamma" in variables else gamma
        if var_names is None and variables.keys() <= {"gamma", *_OF_A_FIT}:
            var_names = []
    sources = _sources([*params], [*variables], var_names, gamma)
    notes += _remarks(params, [*variables], sources)
    cells = None
    held_spread = fit.get("held", {}).get(SPREAD) if fit is not None else None
    if SPREAD not in params and (SPREAD in variables or held_spread):
        listed, remarks, cells = varying_levels.with_own_levels(listed, held_spread or 0.5)
        notes += remarks
        if SPREAD in variables and SPREAD in parameters_of(listed):
            sources[SPREAD] = SPREAD

    shapes = {name: np.shape(params.get(name, 0)) for name in sources}
    draws = posterior_input.read({name: variables[sources[name]] for name in sources}, shapes)
    doubts, draws = posterior_fit.doubts_of(fit, draws), posterior_input.thin(draws, num_samples)
    if gamma is not None and not ((draws["gamma"] >= 0) & (draws["gamma"] <= 1)).all():
        raise ValueError(f"gamma={gamma!r} must name a level, but its draws leave [0, 1].")

    seed = options.get("seed", 0)
    enumerated = request.method == "exact" or (
        request.method == "auto" and all(margin.small for margin in listed)
    )
    settings, members = _distinct(draws)
    tasks = _tasks(settings, members, draws, None if enumerated else seed)
    answers = _answers(listed, request, tasks, pool, shelf, options.get("progress"))
    made = _how(answers, request, enumerated)
    if all(getattr(margin, "monotone", False) for margin in listed):
        made["resolution"] = 0  # nothing is assumed between levels
    return stamp(
        _arrange(draws, answers, members, request.width, cells),
        "posterior",
        seed=seed,
        options=asdict(request),
        sources=sources,
        doubts=doubts,
        notes=list(dict.fromkeys([*notes, *made.pop("notes")])),
        **made,
    )


def _sources(
    params: list[str], available: list[str], var_names: Any, gamma: str | None
) -> dict[str, str]:
    """The posterior's variable for each parameter that varies, and for "gamma"."""
    known = f"The margins' parameters are {params}; the posterior has {available}."
    if gamma is not None and not (isinstance(gamma, str) and gamma in available):
        raise ValueError(f"gamma must name a variable of the posterior, got {gamma!r}. {known}")
    if var_names is None:
        var_names = [name for name in params if name in available]
        if not var_names:
            raise ValueError(
                f"The posterior matches no parameter, so R would be the same in every draw. {known}"
                " Match them with var_names={parameter: variable}. If only the level is uncertain,"
                " say so with var_names=[]."
            )
    if not isinstance(var_names, Mapping):
        names = [var_names] if isinstance(var_names, str) else var_names
        var_names = {name: name for name in names if name != gamma or name in params}
    for name, variable in var_names.items():
        if name not in params or variable not in available:
            lacking = name if name not in params else variable
            raise ValueError(f"var_names has {lacking!r}, which cannot be matched. {known}")
    if not var_names and gamma is None:
        raise ValueError(f"With no var_names and no gamma, nothing is uncertain. {known}")
    return {**var_names, **({} if gamma is None else {"gamma": gamma})}


def _remarks(
    params: Mapping[str, object], available: list[str], sources: dict[str, str]
) -> list[str]:
    fixed = sorted(params.keys() - sources.keys())
    unused = [str(name) for name in available if name not in {*sources.values(), *_OF_A_FIT}]
    remarks = {"Kept at the margins' values": fixed, "In the posterior but not used": unused}
    return [f"{what}: {', '.join(names)}." for what, names in remarks.items() if names]


def _distinct(draws: xr.Dataset) -> tuple[list[Setting], list[np.ndarray]]:
    """The different settings of the parameters, and the positions of the draws with each."""
    count = draws.sizes["chain"] * draws.sizes["draw"]
    params = {
        str(k): v.values.reshape(count, *v.shape[2:]) for k, v in draws.items() if k != "gamma"
    }
    flat = np.concatenate(
        [own.reshape(count, -1) for own in (np.zeros(count), *params.values())], 1
    )
    which = np.unique(flat, axis=0, return_inverse=True)[1].ravel()
    members = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    # Shuffled, so that an interrupted run has not solved only the smallest values.
    members = [members[at] for at in np.random.default_rng(0).permutation(len(members))]
    return [{name: values[own[0]] for name, values in params.items()} for own in members], members


def _tasks(
    settings: list[Setting], members: list[np.ndarray], draws: xr.Dataset, seed: int | None
) -> list[Task]:
    """`seed` is None for margins that are enumerated, many settings at a time."""
    levels: list[list[float]] = [
        draws["gamma"].values.flat[own].tolist() if "gamma" in draws else [] for own in members
    ]
    if seed is None:
        pieces = [
            slice(at, at + ENUMERATED_TOGETHER)
            for at in range(0, len(settings), ENUMERATED_TOGETHER)
        ]
        return [Task(settings[piece], levels[piece], None) for piece in pieces]
    seeds = check.seed_sequence(seed).generate_state(len(settings), np.uint64).tolist()
    return [Task([s], [own], k) for s, own, k in zip(settings, levels, seeds, strict=True)]


def _answers(
    margins: list[Margin],
    request: Request,
    tasks: list[Task],
    executor: Executor | None,
    shelf: Store | None,
    progress: bool | None,
) -> list[Answer]:
    """An answer for each task: stored, solved, or left open by Ctrl-C."""
    answers, questions, model = dict[int, Answer](), [], ""
    if shelf:
        model = digest([margin.fingerprint() for margin in margins])
        # A stamp holds the library versions too, so an upgrade never answers from the store.
        asked = (stamp(xr.Dataset(), "", options=asdict(request), task=task) for task in tasks)
        questions = [digest(record(own)) for own in asked]
        stored = (shelf.answers(question).get(model) for question in questions)
        answers = {at: Answer(*answer) for at, answer in enumerate(stored) if answer}
    left = [at for at in range(len(tasks)) if at not in answers]
    stream = _solved(partial(solve, margins, request), [tasks[at] for at in left], executor)
    total = sum(len(tasks[at].settings) for at in left)
    bar = check.progress_bar(progress, total=total, unit=" draws")
    with bar, closing(stream), suppress(KeyboardInterrupt):
        for position, answer in stream:
            answers[left[position]] = answer
            if answer.stopped == "interrupted":
                break
            if shelf:
                shelf.keep(questions[left[position]], model, answer)
            bar.update(len(answer.lower))
    return [answers.get(at) or _unanswered(task) for at, task in enumerate(tasks)]


def _solved(
    solver: partial[Answer], tasks: list[Task], executor: Executor | None
) -> Generator[tuple[int, Answer]]:
    if executor is None:
        yield from enumerate(map(solver, tasks))
        return
    with closing(executors.completed(executor, solver, tasks)) as stream:
        for position, future in stream:
            yield position, future.result()


def _unanswered(task: Task) -> Answer:
    count, holds = len(task.settings), [[UNDECIDED] * len(own) for own in task.levels]
    return Answer([0.0] * count, [1.0] * count, [False] * count, holds, "exact", "interrupted", [])


def _how(answers: list[Answer], request: Request, enumerated: bool) -> dict[str, Any]:
    """The record of the solves."""
    stopped = sorted({answer.stopped for answer in answers} - {"width"})
    if enumerated:
        notes = max(answers, key=lambda answer: max(answer.lower)).notes
        resolution = request.resolution or exact.RESOLUTION
        return {"method": "exact", "resolution": resolution, "stopped": stopped, "notes": notes}
    method = next((answer.method for answer in answers if answer.method != "exact"), "betting")
    return {
        "method": method,
        "resolution": None if method == "cabs" else request.resolution or SAMPLED_RESOLUTION,
        "stopped": stopped,
        "notes": [note for answer in answers for note in answer.notes],
    }


def _arrange(
    draws: xr.Dataset,
    answers: list[Answer],
    members: list[np.ndarray],
    width: float,
    cells: Cells | None,
) -> xr.Dataset:
    shape, order = (draws.sizes["chain"], draws.sizes["draw"]), np.argsort(np.concatenate(members))

    def by_draw(field: str) -> np.ndarray:
        by_setting = np.concatenate([getattr(answer, field) for answer in answers])
        return by_setting.repeat([*map(len, members)])[order].reshape(shape)

    lower, upper = by_draw("lower"), by_draw("upper")
    if cells:
        lower, upper = lower - cells.error(lower), upper + cells.error(upper)
    # The middle of a wide bracket, such as the [0, 1] of a tie, would pass for an estimate.
    middle = np.where(upper - lower <= width + NEGLIGIBLE, (lower + upper) / 2, lower)
    found = {
        "lower": lower,
        "upper": upper,
        "robustness": np.where(by_draw("finished"), middle, np.nan),
        "at_zero": np.int8(upper <= NEGLIGIBLE),
        "at_one": np.int8(lower >= 1 - NEGLIGIBLE),
    }
    if "gamma" in draws:
        level = draws["gamma"].values.astype(float)
        holds = np.concatenate([own for answer in answers for own in answer.holds])[order].reshape(
            shape
        )
        if cells:
            holds = np.where((lower <= level) & (level < upper), UNDECIDED, holds)
        found |= {
            "gamma": level,
            "safe": np.int8(level < lower),
            "undecided": np.int8((lower <= level) & (level < upper)),
            "holds": np.int8(holds == HOLDS),
            "may_hold": np.int8((holds == HOLDS) | (holds == UNDECIDED)),
        }
    taken = {*found, "safe", "undecided", "holds", "may_hold", "chain", "draw"}
    for name, array in draws.drop_vars("gamma", errors="ignore").items():
        for entry in np.ndindex(array.shape[2:]):
            label = f"{name}{list(entry) if entry else '_' * (name in taken)}"
            found[label] = array.values[:, :, *entry].astype(float)
    dims = ("chain", "draw")
    return xr.Dataset(
        {name: (dims, values) for name, values in found.items()},
        coords={dim: draws[dim].values for dim in dims},
    )
