"""The likelihood of each round, against formulas that know nothing of the compiler."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit, logit

import probmech as pb
from probmech.inference.fit import prepare
from probmech.inference.identification import identification
from tests.inference.raters import (
    BINARY,
    bad_mouther,
    crowd,
    game_of,
    log_likelihood,
    probability_of_round,
    raters,
    simulate,
)

UNIT = dist.Uniform(0, 1)
BOTH = {"prior": UNIT, "accuracy": UNIT}


def patchy(rng, values, share):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def expected(signals, reports, *values):
    return np.log(
        [probability_of_round(*seen, *values) for seen in zip(signals, reports, strict=True)]
    )


def test_thirty_raters_with_partly_known_types_and_missing_reports():
    rng = np.random.default_rng(0)
    signals, reports = simulate(rng, 40, 30, 0.25)
    signals, reports = patchy(rng, signals, 0.7), patchy(rng, reports, 0.2)
    found = log_likelihood([0.2, 0.4, 0.7], raters(30), bad_mouther, reports, signals, BOTH)
    np.testing.assert_allclose(found, expected(signals, reports, 0.2, 0.4, 0.7), rtol=1e-10)


def test_like_rounds_of_like_agents_collapse():
    _, reports = simulate(np.random.default_rng(0), 3000, 30, 0.25)
    density = prepare(raters(30), bad_mouther, reports)
    repeats = density.likelihood.data.rounds.repeats
    assert sorted(repeats[repeats > 0]) == sorted(np.unique(reports.sum(1), return_counts=True)[1])


def test_agents_who_differ_by_index_are_not_pooled():
    def uneven(signal, gamma, *, index):
        return bad_mouther(signal, gamma / (1 + index))

    signals, reports = simulate(np.random.default_rng(1), 30, 3, 0.3)
    found = log_likelihood([0.6], raters(3), uneven, reports)
    np.testing.assert_allclose(found, expected(signals * np.nan, reports, [0.6, 0.3, 0.2]))


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_continuous_shared_site_is_latent_in_each_round():
    def world(*, prior):
        quality = numpyro.sample("quality", dist.Beta(2, 5 * prior))
        return numpyro.sample("signal", dist.Bernoulli(quality).expand([3]))

    reports, free = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 0]]), np.array([0.3, -1.0, 2.0])
    density = prepare(game_of(world, {"prior": 0.3}), bad_mouther, reports, None, {"prior": UNIT})
    position, quality = np.array([*logit([0.2, 0.6]), *free]), expit(free)
    observed = stats.bernoulli.logpmf(reports, 0.8 * quality[:, None]).sum(1)
    latent = stats.beta.logpdf(quality, 2, 3) + np.log(quality * (1 - quality))
    jacobians = np.log(0.2 * 0.8 * 0.6 * 0.4)
    np.testing.assert_allclose(-density.slope(position)[0], (observed + latent).sum() + jacobians)


FINE = {"resolution": 1e-5}


def shaky(value, gamma):
    return numpyro.sample("bid", dist.Normal(value / 2, gamma))


@pytest.mark.slow
def test_continuous_types_and_actions_have_densities():
    def world(*, shape):
        return numpyro.sample("value", dist.Beta(4 * shape, 2).expand([2]))

    rng = np.random.default_rng(4)
    values, bids = rng.random((200, 2)), patchy(rng, rng.random((200, 2)), 0.2)
    values[np.isnan(bids) & (values < 0.5)] = np.nan
    game = game_of(world, {"shape": 0.5}, pb.Interval(0, 1), None)
    found = log_likelihood([0.3, 0.7], game, shaky, bids, values, {"shape": UNIT}, **FINE)
    terms = stats.beta.logpdf(values, 2.8, 2), np.log(1e-5 * stats.norm.pdf(bids, values / 2, 0.3))
    np.testing.assert_allclose(found, np.nansum(terms, (0, 2))[~np.isnan(values).all(1)])


@pytest.mark.slow
def test_a_joint_site_scores_whole_rounds():
    def world(*, rho):
        covariance = jnp.array([[1, rho], [rho, 1]])
        return numpyro.sample("value", dist.MultivariateNormal(jnp.zeros(2), covariance))

    values, bids = np.random.default_rng(5).normal(size=(2, 10, 2))
    game = game_of(world, {"rho": 0.1}, None, None)
    found = log_likelihood([0.9, 0.6], game, shaky, bids, values, {"rho": UNIT}, **FINE)
    of_world = stats.multivariate_normal.logpdf(values, cov=[[1, 0.6], [0.6, 1]])
    np.testing.assert_allclose(
        found, of_world + np.log(1e-5 * stats.norm.pdf(bids, values / 2, 0.9)).sum(1)
    )


def by_rescaling(*, top):
    rescaled = dist.TransformedDistribution(UNIT, dist.transforms.AffineTransform(0, top))
    return numpyro.sample("value", rescaled.expand([2]))


def from_the_space(*, game):
    return numpyro.sample("value", game.types.uniform().expand([2]))


@pytest.mark.slow
@pytest.mark.parametrize("world", [by_rescaling, from_the_space])
def test_a_type_outside_a_fitted_support_is_impossible(world):
    game = game_of(world, {"top": 0.2}, pb.Interval(0, lambda *, top: top), None)
    values = np.array([[0.1, 0.4], [0.1, 0.6]])
    found = log_likelihood([0.3, 0.5], game, shaky, values / 2, values, {"top": UNIT}, **FINE)
    np.testing.assert_allclose(np.exp(found), [(2e-5 * stats.norm.pdf(0, 0, 0.3)) ** 2, 0])


@pytest.mark.slow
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


@pytest.mark.slow
def test_rounds_of_any_size_with_gold_for_some():
    rng = np.random.default_rng(7)
    table = crowd(rng, [0.3] * 9, 25, 7).sample(frac=0.6, random_state=0).sort_values("round")
    table["gold"] = table["gold"].where(table["round"] % 2 == 0)
    options = {"columns": {"state": "gold"}, "vary": False}
    found = log_likelihood([0.2, 0.4, 0.7], raters(), bad_mouther, table, None, BOTH, **options)
    for own, (_, rows) in zip(found, table.groupby("round"), strict=True):
        gold, seen = rows["gold"].iloc[0], ([np.nan] * len(rows), rows["action"], 0.2)
        states = {0: 0.4, 1: 0.6} if np.isnan(gold) else {gold: [0.4, 0.6][int(gold)]}
        total = sum(p * probability_of_round(*seen, 1 - state, 0.7) for state, p in states.items())
        assert own == pytest.approx(np.log(total))


@pytest.mark.slow
def test_an_observed_site_may_be_continuous_or_follow_from_the_state():
    def world(*, prior):
        quality = numpyro.sample("quality", dist.Beta(2, 5 * prior))
        state = numpyro.sample("state", dist.Bernoulli(quality))
        numpyro.sample("expert", dist.Bernoulli(jnp.where(state, 0.9, 0.2)))
        return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, 0.8, 0.3)).expand([2]))

    table = {"round": [1, 1], "action": [1, 1], "q": [0.6, None], "e": [0, 0]}
    game, columns = game_of(world, {"prior": 0.3}), {"quality": "q", "expert": "e"}
    found = log_likelihood(
        [0.5, 0.6], game, bad_mouther, table, None, {"prior": UNIT}, columns=columns
    )
    by_state = 0.6 * 0.1 * 0.4**2 + 0.4 * 0.8 * 0.15**2
    np.testing.assert_allclose(np.exp(found), stats.beta.pdf(0.6, 2, 3) * by_state)


@pytest.mark.slow
def test_continuous_types_are_scored_in_rounds_larger_than_the_world():
    def world(*, shape):
        return numpyro.sample("value", dist.Beta(4 * shape, 2).expand([2]))

    values = np.random.default_rng(8).random((3, 5))
    game, priors = game_of(world, {"shape": 0.5}, pb.Interval(0, 1), None), {"shape": UNIT}
    found = log_likelihood([0.3, 0.7], game, shaky, values / 2, values, priors, **FINE)
    terms = stats.beta.logpdf(values, 2.8, 2) + np.log(1e-5 * stats.norm.pdf(0, 0, 0.3))
    np.testing.assert_allclose(found, terms.sum(1))


@pytest.mark.parametrize(
    ("game", "agent", "message"),
    [
        (
            pb.mechanisms.first_price_game(pb.worlds.PrivateValues(2)),
            pb.agents.trembling,
            "worked out",
        ),
        (
            pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2)),
            pb.agents.level_k(1),
            "worked out",
        ),
        (raters(), lambda t, gamma, *, index: bad_mouther(t, gamma / (1 + index)), "each place"),
    ],
)
def test_a_larger_round_is_refused_where_play_depends_on_the_size(game, agent, message):
    with pytest.raises(ValueError, match=f"Round 0 has 3 participants.*{message}"):
        prepare(game, agent, [[0, 1, 1]], [[0, 1, 1]])


def test_one_role_is_fitted_at_a_time():
    def world(*, prior):
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        high = dist.Bernoulli(jnp.where(state, 0.8, 0.2))
        return {"judge": state[None], "rater": numpyro.sample("signal", high.expand([2]))}

    roles = {
        name: pb.Role(n, types=BINARY, actions=BINARY) for name, n in (("judge", 1), ("rater", 2))
    }
    game = pb.Game(world=world, mechanism=lambda said: said, roles=roles, params={"prior": 0.3})
    signals, reports = simulate(np.random.default_rng(9), 10, 2, 0.3)
    found = log_likelihood([0.2], game, {"rater": bad_mouther}, reports, role="rater")
    np.testing.assert_allclose(found, expected(signals * np.nan, reports, 0.2))
    with pytest.raises(pb.ModelError, match="pass role="):
        prepare(game, bad_mouther, reports)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "identified"), [(2, False), (4, True)])
def test_two_raters_cannot_identify_three_numbers(n, identified):
    _, reports = simulate(np.random.default_rng(6), 5000, n, 0.25)
    game = raters(n).replace(params={"prior": 0.3, "accuracy": 0.8, "fee": 0.5})
    density = prepare(game, bad_mouther, reports, None, BOTH | {"fee": UNIT})
    error, ignored = identification(density, logit([[0.25, 0.3, 0.8, 0.5]]))
    assert (error < 0.1) if identified else (error == np.inf)
    assert ignored == ["fee"]


def test_the_error_of_gamma_is_the_binomial_one():
    reports = np.reshape([0] * 100 + [1] * 300, (-1, 1))
    density = prepare(raters(1), bad_mouther, reports, np.ones((400, 1)))
    error, _ = identification(density, logit([[0.25]]))
    assert error == pytest.approx(np.sqrt(0.25 * 0.75 / 400))


def independent_errors(*, prior, accuracy):
    state = numpyro.sample("state", dist.Bernoulli(prior))
    return state ^ numpyro.sample("wrong", dist.Bernoulli(1 - accuracy).expand([30]))


def thresholded():
    return 1 * (numpyro.sample("u", UNIT.expand([2])) > 0.5)


@pytest.mark.parametrize(
    ("game", "agent", "n", "message"),
    [
        (raters(), pb.agents.shared_shock(bad_mouther), 2, "Population cannot be fitted"),
        (raters().replace(types=pb.Interval(0, 1)), bad_mouther, 2, "only if they are finite"),
        (raters().replace(world=independent_errors), bad_mouther, 30, "cannot be summed out"),
        (game_of(thresholded), bad_mouther, 2, "types have no likelihood"),
        (
            raters(),
            lambda t, gamma: t * (numpyro.sample("k", dist.Poisson(gamma)) > 0),
            2,
            "no likelihood here",
        ),
        (raters(), shaky, 2, "site 'bid' is continuous"),
    ],
)
def test_what_cannot_be_done_right_is_refused(game, agent, n, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.fit(game, agent, np.zeros((3, n)))
