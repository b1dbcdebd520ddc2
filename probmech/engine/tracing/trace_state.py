"""One run of a model while it is traced: its noise, its probability, and its checks."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from probmech.engine.jaxpr.structure import PyTree
from probmech.engine.random.mass import CERTAIN, IMPOSSIBLE, Mass, Number

Path = tuple[str, ...]
Shape = tuple[int, ...]
Slot = tuple[int, Path]
FIRST_SERIAL = 100_000  # of a trace's rules; a program adds others before and after them


class NoiseRequest(NamedTuple):
    """Noise that a site asks for: random bits, or under enumeration, digits below `radix`."""

    path: Path  # step, site name, tag
    shape: Shape  # led by an axis for each enclosing loop, such as the one over agents
    radix: int


class Term(NamedTuple):
    """A quantity, and the weight that it carries on top of the state's own probability."""

    value: Array
    weight: Number = 1.0


class Kind(Enum):
    """What a failed check means, for callers that act on it."""

    MISTAKE = auto()  # in the model, whichever way it is solved
    TOO_WIDE = auto()  # a site has more values than were enumerated; sampling would do


class Rule(str):
    """What a check demands. As text it starts with a serial number, since JAX sorts dict keys."""

    kind: Kind
    message: str  # may quote {value}

    def __new__(cls, serial: int, kind: Kind, message: str) -> Rule:
        rule = super().__new__(cls, f"{serial:06d}{message}")
        rule.kind, rule.message = kind, message
        return rule


class Check(NamedTuple):
    """Where a rule is broken, and the value to quote. Both gain an axis from each loop."""

    broken: Array
    value: Array


class Recorder(Protocol):
    """Follows one case through a run, to keep the values that are shown on the way."""

    def pick(self, axis: int, cases: PyTree) -> PyTree:
        """The one to follow, of the `TraceState.alternatives` on an axis."""

    def label(self, part: int, step: str, name: str) -> str: ...


