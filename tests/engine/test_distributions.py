"""Draws lie in their support, limits are right or refused, and a subclass is not its base."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probmech as pb
from tests.margins.games import assert_mean, draws, exact

SIZE = 20_000


def margin_of(distribution, **params):
    def model(gamma, *, a=None, b=None, c=None, d=None):
        given = [x for x in (a, b, c, d) if x is not None]
        return jnp.ravel(numpyro.sample("x", distribution(*given or [gamma])))

    return pb.model_margin(model, bounds=(-1e300, 1e300), params=params)


def truncated(base):
    def distribution(loc, scale, low, high):
        return dist.TruncatedDistribution(base(loc, scale), low=low, high=high)

    return margin_of(distribution, a=0.0, b=1.0, c=0.0, d=1.0)


def drawn(margin, *params):
    return draws(
        margin.with_params(**dict(zip("abcd", map(float, params), strict=False))), 0, SIZE
    ).value[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "log_tail"),
    [
        (dist.Normal, stats.norm.logsf),
        (dist.Cauchy, lambda z: np.log(np.arctan2(1, z))),
        (dist.Logistic, lambda z: -np.logaddexp(0, z)),
        (dist.Laplace, lambda z: np.where(z > 0, -z, np.log(2 - np.exp(-abs(z))))),
    ],
    ids=["normal", "cauchy", "logistic", "laplace"],
)
def test_a_truncated_distribution_is_right_however_far_out(base, log_tail):
    margin = truncated(base)
    for low, high in [(-1, 2), (9, 10), (29, np.inf), (31, 31.02), (900, 950), (-1e-9, 1e-9)]:
        for sign in (1, -1):
            ends = sorted([5 + 2 * sign * low, 5 + 2 * sign * high])
            z = sign * (drawn(margin, 5, 2, *ends) - 5) / 2
            below = np.expm1(log_tail(z) - log_tail(low)) / np.expm1(log_tail(high) - log_tail(low))
            assert stats.kstest(below, "uniform").pvalue > 1e-4


def test_a_truncated_normal_of_scale_zero_is_its_nearest_point():
    margin = truncated(dist.Normal)
    for loc, nearest in [(-3, 0), (0, 0), (0.4, 0.4), (1, 1), (7, 1)]:
        assert (drawn(margin, loc, 0, 0, 1) == nearest).all()
    assert (drawn(margin, 0, 1, 2, 2) == 2).all()
    with pytest.raises(pb.ModelError, match="high - low must be at least 0"):
        drawn(margin, 0, 1, 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["low", "high"])
def test_one_sided_truncation_reaches_its_limit(end):
    margin = margin_of(lambda g: dist.TruncatedNormal(np.array([-1.0, 0, 1]), g, **{end: 0.0}))
    expected = np.maximum([-1, 0, 1], 0) if end == "low" else np.minimum([-1, 0, 1], 0)
    assert (draws(margin, 0.0).value == expected).all()


@pytest.mark.slow
def test_students_t_reaches_the_normal():
    margin = margin_of(lambda g: dist.StudentT(1 / g))
    for level in (0.0, 1e-200):
        assert stats.kstest(draws(margin, level, SIZE).value[:, 0], "norm").pvalue > 1e-4


def test_a_mixture_draws_each_part_with_its_weight():
    weights, means = dist.Categorical(np.array([0.25, 0.75])), np.array([0.0, 4])
    for mixture in (
        lambda g: dist.MixtureSameFamily(weights, dist.Normal(means, g)).expand([3]),
        lambda g: dist.MixtureGeneral(weights, [dist.Normal(0, g), dist.Normal(4, g)]).expand([3]),
    ):
        assert_mean(margin_of(mixture), 0.5, [3, 3, 3])


@pytest.mark.parametrize(
    ("distribution", "cause"),
    [
        (dist.Geometric, "probs must be above"),
        (lambda g: dist.HurdlePoisson(0.3, g), "rate must be"),
        (lambda g: dist.Kumaraswamy(1 / g, 2.0), "finite and positive"),
        (lambda g: dist.DiscreteUniform(0, 1.5 + g), "whole numbers"),
        (lambda g: dist.MultivariateStudentT(1 / g, np.zeros(2), np.eye(2)), "drew nan"),
    ],
)
@pytest.mark.slow
def test_a_limit_without_a_meaning_is_refused(distribution, cause):
    with pytest.raises(pb.ModelError, match=cause):
        draws(margin_of(distribution), 0.0)


class Flipped(dist.BernoulliProbs):
    def sample(self, key, sample_shape=()):
        return 1 - super().sample(key, sample_shape)


class Scored(Flipped):
    def log_prob(self, value):
        return super().log_prob(1 - value)


class Doubled(dist.BernoulliProbs):
    """It inherits a listing of 0 and 1, but takes the values 0 and 2."""

    def sample(self, key, sample_shape=()):
        return 2 * super().sample(key, sample_shape)

    def log_prob(self, value):
        return jnp.log(jnp.where(value == 2, self.probs, (value == 0) * (1 - self.probs)))


class Shifted(dist.Delta):
    def sample(self, key, sample_shape=()):
        return self.v + 1


class Named(dist.BernoulliProbs):
    def __init__(self, gamma):
        super().__init__(gamma / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "mean", "enumerable"),
    [(Flipped, 0.8, False), (Scored, 0.8, True), (Shifted, 1.2, False), (Named, 0.1, True)],
)
def test_a_subclass_is_taken_at_its_own_word(kind, mean, enumerable):
    margin = margin_of(kind)
    assert_mean(margin, 0.2, mean)
    assert margin.small == enumerable
    if enumerable:
        assert exact(margin, 0.2) == pytest.approx([mean])


def test_a_listing_that_leaves_values_out_is_not_trusted():
    assert_mean(margin_of(Doubled), 0.2, 0.4)
    with pytest.raises(pb.ModelError, match="add up to 0.8"):
        exact(margin_of(Doubled), 0.2)


def test_a_draw_outside_a_declared_support_is_refused():
    class Leaky(dist.Distribution):
        support = dist.constraints.unit_interval

        def sample(self, key, sample_shape=()):
            return dist.Uniform(0, 1.1).sample(key, sample_shape)

    with pytest.raises(pb.ModelError, match="drew 1.0.* cannot give"):
        draws(margin_of(lambda g: Leaky()), 0.0)
