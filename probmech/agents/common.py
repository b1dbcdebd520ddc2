"""What the agents share: the spaces that they need, and the points that they lean towards."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.requirements import require
from probmech.core.validation import number
from probmech.game.game import Game
from probmech.game.spaces import Interval, Space
from probmech.protocol import ModelError

Agent = Callable[..., Any]
Level = float | Callable[..., ArrayLike]
Target = ArrayLike | list[Any] | str | Callable[..., Any]


def declared(game: Game, role: str, agent: str) -> Space:
    """The game's space of "types" or of "actions"."""
    if (space := getattr(game, role)) is None:
        raise ModelError(
            f"{agent} needs to know the possible {role}. Give the game {role}=, as a pb.Finite, "
            "pb.Interval or pb.Rankings."
        )
    return space


def locate(target: Target, space: Space, game: Game, own_type: Any) -> jax.Array:
    """The point of `space` that `target` names: "low", "high", a value, or a function's value."""
    if isinstance(target, str):
        return _end(target, space)
    point = jnp.asarray(game.call(target, own_type) if callable(target) else target)
    if point.shape != space.shape:
        raise ModelError(
            f"{target!r} has shape {point.shape}, but {space!r} holds values of shape "
            f"{space.shape}. Name one of its values."
        )
    if not callable(target):
        with jax.ensure_compile_time_eval():
            inside = space.contains(np.asarray(target))
        if not isinstance(inside, jax.core.Tracer) and not inside:
            raise ModelError(f"{target!r} is not in {space!r}. Name one of its values.")
    return point


def _end(name: str, space: Space) -> jax.Array:
    if name not in ("low", "high"):
        raise ModelError(f'Expected "low", "high", a value or a function, got {name!r}.')
    if isinstance(space, Interval):
        return jnp.broadcast_to(getattr(space, name) * 1.0, space.shape)
    if space.shape:
        raise ModelError(f"{space!r} has no {name} end. Name one of its values instead.")
    return jnp.asarray(space.values.min() if name == "low" else space.values.max())


def sometimes(name: str, probability: ArrayLike, action: Any, otherwise: Any) -> Any:
    """`action` with the given probability, drawn at the site `name`."""
    happens = numpyro.sample(name, dist.Bernoulli(probability))
    return jax.tree.map(lambda a, b: jnp.where(happens, a, b), action, otherwise)


def fixed_level(level: Level) -> Callable[[Game], ArrayLike]:
    """A level that is a number or a function of the parameters, as a function of the game."""
    if not callable(level):
        checked = number("level", level, 0, 1)
        return lambda game: checked

    def of_game(game: Game) -> ArrayLike:
        value = game.call(level)
        require((value >= 0) & (value <= 1), "level must be in [0, 1], got {value}.", value)
        return value

    return of_game
