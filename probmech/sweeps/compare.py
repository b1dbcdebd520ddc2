"""Several mechanisms under one error rate."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from probmech.core import validation as check
from probmech.sweeps.grid import axes_of, points_of
from probmech.sweeps.runner import certified, solve_points


def compare(
    mechanisms: Mapping[str, Any],
    *,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket the robustness of each mechanism, and say which differences are established.

    `delta` is shared out, so all brackets and all differences hold together with probability at
    least 1 - `delta`. Two mechanisms whose brackets overlap are not shown to be equal.

    Parameters
    ----------
    mechanisms : dict
        For each name, a margin or a list of margins.
    executor, store, seed, progress, **options
        As for `sweep`.

    Returns
    -------
    xarray.Dataset
        What `sweep` gives, over `mechanism`. Over (mechanism, rival): `difference_lower` and
        `difference_upper`, which bracket R(mechanism) - R(rival), and `more_robust`, which is 1
        where that difference is certainly positive.

    Examples
    --------
    >>> import probmech as pb
    >>> sturdy = pb.model_margin(lambda gamma: 0.6 - gamma, bounds=(-1, 1))
    >>> frail = pb.model_margin(lambda gamma: 0.2 - gamma, bounds=(-1, 1))
    >>> result = pb.compare({"sturdy": sturdy, "frail": frail})
    >>> result.more_robust.sel(mechanism="sturdy", rival="frail").item()
    1
    """
    if not isinstance(mechanisms, Mapping) or len(mechanisms) < 2:
        raise ValueError(
            'compare needs two or more named mechanisms, as in {"first": margin, "second": '
            f"margin}}, got {mechanisms!r}."
        )
    axes = axes_of({"mechanism": {name: check.margins(m) for name, m in mechanisms.items()}})
    result = solve_points(
        _margins_of,
        points_of(axes),
        "compare",
        simultaneous=True,
        executor=executor,
        store=store,
        seed=seed,
        progress=progress,
        options=options,
    )
    names = axes["mechanism"].coordinates
    result = result.rename(point="mechanism").assign_coords(mechanism=names)
    lower, upper = certified(result)
    least = lower - upper.rename(mechanism="rival")
    most = upper - lower.rename(mechanism="rival")
    other = least["mechanism"] != least["rival"]
    return result.assign(
        difference_lower=least.where(other, 0),
        difference_upper=most.where(other, 0),
        more_robust=(least > 0).astype("int8"),
    )


def _margins_of(mechanism: Any) -> Any:
    return mechanism
