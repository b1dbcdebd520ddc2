"""What forward sampling would silently get wrong is refused, with the cause and the cure."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import probmech as pb
from tests.margins.games import agreement, bad_mouther, draws, exact, signals

RNG = np.random.default_rng(0)
TABLE = np.array([0.1, 0.2])


def coin(name="x", probability=0.5):
    return numpyro.sample(name, dist.Bernoulli(probability))


def hidden_generator():
    return np.random.default_rng().random()


def assigns(gamma):
    x = jnp.zeros(2)
    x[0] = gamma
    return x


MISTAKES = {
    "obs": (lambda g: numpyro.sample("x", dist.Normal(), obs=0.1), "observed"),
    "factor": (lambda g: numpyro.factor("x", g) or g, "observed"),
    "condition": (lambda g: numpyro.handlers.condition(coin, {"x": 1})(), "observed"),
    "vmap": (lambda g: jax.vmap(lambda _: coin())(jnp.ones(3)), "own vmap"),
    "lax.scan": (lambda g: jax.lax.scan(lambda c, _: (c, coin()), 0, length=3)[1], "own vmap"),
    "jit": (lambda g: jax.jit(lambda: coin())(), "own vmap"),
    "vmap in scan": (
        lambda g: scan(lambda c, _: (jax.vmap(lambda _: coin())(c), 0), jnp.ones(2, int), None, 2)[
            0
        ],
        "own vmap",
    ),
    "name twice": (lambda g: coin() - coin(), "twice"),
    "numpy.random": (lambda g: np.random.rand() - g, "numpy.random"),  # noqa: NPY002
    "rare flip": (lambda g: g * (np.random.rand() < 1e-9), "numpy.random"),  # noqa: NPY002
    "held generator": (lambda g: g * (RNG.random() < 1e-9), "numpy.random"),
    "seeded inside": (lambda g: np.random.default_rng(0).random() - g, "numpy.random"),
    "generator in a helper": (lambda g: hidden_generator() - g, "numpy.random"),
    "random": (lambda g: random.random() - g, "numpy.random"),
    "if": (lambda g: 1.0 if coin() else g, r"jnp.where(?s:.*)if coin\(\) else"),
    "assignment": (assigns, r"\.at\[i\]\.set(?s:.*)x\[0\] = gamma"),
    "numpy table": (lambda g: TABLE[coin()], r"jnp.asarray\(table\)"),
    "list": (lambda g: [0.1, 0.2][coin()], "jnp.asarray"),
    "math": (lambda g: math.exp(g), "math module"),
    "mask": (lambda g: jnp.ones(2)[jnp.array([g, g]) > 0], "jnp.where"),
    "typo": (lambda g: jnp.nope(g), "AttributeError(?s:.*)test_refusals.py"),
    "no return": (lambda g: None, "returned None"),
    "matrix": (lambda g: jnp.ones((2, 2)), "scalar or a vector"),
    "unknown keyword": (lambda g, *, prior: g, "'prior', which nothing supplies"),
}


@pytest.mark.parametrize(("model", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_in_a_model(model, cause):
    with pytest.raises(pb.ModelError, match=cause):
        pb.model_margin(model, bounds=(-1, 1))


def test_a_fixed_jax_key():
    with pytest.raises(pb.ModelError, match="fixed JAX key"):
        pb.robustness(
            pb.model_margin(lambda g: jax.random.uniform(jax.random.key(0)), bounds=(0, 1))
        )


def agents_last(*, prior):
    with numpyro.plate("agents", 2), numpyro.plate("tasks", 3):
        return coin("signal", prior)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"world": lambda *, prior: coin("signal", prior)}, "leading axis"),
        ({"world": agents_last}, "nested plates"),
        ({"utility": lambda types, pay: pay.sum()}, r"shape \(2,\)"),
        ({"utility": lambda types, pay: pay[:, None]}, r"shape \(2,\)"),
        ({"strategy": lambda signal: jnp.ones(2)}, "shape"),
        ({"utility": None}, "utility"),
        ({"types": None}, "Declare the game's types"),
        ({"actions": None}, "Declare the game's actions"),
        ({"params": {"prior": 0.3, "priro": 0.3}}, "Nothing reads the parameter 'priro'.*prior"),
        ({"params": {"prior": 0.3, "state": 1}}, "both a parameter and a site"),
        ({"params": {}}, "'prior', which nothing supplies"),
        ({"world": lambda prior=0.3: signals(prior=prior)}, r"`\*, prior`"),
        ({"mechanism": lambda reports, *, truth: reports}, "'truth'.*signal.*state"),
        ({"mechanism": lambda: 0}, "positional"),
    ],
)
def test_mistakes_in_a_game(changes, cause):
    with pytest.raises(pb.ModelError, match=cause):
        pb.incentive_margin(agreement(**changes), bad_mouther)


def test_an_action_of_the_wrong_shape():
    with pytest.raises(pb.ModelError, match="action of an agent has shape"):
        pb.incentive_margin(agreement(), lambda signal, gamma: jnp.ones(2, int))


@pytest.mark.parametrize("read", [draws, exact])
@pytest.mark.parametrize(
    ("changes", "agent", "cause"),
    [
        ({"types": pb.Finite([0, 2])}, bad_mouther, "type from the world is outside.*got 1"),
        ({}, lambda s, g: s + coin("x", g), "action of an agent is outside.*got 2"),
        ({"utility_bounds": (0, 0.5)}, bad_mouther, "within utility_bounds.*gave 1 at gamma = 0.5"),
        ({"utility": lambda t, pay: pay / pay}, bad_mouther, "gave nan"),
        ({"params": {"prior": 1.5}}, bad_mouther, r"'state'.*probs must be in \[0, 1\], got -0.5"),
    ],
)
@pytest.mark.slow
def test_faults_that_show_only_in_a_draw(read, changes, agent, cause):
    with pytest.raises(pb.ModelError, match=cause):
        read(pb.incentive_margin(agreement(**changes), agent), 0.5)


@pytest.mark.parametrize(
    "law",
    [
        lambda g: dist.Bernoulli(g * jnp.nan),
        lambda g: dist.Normal(0, -g),
        lambda g: dist.Gamma(-g, 1),
        lambda g: dist.Poisson(-g),
        lambda g: dist.Categorical(jnp.array([g, g]) / 2),
        lambda g: dist.Uniform(g, 0),
        lambda g: dist.Beta(0 * g, 0 * g),
        lambda g: dist.TruncatedNormal(0, -g, low=0),
    ],
)
@pytest.mark.slow
def test_illegal_parameters_that_numpyro_would_draw_from(law):
    margin = pb.model_margin(lambda g: 1.0 * (numpyro.sample("x", law(g)) > 0), bounds=(0, 1))
    with pytest.raises(pb.ModelError, match="(?s)At site 'x'.*must be.*test_refusals.py"):
        draws(margin, 0.5)


def test_one_rare_draw_outside_the_bounds_is_caught():
    margin = pb.model_margin(lambda g: 0.5 + coin("x", 1e-5), bounds=(-1, 1))
    with pytest.raises(pb.ModelError, match="gave 1.5"):
        pb.margin_curve(margin, 0.5, draws=3_000_000)


def test_what_cannot_happen_is_no_fault():
    margin = pb.model_margin(lambda g: jnp.where(coin("x", 0 * g), jnp.nan, 0.5), bounds=(-1, 1))
    assert exact(margin, 0.5) == [0.5]
    assert (draws(margin, 0.5).value == 0.5).all()


@pytest.mark.parametrize("bounds", [(1, 0), (0, 0), (0, np.inf), (0, 1, 2), None, ([0, 0], [1, 1])])
def test_bad_bounds(bounds):
    with pytest.raises(pb.ModelError, match="bounds"):
        pb.model_margin(lambda gamma: gamma, bounds=bounds)


def test_a_discarded_result_is_refused_even_without_the_source():
    source = "def model(gamma):\n x = jnp.array([gamma, 0])\n x.sort()\n return x[0]"
    exec(source, names := {"jnp": jnp})
    with pytest.raises(pb.ModelError, match="does nothing"):
        pb.model_margin(names["model"], bounds=(0, 1))
