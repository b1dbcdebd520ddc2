import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import probmech as pb
from probmech import agents

AUCTION = pb.mechanisms.first_price_game(pb.worlds.PrivateValues(3))


def verdicts(check):
    return [bool(check[name]) for name in ("rational_at_zero", "in_space", "finite", "passed")]


def test_a_sound_agent_passes_and_its_behaviour_is_shown(tmp_path):
    world = pb.worlds.PrivateValues(3, pb.Finite([0, 1], labels=["$low/x$", "高"]))
    check = pb.check_agent(agents.trembling, pb.mechanisms.second_price_game(world))
    error = 4.5 * 0.5 / np.sqrt(2800)  # each type occurs about 3,000 times
    assert verdicts(check) == [True] * 4
    assert check.departs.values == pytest.approx(check.gamma.values / 2, abs=error)
    assert check.choice.sel(gamma=0.5).values == pytest.approx(np.eye(2) / 2 + 0.25, abs=error)
    assert "trembling passes" in pb.summary(check)
    assert [ax.get_title() for ax in pb.plot(check).axes[1:3]] == ["γ = 0", "γ = 0.25"]
    pb.save(check, tmp_path / "check.nc")
    xr.testing.assert_equal(pb.load(tmp_path / "check.nc"), check)


def overshoots(value, gamma, *, game):
    return game.strategy(value) + gamma


def divides_by_zero(value, gamma, *, game):
    return game.strategy(value) * (1 - gamma) / (1 - gamma**2)


def infinite_noise(value, gamma, *, game):
    error = numpyro.sample("error", dist.Normal(0, gamma / (1 - gamma)))
    return jnp.clip(game.strategy(value) + error, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "expected", "advice"),
    [
        (lambda value, gamma: value, [False, True, True], "return game.strategy(type)"),
        (overshoots, [True, False, True], "at γ = 0.5. Clip"),
        (divides_by_zero, [True, True, False], "100% of actions at γ = 1"),
        (infinite_noise, [True, True, False], "scale must be finite"),
    ],
)
def test_each_fault_is_found_and_explained(agent, expected, advice):
    check = pb.check_agent(agent, AUCTION, [0.5, 1], draws=200)
    assert verdicts(check) == [*expected, False]
    assert advice in " ".join(pb.summary(check).split())


@pytest.mark.slow
def test_a_mixed_strategy_is_compared_in_distribution():
    def mixed(value):
        return value * numpyro.sample("shade", dist.Uniform())

    game = AUCTION.replace(strategy=mixed)
    assert pb.check_agent(agents.mixture([agents.trembling]), game, 0).rational_at_zero
    assert not pb.check_agent(lambda value, gamma: value / 2, game, 0).rational_at_zero


def test_long_rankings_are_grouped_by_first_choice():
    game = pb.mechanisms.voting_game(pb.worlds.Preferences(2, 15), pb.mechanisms.borda)
    check = pb.check_agent(agents.misperception, game, 1, draws=200)
    assert check.passed
    assert (check.choice.sel(gamma=0) == np.eye(15)).all()


@pytest.mark.slow
def test_a_mistake_in_the_declaration_is_raised():
    with pytest.raises(pb.ModelError, match="nothing supplies"):
        pb.check_agent(lambda value, gamma, *, spite: value, AUCTION)
    with pytest.raises(pb.ModelError, match="agent first"):
        pb.check_agent(AUCTION, agents.trembling)


@pytest.mark.slow
def test_checking_an_agent_leaves_its_spaces_exact():
    space = pb.Finite([0.1, 0.2, 0.7])
    game = pb.Game(world=lambda: np.full(2, 0.1), mechanism=jnp.sum, types=space, actions=space)
    assert pb.check_agent(agents.trembling, game).passed
    margin = pb.performance_margin(
        game, agents.trembling, lambda _, total: total, threshold=0, bounds=(0, 2)
    )
    mean, _ = margin.expectation().means(np.array([0]), np.array([[1.0]]))
    assert mean.item() == pytest.approx(2 / 3, rel=1e-13)
