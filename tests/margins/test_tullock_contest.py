"""A Tullock contest with an agent of one's own, declared through the public interface alone."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb

EFFORTS = pb.Interval(0.05, 1, grid=20)
ZEAL, EPSILON = 0.75, 0.005


def two_rivals(*, prize):
    return prize * jnp.ones(2)


def lottery(efforts):
    winner = numpyro.sample("winner", dist.Categorical(efforts / efforts.sum()))
    return jnp.arange(2) == winner, efforts


def zealot(prize, gamma, *, game):
    carried_away = numpyro.sample("carried away", dist.Bernoulli(gamma))
    return jnp.where(carried_away, ZEAL * prize, game.strategy(prize))


def utility(prizes, outcome):
    won, efforts = outcome
    return won * prizes - efforts


CONTEST = pb.Game(
    world=two_rivals,
    mechanism=lottery,
    strategy=lambda prize: prize / 4,
    utility=utility,
    utility_bounds=(-1, 1),
    types=pb.Finite([1.0]),
    actions=EFFORTS,
    params={"prize": 1.0},
)


def closed_form():
    """Each effort's margin is linear in gamma, between its values against the two opponents."""
    x = np.linspace(0.05, 1, 10**6)

    def margin(opponent):
        return 0.25 / (0.25 + opponent) - 0.25 - (x / (x + opponent) - x) + EPSILON

    calm, zealous = margin(0.25), margin(ZEAL)
    return (calm[zealous < 0] / (calm - zealous)[zealous < 0]).min()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "betting"])
def test_zealots_make_less_effort_pay(method):
    margin = pb.incentive_margin(CONTEST, zealot, epsilon=EPSILON)
    result = pb.robustness(margin, method=method, width=0.1, delta=0.001)
    assert result.status == "crossed"
    assert result.lower - 1e-9 <= closed_form() <= result.upper + 1e-9


def test_zealots_burn_the_prize():
    """Welfare is 1 - 2 (1/4 + gamma / 2), which is 0.2 at gamma = 0.3."""
    margin = pb.performance_margin(
        CONTEST, zealot, lambda *play: utility(*play).sum(), threshold=0.2, bounds=(-1, 1)
    )
    np.testing.assert_allclose(pb.robustness(margin).lower, 0.3, atol=1e-8)
