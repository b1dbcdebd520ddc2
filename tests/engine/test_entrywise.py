"""The entries that are said to be reached are those that change when the marked one does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from probmech.engine.jaxpr.entrywise import reached_entries

NEXT = np.array([1, 2, 3, 0])
FOLLOWED = [
    lambda x: x[::-1] * 2,
    lambda x: x[NEXT] + x,
    lambda x: jnp.roll(x, 1, 0).sum(1),
    lambda x: jnp.where(x > 0, x, -x).T.reshape(2, 6),
    lambda x: jnp.stack([x[0], x[1]]),
    lambda x: x @ jnp.ones((3, 2)),
    lambda x: jnp.einsum("ab,ac->acb", x, jnp.ones((4, 2))),
    lambda x: jnp.arange(100.0)[x.astype(int)],
]


def reached_and_changed(function):
    x, marked = jnp.arange(1.0, 13).reshape(4, 3), np.zeros((4, 3), bool)
    marked[1, 2] = True
    (reached,) = reached_entries(jax.make_jaxpr(function)(x), [marked])
    return reached, np.asarray(function(x) != function(x + 50 * marked))


@pytest.mark.parametrize("function", FOLLOWED)
def test_common_steps_are_followed_exactly(function):
    np.testing.assert_array_equal(*reached_and_changed(function))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.sort(x, 0), jnp.cumsum, lambda x: x[x.argmax(0)], lambda x: x.at[0].add(x[1])],
)
def test_other_steps_miss_nothing(function):
    reached, changed = reached_and_changed(function)
    assert changed.any()
    assert reached[changed].all()
