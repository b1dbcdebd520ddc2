"""An exact bracket contains R, however small the margin or large the numbers around it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from tests.margins.games import agreement, agreement_margins, bad_mouther
from tests.tables.oracle import assert_brackets, binary_game
from tests.tables.test_counting import jury_robustness


def solve(model, bounds=(-2, 2)):
    return pb.robustness(pb.model_margin(model, bounds=bounds))


@pytest.mark.slow
@pytest.mark.parametrize("n", [1001, 20_001])
def test_a_mean_that_is_tiny_or_underflows_has_a_sign(n):
    def juror(gamma):
        state = numpyro.sample("state", dist.Bernoulli(0.5))
        ones = numpyro.sample(
            "ones", dist.Binomial(n - 1, jnp.where(state, 0.7, 0.3) * (1 - gamma))
        )
        return (ones == n // 2) * jnp.where(state, -0.6, 1.4)

    assert_brackets(solve(juror), jury_robustness(n, 0.7))


def test_small_values_are_not_taken_for_rounding():
    assert_brackets(solve(lambda gamma: 1e-20 * (0.3 - gamma)), 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "zero",
    [
        lambda gamma: (1 - gamma) * 0.7 + gamma * 0.7 - 0.7,
        lambda gamma: 0.3 - jnp.array([0.1, 0.2]).sum() + 0 * gamma,
        lambda gamma: ((1000.1 + gamma) - 1000 - gamma - 0.1) * 0.37,
        lambda gamma: numpyro.sample("x", dist.Binomial(7, gamma)) / 7 - gamma,
        lambda gamma: jnp.exp(jnp.log(1 + gamma)) - 1 - gamma,
    ],
)
def test_rounding_is_not_taken_for_a_value(zero):
    assert solve(zero).status == "holds"


def test_a_sign_that_cannot_be_told_widens_the_bracket():
    def model(gamma):
        return numpyro.sample("x", dist.Bernoulli(0.5)) - 0.5 - gamma**12

    assert_brackets(solve(model), 0, width=0.2)


@pytest.mark.slow
def test_a_mean_that_leaves_zero_slowly():
    worth = jnp.array([0.3, 0.9])
    game = binary_game(
        lambda: jnp.full(9, numpyro.sample("state", dist.Bernoulli(0.5))),
        lambda reports: 1 * (reports.sum() > 4),
        lambda _, won: jnp.full(9, worth[won]),
        symmetric=False,
    )
    assert_brackets(pb.robustness(pb.incentive_margin(game, pb.agents.trembling, focal=0)), 0)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e12), (1e-15, 0), (1e15, 0)])
def test_the_unit_of_money_does_not_matter(scale, shift):
    game = agreement(utility=lambda _, pay: shift + scale * pay, utility_bounds=(-1e16, 1e16))
    assert_brackets(pb.robustness(pb.incentive_margin(game, bad_mouther)), 15 / 46)


def test_a_required_lead_ignores_the_desired_action_at_every_setting():
    margin = pb.incentive_margin(agreement(), bad_mouther, epsilon=-0.05, focal=0)
    start, end = agreement_margins(0)[1], agreement_margins(1)[1]
    truth = (start - 0.05) / (start - end)
    assert_brackets(pb.robustness(margin), truth)
    many = pb.posterior_robustness(margin, {"prior": np.full(4, 0.3)})
    np.testing.assert_allclose(many.lower, truth, atol=1e-8)


@pytest.mark.slow
def test_epsilon_may_follow_a_parameter():
    game = agreement(params={"prior": 0.3, "slack": 0.0})
    margin = pb.incentive_margin(game, bad_mouther, epsilon=lambda *, slack: slack, focal=0)
    expected = agreement_margins(0.2) + 0.1
    for moved in margin.with_params(slack=0.1), margin.with_params(epsilon=0.1):
        curve = pb.margin_curve(moved, 0.2, method="exact")
        np.testing.assert_allclose(curve.margin_mean[0], expected)


def test_auto_samples_where_that_is_much_quicker():
    def model(gamma):
        return 0.4 - numpyro.sample("x", dist.Bernoulli(gamma).expand([17])).mean()

    result = solve(model)
    assert result.method == "betting"
    assert_brackets(result, 0.4, width=0.01)


@pytest.mark.slow
def test_an_agents_level_may_be_a_parameter():
    agent = pb.agents.share(bad_mouther, level=lambda *, severity: severity)
    margin = pb.incentive_margin(agreement(params={"prior": 0.3, "severity": 1.0}), agent, focal=0)
    swept = pb.sweep(margin, {"severity": [0.5, 1.0]})
    np.testing.assert_allclose(swept.upper, [15 / 23, 15 / 46], atol=1e-8)
    with pytest.raises(pb.ModelError, match="level must be in"):
        pb.robustness(margin.with_params(severity=1.5))
