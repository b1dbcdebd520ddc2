import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from probmech.engine.jaxpr.degree import degrees

ORDER = np.array([2, 0, 1])


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda x, c: jnp.exp(c), 0),
        (lambda x, c: (x * c).mean() / c.max() - x[ORDER].cumsum(), 1),
        (lambda x, c: jnp.where(c > 0, x, -x).at[c.argmax()].add(x[0]) @ jnp.eye(3), 1),
        (lambda x, c: lax.cond(c[0] > 0, lambda: x, lambda: c), 1),
        (lambda x, c: lax.fori_loop(0, 50, lambda _, s: s * c + x, c), 1),
        (
            lambda x, c: lax.while_loop(
                lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + x), (c[0], c)
            )[1],
            1,
        ),
        (lambda x, c: lax.sort([c, x], num_keys=1)[1], 1),
        (lambda x, c: x @ x, 2),
        (lambda x, c: x.prod(), 3),
        (lambda x, c: lax.fori_loop(0, 4, lambda _, s: s * x, c), 4),
        (lambda x, c: x**50, math.inf),
        (lambda x, c: c / x, math.inf),
        (lambda x, c: abs(x), math.inf),
        (lambda x, c: x.max(), math.inf),
        (lambda x, c: jax.nn.relu(x), math.inf),
        (lambda x, c: jnp.sort(x), math.inf),
        (lambda x, c: c * (x > 0), math.inf),
        (lambda x, c: c[x.astype(int)], math.inf),
        (lambda x, c: c.at[0].max(x[0]), math.inf),
        (lambda x, c: lax.cond(x[0] > 0, lambda: c, lambda: -c), math.inf),
        (
            lambda x, c: lax.while_loop(
                lambda s: s[0] < 3, lambda s: (s[0] + x[0], s[1] + 1), (c[0], c)
            )[1],
            math.inf,
        ),
        # The mark takes two rounds to reach the step with the kink.
        (
            lambda x, c: lax.fori_loop(0, 3, lambda _, s: (x, s[0], abs(s[1])), (c, c, c))[2],
            math.inf,
        ),
    ],
)
def test_the_degree_in_the_first_argument(function, degree):
    assert degrees(jax.make_jaxpr(function)(np.ones(3), np.ones(3)), [1, 0]) == [degree]
