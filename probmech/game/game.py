"""A game: a world, a mechanism, and what the participants want and may do."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from probmech.game import bounds, keywords
from probmech.game.keywords import Params, name_of, numeric_params
from probmech.game.roles import Role, checked_roles, require_known, require_spaces
from probmech.game.spaces import Space
from probmech.protocol import ModelError

Function = Callable[..., Any]


def truthful(own_type: Any) -> Any:
    """The default desired strategy: report the type."""
    return own_type


def independent(index: Any, own_type: Any) -> Any:
    """As `given=`, your word that an agent's type says nothing about the rest of the world.

    The world is then drawn as usual, and the focal agent's type is replaced. It is needed only
    where the world returns a function of its sites, such as `10 * u`, and not a site itself.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def world():
    ...     return 10 * numpyro.sample("u", dist.Uniform().expand([3]))
    >>> game = pb.Game(world=world, mechanism=lambda bids: bids.max(), given=pb.independent)
    """
    raise ModelError("pb.independent is a marker. Pass it as given=pb.independent; do not call it.")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Game:
    """A world, a mechanism, and what the participants want and may do.

    A keyword-only argument of any of these functions is filled by name: from `params`; as `game`;
    as `index` in a strategy; or as a site of the world in a mechanism or utility.

    Parameters
    ----------
    world
        `world()` returns every agent's type, with the agent as the leading axis.
    mechanism
        `mechanism(actions)` returns the outcome, any pytree. It may sample.
    utility
        `utility(types, outcome)` returns one utility for each agent.
    utility_bounds
        `(low, high)` for a utility, or a function of the parameters that returns them.
    types, actions
        A `Finite`, `Interval` or `Rankings`. Incentive margins check what these list.
    strategy
        `strategy(type)` is the desired action. By default it reports the type.
    params
        Numbers or arrays by name. Changing their values never recompiles.
    given
        `given(index, own_type)` is the world conditional on one agent's type. It is needed only
        for continuous types that are not an independent site of the world.
    focal
        The agents whose incentives are checked unless a margin says otherwise. By default all;
        `[0]` is enough where the game treats all agents alike. It is ignored for an agent that may
        not: a `Population`, or one that depends on `index`. With roles, it takes their names.
    roles
        `{name: pb.Role(...)}`, in place of `types`, `actions` and `strategy`. Types, actions and
        utilities are then dicts by role, and `given` may ask for the focal agent's `role`.
    symmetric
        Whether all agents, or the members of each role, are interchangeable. One of them then
        stands for the rest, and finite games of any size are counted. It is checked.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probmech as pb
    >>> def world(*, top):
    ...     return numpyro.sample("value", dist.Uniform(0, top).expand([3]))
    >>> game = pb.Game(world=world, mechanism=lambda bids: bids.max(), params={"top": 1.0})
    >>> game.replace(params={"top": 2.0}).params
    {'top': 2.0}
    """

    world: Function
    mechanism: Function
    utility: Function | None = None
    utility_bounds: bounds.Bounds | None = None
    types: Space | None = None
    actions: Space | None = None
    strategy: Any = None  # kept as a function
    params: Any = None  # given as a dict; kept as read-only `Params`
    given: Function | None = None
    focal: Any = None
    roles: Mapping[str, Role] | None = None
    symmetric: bool = False
    role: ClassVar[str | None] = None  # set in the game as one role sees it; see `of_role`
    # What a function was offered passes on to those that it calls, as welfare calls utility.
    _offered: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        object.__setattr__(self, "strategy", self.strategy or truthful)
        object.__setattr__(self, "params", numeric_params(self.params))
        for name in ("world", "mechanism", "utility", "strategy", "given"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name in ("world", "mechanism")):
                raise ModelError(f"{name} must be a function, got {function!r}.")
        require_spaces(self.types, self.actions)
        if self.symmetric not in (True, False):
            raise ModelError(f"symmetric must be True or False, got {self.symmetric!r}.")
        if self.utility_bounds is not None:
            bounds.resolve("utility_bounds", self.utility_bounds, self.params)
        if self.roles is not None:
            object.__setattr__(self, "roles", checked_roles(self.roles))
            if self.types or self.actions or self.strategy is not truthful:
                raise ModelError(
                    "In a game with roles, each role has its own types, actions and strategy. "
                    "Move them into pb.Role(n, types=..., actions=..., strategy=...)."
                )
            if "role" in self.params:
                raise ModelError("In a game with roles, `role` cannot name a parameter. Rename it.")

    def __repr__(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        shown = [
            f"    {name}={name_of(value) if callable(value) else repr(value)},\n"
            for name, value in fields.items()
            if value is not None and value is not False
        ]
        return f"Game(\n{''.join(shown)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. `params=` replaces the whole dict.

        A change that may treat agents differently drops `focal`, and one of a function or a role
        drops `symmetric` too. Pass them again where they still hold. A new world from the
        catalogue brings its own parameters and types.
        """
        fields = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - fields):
            raise ModelError(
                f"A game has no field {unknown[0]!r}; it has {', '.join(fields)}. To change a "
                f"parameter, write params={{**game.params, {unknown[0]!r}: ...}}, or use a "
                "margin's with_params."
            )
        differing = {name for name, value in changes.items() if value is not getattr(self, name)}
        dropped: dict[str, Any] = {}
        if differing & {"world", "mechanism", "utility", "strategy", "given", "roles"}:
            dropped = {"focal": None, "symmetric": False}
        elif "params" in differing:
            dropped = {"focal": None}
        if "world" in differing:
            dropped |= self._following(changes["world"])
        return dataclasses.replace(self, **dropped | changes)

    def _following(self, world: Function) -> dict[str, Any]:
        """The fields that came from the old world, such as a `HiddenState`, from the new one."""
        found: dict[str, Any] = {}
        old, new = (getattr(own, "params", None) for own in (self.world, world))
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            kept = {name: value for name, value in self.params.copy().items() if name not in old}
            found["params"] = {**new, **kept}
        for name in ("types", "actions") if hasattr(world, "types") else ():
            if getattr(self, name) is getattr(self.world, "types", False):
                found[name] = world.types  # type: ignore[attr-defined]
        return found

    def of_role(self, name: str | None) -> Self:
        """The game as one role sees it, with its `types`, `actions` and `strategy`.

        This is the `game` that an agent or a strategy is given. None gives the whole game.
        """
        if name == self.role:
            return self
        if name is None:
            return self._with(role=None, types=None, actions=None, strategy=truthful)
        require_known([name], self.roles, "role=")
        own = (self.roles or {})[name]
        strategy = own.strategy or truthful
        return self._with(role=name, types=own.types, actions=own.actions, strategy=strategy)

    @property
    def role_games(self) -> list[Self]:
        """The game as each role sees it. A game without roles has one, itself."""
        return [self.of_role(name) for name in self.roles] if self.roles else [self]

    def own(self, everyones: Any) -> Any:
        """This role's share of everyone's types, actions or utilities."""
        return everyones if self.role is None else everyones[self.role]

    def with_own(self, everyones: Any, own: Any) -> Any:
        """Everyone's types or actions, with `own` in place of this role's."""
        return own if self.role is None else {**everyones, self.role: own}

    def by_role(self, function: Callable[[Self], Any]) -> Any:
        """`function` of each role's game, as a dict; without roles, its one value."""
        if not self.roles:
            return function(self)
        return {game.role: function(game) for game in self.role_games}

    def call(self, function: Function, /, *args: Any, **extra: Any) -> Any:
        """Call `function` under the keyword rule, offering `extra` too.

        An agent that wraps another uses it: `game.call(inner, own_type, gamma, index=index)`.
        """
        game, extra = self, {**self._offered, **extra}
        own = {name: extra[name] for name in ("index",) if name in extra}

        # Each call wraps the declared strategy anew, so that the innermost index reaches it.
        declared = getattr(self.strategy, "declared", self.strategy)

        def strategy(own_type: Any, **more: Any) -> Any:
            return self.call(declared, own_type, **{**own, **more})

        vars(strategy)["declared"] = declared
        if own and self.role is not None:
            extra["role"] = self.role
        if "game" in keywords.keywords(function):
            sites = {name: value for name, value in extra.items() if name != "role"}
            game = self._with(strategy=strategy, _offered=sites)
        return keywords.call(function, args, self.params, **{**extra, "game": game})

    def with_strategy(self, strategy: Function) -> Self:
        """This game with another desired strategy. Unlike `replace`, it works inside a model."""
        return self._with(strategy=strategy)

    def at(self, params: Params) -> Self:
        """This game at `params`, which may be traced, with the ends of its intervals filled in."""

        def spaces(owner: Game | Role) -> dict[str, Any]:
            types, actions = owner.types, owner.actions
            return {"types": types and types.at(params), "actions": actions and actions.at(params)}

        roles = self.roles and {
            name: dataclasses.replace(role, **spaces(role)) for name, role in self.roles.items()
        }
        return self._with(params=params, roles=roles, **spaces(self))

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other


def rational(own_type: Any, gamma: Any, *, game: Game) -> Any:
    """Play the desired strategy at every level.

    Examples
    --------
    >>> import probmech as pb
    >>> half_rational = pb.agents.mixture([pb.agents.rational, pb.agents.trembling])
    """
    return game.strategy(own_type)
