"""Draws of a margin, laid out for ArviZ."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation
from probmech.core.provenance import stamp
from probmech.core.rejection import NUMBERS_PER_CALL, Arrays, accepted
from probmech.margins.compiled import CompiledMargin
from probmech.margins.incentive.joint import JointMargin
from probmech.margins.site_recorder import SiteRecorder
from probmech.protocol import Floats, Margin

MAX_NUMBERS = 2**28


def sample(
    margin: Margin,
    gamma: Any,
    *,
    draws: int = 1000,
    chains: int = 4,
    sites: bool = False,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Independent draws of a margin, conditional on each constraint's type.

    Parameters
    ----------
    gamma
        A level, or a list of them.
    draws, chains
        The chains are independent too; they exist so that ArviZ's diagnostics apply.
    sites
        Also return what happened in each draw: the world's sites, `types`, `actions`, `outcome`,
        `utility` or `objective`, and other sites as `agent.NAME` or `mechanism.NAME`. For an
        incentive margin they are given for each constraint, and again under `deviating.`.

    Returns
    -------
    xarray.Dataset
        `margin` over (chain, draw, gamma, constraint). It includes epsilon or the threshold.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def model(gamma):
    ...     return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - 0.5
    >>> dict(pb.sample(pb.model_margin(model, bounds=(-1, 1)), [0.1, 0.9]).sizes)
    {'chain': 4, 'draw': 1000, 'gamma': 2, 'constraint': 1}
    """
    (margin,) = validation.margins([margin])
    levels, labels = validation.levels(gamma), margin.constraints.labels
    shape = validation.count("chains", chains), validation.count("draws", draws)
    rows = shape[0] * shape[1]
    _refuse_size(rows * len(levels) * len(labels))
    rng = np.random.default_rng(validation.seed_sequence(seed, 1))
    at_level = (_with_sites if sites else _plain)(margin, validation.seed_sequence(seed, 0), rng)
    found = []
    for level in validation.progress_bar(progress, iterable=levels, unit=" levels"):
        found.append(at_level(level, rows))
        _refuse_size(len(levels) * sum(array.size for array in found[0].values()))

    variables = {}
    for name in found[0]:
        values = np.stack([own[name] for own in found], 1)
        dims = ["gamma", "constraint", *(f"{name}_dim_{k}" for k in range(values.ndim - 3))]
        if name != "margin" and not margin.constraints.parts:  # one record serves all constraints
            values, dims = values[:, :, 0], [dims[0], *dims[2:]]
        values = values.astype(np.int8) if values.dtype == bool else values
        variables[name] = ["chain", "draw", *dims], values.reshape(*shape, *values.shape[1:])
    coords = {
        "chain": np.arange(shape[0]),
        "draw": np.arange(shape[1]),
        "gamma": levels,
        "constraint": np.array(labels, str),
    }
    chosen = {"draws": shape[1], "chains": shape[0], "sites": sites}
    return stamp(
        xr.Dataset(variables, coords), "sample", seed=seed, options=chosen, notes=margin.notes
    )


def _refuse_size(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise ValueError(
            f"The sample would hold {numbers:.1e} numbers; the limit is {MAX_NUMBERS:.1e}. Ask "
            "for fewer draws or levels, or use pb.margin_curve, which keeps only sums."
        )


def _plain(margin: Margin, seed: Any, rng: np.random.Generator) -> Callable[[float, int], Arrays]:
    sampler, labels = margin.sampler(seed), margin.constraints.labels

    def at_level(level: float, rows: int) -> Arrays:
        def propose(size: int, columns: np.ndarray) -> tuple[Arrays, Floats]:
            size = min(size, NUMBERS_PER_CALL // (len(labels) + 1) + 1)
            value, weight = sampler.draws(np.full(size, level))
            return {"margin": value[:, columns]}, weight[:, columns]

        if not labels:
            return {"margin": np.empty((rows, 0))}
        return accepted(propose, (rows, len(labels)), rng, lambda k: repr(labels[k]), shared=True)

    return at_level


def _with_sites(margin: Any, seed: Any, rng: np.random.Generator) -> Callable[[float, int], Arrays]:
    if isinstance(margin, JointMargin):
        raise ValueError(
            "Each role's constraints have draws of their own. To see their sites, make the margin "
            f"for one role at a time, as with focal={margin.members[0].part.game.role!r}."
        )
    if not isinstance(margin, CompiledMargin):
        raise ValueError("A simulator has no sites. Return what you want to see as more columns.")
    if not margin.constraints.labels:
        return _plain(margin, seed, rng)
    recorder = SiteRecorder(margin, seed)

    def of_case(level: float, rows: int, case: np.ndarray, label: str) -> Arrays:
        def propose(*_: Any) -> tuple[Arrays, Floats]:
            value, weight, details = recorder.record(level, case)
            named = {_own_name(name): detail for name, detail in details.items()}
            return {name: x[:, None] for name, x in {"margin": value, **named}.items()}, weight

        found = accepted(propose, (rows, 1), rng, lambda _: repr(label), shared=True)
        _refuse_size(len(recorder.cases) * sum(array.size for array in found.values()))
        return found

    def at_level(level: float, rows: int) -> Arrays:
        cases = zip(recorder.cases, margin.constraints.labels, strict=False)
        found = [of_case(level, rows, case, label) for case, label in cases]
        joined = {name: np.concatenate([own[name] for own in found], 1) for name in found[0]}
        return joined | {"margin": joined["margin"].reshape(rows, -1) + margin.offset}

    return at_level


def _own_name(name: str) -> str:
    return f"site.{name}" if name in ("margin", "chain", "draw", "gamma", "constraint") else name