class TraceState:
    """The state that all the steps of one draw share.

    Noise is looked up by name, so running a step again reuses it: common random numbers.
    Without a `feed`, the trace is abstract: it gets zeros, and finds out what it `requests`.
    `mass` is the probability of the state under enumeration, and is certain under sampling.
    """

    def __init__(
        self,
        exact: bool,
        feed: Mapping[NoiseRequest, Array] | None = None,
        tables: Mapping[Slot, Array] | None = None,
    ) -> None:
        self.exact, self.feed, self.tables = exact, feed, tables
        self.requests: dict[NoiseRequest, None] = {}
        self.part = 0  # the parts of a model share their noise, but each has its own tables
        self.policies: dict[Slot, tuple[Any, Shape]] = {}  # what solves each table, and its shape
        self.levels: dict[Slot, Array] = {}  # the level at which each table is wanted
        self.read: set[str] = set()  # the parameters that were asked for
        self.checks: dict[Rule, Check] = {}
        self.mass = CERTAIN
        self.window = 0  # how many values to list for a site whose range varies
        self.recorder: Recorder | None = None
        self.shown: dict[str, PyTree] = {}  # what was kept for the recorder
        self._loops: Shape = ()
        self._serial = itertools.count(FIRST_SERIAL)

    @property
    def probability(self) -> Number:
        """Assigning to this takes its logarithm anew; `multiply` keeps that accurate."""
        return self.mass.probability

    @probability.setter
    def probability(self, probability: Number) -> None:
        self.mass = Mass.of(probability)

    @property
    def log_probability(self) -> Number:
        """Accurate where `probability` underflows, and -inf only for an impossible state."""
        return self.mass.log

    def multiply(self, factors: Mass) -> None:
        """Make the state less likely by every entry of `factors`."""
        self.mass = self.mass.times(factors.joint())

    def noise(self, path: Path, shape: Shape, radix: int = 0) -> Array:
        request = NoiseRequest(path, self._loops + shape, radix)
        self.requests[request] = None
        if self.feed is None:
            # JAX would fold a lone 0 into a constant, and whatever is computed from it.
            return jnp.zeros((1, *shape), int if self.exact else jnp.uint32)[0]
        return self.feed[request]

    def policy(self, path: Path, solver: object, gamma: ArrayLike, shape: Shape) -> Array:
        """A table of probabilities that `solver` works out on the host, for each level."""
        slot = self.part, path
        self.policies[slot], self.levels[slot] = (solver, shape), jnp.asarray(gamma, float)
        return jnp.full(shape, 1 / shape[1]) if self.tables is None else self.tables[slot]

    def show(self, name: str, value: PyTree, step: str = "") -> None:
        """Keep a value of some `step`, or of the whole run, if the run is being recorded."""
        if self.recorder:
            self.shown[self.recorder.label(self.part, step, name)] = value

    def require(
        self, met: ArrayLike, message: str, value: ArrayLike, kind: Kind = Kind.MISTAKE
    ) -> None:
        """Check something on every draw that can occur. `message` may quote `{value}`."""
        if met is not True:
            check = Check(*jnp.broadcast_arrays(jnp.logical_not(met), value))
            self._report({Rule(next(self._serial), kind, message): check})

    def adopt(self, checks: Mapping[Rule, Check], when: Array | bool = True) -> None:
        """Take over the checks of a nested trace or program, which count only `when`.

        If it ran under `vmap`, return its `checks` from the mapped function. The axes of `when`
        line up with their leading ones.
        """
        for rule, (broken, value) in sorted(checks.items()):
            counts = jnp.expand_dims(when, range(jnp.ndim(when), broken.ndim))
            self.require(~(broken & counts), rule.message, value, rule.kind)

    def _report(self, checks: Mapping[Rule, Check], when: Array | bool = True) -> None:
        possible = self.mass.possible & when
        for rule, (broken, value) in checks.items():
            self.checks[rule] = Check(broken if possible is True else broken & possible, value)

    @contextmanager
    def _apart(self, **state: object) -> Iterator[None]:
        """Keep what happens inside a JAX transform from leaking out of it."""
        state |= {"checks": {}, "mass": CERTAIN}
        saved = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(saved)

    def branch(self, path: Path, body: Callable[[], PyTree], when: Array | bool) -> PyTree:
        """Run `body`, whose checks count only `when` its result is used."""
        with self._apart():
            result, checks, mass = body(), self.checks, self.mass
        self._report(checks, when)
        if self.exact:
            # An unused branch may have no valid probabilities. Its sites then stay at their first
            # value, so that the states of each case still add up to 1.
            unused = [
                noise for request, noise in (self.feed or {}).items() if _under(request, path)
            ]
            first = jnp.array([(noise == 0).all() for noise in unused], bool).all()
            self.multiply(mass.where(when, CERTAIN.where(first, IMPOSSIBLE)))
        return result

    def alternatives(self, axis: int, body: Callable[..., PyTree], *cases: PyTree) -> PyTree:
        """Map `body` over rival cases on the same noise. It returns `Term`s, or a tree of them."""
        if self.recorder:
            return self.alone(body, *self.recorder.pick(axis, cases))

        def one(*case: PyTree) -> PyTree:
            with self._apart():
                terms = body(*case)
                return self.weigh(terms), self.checks

        terms, checks = jax.vmap(one)(*cases)
        self._report(checks)
        return terms

    def alone(self, body: Callable[..., PyTree], *case: PyTree) -> PyTree:
        """As `alternatives` for a single case, which stays a constant. It adds no axis."""
        with self._apart():
            terms, checks = self.weigh(body(*case)), self.checks
        self._report(checks)
        return terms

    def weigh(self, terms: PyTree) -> PyTree:
        """Fold the probability so far into the weights of `terms`."""
        return jax.tree.map(
            lambda term: Term(*jnp.broadcast_arrays(term.value, term.weight * self.probability)),
            terms,
            is_leaf=lambda node: isinstance(node, Term),
        )

    def repeat(
        self,
        path: Path,
        count: int,
        step: Callable[..., PyTree],
        xs: PyTree,
        loop: Callable[..., PyTree],
    ) -> PyTree:
        """Run `step(carry, x)` in `loop`, which acts as `lax.scan`, on fresh noise each time."""
        loops = (*self._loops, count)
        own = self.feed and {
            request: noise
            for request, noise in self.feed.items()
            if _under(request, path) and request.shape[: len(loops)] == loops
        }

        def one(carry: PyTree, sliced: PyTree) -> PyTree:
            with self._apart(feed=sliced[0], _loops=loops, levels={}, shown={}):
                carry, y = step(carry, sliced[1])
                return carry, (y, self.checks, self.levels, self.shown, self.mass)

        carry, (ys, checks, levels, shown, masses) = loop(one, (own, xs))
        self.levels |= levels
        self.shown |= shown
        self._report(checks)
        if self.exact:
            self.multiply(masses)
        return carry, ys

    def each(self, path: Path, count: int, body: Callable[[PyTree], PyTree], xs: PyTree) -> PyTree:
        """Map `body` over the leading axis of `xs`, on separate noise for each element."""

        def together(one: Callable[..., PyTree], sliced: PyTree) -> PyTree:
            return jax.vmap(one, in_axes=(None, 0), out_axes=(None, 0))(None, sliced)

        return self.repeat(path, count, lambda _, x: (None, body(x)), xs, together)[1]


def unnumbered(rule: str) -> str:
    """The message of a rule, whatever numbers were put before it."""
    return rule.lstrip("0123456789")


def _under(request: NoiseRequest, path: Path) -> bool:
    return request.path[: len(path)] == path
