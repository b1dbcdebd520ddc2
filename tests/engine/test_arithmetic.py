"""Arithmetic gives what NumPy's does, sampled or enumerated."""

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.special

import probmech as pb

COUNT = 19
RULES = {
    "share of nobody": lambda xp, k: 60 // (k - 2) + 60 % (k - 2),
    "doublings": lambda xp, k: xp.floor(xp.log2(2.0**k)) + xp.ceil(xp.log2(0.5**k)) / 2,
    "near doublings": lambda xp, k: xp.floor(xp.log2(2.0 ** (k % 12 + 1) - 1)),
    "digits": lambda xp, k: xp.floor(xp.log10(10.0 ** (k - 9))),
    "prize": lambda xp, k: k * (xp.exp2(k * 1.0) == 2.0**k),
    "side": lambda xp, k: xp.floor(xp.cbrt((k - 3.0) ** 3)),
    "in between": lambda xp, k: xp.log2(k + 0.3) + xp.log10(k + 0.3) + xp.cbrt(k - 0.3),
    "nothing": lambda xp, k: xp.maximum(xp.log2(k * 1.0), -5) + xp.maximum(xp.log10(k * 1.0), -5),
}


@pytest.mark.slow
@pytest.mark.parametrize("looped", [False, True])
def test_each_rule_agrees_with_numpy(looped):
    def values(k):
        return jnp.array([rule(jnp, k) for rule in RULES.values()], float)

    def model(gamma):
        k = numpyro.sample("k", dist.DiscreteUniform(0, COUNT - 1))
        found = jax.lax.map(values, k[None])[0] if looped else values(k)
        return jnp.where(jnp.arange(COUNT) == k, found[:, None], 0).ravel()

    with np.errstate(divide="ignore"):
        expected = np.ravel([rule(np, np.arange(COUNT)) for rule in RULES.values()])
    # NumPy's own cube root falls short of 15 on some processors.
    expected.reshape(-1, COUNT)[list(RULES).index("side")] = np.arange(COUNT) - 3
    margin = pb.model_margin(model, bounds=(-100, 100))
    exact, _ = margin.expectation().means(np.array([0]), np.array([[0.0]]))
    np.testing.assert_allclose(COUNT * exact.ravel(), expected, atol=1e-12)
    drawn = pb.sample(margin, 0.0).margin.values.reshape(-1, len(expected))
    np.testing.assert_allclose(drawn.max(0) + drawn.min(0), expected, atol=1e-12)


@pytest.mark.slow
def test_a_logarithm_keeps_its_slope_at_a_whole_number():
    def agent(signal, gamma):
        lies = numpyro.sample("lies", dist.Bernoulli(-jnp.log2(1 - gamma) / 4))
        return jnp.where(lies, 1 - signal, signal)

    game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    slope = jax.grad(lambda gamma: pb.action_probs(game, agent, gamma)[0, 1])(0.5)
    assert slope == pytest.approx(1 / (2 * np.log(2)), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs", "names"),
    [
        (jnp, np, "arctan"),
        (jnp, np, "arccos arcsin arcsinh cbrt cos cosh exp expm1 log log1p sin sinh sqrt tan tanh"),
        (jax.scipy.special, scipy.special, "digamma erf erfc erfinv expit gammaln i0e logit ndtr"),
    ],
    ids=["arctan", "elementary", "special"],
)
def test_each_function_is_right_for_every_draw_of_a_batch(ours, theirs, names):
    def model(gamma):
        x = numpyro.sample("x", dist.Uniform(0.05, 0.95))
        return [x, *(getattr(ours, name)(x) for name in names.split())]

    drawn = pb.sample(pb.model_margin(model, bounds=(-30, 30)), 0.0, draws=64)
    x, *found = drawn.margin.values.reshape(256, -1).T
    expected = [getattr(theirs, name)(x) for name in names.split()]
    np.testing.assert_allclose(found, expected, atol=1e-11)
