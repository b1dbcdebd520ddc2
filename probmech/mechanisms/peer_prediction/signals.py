"""What the peer-prediction mechanisms share: their view of a world, and their kind of game."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import jax

from probmech.game.bounds import evaluate
from probmech.game.game import Game
from probmech.game.spaces import Finite
from probmech.protocol import Floats, ModelError


@runtime_checkable
class SignalWorld(Protocol):
    """A world of signals 0, 1, ..., such as `pb.worlds.HiddenState` or `JointSignals`."""

    @property
    def n(self) -> int: ...

    @property
    def params(self) -> Mapping[str, Any]: ...

    @property
    def types(self) -> Finite: ...

    @property
    def joint(self) -> Callable[..., jax.Array]:
        """The joint distribution of two agents' signals, as a function of the parameters."""

    def __call__(self, *args: Any, **params: Any) -> jax.Array: ...


@runtime_checkable
class StateWorld(SignalWorld, Protocol):
    """A world whose signals are independent given a state, so that it can have any size."""

    @property
    def laws(self) -> Callable[..., tuple[jax.Array, jax.Array]]: ...

    @property
    def group(self) -> Callable[..., jax.Array]: ...


def require_signals(world: Any) -> None:
    if isinstance(world, type) or not isinstance(world, SignalWorld):
        raise ModelError(
            "Expected a world of signals, such as pb.worlds.HiddenState(prior=0.3) or "
            f"pb.worlds.JointSignals(matrix), got {world!r}."
        )


def require_state(world: Any, mechanism: str) -> None:
    if isinstance(world, type) or not isinstance(world, StateWorld):
        raise ModelError(
            f"{mechanism} compares more than two agents, so it needs a world such as "
            f"pb.worlds.HiddenState(prior=0.3), got {world!r}."
        )


def designers_joint(world: SignalWorld, designed_for: SignalWorld | None) -> Floats | None:
    """The joint distribution that payments are fixed for, or None if they follow the world's."""
    if designed_for is None:
        return None
    require_signals(designed_for)
    if designed_for.types.size != world.types.size:
        raise ModelError(
            f"designed_for must have the world's {world.types.size} signals, got {designed_for!r}."
        )
    return evaluate(designed_for.joint, designed_for.params)


def padded(low: float, high: float) -> tuple[float, float]:
    """Bounds with room for the rounding of payments that are computed in float32."""
    room = 1e-5 * max(1, abs(low), abs(high))
    return low - room, high + room


def of_joint(world: SignalWorld, function: Callable[[jax.Array], Any]) -> Callable[..., Any]:
    """`function(joint)`, as a function of the world's parameters under the keyword rule."""

    @functools.wraps(world.joint, assigned=())  # lends its signature
    def of_params(**params: Any) -> Any:
        return function(world.joint(**params))

    return of_params


def payment(signals: jax.Array, payments: jax.Array) -> jax.Array:
    """An agent wants to be paid, and nothing else."""
    return payments


def reporting_game(signals: SignalWorld, /, **fields: Any) -> Game:
    """A game whose agents report their signals and are paid. `fields` completes or overrides it."""
    spaces = {"types": signals.types, "actions": signals.types}
    usual = {"world": signals, "params": signals.params, "utility": payment, **spaces}
    return Game(**{**usual, **fields})  # type: ignore[arg-type]


def as_a_pair(world: SignalWorld, designed_for: SignalWorld | None = None) -> dict[str, Any]:
    """The fields of a game in which each agent is paid on one other's report.

    Only a pair is symmetric: in a longer ring, it matters who is whose neighbour.
    """
    alike = all(isinstance(own, StateWorld) for own in (world, designed_for or world))
    # Checking both agents costs less than confirming that one would do.
    return {"symmetric": True, "focal": [0, 1]} if alike and world.n == 2 else {}
