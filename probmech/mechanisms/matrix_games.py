"""Games in normal form, for any number of players."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.game.roles import Role
from probmech.game.spaces import Finite
from probmech.protocol import Floats, ModelError


def matrix_game(
    *payoffs: ArrayLike, desired: Sequence[Any], names: Sequence[str] | None = None
) -> Game:
    """A game of complete information, with one role for each player.

    The outcome is the array of the actions played. The stacked arrays are the parameter `payoffs`.

    Parameters
    ----------
    *payoffs
        Each player's payoffs, indexed by the first player's action, the second's, and so on. The
        rows and columns of a DataFrame name the actions.
    desired
        For each player, an action's index or name, or a list of probabilities.
    names
        The roles' names. By default "player 0", "player 1", and so on.

    Examples
    --------
    >>> import probmech as pb
    >>> hunt = pb.mechanisms.matrix_game([[4, 0], [3, 2]], [[4, 3], [0, 2]], desired=[0, 0])
    >>> round(float(pb.robustness(pb.incentive_margin(hunt, pb.agents.trembling)).upper), 6)
    0.666667
    """
    table, labels = _table(payoffs), _labels(payoffs)
    players = [f"player {k}" for k in range(len(table))] if names is None else list(names)
    if isinstance(names, str) or not len(players) == len(set(players)) == len(table):
        raise ModelError(f"names must be {len(table)} distinct names, got {names!r}.")
    if not np.iterable(desired) or len(desired) != len(table):
        raise ModelError(
            f"desired must have an entry for each of {len(table)} players, got {desired!r}."
        )
    roles = {}
    for name, size, own_labels, wanted in zip(
        players, table.shape[1:], labels, desired, strict=True
    ):
        actions = Finite(range(size), own_labels)
        roles[name] = Role(
            1, types=Finite([0]), actions=actions, strategy=_strategy(name, actions, wanted)
        )

    def no_private_information() -> dict[str, jax.Array]:
        return {name: jnp.zeros(1, int) for name in players}

    def play(actions: dict[str, jax.Array]) -> jax.Array:
        return jnp.concatenate([actions[name] for name in players]).astype(int)

    def payoff(_: object, played: jax.Array, *, payoffs: jax.Array) -> dict[str, jax.Array]:
        return {name: payoffs[k, *played][None] for k, name in enumerate(players)}

    return Game(
        world=no_private_information,
        mechanism=play,
        utility=payoff,
        utility_bounds=_bounds,
        roles=roles,
        params={"payoffs": table},
    )


def _bounds(*, payoffs: Floats) -> tuple[float, float]:
    low, high = payoffs.min(), payoffs.max()
    return low, high if high > low else low + max(abs(low), 1)


def _table(payoffs: Sequence[ArrayLike]) -> Floats:
    try:
        arrays = [np.array(own, float) for own in payoffs]
    except TypeError, ValueError:
        raise ModelError("Each player's payoffs must be numbers, in rows of one length.") from None
    shapes = [own.shape for own in arrays]
    if len(set(shapes)) != 1 or len(shapes[0]) != len(arrays) or not arrays[0].size:
        raise ModelError(
            "matrix_game takes one array for each player, all of one shape, with one axis for each "
            f"player's action; got shapes {shapes}. The second player's is not transposed."
        )
    if not (finite := np.isfinite(np.stack(arrays))).all():
        player, *cell = np.argwhere(~finite)[0].tolist()
        raise ModelError(f"Payoffs must be finite, but player {player}'s at {cell} is not.")
    return np.array(arrays)


def _labels(payoffs: Sequence[Any]) -> list[list[str] | None]:
    """The names of each player's actions, where DataFrames give them."""
    named = [[list(map(str, axis)) for axis in own.axes] for own in payoffs if hasattr(own, "axes")]
    if any(own != named[0] for own in named):
        raise ModelError(
            "The players' tables must have the same rows and columns, in the same order. Align "
            "them, as with second.loc[first.index, first.columns]."
        )
    return [*named[0]] if named else [None] * len(payoffs)


def _strategy(name: str, actions: Finite, wanted: Any) -> Callable[[jax.Array], jax.Array]:
    if np.isscalar(wanted) and str(wanted) in (labels := actions.labels or ()):
        position = labels.index(str(wanted))
        if wanted != position and wanted in range(actions.size):
            raise ModelError(
                f"The desired action {wanted!r} of {name!r} is both a position and the name of "
                f"another action. Give the name as text, one of {list(labels)}."
            )
        wanted = position
    odds = np.array(wanted)
    if odds.dtype.kind in "iu" and not odds.ndim and 0 <= odds < actions.size:
        odds = 1.0 * (np.arange(actions.size) == odds)
    is_row = odds.dtype.kind in "iuf" and odds.shape == (actions.size,)
    if not (is_row and (odds >= 0).all() and abs(odds.sum() - 1) < 1e-6):
        raise ModelError(
            f"The desired play of {name!r} must be an action from 0 to {actions.size - 1}, or "
            f"{actions.size} probabilities that add up to 1, got {wanted!r}."
        )
    shares = odds.astype(float) / odds.sum(dtype=float)

    def pure(_: jax.Array) -> jax.Array:
        return jnp.asarray(shares.argmax())

    def mixed(_: jax.Array) -> jax.Array:
        return numpyro.sample("mix", dist.Categorical(shares))

    return pure if np.count_nonzero(shares) == 1 else mixed
