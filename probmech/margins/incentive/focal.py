"""Whose incentives a margin checks, and how its options apply to each role."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from probmech.engine.tracing.program import Cache
from probmech.game.game import Game
from probmech.game.roles import require_known
from probmech.play import symmetry
from probmech.play.constraint_filter import reads_index, treats_all_alike
from probmech.play.steps import Agent
from probmech.protocol import ModelError

Focal = Iterable[int] | int | Iterable[str] | str | Mapping[str, Iterable[int] | int] | None


class Chosen(NamedTuple):
    agents: tuple[int, ...]
    by_symmetry: bool = False  # whether the first agent stands for all, because that was confirmed


def by_role(game: Game, focal: Any) -> dict[str | None, Any]:
    """For each role that `focal` names, the positions that it names there, or None for any."""
    if focal is None:
        return dict.fromkeys(own.role for own in game.role_games)
    if not isinstance(focal, Mapping):
        listed = list(focal) if np.iterable(focal) and not isinstance(focal, str) else [focal]
        if not game.roles and not any(isinstance(name, str) for name in listed):
            return {None: listed}
        require_known(listed, game.roles, "focal=")
        focal = dict.fromkeys(listed)
    require_known(focal, game.roles, "focal=")
    if not focal:
        raise ModelError(f"focal= must name at least one of the roles {list(game.roles or ())}.")
    return dict(focal)


def for_role(game: Game, option: Any) -> Any:
    """The role's entry of `types=` or `deviations=`, if that is a dict by role."""
    is_by_role = game.roles and isinstance(option, Mapping) and option.keys() & game.roles.keys()
    if not is_by_role:
        return option
    require_known(option, game.roles, "A dict by role")
    return option.get(game.role)


def choose_agents(
    game: Game, agent: Agent, given: Any, count: int, rules: Iterable[Any], cache: Cache
) -> Chosen:
    """The members of the game's role to check, of `count`. `rules` are the focal agent's own."""
    declared = None if game.focal is None else by_role(game, game.focal).get(game.role)
    may_spare = given is None and count > 1 and (declared is not None or game.symmetric)
    if may_spare and treats_all_alike(game, agent):
        if declared is not None:
            given = declared
        elif not any(reads_index(game, rule) for rule in (game.strategy, *rules)):
            finding = symmetry.examine(game, game.params, cache)
            finding.require()
            if finding.confirmed:
                return Chosen((0,), by_symmetry=True)
    chosen = np.atleast_1d(np.arange(count) if given is None else np.asarray(given))
    valid = chosen.dtype.kind in "iu" and chosen.ndim == 1 and np.isin(chosen, range(count)).all()
    if not (valid and chosen.size):
        raise ModelError(f"focal must list agents from 0 to {count - 1}, got {given!r}.")
    return Chosen(tuple(dict.fromkeys(chosen.tolist())))


def agent_label(game: Game, index: int) -> str:
    """Such as "3" in a game without roles, or "buyer 3", or "seller" if there is only one."""
    if game.role is None or not game.roles:
        return str(index)
    return game.role if game.roles[game.role].n == 1 else f"{game.role} {index}"
