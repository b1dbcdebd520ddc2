"""The NumPyro handler under which each of a user's functions runs."""

import itertools
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state
from numpyro.ops.pytree import PytreeTrace
from numpyro.primitives import Messenger

from probmech.engine.random import distributions
from probmech.engine.random.samplers import fast_draw, key_from, unwrap
from probmech.engine.tracing.error_hints import explained, here
from probmech.engine.tracing.trace_state import Kind, Path, Shape, TraceState
from probmech.protocol import ModelError, NotEnumerable

Message = dict[str, Any]
MAX_STATES = 10**8
TOO_WIDE = (
    "A site of the agent whose range varies is enumerated only as far as the game's types and "
    "actions reach, but its number of values is {value}. Use method='betting'."
)


class SiteHandler(Messenger):
    """Serve one function's sites from the run's noise, and refuse what would go silently wrong.

    Sites in `fixed` take the value given. With `only`, any other site is left at 0.
    """

    def __init__(
        self,
        trace: TraceState,
        path: Path,
        fixed: Mapping[str, Array] | None = None,
        only: Container[str] | None = None,
    ) -> None:
        super().__init__()
        self.trace, self.path, self.fixed, self.only = trace, path, fixed or {}, only
        self.sites: dict[str, Array] = {}
        self.site_distributions: dict[str, dist.Distribution] = {}
        self._unnamed = map("#{}".format, itertools.count())

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._transforms = get_opaque_trace_state()
        with explained(self.path[0]), self:
            return function(*args, **kwargs)

    def process_message(self, msg: Message) -> None:
        msg["stop"] = True  # other stages, and any model around this one, see nothing
        kind = msg["type"]
        if kind == "deterministic" and get_opaque_trace_state() == self._transforms:
            self._remember(msg["name"], msg["value"])
        elif kind == "sample":
            self._refuse_transforms(f"Site {msg['name']!r}")
            msg["value"] = self._sample(msg)
        elif kind in ("prng_key", "plate") and msg["value"] is None:
            self._refuse_transforms("numpyro.prng_key()")
            msg["kwargs"]["rng_key"] = key_from(self._random_bits(next(self._unnamed)))
        elif kind == "control_flow":
            self._refuse_transforms("NumPyro's scan or cond")
            msg["value"] = self._control_flow(msg)
        elif kind == "require" and get_opaque_trace_state() == self._transforms:
            met, message, value = msg["args"]
            self.trace.require(met, message + here(), value)
        elif kind == "policy":
            msg["value"] = self.trace.policy((*self.path, next(self._unnamed)), *msg["args"])
        elif kind == "everyone":
            self._refuse_transforms("pb.everyone")
            msg["value"] = each_agent(self.trace, (*self.path, next(self._unnamed)), *msg["args"])

    def _refuse_transforms(self, what: str) -> None:
        if get_opaque_trace_state() != self._transforms:
            raise ModelError(
                f"{what} is inside the {self.path[0]}'s own vmap, lax.scan, lax.cond or jit, where "
                "every lane would get the same draw. Draw an array beforehand, use numpyro.plate, "
                f"or use scan or cond from numpyro.contrib.control_flow.{here()}"
            )

    def _remember(self, name: str, value: Array) -> None:
        if name in self.sites:
            raise ModelError(
                f"The {self.path[0]} uses the site name {name!r} twice, and both would get the "
                f"same draw. Give each its own name, or draw an array under one.{here()}"
            )
        self.sites[name] = value
        role = self.path[0]
        self.trace.show(name if role in ("world", "given", "model") else f"{role}.{name}", value)

    def _sample(self, msg: Message) -> Array:
        name, distribution, value = (
            msg["name"],
            msg["fn"],
            self.fixed.get(msg["name"], msg["value"]),
        )
        if msg["is_observed"]:
            raise ModelError(
                f"Site {name!r} is observed (obs=, factor or condition), which simulation would "
                f"ignore. Write the conditional distribution itself, or use pb.fit.{here()}"
            )
        site, line = f"At site {name!r} of the {self.path[0]}", here()
        for rule, met, quoted in distributions.requirements(distribution):
            self.trace.require(met, f"{site}, {rule}, got {{value}}.{line}", quoted)
        if value is None:
            value = self._draw(name, distribution, msg["kwargs"]["sample_shape"])
        self._remember(name, value)
        return value

    def _draw(self, name: str, distribution: dist.Distribution, sample_shape: Shape) -> Array:
        shape, piece = distribution.shape(sample_shape), unwrap(distribution)
        if isinstance(piece, dist.Delta):
            return jnp.broadcast_to(piece.v, shape)
        self.site_distributions[name] = piece
        if self.only is not None and name not in self.only:
            return jnp.zeros(
                shape, jax.eval_shape(lambda: distribution.sample(jax.random.key(0))).dtype
            )
        if self.trace.exact:
            return self._enumerate(name, shape)
        if (value := fast_draw(distribution, self._random_bits(name), shape)) is None:
            value = distribution.sample(key_from(self._random_bits(name)), sample_shape)
            message = f"Site {name!r} of the {self.path[0]} drew {{value}}.{here()}"
            self.trace.require(value == value, message, value)
        return value

    def _random_bits(self, name: str) -> Callable[[str, Shape], Array]:
        if self.trace.exact:
            raise NotEnumerable(f"The {self.path[0]} draws from a random key.")
        return lambda tag, shape: self.trace.noise((*self.path, name, tag), shape)

    def _enumerate(self, name: str, shape: Shape) -> Array:
        distribution = self.site_distributions[name]
        count, value_of = (
            distributions.listing(distribution) or self._window(distribution) or (0, None)
        )
        if value_of is None or count > MAX_STATES:
            raise NotEnumerable(
                f"Site {name!r} of the {self.path[0]} ({type(distribution).__name__}) has too "
                "many values."
            )
        pieces = shape[: len(shape) - len(distribution.event_shape)]
        value = value_of(self.trace.noise((*self.path, name), pieces, count))
        self.trace.multiply(distributions.mass(distribution, value))
        return value

    def _window(
        self, distribution: dist.Distribution
    ) -> tuple[int, Callable[[Array], Array]] | None:
        """List a law such as Binomial(own_type, p), on a guess at its width, which is checked."""
        count, span = self.trace.window, distributions.ends(distribution)
        if not (count and span and self.path[0] == "agent"):
            return None
        low, high = span
        self.trace.require(high - low < count, TOO_WIDE + here(), high - low + 1, Kind.TOO_WIDE)
        return count, lambda digit: digit + jnp.asarray(low).astype(int)

    def _control_flow(self, msg: Message) -> Any:
        """Run the body under this handler too; NumPyro's version would hide its sites."""
        if msg["kwargs"]["substitute_stack"]:
            raise ModelError(f"Sites inside scan or cond cannot be conditioned.{here()}")
        path = (*self.path, next(self._unnamed))
        if msg["fn"].__name__ == "cond_wrapper":
            return self._cond(path, *msg["args"]), PytreeTrace({})
        carry, ys = self._scan(path, *msg["args"])
        return (None, None, carry), (PytreeTrace({}), ys)

    def _cond(self, path: Path, test: Any, yes: Any, no: Any, operand: Any) -> Any:
        results = [
            self.trace.branch(
                side, partial(SiteHandler(self.trace, side).call, body, operand), taken
            )
            for side, body, taken in (((*path, "1"), yes, test != 0), ((*path, "0"), no, test == 0))
        ]
        return jax.tree.map(partial(jnp.where, test), *results)

    def _scan(self, path: Path, body: Any, init: Any, xs: Any, length: Any, reverse: bool) -> Any:
        count = len(jax.tree.leaves(xs)[0]) if length is None else length

        def step(carry: Any, x: Any) -> Any:
            handler = SiteHandler(self.trace, path)
            carry, y = handler.call(body, carry, x)
            return carry, (y, handler.sites)

        def loop(one: Any, sliced: Any) -> Any:
            return lax.scan(one, init, sliced, length=count, reverse=reverse)

        carry, (ys, sites) = self.trace.repeat(path, count, step, xs, loop)
        self.sites = sites | self.sites
        return carry, ys


def each_agent(trace: TraceState, path: Path, act: Callable[[Any, Array], Any], types: Any) -> Any:
    """Every agent's `act(own_type, index)`, each under a handler and on noise of its own."""
    count = len(jax.tree.leaves(types)[0])

    def one(agent: tuple[Any, Array]) -> Any:
        return as_arrays(SiteHandler(trace, path).call(act, *agent), path[0])

    return trace.each(path, count, one, (types, jnp.arange(count)))


def as_arrays(value: Any, role: str) -> Any:
    """What a user's function returned, as an array, or as a dict or named tuple of them."""
    if value is None:
        raise ModelError(f"The {role} returned None. Add a return statement.")
    with explained(role):
        return jax.tree.map(jnp.asarray, value, is_leaf=lambda node: type(node) in (list, tuple))
