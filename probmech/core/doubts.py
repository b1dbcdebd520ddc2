"""Reasons to distrust a fit. Its summary lists them, and a verdict from it repeats them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from probmech.core import chains, text

GROUPS = {"posterior", "prior", "sample_stats", "observed_data", "checks"}
OF_SUBJECTS = "gamma_subject"
MAX_R_HAT = 1.01
MAX_R_HAT_OF_MANY = 1.05  # among many variables, some pass 1.01 by chance
LONG_CHAIN = 1000  # draws; so do shorter chains that agree, in proportion
MISFIT = 0.01  # a two-sided p-value, shared among the statistics
WEAK = 0.8  # a posterior this wide, as a share of its prior's width, has learnt little


class Doubt(NamedTuple):
    finding: str  # a clause, for a headline
    advice: str

    @property
    def sentences(self) -> str:
        start = self.finding[0].upper() if self.finding[0].isascii() else self.finding[0]
        return f"{start}{self.finding[1:]}. {self.advice}"


def is_whole(fit: object) -> bool:
    """Whether this is still a fit, with all its groups and draws."""
    whole = isinstance(fit, xr.DataTree) and set(fit.children) >= GROUPS
    return whole and "draw" in fit["posterior"].dims  # type: ignore[index]


def scalars(variables: Mapping) -> dict[str, np.ndarray]:
    """The draws over (chain, draw) of each entry of each variable, with the level first."""
    found = {}
    for name, array in sorted(variables.items(), key=lambda item: item[0] != "gamma"):
        array = array.transpose(..., "chain", "draw", missing_dims="ignore")
        for entry in np.ndindex(array.shape[: -1 - ("chain" in array.dims)]):
            found[f"{name}{list(entry) or ''}"] = chains.chains_of(array[entry])
    return found


def shared(group: xr.DataTree | xr.DataArray) -> dict[str, np.ndarray]:
    """`scalars` of a fit's group, without the levels of single subjects."""
    return scalars({name: own for name, own in group.data_vars.items() if name != OF_SUBJECTS})


def of_fit(fit: xr.DataTree) -> list[Doubt]:
    draws, found = shared(fit["posterior"]), []
    if count := int(fit["sample_stats"]["diverging"].sum()):
        advice = (
            "The draws may miss part of the posterior. Raise target_accept. If the data rule out "
            "some values of a parameter, let its prior exclude them too."
        )
        found.append(Doubt(f"{text.plural(count, 'step')} diverged", advice))
    own = scalars({k: v for k, v in fit["posterior"].data_vars.items() if k == OF_SUBJECTS})
    shortness = max(LONG_CHAIN / fit["posterior"].sizes["draw"], 1)
    limit = round(min(1 + (MAX_R_HAT - 1) * shortness, MAX_R_HAT_OF_MANY), 3)
    found += [*of_chains(draws, limit)] or of_chains(own, MAX_R_HAT_OF_MANY)
    return [*found, *_of_level(fit, draws), *_of_misfit(fit["checks"])]


def of_chains(draws: Mapping[str, np.ndarray], limit: float) -> Iterator[Doubt]:
    if unmixed := [name for name, own in draws.items() if chains.r_hat(own) > limit]:
        yield Doubt(
            f"the chains disagree on {listed(unmixed)} (R-hat above {limit})",
            "Raise draws and warmup. If hidden states can swap their names, let a prior tell them "
            "apart.",
        )


def _of_level(fit: xr.DataTree, draws: Mapping[str, np.ndarray]) -> Iterator[Doubt]:
    if "gamma" not in draws:
        return
    prior_sd, error = float(fit["prior"]["gamma"].std()), float(fit["checks"]["gamma_error"])
    cure = "Fix a parameter, or observe types, more rounds or more agents in each round."
    if error == math.inf:
        yield Doubt(
            "γ is not identified",
            "Other values of it fit the data just as well, so its interval rests on the priors, "
            f"whatever R-hat says. {cure}",
        )
    elif error > prior_sd or draws["gamma"].std() > WEAK * prior_sd:
        yield Doubt("γ is weakly identified", f"Its interval rests largely on the priors. {cure}")


def misfits(checks: xr.DataTree | xr.DataArray) -> np.ndarray:
    """Whether each statistic lies far from its predictions."""
    p = np.asarray(checks["p_value"])
    # Among few simulated data sets a p-value of 0 is no surprise, so the gap must be large too.
    predicted = checks["predicted"].transpose(..., "statistic").values.reshape(-1, len(p))
    far = abs(np.asarray(checks["observed"]) - predicted.mean(0)) > 3 * predicted.std(0)
    return far & (2 * np.minimum(p, 1 - p) < MISFIT / len(p))


def _of_misfit(checks: xr.DataTree | xr.DataArray) -> Iterator[Doubt]:
    missed = np.asarray(checks["statistic"])[misfits(checks)].tolist()
    if spread := [name for name in missed if name.startswith("spread between")]:
        yield Doubt(
            f"the model does not reproduce the {spread[0]}",
            "If people differ, one level for all makes γ's interval too narrow. Name them in a "
            '"subject" column, and keep vary=True.',
        )
    if others := [name for name in missed if name not in spread]:
        yield Doubt(
            f"the model does not reproduce the {listed(others)}",
            "Change the world or the agent before you trust γ, or an R that follows from it.",
        )


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(text.shorten, names[:5])) + more
