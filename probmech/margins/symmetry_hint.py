"""A hint for the summary, if a symmetry that was not declared would spare much work."""

from collections.abc import Callable, Iterator
from typing import Any

from probmech.game.keywords import Params
from probmech.game.spaces import Finite
from probmech.margins.parts import Played
from probmech.play import symmetry
from probmech.play.conditioning import count_agents
from probmech.play.constraint_filter import treats_all_alike
from probmech.tables.counts import how_many
from probmech.tables.payoff_table import MAX_ENTRIES


def symmetry_hint(
    part: Played, params: Params, slow: bool, is_slow_to_enumerate: Callable[[], bool]
) -> Iterator[str]:
    """`slow` says that checking every agent is. Enumeration counts if the game is finite."""
    game = part.game
    if game.symmetric or game.utility is None or not treats_all_alike(game, part.agent):
        return
    spaces = [space for own in game.role_games for space in (own.types, own.actions)]
    countable = all(isinstance(space, Finite) for space in spaces) and _few_counts(part)
    slow = slow or (countable and is_slow_to_enumerate())
    if slow and symmetry.looks_symmetric(game, params, part.cache):
        gain = "let finite games be counted exactly, and " if countable else ""
        yield (
            f"The agents look interchangeable. symmetric=True in the game would {gain}spare "
            "checking each of them."
        )


def _few_counts(part: Played) -> bool:
    """Whether the ways to count each role's actions would fit in a table."""

    def find() -> bool:
        roles: list[Any] = part.game.role_games
        return all(how_many(count_agents(own), own.actions.size) <= MAX_ENTRIES for own in roles)

    return part.cache.get("few counts", (), find)
