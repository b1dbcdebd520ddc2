"""A posterior from observed play, with its diagnostics and its predictive checks."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from probmech.core import chains, doubts, text
from probmech.core.provenance import record
from probmech.report import generic
from probmech.report.shared.reading import notes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MIN_EFFECTIVE = 400
_MAX_PANELS = 6


def summary(result: xr.DataTree, *, rows: int | None = 40) -> str:
    if not doubts.is_whole(result):
        return generic.summary(result, rows=rows)
    draws = doubts.shared(result["posterior"])
    sizes = {name: chains.effective_size(values) for name, values in draws.items()}
    r_hats = {name: chains.r_hat(values) for name, values in draws.items()}
    cells = [
        [
            name,
            *(
                f"{x:.4g}"
                for x in (values.mean(), values.std(), *np.quantile(values, [0.05, 0.95]))
            ),
            f"{sizes[name]:.0f}",
            f"{r_hats[name]:.3f}",
        ]
        for name, values in draws.items()
    ]
    of_policies = record(result.dataset).get("policy_doubts", ())
    found = [*doubts.of_fit(result), *map(doubts.Doubt._make, of_policies)]
    warnings = [*(doubt.sentences for doubt in found), *_lesser_warnings(result, sizes)]
    remarks = text.fields([("Warning", warning) for warning in warnings] + notes_of(result.dataset))
    parts = [
        _headline(result, draws, found),
        text.table(["posterior of", "mean", "sd", "5%", "95%", "ESS", "R-hat"], cells, rows),
        _check_table(result["checks"], rows),
        remarks,
    ]
    return "\n\n".join(filter(None, parts))


def _headline(result: xr.DataTree, draws: dict[str, np.ndarray], found: list[doubts.Doubt]) -> str:
    actions, diverging = result["observed_data"]["action"], result["sample_stats"]["diverging"]
    parts = [dim for dim in actions.dims if dim not in ("observation", "round", "agent")]
    rounds = record(result.dataset).get("rounds") or actions["round"].size
    count, length = chains.chains_of(result["sample_stats"].data_vars["diverging"]).shape
    sentences = [*_levels(result, draws)]
    if found:
        sentences.append(f"Do not rely on this fit: {'; '.join(doubt.finding for doubt in found)}.")
    sentences.append(
        f"Fitted to {text.plural(int(actions.notnull().any(parts).sum()), 'action')} in "
        f"{text.plural(rounds, 'round')} by NUTS: {text.plural(count, 'chain')} of "
        f"{text.plural(length, 'draw')}, with {text.plural(int(diverging.sum()), 'divergence')}."
    )
    return text.paragraph(" ".join(sentences))


def _levels(result: xr.DataTree, draws: dict[str, np.ndarray]) -> Iterator[str]:
    own = result["posterior"].data_vars.get(doubts.OF_SUBJECTS)
    if "gamma" in draws:
        interval = text.bracket(*np.quantile(draws["gamma"], [0.05, 0.95]))
        name = "γ" if own is None else "The population's mean level γ"
        yield f"{name} is in {interval} with posterior probability 90%."
        if "lambda" in draws:
            low, high = np.quantile(draws["lambda"], [0.05, 0.95])
            ends = text.digits(low, 3, up=False), text.digits(high, 3, up=True)
            yield f"The logit precision λ is in [{ends[0]}, {ends[1]}] per unit of utility."
    if own is not None:
        means = _subject_means(own)
        yield (
            f"The levels of the {text.plural(len(means), 'subject')} have posterior means from "
            f"{means.min():.3g} to {means.max():.3g}."
        )


def _subject_means(levels: xr.DataArray) -> np.ndarray:
    return levels.mean([dim for dim in levels.dims if dim != "subject"]).values.ravel()


def _check_table(checks: xr.DataTree | xr.DataArray, rows: int | None) -> str:
    low, high = _predicted_quantiles(checks, [0.05, 0.95])
    names, observed, p_values = (
        np.asarray(checks[k]) for k in ("statistic", "observed", "p_value")
    )
    cells = [
        [text.shorten(name), f"{seen:.4g}", f"{below:.4g} to {above:.4g}", f"{float(p):.3f}"]
        for name, seen, below, above, p in zip(names, observed, low, high, p_values, strict=True)
    ]
    return text.table(["predictive check", "observed", "predicted (90%)", "p-value"], cells, rows)


def _predicted_quantiles(checks: xr.DataTree | xr.DataArray, levels: list[float]) -> np.ndarray:
    predicted = checks["predicted"].transpose(..., "statistic").values
    return np.quantile(predicted.reshape(-1, predicted.shape[-1]), levels, axis=0)


def _lesser_warnings(result: xr.DataTree, sizes: dict[str, float]) -> Iterator[str]:
    if thin := [name for name, size in sizes.items() if not size >= MIN_EFFECTIVE]:
        yield f"Fewer than {MIN_EFFECTIVE} effective draws of {doubts.listed(thin)}. Raise draws."
    if ignored := [name for name in record(result.dataset).get("ignored", ()) if name != "gamma"]:
        yield f"The likelihood is flat in {doubts.listed(ignored)}, so the prior decides there."


def plot(result: xr.DataTree, *, ax: Axes | None = None) -> Figure:
    from probmech.report.shared import style

    if not doubts.is_whole(result):
        return generic.plot(result, ax=ax)
    draws, prior = doubts.shared(result["posterior"]), doubts.shared(result["prior"])
    names = list(draws)[:_MAX_PANELS]
    if ax is not None:
        _marginal(ax, names[0], draws[names[0]], prior.get(names[0]))
        return style.canvas(ax)[0]
    checks = result["checks"]
    # Misfits come first, then the last statistics, which concern agreement.
    shown = np.lexsort([-np.arange(checks.sizes["statistic"]), ~doubts.misfits(checks)])[:2]
    own = result["posterior"].data_vars.get(doubts.OF_SUBJECTS)
    has_subjects = own is not None and "subject" in own.dims
    shown = shown[: 1 if len(names) + has_subjects == 5 else 2]  # rather than start another row
    count = len(names) + len(shown) + has_subjects
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure, axes = style.panels(rows, columns, size=(4.2 * columns, 3.2 * rows))
    for panel, name in zip(axes, names, strict=False):
        _marginal(panel, name, draws[name], prior.get(name))
    for panel, at in zip(axes[len(names) :], shown, strict=False):
        _check(panel, checks.to_dataset().isel(statistic=at))
    if own is not None and has_subjects:
        _subjects(axes[count - 1], own)
    for panel in axes[0], axes[len(names)]:
        panel.legend(frameon=False, fontsize="small")
    for unused in axes[count:]:
        unused.remove()
    return figure


def _marginal(ax: Axes, name: str, draws: np.ndarray, prior: np.ndarray | None) -> None:
    from probmech.report.shared import style

    edges = np.histogram_bin_edges(draws, 30)
    ax.hist(draws.ravel(), edges.tolist(), density=True, color=style.SKY, label="posterior")
    for number, chain in enumerate(draws):
        heights = np.histogram(chain, edges, density=True)[0]
        ax.stairs(heights, edges, color=style.BLUE, lw=0.5, label=None if number else "each chain")
    if prior is not None:
        coarse = edges[::10]
        heights = np.histogram(prior, coarse)[0] / prior.size / np.diff(coarse)
        ax.stairs(heights, coarse, baseline=None, color=style.BLACK, linestyle="--", label="prior")
    labels = {
        "gamma": style.LEVEL,
        "gamma_spread": "spread of the subjects' levels",
        "lambda": "logit precision λ",
    }
    ax.set(xlabel=labels.get(name, style.escape(name)), ylabel="density")


def _subjects(ax: Axes, levels: xr.DataArray) -> None:
    from probmech.report.shared import style

    means = _subject_means(levels)
    order, ranks = np.argsort(means), np.arange(1, len(means) + 1)
    draws = levels.transpose("subject", ...).values.reshape(len(means), -1)[order]
    ax.hlines(ranks, *np.quantile(draws, [0.05, 0.95], axis=1), color=style.SKY, lw=1)
    ax.plot(means[order], ranks, ".", color=style.BLUE, markersize=3)
    ax.set(xlabel="each subject's level, with its 90% interval", ylabel="subjects, in order")


def _check(ax: Axes, check: xr.Dataset) -> None:
    from probmech.report.shared import style

    predicted = check["predicted"].values.ravel()
    # Shares take evenly spaced values, and bins that straddle them would look ragged.
    distinct = np.unique(predicted)
    step = np.diff(distinct).min() if len(distinct) > 1 else 0.01
    width = step * max(math.ceil(np.ptp(distinct) / step / 30), 1)
    edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
    ax.hist(predicted, edges.tolist(), color=style.GREY, alpha=0.6, label="predicted")
    ax.axvline(float(check["observed"]), color=style.VERMILION, label="observed")
    ax.set(xlabel=style.escape(check["statistic"].item()), ylabel="simulated data sets")
