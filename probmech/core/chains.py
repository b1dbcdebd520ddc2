"""ArviZ's diagnostics of one scalar, from its draws over (chain, draw)."""

import math

import numpy as np
import xarray as xr

MIN_DRAWS = 4  # in a chain; ArviZ computes nothing from fewer


def chains_of(array: xr.DataArray) -> np.ndarray:
    """The draws as floats. Any dimension other than `draw` counts as further chains."""
    return array.transpose(..., "draw").values.reshape(-1, array.sizes["draw"]).astype(float)


def _varies(chains: np.ndarray) -> bool:
    return chains.shape[1] >= MIN_DRAWS and bool(np.ptp(chains) > 0)


def standard_error(chains: np.ndarray) -> float:
    """That of the mean, allowing for autocorrelation."""
    from arviz_stats.base import array_stats

    return float(array_stats.mcse(chains)) if _varies(chains) else math.nan


def effective_size(chains: np.ndarray) -> float:
    """The smaller of the effective sample sizes in the bulk and in the 5% tails."""
    from arviz_stats.base import array_stats

    if not _varies(chains):
        return math.nan
    return float(min(array_stats.ess(chains), array_stats.ess(chains, method="tail", prob=0.95)))


def r_hat(chains: np.ndarray) -> float:
    from arviz_stats.base import array_stats

    return float(array_stats.rhat(chains)) if _varies(chains) and len(chains) > 1 else math.nan
