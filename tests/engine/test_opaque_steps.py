"""What the engine cannot understand is refused, and two models never share a compilation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental import io_callback
from jax.extend.core import Primitive

import probmech as pb
from tests.margins.games import draws, exact

KEY, COUNTER = jax.random.key(0), itertools.count()
MYSTERY = Primitive("mystery")
MYSTERY.def_abstract_eval(lambda x, rule: x)


def uniform(**options):
    return numpyro.sample("u", dist.Uniform(), **options)


REFUSED = {
    "io_callback": (lambda g: io_callback(np.sin, g, g), "side effect"),
    "impure": (lambda g: jax.pure_callback(lambda _: 1 / (1 + next(COUNTER)), g, g), "two results"),
    "rng_key": (lambda g: uniform(rng_key=numpyro.prng_key()), "key of its own"),
    "seed": (lambda g: numpyro.handlers.seed(uniform, 0)(), "key of its own"),
    "outer key": (lambda g: jax.random.bernoulli(KEY, uniform()), "fixed JAX key"),
    "key in a loop": (
        lambda g: jax.lax.fori_loop(0, 2, lambda _, x: x * jax.random.uniform(KEY), uniform()),
        "fixed JAX key",
    ),
    "unknown step": (lambda g: MYSTERY.bind(g, rule=lambda x: x), "'mystery'.*cannot tell"),
    "too wide": (lambda g: uniform(sample_shape=(250_000_000,)).mean(), "2.5e.08 numbers"),
}


@pytest.mark.parametrize(("model", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals(model, cause):
    with pytest.raises(pb.ModelError, match=cause):
        draws(pb.model_margin(model, bounds=(0, 1)), 0.5)


def test_printing_is_allowed(capsys):
    def model(gamma):
        jax.debug.print("level {}", gamma)
        return gamma

    assert exact(pb.model_margin(model, bounds=(0, 1)), 0.5) == [0.5]


def root(function, x):
    solve, tangent = (lambda f, y: y - f(y)), (lambda g, y: y / g(1.0))
    return jax.lax.custom_root(lambda y: y - function(x), 0.0, solve, tangent)


def linear_solve(function, x):
    return jax.lax.custom_linear_solve(lambda y: y, x, lambda _, y: function(y))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [root, linear_solve, lambda f, x: jax.checkpoint(f)(x)])
def test_a_table_deep_inside_a_step_tells_two_models_apart(wrap):
    def margin(table):
        cost = jax.jit(lambda x: table @ jnp.array([x, x]))
        return pb.model_margin(lambda gamma: wrap(cost, gamma), bounds=(0, 2))

    for slope in (0.25, 0.75):
        assert exact(margin(np.array([0.5, slope])), 1.0) == pytest.approx([0.5 + slope])
