"""What games of rankings share: the worth of an item to an agent is set by its place."""

from collections.abc import Mapping
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.game.game import Function, Game
from probmech.game.short_rankings import ShortRankings
from probmech.game.spaces import Rankings
from probmech.protocol import ModelError


class RankingWorld(Protocol):
    """What the ready games need of a world. `pb.worlds.Preferences` is one."""

    n: int
    types: Rankings | ShortRankings
    params: dict[str, np.ndarray]

    def __call__(self, *, popularity: ArrayLike | None = None) -> jax.Array: ...


def items_in(world: RankingWorld) -> int:
    """How many items a world ranks, which is checked to be one of rankings."""
    if not (
        hasattr(world, "n") and isinstance(getattr(world, "types", None), Rankings | ShortRankings)
    ):
        raise ModelError(
            "This game needs a world of rankings, such as pb.worlds.Preferences(5, 3), got "
            f"{world!r}. For a world of your own, pass the mechanism to pb.Game."
        )
    return world.types.n


def worth(rankings: ArrayLike, item: jax.Array, utilities: ArrayLike) -> jax.Array:
    """What `item` (one, or one each) is worth to each agent; 0 if she does not list it."""
    listed = (jnp.asarray(rankings) == item[..., None]) & (item[..., None] >= 0)
    return (listed * jnp.asarray(utilities)).sum(-1)


def ranking_game(
    world: RankingWorld,
    mechanism: Function,
    utility: Function,
    utilities: ArrayLike | None,
    params: Mapping[str, ArrayLike],
    *,
    symmetric: bool,
) -> Game:
    """A game in which agents should report their rankings."""
    items = items_in(world)
    by_place = np.linspace(1, 0, items) if utilities is None else np.array(utilities, float)
    if by_place.shape != (items,) or not (
        np.isfinite(by_place).all() and (np.diff(by_place) <= 0).all()
    ):
        raise ModelError(f"utilities must be {items} numbers, best first, got {utilities!r}.")
    return Game(
        world=world,
        mechanism=mechanism,
        utility=utility,
        utility_bounds=_utility_bounds,
        types=world.types,
        actions=world.types,
        params={**world.params, **params, "utilities": by_place},
        focal=[0] if symmetric else None,
        symmetric=symmetric,
    )


def _utility_bounds(*, utilities: np.ndarray) -> tuple[float, float]:
    return utilities.min(initial=0), utilities.max(initial=0)
