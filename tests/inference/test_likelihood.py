"""The likelihood of each round, against formulas that know nothing of the compiler."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit, logit, softmax

import probmech as pb
from probmech.inference.diagnostics import identification
from probmech.inference.fit import prepare
from tests.inference.raters import bad_mouther, chance_of_round, game_of, raters, simulate

UNIT = dist.Uniform(0, 1)
BOTH = {"prior": UNIT, "accuracy": UNIT}


def log_likelihood(values, *args, latents=(), **kwargs):
    """Each round's, at `values` of gamma and of parameters whose priors are on [0, 1]."""
    density, _ = prepare(*args, **kwargs)
    found = density.at(np.concatenate([logit(values), latents])[None])
    assert not found.failed.any()
    return found.observed[0, density.likelihood.pattern]


def patchy(rng, values, share):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def expected(signals, reports, *values):
    return np.log([chance_of_round(*seen, *values) for seen in zip(signals, reports, strict=True)])


def test_thirty_raters_with_partly_known_types_and_missing_reports():
    rng = np.random.default_rng(0)
    signals, reports = simulate(rng, 40, 30, 0.25)
    signals, reports = patchy(rng, signals, 0.7), patchy(rng, reports, 0.2)
    found = log_likelihood([0.2, 0.4, 0.7], raters(30), bad_mouther, reports, signals, BOTH)
    np.testing.assert_allclose(found, expected(signals, reports, 0.2, 0.4, 0.7), rtol=1e-10)


def test_like_rounds_of_like_agents_collapse():
    _, reports = simulate(np.random.default_rng(0), 3000, 30, 0.25)
    density, _ = prepare(raters(30), bad_mouther, reports)
    repeats = density.data.rounds.repeats
    assert sorted(repeats[repeats > 0]) == sorted(np.unique(reports.sum(1), return_counts=True)[1])


def test_agents_who_differ_by_index_are_not_pooled():
    def uneven(signal, gamma, *, index):
        return bad_mouther(signal, gamma / (1 + index))

    signals, reports = simulate(np.random.default_rng(1), 30, 3, 0.3)
    found = log_likelihood([0.6], raters(3), uneven, reports)
    np.testing.assert_allclose(found, expected(signals * np.nan, reports, [0.6, 0.3, 0.2]))


def test_a_world_that_returns_a_function_of_its_sites_is_enumerated():
    def world(*, prior, accuracy):
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        numpyro.sample("mood", dist.Gamma(1.0 + state))  # the types do not depend on it
        right = numpyro.sample("right", dist.Bernoulli(accuracy).expand([3]))
        return jnp.where(right, state, 1 - state)

    rng = np.random.default_rng(2)
    signals, reports = simulate(rng, 30, 3, 0.3)
    signals, game = patchy(rng, signals, 0.5), raters().replace(world=world)
    found = log_likelihood([0.2, 0.4, 0.7], game, bad_mouther, reports, signals, BOTH)
    np.testing.assert_allclose(found, expected(signals, reports, 0.2, 0.4, 0.7), rtol=1e-10)


def test_known_types_inform_the_world_only_if_it_is_fitted():
    signals, reports = simulate(np.random.default_rng(3), 30, 2, 0.3)
    found = log_likelihood([0.2, 0.4], raters(), bad_mouther, reports, signals, {"prior": UNIT})
    np.testing.assert_allclose(found, expected(signals, reports, 0.2, 0.4))
    found = log_likelihood([0.2], raters(), bad_mouther, reports, signals)
    np.testing.assert_allclose(np.exp(found), (np.where(reports, 0.8, 0.2) ** signals).prod(1))


def test_a_continuous_shared_site_is_latent_in_each_round():
    def world(*, prior):
        quality = numpyro.sample("quality", dist.Beta(2, 5 * prior))
        return numpyro.sample("signal", dist.Bernoulli(quality).expand([3]))

    reports, free = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 0]]), np.array([0.3, -1.0, 2.0])
    density, _ = prepare(
        game_of(world, {"prior": 0.3}), bad_mouther, reports, None, {"prior": UNIT}
    )
    found, quality = density.at(np.array([[*logit([0.2, 0.6]), *free]])), expit(free)
    observed = stats.bernoulli.logpmf(reports, 0.8 * quality[:, None]).sum(1)
    latent = stats.beta.logpdf(quality, 2, 3) + np.log(quality * (1 - quality))
    np.testing.assert_allclose(found.observed[0], observed)
    jacobians = np.log(0.2 * 0.8 * 0.6 * 0.4)
    np.testing.assert_allclose(found.log_density, (observed + latent).sum() + jacobians)


def shaky(value, gamma):
    return numpyro.sample("bid", dist.Normal(value / 2, gamma))


def test_continuous_types_and_actions_have_densities():
    def world(*, shape):
        return numpyro.sample("value", dist.Beta(4 * shape, 2).expand([2]))

    rng = np.random.default_rng(4)
    values, bids = rng.random((200, 2)), patchy(rng, rng.random((200, 2)), 0.2)
    values[np.isnan(bids) & (values < 0.5)] = np.nan
    game = game_of(world, {"shape": 0.5}, pb.Interval(0, 1), None)
    found = log_likelihood([0.3, 0.7], game, shaky, bids, values, {"shape": UNIT})
    terms = stats.beta.logpdf(values, 2.8, 2), stats.norm.logpdf(bids, values / 2, 0.3)
    np.testing.assert_allclose(found, np.nansum(terms, (0, 2))[~np.isnan(values).all(1)])


