"""Fast draws against SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import probmech as pb
from probmech.engine.random.bits import below, more_bits, normal, uniform
from tests.margins.games import assert_mean, draws

SIZE = 200_000
LEAST_P = 1e-4  # about 70 tests, so all pass by chance with probability 0.993


def sampled(distribution, **params):
    def model(gamma, *, game=None, a=None, b=None):
        return jnp.ravel(numpyro.sample("x", distribution(*(p for p in (a, b) if p is not None))))

    return pb.model_margin(model, bounds=(-1e38, 1e38), params=params)


def assert_follows(found, distribution):
    """Kolmogorov-Smirnov, at the points between which float32 can place a draw."""
    cuts = np.unique(distribution.ppf(np.linspace(0, 1, 1001)[1:-1]).astype(np.float32)).astype(
        float
    )
    blur = distribution.cdf(cuts + 4 * np.spacing(cuts.astype(np.float32))) - distribution.cdf(cuts)
    cuts = cuts[(abs(cuts) > 1e-30) & (blur < 2e-4)]
    gap = abs(
        np.searchsorted(np.sort(found), cuts, "right") / len(found) - distribution.cdf(cuts)
    ).max()
    assert stats.kstwo.sf(gap, len(found)) > LEAST_P


def test_gamma():
    margin = sampled(dist.Gamma, a=1.0, b=2.0)
    for shape in (1e-3, 0.05, 0.5, 0.999, 1.0, 1.5, 7.0, 1e3, 1e5):
        found = draws(margin.with_params(a=shape), 0, SIZE).value[:, 0]
        assert_follows(found, stats.gamma(shape, scale=0.5))


def test_gamma_of_a_huge_shape_has_the_right_spread():
    found = draws(sampled(dist.Gamma, a=1e9, b=1.0), 0, SIZE).value
    assert found.std() / 1e9**0.5 == pytest.approx(1, abs=4.5 / (2 * SIZE) ** 0.5)


@pytest.mark.slow
def test_beta():
    margin = sampled(dist.Beta, a=1.0, b=1.0)
    for a, b in [(0.01, 0.01), (0.5, 0.5), (1, 1), (2, 5), (0.1, 1e6), (1e4, 1e4), (30, 0.2)]:
        assert_follows(draws(margin.with_params(a=a, b=b), 0, SIZE).value[:, 0], stats.beta(a, b))


def test_beta_reaches_its_limits():
    general = sampled(dist.Beta, a=1.0, b=1.0)
    for a, b, limit in [(2, np.inf, 0), (0, 2, 0), (np.inf, 2, 1), (1, 0, 1), (1, -0.0, 1)]:
        assert (draws(general.with_params(a=a, b=b), 0).value == limit).all()
    assert (draws(sampled(lambda: dist.Beta(1.0, 0.0)), 0).value == 1).all()


def test_the_papers_biased_worker_works_at_both_ends():
    def model(gamma):
        return numpyro.sample("bias", dist.Beta(1, -1.5 * jnp.log(gamma)))

    margin = pb.model_margin(model, bounds=(0, 1))
    assert (draws(margin, 0.0).value == 0).all()
    assert (draws(margin, 1.0).value == 1).all()
    assert_follows(draws(margin, 0.6, SIZE).value[:, 0], stats.beta(1, -1.5 * np.log(0.6)))


def test_noise_of_scale_gamma_works_at_zero():
    def model(gamma):
        distributions = {"normal": dist.Normal(0, gamma), "uniform": dist.Uniform(-gamma, gamma)}
        return jnp.array(
            [numpyro.sample(name, distribution) for name, distribution in distributions.items()]
        )

    assert not draws(pb.model_margin(model, bounds=(-9, 9)), 0.0).value.any()


@pytest.mark.slow
def test_dirichlet_has_beta_margins():
    shapes = np.array([0.02, 1.0, 40.0])
    found = draws(sampled(dist.Dirichlet, a=shapes), 0, SIZE).value
    np.testing.assert_allclose(found.sum(1), 1, atol=1e-6)
    for column, shape in zip(found.T, shapes, strict=True):
        assert_follows(column, stats.beta(shape, shapes.sum() - shape))


CONTINUOUS = [
    (lambda: dist.Uniform(-2.0, 5.0), stats.uniform(-2, 7)),
    (lambda: dist.Normal(3.0, 1e-2), stats.norm(3, 1e-2)),
    (lambda: dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
    (lambda: dist.LogNormal(1.0, 3.0), stats.lognorm(3, scale=np.e)),
    (lambda: dist.Exponential(1e-4), stats.expon(scale=1e4)),
    (lambda: dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    (lambda: dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    (lambda: dist.Logistic(1.0, 2.0), stats.logistic(1, 2)),
    (lambda: dist.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
    (lambda: dist.Beta(0.3, 1), stats.beta(0.3, 1)),
    (lambda: dist.Chi2(3.0), stats.chi2(3)),
    (lambda: dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
    (lambda: dist.Weibull(2.0, 3.0), stats.weibull_min(3, scale=2)),
    (lambda: dist.StudentT(0.7, 1.0, 2.0), stats.t(0.7, 1, 2)),
    (lambda: dist.TruncatedNormal(1.0, 2.0, low=0, high=5), stats.truncnorm(-0.5, 2, 1, 2)),
    (lambda: dist.TruncatedNormal(low=3), stats.truncnorm(3, np.inf)),
    (lambda: dist.TruncatedNormal(high=-1), stats.truncnorm(-np.inf, -1)),
    (lambda: dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),  # NumPyro's own sampler
]


@pytest.mark.slow
def test_simple_continuous_distributions_in_one_model_are_right_and_independent():
    def model(gamma):
        return jnp.array(
            [
                numpyro.sample(f"x{k}", distribution())
                for k, (distribution, _) in enumerate(CONTINUOUS)
            ]
        )

    found = draws(pb.model_margin(model, bounds=(-1e38, 1e38)), 0, SIZE).value
    for column, (_, distribution) in zip(found.T, CONTINUOUS, strict=True):
        assert_follows(column, distribution)
    assert abs(stats.spearmanr(found).statistic - np.eye(len(CONTINUOUS))).max() < 4.5 / SIZE**0.5


@pytest.mark.slow
@pytest.mark.parametrize("probs", [[0, 0.2, 0, 0.8, 0], np.arange(40) / 780])
def test_categorical(probs):
    probs = np.array(probs)
    for distribution in (dist.Categorical, lambda p: dist.Categorical(logits=jnp.log(p))):
        found = draws(sampled(distribution, a=probs), 0, SIZE).value[:, 0].astype(int)
        counts = np.bincount(found, minlength=len(probs))
        assert not counts[probs == 0].any()
        assert stats.chisquare(counts[probs > 0], SIZE * probs[probs > 0]).pvalue > LEAST_P


@pytest.mark.parametrize(
    "space", [pb.Rankings(3), pb.Rankings(5), pb.Finite([[1, 5], [2, 0], [7, 7]])]
)
def test_uniform_over_a_space(space):
    _, counts = np.unique(draws(sampled(space.uniform), 0, SIZE).value, axis=0, return_counts=True)
    assert len(counts) == space.size
    assert stats.chisquare(counts).pvalue > LEAST_P


def assert_counts_follow(found, distribution):
    cuts = np.unique(distribution.ppf(np.linspace(0, 1, 41)[1:-1]))
    cuts = cuts[distribution.sf(cuts) > 1e-4]
    expected = len(found) * np.diff([0, *distribution.cdf(cuts), 1])
    seen = np.bincount(cuts.searchsorted(found), minlength=len(expected))
    assert stats.chisquare(seen, expected).pvalue > LEAST_P


@pytest.mark.slow
def test_poisson():
    margin = sampled(dist.Poisson, a=1.0)
    assert not draws(margin.with_params(a=0.0), 0).value.any()
    for rate in (0.01, 5.0, 31.0, 70.0, 1e3, 1e6):
        found = draws(margin.with_params(a=rate), 0, SIZE).value[:, 0]
        assert_counts_follow(found, stats.poisson(rate))


@pytest.mark.slow
def test_binomial():
    margin = sampled(lambda a, b: dist.Binomial(a.astype(int), b), a=1.0, b=0.5)
    for n, p, certain in [(0, 0.5, 0), (10**6, 0, 0), (10**6, 1, 10**6)]:
        assert (draws(margin.with_params(a=float(n), b=float(p)), 0).value == certain).all()
    for n, p in [(1, 0.3), (64, 0.5), (65, 0.5), (1000, 0.99), (10**7, 0.3), (10**8, 1e-7)]:
        found = draws(margin.with_params(a=float(n), b=p), 0, SIZE).value[:, 0]
        assert_counts_follow(found, stats.binom(n, p))


@pytest.mark.slow
def test_compound_counts_and_correlated_normals():
    covariance = np.array([[4, -1], [-1, 1.0]])

    def model(gamma):
        distributions = [
            dist.Binomial(40, logits=1.0),
            dist.BetaBinomial(0.5, 2.0, 300),
            dist.NegativeBinomial2(50.0, 2.0),
            dist.MultivariateNormal(np.array([1.0, 2]), covariance),
        ]
        return jnp.hstack(
            [numpyro.sample(f"x{k}", distribution) for k, distribution in enumerate(distributions)]
        )

    *counts, x, y = draws(pb.model_margin(model, bounds=(-1e4, 1e4)), 0, SIZE).value.T
    distributions = (
        stats.binom(40, 1 / (1 + np.exp(-1))),
        stats.betabinom(300, 0.5, 2),
        stats.nbinom(2, 1 / 26),
    )
    for found, distribution in zip(counts, distributions, strict=True):
        assert_counts_follow(found, distribution)
    assert_follows(y, stats.norm(2, 1))
    assert_follows(x + y, stats.norm(3, 3**0.5))


BITS = st.integers(0, 2**32 - 1)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2**32), BITS, BITS)
def test_an_integer_is_the_floor_of_a_64_bit_fraction(count, first, second):
    with jax.enable_x64(True):
        found = below(count, *jnp.array([first, second], jnp.uint32)).item()
    assert found == (first * 2**32 + second) * count // 2**64


def test_discrete_uniform():
    found = draws(sampled(dist.DiscreteUniform, a=-3, b=8), 0, SIZE).value[:, 0]
    assert_counts_follow(found, stats.randint(-3, 9))
    found = draws(sampled(dist.DiscreteUniform, a=1, b=10**12), 0, SIZE).value[:, 0]
    assert_follows(found, stats.uniform(0, 1e12))
    assert_counts_follow(found % 7, stats.randint(0, 7))


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_each_agent_draws_with_its_own_shapes(count):
    """With two agents, an axis of agents can be mistaken for that of Beta's two Gamma draws."""
    shapes = np.array([[1.0, 7], [2, 3], [5, 0.5]])[:count]
    game = pb.Game(world=lambda: shapes, mechanism=lambda actions: actions)
    for index, (a, b) in enumerate(shapes[:2]):
        margin = pb.performance_margin(
            game.replace(params={"who": index}),
            lambda own, gamma: numpyro.sample("x", dist.Beta(own[0], own[1] + gamma)),
            lambda _, actions, *, who: actions[who],
            threshold=0,
            bounds=(0, 1),
        )
        assert_mean(margin, 0.0, a / (a + b))


