"""The mean of a margin against the level, with a band that holds at all levels at once."""

from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation
from probmech.core.provenance import stamp
from probmech.protocol import Batch, Constraints, Floats, Margin, Sums

# Between updates of the progress bar, at each of which the cores wait for the slowest.
CALLS_PER_UPDATE, DRAWS_PER_UPDATE = 2**9, 2**21


def margin_curve(
    margin: Margin,
    gamma: Any,
    *,
    method: str | None = None,
    draws: int = 100_000,
    delta: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate each constraint's mean at each level, from `draws` independent runs at each.

    With probability at least 1 - `delta`, every mean lies inside its band. This holds for any
    number of draws, and rests only on the declared bounds.

    Parameters
    ----------
    method : {"sample", "exact", "auto"}
        "exact" enumerates or counts, and the band is then the rounding error. "auto" does so if
        that is quick. By default it samples, unless the margin can only be solved exactly.

    Returns
    -------
    xarray.Dataset
        `margin_mean`, `margin_lower` and `margin_upper` over (gamma, constraint), conditional on
        the agent's type. Where a type never came up, the mean is NaN and the band is the bounds.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def model(gamma):
    ...     return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - 0.5
    >>> curve = pb.margin_curve(pb.model_margin(model, bounds=(-1, 1)), [0.1, 0.9])
    >>> curve.margin_mean.round(1).values.ravel().tolist()
    [0.4, -0.4]
    """
    (margin,) = validation.margins([margin])
    levels = validation.levels(gamma)
    draws, delta = validation.count("draws", draws, least=2), validation.fraction("delta", delta)
    validation.one_of("method", method, (None, "sample", "exact", "auto"))
    if method is None:
        method = "sample" if getattr(margin, "can_be_sampled", True) else "exact"
    if method == "exact" or (method == "auto" and margin.small):
        mean, lower, upper = _exact(margin, levels)
        chosen = {"method": "exact"}
    else:
        mean, lower, upper = _sampled(margin, levels, draws, delta, seed, progress)
        chosen = {"method": "sample", "draws": draws, "delta": delta}  # type: ignore[dict-item]
    dims = ("gamma", "constraint")
    curve = xr.Dataset(
        {"margin_mean": (dims, mean), "margin_lower": (dims, lower), "margin_upper": (dims, upper)},
        {"gamma": levels, "constraint": np.array(margin.constraints.labels, str)},
    )
    return stamp(curve, "curve", seed=seed, options=chosen, notes=margin.notes)


def _exact(margin: Margin, levels: Floats) -> tuple[Floats, Floats, Floats]:
    expectation, only = margin.expectation(), np.zeros(1, np.intp)
    pieces = np.split(levels, range(expectation.batch, len(levels), expectation.batch))
    mean, error = np.concatenate([expectation.means(only, own[None]) for own in pieces], 2)[:, 0]
    # A mean within its error of 0 is 0, and an infinite one marks a constraint that is absent.
    is_zero = abs(mean) <= error
    mean = np.where(np.isfinite(mean), np.where(is_zero, 0, mean), np.nan)
    error = np.where(is_zero, 0, error)
    return mean, mean - error, mean + error


def _sampled(
    margin: Margin, levels: Floats, draws: int, delta: float, seed: int, progress: bool | None
) -> tuple[Floats, Floats, Floats]:
    constraints = margin.constraints
    sampler = margin.sampler(validation.seed_sequence(seed))
    sums = np.zeros((len(Sums._fields), len(levels), len(constraints.labels)))
    together = CALLS_PER_UPDATE * sampler.at_once if sampler.at_once > 1 else DRAWS_PER_UPDATE
    step = max(together // len(levels), 2**14)
    with validation.progress_bar(
        progress, total=draws * len(levels), unit=" draws", unit_scale=True
    ) as bar:
        for done in range(0, draws, step):
            size = min(step, draws - done)
            sums += sampler.sums([Batch(level, size) for level in levels])
            bar.update(size * len(levels))

    found = Sums(*sums)
    with np.errstate(invalid="ignore"):
        mean = found.total / found.weight
    lower, upper = _band(found, draws, constraints, delta / max(mean.size, 1))
    return mean, lower, upper


def _band(sums: Sums, draws: int, constraints: Constraints, delta: float) -> tuple[Floats, Floats]:
    """Bound E[weight * Q] and E[weight] on both sides, and divide."""
    low, high = constraints.low, constraints.high
    totals = _interval(sums.total, sums.squares, draws, high - low, delta / 2)
    # A weight is at most 1, so it is at least its own square.
    weights = _interval(sums.weight, sums.weight, draws, 1.0, delta / 2).clip(1e-100, 1)
    ratios = totals[:, None] / weights
    return ratios.min((0, 1)).clip(low, high), ratios.max((0, 1)).clip(low, high)


def _interval(total: Floats, squares: Floats, draws: int, span: Any, delta: float) -> Floats:
    """The empirical Bernstein interval of Maurer and Pontil (2009), with both ends stacked."""
    variance = np.maximum(squares - total**2 / draws, 0) / (draws - 1)
    log = np.log(4 / delta)
    reach = np.sqrt(2 * variance * log / draws) + 7 * span * log / (3 * (draws - 1))
    return total / draws + np.multiply.outer([-1, 1], reach)