def test_a_joint_site_scores_whole_rounds():
    def world(*, rho):
        covariance = jnp.array([[1, rho], [rho, 1]])
        return numpyro.sample("value", dist.MultivariateNormal(jnp.zeros(2), covariance))

    values, bids = np.random.default_rng(5).normal(size=(2, 10, 2))
    game = game_of(world, {"rho": 0.1}, None, None)
    found = log_likelihood([0.9, 0.6], game, shaky, bids, values, {"rho": UNIT})
    of_world = stats.multivariate_normal.logpdf(values, cov=[[1, 0.6], [0.6, 1]])
    np.testing.assert_allclose(found, of_world + stats.norm.logpdf(bids, values / 2, 0.9).sum(1))


def by_rescaling(*, top):
    law = dist.TransformedDistribution(UNIT, dist.transforms.AffineTransform(0, top))
    return numpyro.sample("value", law.expand([2]))


def from_the_space(*, game):
    return numpyro.sample("value", game.types.uniform().expand([2]))


@pytest.mark.parametrize("world", [by_rescaling, from_the_space])
def test_a_type_outside_a_fitted_support_is_impossible(world):
    game = game_of(world, {"top": 0.2}, pb.Interval(0, lambda *, top: top), None)
    values = np.array([[0.1, 0.4], [0.1, 0.6]])
    found = log_likelihood([0.3, 0.5], game, shaky, values / 2, values, {"top": UNIT})
    np.testing.assert_allclose(np.exp(found), [(2 * stats.norm.pdf(0, 0, 0.3)) ** 2, 0])


def test_rankings_under_a_vector_parameter():
    world = pb.worlds.Preferences(1, 3, popularity=[1, 1, 1])
    game = game_of(world, world.params, world.types, world.types)
    rankings, weights = world.types.values, np.array([0.6, 0.3, 0.1])
    priors = {"popularity": UNIT}
    found = log_likelihood(
        [0.3, *weights], game, pb.agents.trembling, rankings[:, None], None, priors
    )
    first, second = weights[rankings[:, :2]].T
    np.testing.assert_allclose(np.exp(found), 0.7 * first * second / (1 - first) + 0.3 / 6)


def test_a_policy_agent_is_interpolated_and_fits_only_the_level():
    def solve(view, gamma):
        return softmax(3 * (1 - gamma) * view.desired, axis=1)

    agent, seen = pb.PolicyAgent(solve), ([[0, 1], [1, 1]], [[0, 0], [1, 1]])
    truthful = expit(3 * 0.7)
    found = np.exp(log_likelihood([0.3], raters(), agent, *seen))
    np.testing.assert_allclose(found, [truthful * (1 - truthful), truthful**2], rtol=1e-5)
    with pytest.raises(pb.ModelError, match="only gamma can be fitted"):
        prepare(raters(), agent, *seen, {"prior": UNIT})


@pytest.mark.parametrize(("n", "identified"), [(2, False), (4, True)])
def test_two_raters_cannot_identify_three_numbers(n, identified):
    _, reports = simulate(np.random.default_rng(6), 5000, n, 0.25)
    game = raters(n).replace(params={"prior": 0.3, "accuracy": 0.8, "fee": 0.5})
    density, _ = prepare(game, bad_mouther, reports, None, BOTH | {"fee": UNIT})
    error, ignored = identification(density, logit([[0.25, 0.3, 0.8, 0.5]]))
    assert (error < 0.1) if identified else (error == np.inf)
    assert ignored == ["fee"]


def test_the_error_of_gamma_is_the_binomial_one():
    reports = np.reshape([0] * 100 + [1] * 300, (-1, 1))
    density, _ = prepare(raters(1), bad_mouther, reports, np.ones((400, 1)))
    error, _ = identification(density, logit([[0.25]]))
    assert error == pytest.approx(np.sqrt(0.25 * 0.75 / 400))


def crowd(*, prior, accuracy):
    state = numpyro.sample("state", dist.Bernoulli(prior))
    return state ^ numpyro.sample("wrong", dist.Bernoulli(1 - accuracy).expand([30]))


def thresholded():
    return 1 * (numpyro.sample("u", UNIT.expand([2])) > 0.5)


@pytest.mark.parametrize(
    ("game", "agent", "n", "message"),
    [
        (raters(), pb.agents.shared_shock(bad_mouther), 2, "Population cannot be fitted"),
        (raters().replace(types=pb.Interval(0, 1)), bad_mouther, 2, "only if they are finite"),
        (raters().replace(world=crowd), bad_mouther, 30, "cannot be summed out"),
        (game_of(thresholded), bad_mouther, 2, "types have no likelihood"),
        (raters(), lambda t, gamma: 1 * (shaky(t, gamma) > 0), 2, "actions have no likelihood"),
        (raters(), shaky, 2, "site 'bid' is continuous"),
    ],
)
def test_what_cannot_be_done_right_is_refused(game, agent, n, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.fit(game, agent, np.zeros((3, n)))
