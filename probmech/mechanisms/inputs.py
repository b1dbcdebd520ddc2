"""Reading what the catalogue's rules are given, whether it is traced or at hand."""

import itertools
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from probmech.core.requirements import is_traced, require
from probmech.game.game import Game
from probmech.game.short_rankings import BLANK, ShortRankings
from probmech.game.spaces import Finite, Rankings
from probmech.protocol import ModelError


def numbers(name: str, given: ArrayLike) -> jax.Array | np.ndarray:
    """An array without NaN. What is at hand stays in NumPy, and so keeps its 64 bits."""
    values: Any
    if is_traced(given):
        values = jnp.asarray(given)
    else:
        try:
            values = np.asarray(given)
            values = values.astype(float) if values.dtype == object else values
        except TypeError, ValueError:
            values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise ModelError(f"{name} must be an array of numbers, got {reprlib.repr(given)}.")
    if values.dtype.kind == "f":
        require(values == values, f"{name} must be numbers, got {{value}}.", values)
    return values


def one_each(name: str, given: ArrayLike) -> jax.Array | np.ndarray:
    """One number from each agent."""
    values = numbers(name, given)
    if values.ndim != 1 or not values.size:
        raise ModelError(f"{name} must hold one number for each agent, got shape {values.shape}.")
    return values


def amount(name: str, given: ArrayLike) -> jax.Array | np.ndarray:
    """One finite number that is at least 0."""
    value = numbers(name, given)
    if value.ndim:
        raise ModelError(f"{name} must be one number, got shape {value.shape}.")
    message = f"{name} must be finite and at least 0, got {{value}}."
    require((value >= 0) & (value < np.inf), message, value)
    return value


def in_order(scores: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    """Numbers that compare as `scores` do, even where JAX is about to round them to 32 bits."""
    if isinstance(scores, jax.Array):
        return scores
    return np.unique(scores, return_inverse=True)[1].reshape(scores.shape)


def read_rankings(
    rankings: ArrayLike, items: int | None, game: Game | None, *, noun: str, hint: str
) -> tuple[jax.Array, int]:
    """Checked lists, (agents, places), and the number of items that they choose among.

    That is `items` if the caller knows it. Otherwise the game's actions tell, or the lists
    themselves. `hint` says how to give the number.
    """
    lists = _as_table(rankings)
    space = game.actions if game else None
    declared = isinstance(space, Finite) and space.shape == lists.shape[1:]
    if isinstance(space, Rankings | ShortRankings) and declared and items in (None, space.n):
        if is_traced(lists):
            return jnp.asarray(lists), space.n  # a margin checks each action against the space
        items = space.n
    if items is None and isinstance(space, Finite) and declared:
        items = _count(space.values, noun, hint)
    if items is None:
        items = lists.shape[1] if is_traced(lists) else _count(np.asarray(lists), noun, hint)
    require(
        (lists >= BLANK) & (lists < items),
        f"A list names {noun} {{value}}, but {noun}s are numbered from 0 to {items - 1}, and "
        f"{BLANK} fills a short list. If there are more than {items}, {hint}.",
        lists,
    )
    ordered = jnp.sort(lists, axis=1) if is_traced(lists) else np.sort(lists, axis=1)
    require(
        (ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] == BLANK),
        f"A list repeats {noun} {{value}}. Give each agent's {noun}s, best first, and fill a "
        f"short list with {BLANK}.",
        ordered[:, 1:],
    )
    return jnp.asarray(lists), items


def _as_table(rankings: Any) -> jax.Array | np.ndarray:
    if isinstance(rankings, list | tuple) and all(np.ndim(row) == 1 for row in rankings):
        rankings = [*zip(*itertools.zip_longest(*rankings, fillvalue=BLANK), strict=True)]
    elif getattr(rankings, "dtype", None) == np.dtype(object):  # a pandas column of lists
        return _as_table(list(rankings))
    lists = numbers(f"Rankings (in which {BLANK} fills a short list)", rankings)
    if not is_traced(lists) and np.isfinite(np.asarray(lists)).all() and (lists % 1 == 0).all():
        lists = lists.astype(int)
    if lists.ndim != 2 or not lists.size or lists.dtype.kind not in "iu":
        raise ModelError(
            "This mechanism takes a ranking from each agent: whole numbers, with shape (agents, "
            f"places). Got {lists.dtype} with shape {lists.shape}."
        )
    return lists.astype(int) if lists.dtype.kind == "u" else lists


def _count(lists: np.ndarray, noun: str, hint: str) -> int:
    """The fewest items that these lists could choose among."""
    places, highest = lists.shape[1], int(lists.max())
    if highest == places > 1 and not (lists == 0).any():
        raise ModelError(
            f"These lists name {noun}s 1 to {highest}, but numbering starts at 0: subtract 1. "
            f"If there is a {noun} 0 that nobody lists, {hint}."
        )
    return max(places, highest + 1)
