"""Robustness as a function of the gain that the designer tolerates."""

from collections.abc import Iterable
from typing import Any

import xarray as xr

from probmech.margins.incentive.joint import JointMargin
from probmech.margins.incentive.margin import IncentiveMargin
from probmech.sweeps.sweep import sweep


def epsilon_curve(
    margin: IncentiveMargin | JointMargin, epsilon: Iterable[float], **options: Any
) -> xr.Dataset:
    """Bracket the robustness of an incentive margin at each tolerance in `epsilon`.

    It is a sweep that compiles once, and takes the options of `sweep` and `robustness`.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    >>> margin = pb.incentive_margin(game, pb.agents.bad_mouther)
    >>> pb.epsilon_curve(margin, [0, 0.32]).upper.round(3).values.tolist()
    [0.265, 0.5]
    """
    if not isinstance(margin, IncentiveMargin | JointMargin):
        raise TypeError(f"Only an incentive margin has an epsilon, got {margin!r}.")
    tolerances = [margin.with_epsilon(value).epsilon for value in epsilon]
    return sweep(
        margin.with_epsilon if "epsilon" in margin.params else margin,
        {"epsilon": tolerances},
        **options,
    )
