"""The robustness under each draw of a posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from probmech.core import validation as check
from probmech.core.provenance import stamp
from probmech.margins.compiled import CompiledMargin
from probmech.protocol import Floats, Margin, Mask
from probmech.solvers import exact
from probmech.solvers.request import Request
from probmech.solvers.robustness import SAMPLED_RESOLUTION, check_options, robustness
from probmech.sweeps import posterior_input
from probmech.sweeps.factories import parameters_of, share_of, with_params
from probmech.sweeps.runner import certified

Setting = dict[str, Any]
NEGLIGIBLE = 2 * exact.PRECISION


class _Solved(NamedTuple):
    """One entry for each setting."""

    lower: Floats
    upper: Floats
    finished: Mask
    record: dict[str, Any]


def posterior_robustness(
    margins: Margin | Sequence[Margin],
    posterior: Any,
    *,
    gamma: str | None = None,
    var_names: str | Sequence[str] | Mapping[str, str] | None = None,
    num_samples: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket R under each draw of the parameters, and say whether that draw's level is below it.

    Ctrl-C returns what has been solved; `robustness` is NaN for the other draws.

    Parameters
    ----------
    margins : Margin or list of them
        Each takes the parameters that it has. With several, R is the smallest of theirs.
    posterior
        A `pb.fit`, an ArviZ InferenceData or DataTree, a Dataset, a NumPyro MCMC, a table, or a
        dict of arrays whose leading axes are (chain, draw) or (draw).
    gamma : str, optional
        The posterior's variable for the population's level. A `pb.fit` names its own.
    var_names : list or dict, optional
        The parameters to take from the posterior, or `{parameter: variable}` where their names
        differ. By default all that it has. The rest keep the margins' values; `[]` keeps them all.
    num_samples : int, optional
        Use only this many draws, evenly spaced. A sampled margin is solved once for each.
    **options
        Those of `pb.robustness`, with `seed` and `progress`. `delta` is for each draw.

    Returns
    -------
    xarray.Dataset
        Over (chain, draw): the bracket `lower`, `upper`; `robustness`, which is its middle, or
        `lower` where it is wider than `width`; `at_zero` and `at_one`, 1 where R is shown to be
        that; and the parameters. With a level, also `gamma`; `safe`, 1 where gamma < `lower`; and
        `undecided`, 1 where gamma is inside the bracket, which does not count as safe.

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
    variables = posterior_input.variables_of(posterior)
    is_fit = isinstance(posterior, xr.DataTree) and posterior.attrs.get("kind") == "fit"
    gamma = "gamma" if gamma is None and is_fit and "gamma" in variables else gamma
    shapes = {name: np.shape(value) for name, value in parameters_of(listed).items()}
    sources = _sources([*shapes], [*variables], var_names, gamma)
    shapes = {name: shapes.get(name, ()) for name in sources}
    draws = posterior_input.read({name: variables[sources[name]] for name in sources}, shapes)
    draws = posterior_input.thin(draws, num_samples)
    if gamma is not None and not ((draws["gamma"] >= 0) & (draws["gamma"] <= 1)).all():
        raise ValueError(f"gamma={gamma!r} must name a level, but its draws leave [0, 1].")

    settings, which = _distinct(draws)
    seed, progress = options.get("seed", 0), options.get("progress")
    if request.method == "exact" or (request.method == "auto" and all(m.small for m in listed)):
        solved = _enumerate(listed, settings, request, progress)
    else:
        solved = _one_by_one(listed, settings, options, request)
    notes = [*_remarks(listed, [*variables], sources), *solved.record.pop("notes")]
    return stamp(
        _arrange(draws, solved, which, request.width),
        "posterior",
        seed=seed,
        options=asdict(request),
        sources=sources,
        notes=list(dict.fromkeys(notes)),
        **solved.record,
    )


def _sources(params: list[str], available: list[Any], var_names: Any, gamma: Any) -> dict[str, Any]:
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


def _remarks(margins: list[Margin], available: list[Any], sources: dict[str, Any]) -> list[str]:
    fixed = sorted(parameters_of(margins).keys() - sources.keys())
    unused = [str(name) for name in available if name not in sources.values()]
    remarks = {"Kept at the margins' values": fixed, "In the posterior but not used": unused}
    return [f"{what}: {', '.join(names)}." for what, names in remarks.items() if names]


def _distinct(draws: xr.Dataset) -> tuple[list[Setting], np.ndarray]:
    """The different settings of the parameters, and which of them each (chain, draw) has."""
    shape = draws.sizes["chain"], draws.sizes["draw"]
    params = {str(name): array.values for name, array in draws.items() if name != "gamma"}
    rows = [values.reshape(*shape, -1) for values in (np.zeros(shape), *params.values())]
    flat = np.concatenate(rows, -1).reshape(np.prod(shape), -1)
    _, first, which = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    # Shuffled, so that an interrupted run has not solved only the smallest values.
    order = np.random.default_rng(0).permutation(len(first))
    places = zip(*np.unravel_index(first[order], shape), strict=True)
    settings = [{name: values[at] for name, values in params.items()} for at in places]
    return settings, np.argsort(order)[which].reshape(shape)


def _enumerate(
    margins: list[Margin], settings: list[Setting], request: Request, progress: bool | None
) -> _Solved:
    expectations = [one.expectation([share_of(one, s) for s in settings]) for one in margins]
    with exact.progress_bar(progress) as bar:
        found = exact.exact_brackets(
            expectations,
            len(settings),
            gamma_max=request.gamma_max,
            resolution=request.resolution,
            advance=bar.update,
        )
    settled = (found.upper - found.lower <= request.width) | (found.lower == request.gamma_max)
    record = {
        "method": "exact",
        "resolution": request.resolution or exact.RESOLUTION,
        "stopped": ["interrupted"] * found.interrupted,
        "notes": [
            note
            for margin in margins
            for note in _notes_at(margin, settings[found.lower.argmax()], found.lower.max())
        ],
    }
    return _Solved(found.lower, found.upper, settled | (not found.interrupted), record)


def _notes_at(margin: Margin, setting: Setting, level: float) -> list[str]:
    """A margin's notes, and those that its strategic agents leave only once they are solved."""
    own = margin.with_params(**share_of(margin, setting))
    before = own.notes
    if isinstance(own, CompiledMargin):
        own.tables(level)
    solved = [note for note in own.notes if note not in before]
    return [*before, *(f"In the most robust draw: {note}" for note in solved)]


