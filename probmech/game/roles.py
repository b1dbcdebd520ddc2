"""Roles: the kinds of participant in a game, such as buyers and sellers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from probmech.core import validation
from probmech.game.spaces import Finite, Interval, Space
from probmech.protocol import ModelError


@dataclass(frozen=True, eq=False)
class Role:
    """One kind of participant, with its own number, spaces and desired strategy.

    In a game with roles, types, actions and utilities are dicts by role. Each entry has a leading
    axis for the `n` members, and `index` counts from 0 within a role.

    Parameters
    ----------
    n
        The number of members.
    types, actions, strategy
        As for `Game`.

    Examples
    --------
    >>> import probmech as pb
    >>> seller = pb.Role(2, types=pb.Interval(0, 1), actions=pb.Interval(0, 1))
    >>> seller.n
    2
    """

    n: int
    _: KW_ONLY
    types: Space | None = None
    actions: Space | None = None
    strategy: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "n", validation.count("A Role's n", self.n))
        except ValueError as error:
            raise ModelError(str(error)) from None
        require_spaces(self.types, self.actions)
        if not (self.strategy is None or callable(self.strategy)):
            raise ModelError(f"strategy must be a function, got {self.strategy!r}.")


def require_spaces(types: object, actions: object) -> None:
    for name, space in ("types", types), ("actions", actions):
        if not isinstance(space, Finite | Interval | None):
            raise ModelError(
                f"{name} must be a pb.Finite, pb.Interval or pb.Rankings, got {space!r}."
            )


def checked_roles(roles: object) -> dict[str, Role]:
    named = isinstance(roles, Mapping) and all(isinstance(name, str) and name for name in roles)
    if not (named and roles and all(isinstance(r, Role) for r in roles.values())):  # type: ignore[attr-defined]
        raise ModelError(
            'roles must be a dict of names and pb.Role, as in {"buyer": pb.Role(3), "seller": '
            f"pb.Role(2)}}, got {roles!r}."
        )
    return dict(roles)  # type: ignore[call-overload]


def require_known(names: Iterable[object], roles: Mapping[str, Role] | None, what: str) -> None:
    """Refuse a name in `what` that is not a role's."""
    for name in names:
        if not roles:
            raise ModelError(
                f"{what} names the role {name!r}, but the game has no roles. Leave the name out, "
                "or declare roles= in pb.Game."
            )
        if not isinstance(name, str) or name not in roles:
            raise ModelError(
                f"{what} names {name!r}, which is not a role of the game. Use one of {list(roles)}."
            )
