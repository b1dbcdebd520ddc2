"""A game: a world, a mechanism, and what the participants want and may do."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from probmech.game import bounds, keywords
from probmech.game.keywords import Params, name_of, numeric_params
from probmech.game.spaces import Finite, Interval, Space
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
        not: a `Population`, or one that depends on `index`.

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
    focal: Sequence[int] | None = None
    # The sites that a function was offered pass on to those that it calls, as welfare does utility.
    _offered: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        object.__setattr__(self, "strategy", self.strategy or truthful)
        object.__setattr__(self, "params", numeric_params(self.params))
        for role in ("world", "mechanism", "utility", "strategy", "given"):
            function = getattr(self, role)
            if not callable(function) and (function is not None or role in ("world", "mechanism")):
                raise ModelError(f"{role} must be a function, got {function!r}.")
        for role in ("types", "actions"):
            if not isinstance(space := getattr(self, role), Finite | Interval | None):
                raise ModelError(
                    f"{role} must be a pb.Finite, pb.Interval or pb.Rankings, got {space!r}."
                )
        if self.utility_bounds is not None:
            bounds.resolve("utility_bounds", self.utility_bounds, self.params)

    def __repr__(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        shown = [
            f"    {name}={name_of(value) if callable(value) else repr(value)},\n"
            for name, value in fields.items()
            if value is not None
        ]
        return f"Game(\n{''.join(shown)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. `params=` replaces the whole dict."""
        fields = [field.name for field in dataclasses.fields(self)]
        if unknown := sorted(changes.keys() - fields):
            raise ModelError(
                f"A game has no field {unknown[0]!r}; it has {', '.join(fields)}. To change a "
                f"parameter, write params={{**game.params, {unknown[0]!r}: ...}}, or use a "
                "margin's with_params."
            )
        return dataclasses.replace(self, **changes)

    def call(self, function: Function, /, *args: Any, **extra: Any) -> Any:
        """Call `function` under the keyword rule, offering `extra` too.

        An agent that wraps another uses it: `game.call(inner, own_type, gamma, index=index)`.
        """
        own = {name: extra[name] for name in ("index",) if name in extra}

        def strategy(own_type: Any, **more: Any) -> Any:
            return self.call(self.strategy, own_type, **{**own, **more})

        game, extra = self, {**self._offered, **extra}
        if "game" in keywords.keywords(function):
            sites = {name: value for name, value in extra.items() if name != "index"}
            game = self._with(strategy=strategy, _offered=sites)
        return keywords.call(function, args, self.params, **{**extra, "game": game})

    def with_strategy(self, strategy: Function) -> Self:
        """This game with another desired strategy. Unlike `replace`, it works inside a model."""
        return self._with(strategy=strategy)

    def at(self, params: Params) -> Self:
        """This game at `params`, which may be traced, with the ends of its intervals filled in."""

        def settle(space: Space | None) -> Space | None:
            if not isinstance(space, Interval):
                return space
            ends = (space.low, space.high)
            low, high = (keywords.call(e, (), params) if callable(e) else e for e in ends)
            return Interval(low, high, space.grid)

        return self._with(params=params, types=settle(self.types), actions=settle(self.actions))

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