def _one_by_one(
    margins: list[Margin], settings: list[Setting], options: dict[str, Any], request: Request
) -> _Solved:
    count = len(settings)
    lower, upper, finished = np.zeros(count), np.ones(count), np.zeros(count, bool)
    seeds = check.seed_sequence(options.get("seed", 0)).generate_state(count, np.uint64).tolist()
    asked = {name: value for name, value in options.items() if name not in ("seed", "progress")}
    method, stopped, notes = "betting", set(), dict[str, None]()
    try:
        with check.progress_bar(options.get("progress"), total=count, unit=" draws") as bar:
            for at, setting in enumerate(settings):
                own = with_params(margins, **setting)
                found = robustness(own, seed=seeds[at], progress=False, **asked)
                lower[at], upper[at] = certified(found)
                method = method if found["method"] == "exact" else found["method"].item()
                stopped.add(found["stopped"].item())
                notes |= dict.fromkeys(note for margin in own for note in margin.notes)
                if "interrupted" in stopped:
                    break
                finished[at] = True
                bar.update()
    except KeyboardInterrupt:
        stopped.add("interrupted")
    record = {
        "method": method,
        "resolution": None if method == "cabs" else request.resolution or SAMPLED_RESOLUTION,
        "stopped": sorted(stopped - {"width"}),
        "notes": list(notes),
    }
    return _Solved(lower, upper, finished, record)


def _arrange(draws: xr.Dataset, solved: _Solved, which: np.ndarray, width: float) -> xr.Dataset:
    lower, upper = solved.lower[which], solved.upper[which]
    # The middle of a wide bracket, such as the [0, 1] of a tie, would pass for an estimate.
    middle = np.where(upper - lower <= width + NEGLIGIBLE, (lower + upper) / 2, lower)
    found = {
        "lower": lower,
        "upper": upper,
        "robustness": np.where(solved.finished[which], middle, np.nan),
        "at_zero": np.int8(upper <= NEGLIGIBLE),
        "at_one": np.int8(lower >= 1 - NEGLIGIBLE),
    }
    if "gamma" in draws:
        level = draws["gamma"].values.astype(float)
        inside = (lower <= level) & (level < upper)
        found |= {"gamma": level, "safe": np.int8(level < lower), "undecided": np.int8(inside)}
    taken = {*found, "safe", "undecided", "chain", "draw"}
    for name, array in draws.drop_vars("gamma", errors="ignore").items():
        for entry in np.ndindex(array.shape[2:]):
            label = f"{name}{list(entry) if entry else '_' * (name in taken)}"
            found[label] = array.values[:, :, *entry].astype(float)
    dims = ("chain", "draw")
    return xr.Dataset(
        {name: (dims, values) for name, values in found.items()},
        coords={dim: draws[dim].values for dim in dims},
    )
