"""The continuum-armed bandit solver of Hu, Zhang and Li (2019), under its own parameters."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from probmech.core import validation
from probmech.protocol import Margin
from probmech.solvers import request
from probmech.solvers.cabs.bisection import Settings, solve
from probmech.solvers.pool import Pool
from probmech.solvers.result import to_dataset


def cabs(
    margin: Margin,
    *,
    delta: float = 0.05,
    depth: int = 9,
    epsilon_floor: float | None = None,
    rule: str = "valid",
    test_ends: bool = True,
    gamma_c: float = 1.0,
    width: float | None = None,
    max_draws: int | None = None,
    mean: Callable[[float], Any] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> xr.Dataset:
    """Bracket R with the paper's solver, which assumes that the lowest mean changes sign once.

    `robustness` assumes less and needs far fewer draws; this is for reproduction and comparison.

    Parameters
    ----------
    margin : Margin
        With several constraints, a level is negative if one is, and positive if all are.
    delta : float
        The largest probability that the bracket misses R.
    depth : int
        The paper's N: the number of steps, each of which tests up to two midpoints. At most 40.
    epsilon_floor : float, optional
        The paper's epsilon_l: a test gives up on a mean smaller than this. By default each test
        takes it from the slope seen so far, so as to reach `width`, or else ``4 / 2**depth``.
    rule : {"valid", "printed"}
        How a test lowers its epsilon. "printed" is the paper's rule. It reuses one error rate at
        every look, so its `delta` is not proved.
    test_ends : bool
        Whether to test both ends too, within `delta`. The paper takes their signs on trust.
    gamma_c : float
        The upper end of the first interval, at most 2. The paper's testbed uses 2, which makes 1
        the first midpoint. No level above 1 is drawn.
    width : float, optional
        Stop as soon as the bracket is this narrow.
    max_draws : int, optional
        The budget; 10**8 by default.
    mean : callable, optional
        ``mean(gamma)`` is the true E Q. It only makes the recorded regret exact.
    seed, progress
        As for `robustness`.

    Returns
    -------
    Dataset
        As from `robustness`.

    Examples
    --------
    >>> import probmech as pb
    >>> def simulate(rng, gamma, size):
    ...     return rng.uniform(-0.1, 0.1, size) + 0.4 - gamma
    >>> result = pb.cabs(pb.simulator_margin(simulate, bounds=(-1, 1)), delta=0.2, depth=3)
    >>> result.lower.item() <= 0.4 <= result.upper.item()
    True
    """
    if epsilon_floor is not None:
        epsilon_floor = validation.number("epsilon_floor", epsilon_floor, 0, above=True)
    settings = Settings(
        delta=validation.fraction("delta", delta),
        depth=request.depth(depth, most=40),
        gamma_c=validation.number("gamma_c", gamma_c, 0, 2, above=True),
        max_draws=request.budget(max_draws),
        width=None if width is None else request.length("width", width),
        epsilon_floor=epsilon_floor,
        rule=validation.one_of("rule", rule, ("valid", "printed")),
        test_ends=validation.one_of("test_ends", test_ends, (True, False)),
    )
    pool = Pool(validation.margins(margin), seed)
    caveat = "The paper's printed epsilon rule was used, so the confidence is not proved."
    return to_dataset(
        solve(pool, settings, progress),
        pool,
        method="cabs",
        seed=seed,
        options=asdict(settings),
        delta=settings.delta,
        width=settings.width or np.nan,
        gamma_max=settings.gamma_max,
        mean=mean,
        notes=[caveat] if rule == "printed" else [],
    )