def test_bernoulli():
    margin = sampled(dist.Bernoulli, a=0.5)
    for probability in (0.0, 1e-3, 0.3, 1.0):
        assert_mean(margin.with_params(a=probability), 0, probability)


def test_the_normal_quantile_is_right_in_both_tails_and_has_no_ties():
    ends = np.unique(np.geomspace(1, 2**31, 5000).astype(np.int64) - 1)
    bits = np.concatenate([ends, 3 * 2**30 + np.arange(5000), 2**32 - 1 - ends])
    with jax.enable_x64(True):
        u, z = (np.asarray(f(jnp.asarray(bits, jnp.uint32))) for f in (uniform, normal))
    assert (u == (bits + 0.5) / 2**32).all()
    np.testing.assert_allclose(z, stats.norm.ppf(u), rtol=5e-7, atol=1e-7)
    assert z.max() > 6.3
    assert len(np.unique(z)) == len(np.unique(bits))


def test_more_bits_are_those_of_splitmix64():
    """The first entries for the seed 1234567, from the generator's reference implementation."""
    with jax.enable_x64(True):
        high, low = more_bits(jnp.uint32(0), jnp.uint32(1234567), jnp.arange(2))
    found = [int(a) << 32 | int(b) for a, b in zip(high.tolist(), low.tolist(), strict=True)]
    assert found == [6457827717110365317, 3203168211198807973]
