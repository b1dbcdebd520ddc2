"""Three firms with private costs choose quantities. Optimists flood the market."""

import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb


def firms(*, top):
    with numpyro.plate("firms", 3):
        return numpyro.sample("cost", dist.Uniform(0, top))


def equilibrium(cost, *, top):
    return (1 - cost - (1 - top / 2) / 2) / 2


def optimist(cost, gamma, *, game):
    return game.strategy(cost * (1 - gamma))


MARKET = pb.Game(
    world=firms,
    mechanism=lambda made: {"made": made, "price": 1 - made.sum()},
    utility=lambda costs, market: (market["price"] - costs) * market["made"],
    utility_bounds=(-1, 0.5),
    types=pb.Interval(0, lambda *, top: top, grid=3),
    actions=pb.Interval(0, 0.5, grid=101),
    strategy=equilibrium,
    params={"top": 0.4},
    focal=[0],
)


@pytest.mark.slow
def test_cutting_output_pays_where_the_closed_form_says():
    # Rivals make gamma * top / 2 more, so the best reply gains the square of half of that.
    found = pb.robustness(pb.incentive_margin(MARKET, optimist, epsilon=0.0025), width=0.05)
    assert found.lower.item() <= 0.5 <= found.upper.item() <= found.lower.item() + 0.051


def test_a_parameter_is_not_a_field():
    with pytest.raises(pb.ModelError, match="with_params"):
        MARKET.replace(top=0.3)


def test_a_game_is_not_a_margin():
    with pytest.raises(TypeError, match=r"got a Game\. Make one"):
        pb.sweep(MARKET, {"top": [0.2]})


def test_an_end_that_is_a_function_is_shown_by_name():
    assert repr(MARKET.types) == "Interval(0, <lambda>, grid=3)"


def test_welfare_passes_the_worlds_sites_to_the_utility():
    def booming():
        numpyro.sample("boom", dist.Bernoulli(0.5))
        return numpyro.sample("cost", dist.Bernoulli(0.5).expand([2]))

    game = pb.Game(
        world=booming,
        mechanism=lambda made: made,
        utility=lambda costs, made, *, boom=0: (1 + boom) * made,
    )
    margin = pb.performance_margin(
        game, pb.agents.bad_mouther, pb.mechanisms.welfare, threshold=0.75, bounds=(0, 4)
    )
    assert pb.robustness(margin).upper.item() == pytest.approx(0.5)  # 1.5 (1 - gamma)
