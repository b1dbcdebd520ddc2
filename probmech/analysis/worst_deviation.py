"""Incentive robustness with a search whose effort is the user's to set."""

from typing import Any

import xarray as xr

from probmech.core import validation
from probmech.game.game import Game
from probmech.margins.incentive.declare import incentive_margin
from probmech.margins.incentive.focal import Focal
from probmech.play.steps import Agent
from probmech.solvers.robustness import check_options, robustness


def worst_deviation(
    game: Game,
    agent: Agent,
    *,
    epsilon: float = 0.0,
    focal: Focal = None,
    effort: float = 1.0,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Bracket incentive robustness where types or actions are continuous, or too many to list.

    It is `pb.robustness` of an incentive margin, which searches such spaces by itself. Here the
    search's effort can be set, and a finite game is searched too if it has over 256 pairs of a type
    and a deviation. `upper` is rigorous, while `lower` covers only the pairs examined.

    Parameters
    ----------
    epsilon, focal
        As for `incentive_margin`.
    effort
        A factor on the draws that the search takes.
    **options
        For `robustness`: `delta`, `width` and the rest.

    Returns
    -------
    xarray.Dataset
        As from `robustness`, whose `binding_type` and `binding_deviation` name the worst pair.
        `search_draws` counts the runs of the search; `draws` does not include them.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2))
    >>> result = pb.worst_deviation(game, pb.agents.constant(0.0), epsilon=0.05, effort=0.02)
    >>> result.lower.item() <= 0.4633 <= result.upper.item()  # gamma**2 / (8 - 8 * gamma) = 0.05
    True
    """
    check_options(seed=seed, **options)
    effort = validation.number("effort", effort, 0, above=True)
    margin = incentive_margin(game, agent, epsilon=epsilon, focal=focal).with_search(effort)
    return robustness(margin, seed=seed, progress=progress, **options)
