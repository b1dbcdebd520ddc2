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

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random import distributions
from probmech.engine.random.samplers import Source, draw, key_from, unwrap
from probmech.engine.random.subclasses import is_a
from probmech.engine.tracing.error_hints import explained, here
from probmech.engine.tracing.trace_state import Kind, Path, Shape, TraceState
from probmech.protocol import ModelError, NotEnumerable

Message = dict[str, Any]
Function = Callable[..., PyTree]
MAX_STATES = 10**8
ADDS_UP = 1e-9
_SAMPLE_IT = "Correct its `log_prob` or `enumerate_support`, or use method='betting'."
_PAST_THE_WINDOW = (
    "A site of the agent whose range varies is enumerated only as far as the game's types and "
    "actions reach, but its number of values is {value}. Use method='betting'."
)


class SiteHandler(Messenger):
    """Serve one function's sites from the trace's noise, and refuse what would go silently wrong.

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

    def call(self, function: Function, /, *args: PyTree, **kwargs: PyTree) -> PyTree:
        self._transforms = get_opaque_trace_state()
        with explained(self.path[0]), self:
            return function(*args, **kwargs)

    def process_message(self, msg: Message) -> None:
        msg["stop"] = True  # other handlers, and any model around this one, see nothing
        kind = msg["type"]
        if kind == "deterministic" and get_opaque_trace_state() == self._transforms:
            self._remember(msg["name"], msg["value"])
        elif kind == "sample":
            self._refuse_transforms(f"Site {msg['name']!r}")
            msg["value"] = self._sample(msg)
        elif kind in ("prng_key", "plate") and msg["value"] is None:
            self._refuse_transforms("numpyro.prng_key()")
            msg["kwargs"]["rng_key"] = key_from(self._source(next(self._unnamed)))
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
                "every element would get the same draw. Draw an array beforehand, use a plate, "
                f"or use scan or cond from numpyro.contrib.control_flow.{here()}"
            )

    def _remember(self, name: str, value: Array) -> None:
        if name in self.sites:
            raise ModelError(
                f"The {self.path[0]} uses the site name {name!r} twice, and both would get the "
                f"same draw. Give each its own name, or draw an array under one.{here()}"
            )
        self.sites[name] = value
        self.trace.show(name, value, self.path[0])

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
        if msg["kwargs"]["rng_key"] is not None and value is None:
            raise ModelError(
                f"Site {name!r} has a key of its own, from rng_key= or a seed handler, which would "
                "be ignored: each site gets fresh randomness. Remove it. To give two quantities "
                f"one draw, compute both from one site.{here()}"
            )
        site, line = f"At site {name!r} of the {self.path[0]}", here()
        legal: Array | bool = True
        for rule, met, quoted in distributions.requirements(distribution):
            self.trace.require(met, f"{site}, {rule}, got {{value}}.{line}", quoted)
            legal &= jnp.all(met)
        if value is None:
            value = self._draw(name, distribution, msg["kwargs"]["sample_shape"], legal)
        self._remember(name, value)
        return value

    def _draw(
        self, name: str, distribution: dist.Distribution, sample_shape: Shape, legal: Array | bool
    ) -> Array:
        shape, piece = distribution.shape(sample_shape), unwrap(distribution)
        if is_a(piece, dist.Delta):
            return jnp.broadcast_to(piece.v, shape)
        self.site_distributions[name] = piece
        if self.only is not None and name not in self.only:
            return jnp.zeros(
                shape, jax.eval_shape(lambda: distribution.sample(jax.random.key(0))).dtype
            )
        if self.trace.exact:
            return self._enumerate(name, shape)
        return draw(distribution, self._source(name)._replace(legal=legal), shape)

    def _source(self, name: str) -> Source:
        if self.trace.exact:
            raise NotEnumerable(f"The {self.path[0]} draws from a random key.")
        message = (
            f"Site {name!r} of the {self.path[0]} drew {{value}}, which its distribution cannot "
            f"give. Keep its parameters away from their limits.{here()}"
        )
        return Source(
            lambda tag, shape: self.trace.noise((*self.path, name, tag), shape),
            lambda possible, value: self.trace.require(possible, message, value),
        )

    def _enumerate(self, name: str, shape: Shape) -> Array:
        distribution = self.site_distributions[name]
        count, value_of = (
            distributions.listing(distribution) or self._window(distribution) or (0, None)
        )
        site = f"Site {name!r} of the {self.path[0]} ({type(distribution).__name__})"
        if value_of is None or count > MAX_STATES:
            raise NotEnumerable(f"{site} has too many values, or cannot list them.")
        pieces = shape[: len(shape) - len(distribution.event_shape)]
        if not distributions.adds_up(distribution):
            every = value_of(jnp.arange(count).reshape(-1, *[1] * len(pieces)))
            total = distributions.probability(distribution, every).sum(0)
            message = f"{site} lists values whose probabilities add up to {{value}}. {_SAMPLE_IT}"
            self.trace.require(abs(total - 1) <= ADDS_UP, message + here(), total, Kind.TOO_WIDE)
        value = value_of(self.trace.noise((*self.path, name), pieces, count))
        self.trace.multiply(distributions.mass(distribution, value))
        return value

    def _window(
        self, distribution: dist.Distribution
    ) -> tuple[int, Callable[[Array], Array]] | None:
        """List Binomial(own_type, p) or its like, on a guess at its width, which is checked."""
        count, span = self.trace.window, distributions.ends(distribution)
        if not (count and span and self.path[0].split()[-1] == "agent"):
            return None
        low, high = span
        self.trace.require(
            high - low < count, _PAST_THE_WINDOW + here(), high - low + 1, Kind.TOO_WIDE
        )
        return count, lambda digit: digit + jnp.asarray(low).astype(int)

    def _control_flow(self, msg: Message) -> PyTree:
        """Run the body under this handler too; NumPyro's version would hide its sites."""
        if msg["kwargs"]["substitute_stack"]:
            raise ModelError(f"Sites inside scan or cond cannot be conditioned.{here()}")
        path = (*self.path, next(self._unnamed))
        if msg["fn"].__name__ == "cond_wrapper":
            return self._cond(path, *msg["args"]), PytreeTrace({})
        carry, ys = self._scan(path, *msg["args"])
        return (None, None, carry), (PytreeTrace({}), ys)

    def _cond(
        self, path: Path, test: Array, yes: Function, no: Function, operand: PyTree
    ) -> PyTree:
        results = [
            self.trace.branch(
                side, partial(SiteHandler(self.trace, side).call, body, operand), taken
            )
            for side, body, taken in (((*path, "1"), yes, test != 0), ((*path, "0"), no, test == 0))
        ]
        return jax.tree.map(partial(jnp.where, test), *results)

    def _scan(
        self,
        path: Path,
        body: Function,
        init: PyTree,
        xs: PyTree,
        length: int | None,
        reverse: bool,
    ) -> PyTree:
        count = len(jax.tree.leaves(xs)[0]) if length is None else length

        def step(carry: PyTree, x: PyTree) -> PyTree:
            handler = SiteHandler(self.trace, path)
            carry, y = handler.call(body, carry, x)
            return carry, (y, handler.sites)

        def loop(one: Function, sliced: PyTree) -> PyTree:
            return lax.scan(one, init, sliced, length=count, reverse=reverse)

        carry, (ys, sites) = self.trace.repeat(path, count, step, xs, loop)
        self.sites = sites | self.sites
        return carry, ys


def each_agent(
    trace: TraceState, path: Path, act: Callable[[PyTree, Array], PyTree], types: PyTree
) -> PyTree:
    """Every agent's `act(own_type, index)`, each under a handler and on noise of its own."""
    count = len(jax.tree.leaves(types)[0])

    def one(agent: tuple[PyTree, Array]) -> PyTree:
        return as_arrays(SiteHandler(trace, path).call(act, *agent), path[0])

    return trace.each(path, count, one, (types, jnp.arange(count)))


def as_arrays(value: PyTree, role: str) -> PyTree:
    """What a user's function returned, as an array, or as a dict or named tuple of them."""
    if value is None:
        raise ModelError(f"The {role} returned None. Add a return statement.")
    with explained(role):
        return jax.tree.map(jnp.asarray, value, is_leaf=lambda node: type(node) in (list, tuple))
