"""The options of `robustness`, checked, and with their defaults filled in."""

import math
from dataclasses import dataclass
from typing import Any, Self

from probmech.core import validation

METHODS = ("auto", "exact", "betting", "cabs")
MAX_DRAWS = 10**8


@dataclass(frozen=True)
class Request:
    delta: float
    width: float
    method: str
    gamma_max: float
    max_draws: int
    resolution: float | None  # None leaves it to the method
    tie_draws: float
    blocks: bool

    @classmethod
    def checked(cls, **given: Any) -> Self:
        raw = cls(**given)
        max_draws = budget(raw.max_draws)
        if raw.method == "cabs" and raw.resolution is not None:
            raise ValueError(
                'resolution has no meaning for method="cabs", which assumes a single root and '
                'scans no grid. Leave it out, or use method="betting".'
            )
        gamma_max = length("gamma_max", raw.gamma_max)
        resolution = None if raw.resolution is None else length("resolution", raw.resolution)
        cells = 1 / resolution if resolution else 0
        return cls(
            delta=validation.fraction("delta", raw.delta),
            width=length("width", raw.width),
            method=validation.one_of("method", raw.method, METHODS),
            gamma_max=gamma_max,
            max_draws=max_draws,
            resolution=resolution,
            tie_draws=_tie_draws(raw.tie_draws, max_draws, cells),
            blocks=validation.one_of("blocks", raw.blocks, (True, False)),
        )


def length(name: str, value: Any) -> float:
    """A distance between levels."""
    if validation.fraction(name, value, one_allowed=True) < 1e-9:
        raise ValueError(f"{name} must be at least 1e-9, got {value!r}.")
    return float(value)


def depth(value: Any, *, most: int) -> int:
    if validation.count("depth", value) > most:
        raise ValueError(f"depth must be at most {most}, got {value!r}.")
    return int(value)


def budget(max_draws: Any) -> int:
    return MAX_DRAWS if max_draws is None else validation.count("max_draws", max_draws)


def _tie_draws(tie_draws: Any, max_draws: int, cells: float) -> float:
    if tie_draws is None:
        # A tie at every grid level then takes about a third of the budget.
        return max(max_draws // max(100, round(3 * cells)), 10**4)
    return math.inf if tie_draws == math.inf else validation.count("tie_draws", tie_draws)
