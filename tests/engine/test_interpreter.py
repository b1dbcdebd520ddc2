"""The rewritten graph gives what JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax import lax

import probmech as pb
from probmech.engine.vectorize.interpreter import Interpreter
from probmech.engine.vectorize.reductions import REPLACEMENTS
from tests.margins.games import draws

BATCH = 300
WEIGHTS = np.arange(12.0).reshape(4, 3)


def across(function, x):
    graph = Interpreter(jax.make_jaxpr(function)(x[..., 0]), REPLACEMENTS)
    return jax.jit(graph.across)(x)


def loops(x):
    def step(carry, row):
        return carry + jnp.sort(row), (carry.max(), jnp.argsort(row))

    carry, seen = lax.scan(step, x[0], x)
    grown = lax.while_loop(lambda y: y.sum() < 9, lambda y: 2 * abs(y) + 1, x[1])
    return carry, seen, grown, lax.cond(x[0, 0] > 0, jnp.cumsum, jnp.sort, x[2])


def uneven_loops(x):
    """Counters that all draws share, values that come to differ, and loops inside a vmap."""

    def shift(t, state):
        _, b, c = state
        return b, c + x[t % 4, 0], c.at[t % 3].add(1)

    def halvings(start):
        return lax.while_loop(lambda s: s[1].sum() > 1, lambda s: (s[0] + 1, s[1] / 2), (0, start))

    def nested(total, row):
        return total + halvings(9 * abs(row))[0], 1.0

    return (
        lax.fori_loop(0, 5, shift, (jnp.ones(3),) * 3),
        jax.vmap(halvings)(9 * abs(x)),
        lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x[0]), (0, jnp.ones(3))),
        lax.scan(nested, 0, x, reverse=True),
        lax.scan(lambda c, row: (c, c + row), 1.0, jnp.ones((5, 2))),
    )


def lookups(x, rows):
    """Tables that are fixed or drawn, read in each way, also past their ends."""
    fixed = jnp.arange(rows * 6.0).reshape(rows, 3, 2)
    i, j = (x * rows).astype(int), (x[:, 0] * 2).astype(int)

    def read(table):
        return (
            table[i],
            table[:, j],
            table[i[:, 0], :, j],
            table[i[0, 0], 1],
            table[np.array([1, 0])],
            table.at[i[:, 1], j].get(mode="fill", fill_value=-7),
            jnp.take_along_axis(table[..., 0], i, 0),
            jnp.take_along_axis(table[..., 0], np.array([[1, 0, 2]]), 0),
            jax.vmap(lambda column, k: column[k], (1, 1), 1)(table, i),
            jax.vmap(lambda k: lax.dynamic_slice(table, (k, 1, 0), (2, 1, 2)))(j),
            lax.dynamic_slice(table, (j[0], j[1], 0), (2, 2, 2)),
        )

    return read(fixed), read(fixed * x[0, 0]), (fixed > 9)[i]


def long_axes(x):
    rows = jnp.sin(jnp.arange(1, 31) * x[:2, :1]).round(1)
    return (
        [f(rows, axis=1) for f in (jnp.argmax, jnp.argmin, jnp.cumsum, jnp.sort, jnp.argsort)],
        [f(rows, 1, reverse=True) for f in (lax.cummax, lax.cummin, lax.cumprod)],
        jnp.argmax(rows > 0.85, 1),
        jnp.lexsort(rows),
        lax.top_k(rows + 2, 5),
        jax.vmap(jnp.argsort)(rows),
        lax.cond(x[0, 0] > 0, jnp.sort, jnp.flip, rows[0]),
    )


FUNCTIONS = {
    "reductions": lambda x: [
        f(x, axis=a) for f in (jnp.sum, jnp.max, jnp.min, jnp.argmax) for a in (None, 0, 1)
    ],
    "long reductions": lambda x: [
        f(jnp.tile(x, (1, 7)) > 0, axis=1) for f in (jnp.sum, jnp.any, jnp.all)
    ],
    "counts": lambda x: [
        jnp.tile(9 * x, (1, 3)).astype(kind)[:3].sum(axis, dtype=kind)
        for kind in (jnp.int32, jnp.int8)
        for axis in (None, 1)
    ],
    "constants": lambda x: (
        jnp.ones((4, 3)).sum(0) + x,
        jnp.broadcast_to(x[0, 0], (5, 2)).sum(),
        jnp.eye(3).T,
    ),
    "shapes": lambda x: (
        x.T,
        x.reshape(2, 6)[:, ::2],
        jnp.roll(x, 1, 0),
        x[::-1],
        jnp.pad(x, 1),
        x[None, :, 0],
    ),
    "joins": lambda x: (
        jnp.concatenate([x, WEIGHTS]),
        jnp.stack([x[0], jnp.ones(3)], 1),
        jnp.split(x, 2),
    ),
    "indexing": lambda x: (
        x[x[:, 0].argmax()],
        x.at[x[0].argmin(), 1].add(1),
        jnp.asarray(WEIGHTS)[(x > 0) * 1],
    ),
    "algebra": lambda x: (
        x @ WEIGHTS.T,
        jax.nn.softmax(x),
        jnp.clip(x, 0, 1) ** 2,
        jnp.cumsum(x, 0),
        x.prod(1),
    ),
    "sorts": lambda x: (
        jnp.sort(x, 0),
        jnp.argsort(-x.ravel()),
        jnp.median(x),
        lax.top_k(x.ravel(), 2),
    ),
    "keys": lambda x: (
        jnp.lexsort(x.round().reshape(2, 6)),
        jnp.sort(x > 0),
        jnp.argsort(x.round(), descending=True),
    ),
    "mapped sort": lambda x: jax.vmap(lambda row: jnp.sort(jnp.append(x[0], row)))(x),
    "loops": loops,
    "uneven loops": uneven_loops,
    "small tables": lambda x: lookups(x, 3),
    "large tables": lambda x: lookups(x, 20),
    "long axes": long_axes,
}


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_many_draws_at_once_equal_vmap(function):
    x = np.random.default_rng(0).normal(size=(4, 3, BATCH)).astype(np.float32)
    expected = jax.tree.leaves(jax.jit(jax.vmap(function, -1, -1))(x))
    for found, wanted in zip(across(function, x), expected, strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(
            np.broadcast_to(found, wanted.shape), wanted, rtol=1e-5, atol=1e-5
        )


SORTS = {
    n: jax.jit(
        Interpreter(
            jax.make_jaxpr(lambda x: (x.sort(), x.argsort(), x.argmax()))(jnp.ones(n)), REPLACEMENTS
        ).across
    )
    for n in (2, 5, 20, 33, 65)
}
AWKWARD = st.sampled_from([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan])


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=75)
@given(
    st.sampled_from(list(SORTS)).flatmap(
        lambda n: arrays(
            np.float32, (n, 2), elements=AWKWARD | st.floats(width=32, allow_subnormal=False)
        )
    )
)
def test_sorting_agrees_with_numpy_on_ties_zeros_and_nan(x):
    ordered, order, top = SORTS[len(x)](x)
    np.testing.assert_array_equal(top, x.argmax(0))
    np.testing.assert_array_equal(ordered, np.sort(x, 0))
    np.testing.assert_array_equal(order, np.argsort(x, 0, kind="stable"))


@pytest.mark.parametrize("step", [0, 1, 2**40])
@pytest.mark.parametrize("count", [50, 70])
def test_long_rows_of_64_bits_are_ordered_by_their_last_bits_too(step, count):
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], (count, 64)) * (1 + rng.integers(9, size=(count, 64)) * step * 2.0**-52)
    with jax.enable_x64(True):
        found = across(lambda x: (x.argsort(), (2.0**60 * x).astype(int).argsort()), x)
    for order in found:
        np.testing.assert_array_equal(order, np.argsort(x, 0, kind="stable"))


@pytest.mark.parametrize("count", [5, 20, 255, 256, 70_000])
def test_a_count_does_not_wrap_around(count):
    found = across(lambda x: ((x > 0).sum(), (x > 0).mean()), np.ones((count, 2), np.float32))
    np.testing.assert_array_equal(found, [[count] * 2, [1] * 2])


@pytest.mark.parametrize("bidders", [3, 40])
def test_the_highest_bid_equals_itself(bidders):
    """XLA may compute a bid twice, fusing its multiplications differently each time."""

    def model(gamma):
        u, v, w = numpyro.sample("u", dist.Uniform().expand([3, bidders]))
        bids = jnp.clip(u * (1 - gamma) + v * w * gamma + 2 * u / 3 * v, 0, 9)
        tests = [
            bids == bids.max(),
            bids - bids.min() <= 0,
            bids == jnp.sort(bids)[-2],
            bids == bids[bids.argmax()],
            bids[:2] == jnp.maximum(bids[0], bids[1]),
        ]
        return jnp.array([test.any() for test in tests])

    assert draws(pb.model_margin(model, bounds=(0, 1)), 0.37, 20_000).value.all()
