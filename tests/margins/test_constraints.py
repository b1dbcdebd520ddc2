"""Which constraints an incentive margin has."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.protocol import Batch
from tests.margins.games import agreement, auction, bad_mouther, draws, exact, underbidder


def test_the_desired_action_is_no_deviation():
    labels = pb.incentive_margin(agreement(), bad_mouther, focal=1).constraints.labels
    assert labels == ("agent 1, type 0 -> 1", "agent 1, type 1 -> 0")
    flipped = agreement(strategy=lambda signal: 1 - signal)
    labels = pb.incentive_margin(flipped, bad_mouther, focal=1).constraints.labels
    assert labels == ("agent 1, type 0 -> 0", "agent 1, type 1 -> 1")


@pytest.mark.slow
def test_a_mixed_strategy_can_deviate_to_each_action():
    game = agreement(strategy=lambda signal: numpyro.sample("coin", dist.Bernoulli(0.5)))
    margin = pb.incentive_margin(game, pb.agents.rational, focal=0)
    assert len(margin.constraints.labels) == 4
    assert exact(margin, 0.3) == pytest.approx(np.zeros(4))


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["independent", "correlated", "transformed"])
def test_an_impossible_type_has_no_constraints(shape):
    def world(*, rare):
        tilt = (
            0.5 if shape == "independent" else 0.2 + 0.6 * numpyro.sample("h", dist.Bernoulli(0.5))
        )
        probs = jnp.array([(1 - rare) * tilt, (1 - rare) * (1 - tilt), rare])
        signal = numpyro.sample("signal", dist.Categorical(probs).expand([2]))
        return signal + 0 if shape == "transformed" else signal

    three = pb.Finite([0, 1, 2])
    game = agreement(world=world, types=three, actions=three, params={"rare": 0.0})
    margin = pb.incentive_margin(game, bad_mouther, focal=0, epsilon=0.01)
    assert set(margin.constraints.parts["type"]) == {"0", "1"}
    assert pb.robustness(margin).lower > 0
    assert pb.robustness(margin.with_params(rare=1e-9)).status == "fails_at_zero"


def test_grid_points_outside_the_support_have_no_constraints_but_its_ends_do():
    def world():
        return numpyro.sample("value", dist.Uniform(0.3, 0.7).expand([3]))

    game = auction(world=world, types=pb.Interval(0, 1, grid=11))
    margin = pb.incentive_margin(game, underbidder, epsilon=0.01)
    assert sorted(set(margin.constraints.parts["type"])) == ["0.3", "0.4", "0.5", "0.6", "0.7"]


def test_a_continuous_action_space_needs_a_positive_epsilon():
    with pytest.raises(pb.ModelError, match="epsilon must be positive.*grid"):
        pb.incentive_margin(auction(), underbidder)


def test_spaces_and_bounds_follow_the_parameters():
    def world(*, top):
        return numpyro.sample("value", dist.Uniform(0, top).expand([3]))

    space = pb.Interval(0, lambda *, top: top, grid=3)
    game = auction(
        world=world, types=space, actions=space, params={"top": 1.0},
        utility_bounds=lambda *, top: (-top, top),
    )  # fmt: skip
    small = pb.incentive_margin(game, underbidder, epsilon=0.01)
    large = small.with_params(top=1000)
    assert large.constraints.labels[-1] == "agent 0, type 1000 -> 1000"
    scaled = 1000 * (draws(small, 0.3).value - 0.01) + 0.01
    np.testing.assert_allclose(draws(large, 0.3).value, scaled, atol=1e-3)


def test_labels_of_a_space_name_the_constraints():
    named = pb.Finite([0, 1], labels=["bad", "gut/$"])
    margin = pb.incentive_margin(agreement(types=named, actions=named), bad_mouther, focal=0)
    assert margin.constraints.labels[1] == "agent 0, type gut/$ -> bad"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"focal": [2]}, "from 0 to 1"),
        ({"focal": []}, "from 0 to 1"),
        ({"epsilon": float("nan")}, "got nan"),
        ({"deviations": {}}, "empty"),
        ({"deviations": [3]}, "not among"),
        ({"types": [0], "ex_ante": True}, "averages"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(pb.ModelError, match=cause):
        pb.incentive_margin(agreement(), bad_mouther, **options)


def test_rankings_too_many_to_list_are_sampled_until_a_search():
    game = pb.mechanisms.school_choice_game(pb.worlds.Preferences(3, 12), pb.mechanisms.boston)
    margin = pb.incentive_margin(game, pb.agents.trembling, focal=0)
    assert margin.searches
    assert any("covers the 32 type(s) and 32 deviation(s)" in note for note in margin.notes)


@pytest.mark.slow
def test_a_sure_action_of_a_mixed_strategy_is_no_deviation_from_itself():
    game = agreement(strategy=lambda signal: numpyro.sample("mix", dist.Bernoulli(1.0 * signal)))
    mixed, pure = (
        pb.incentive_margin(own, bad_mouther, epsilon=-0.05) for own in (game, agreement())
    )
    assert mixed.constraints.labels == pure.constraints.labels
    assert pb.robustness(mixed).upper == pytest.approx(float(pb.robustness(pure).upper), abs=1e-8)


@pytest.mark.slow
def test_settings_may_mix_whole_numbers_and_fractions():
    game = agreement(mechanism=lambda reports, *, prize: prize * (reports == reports[::-1]) / 2,
                     params={"prior": 0.3, "prize": 1})  # fmt: skip
    expectation = pb.incentive_margin(game, bad_mouther).expectation([{"prize": 1}, {"prize": 0.5}])
    whole, half = expectation.means(np.arange(2), np.full((2, 1), 0.1))[0]
    np.testing.assert_allclose(whole, 2 * half)


@pytest.mark.slow
def test_settled_constraints_are_skipped_without_changing_the_rest(monkeypatch):
    monkeypatch.setattr("probmech.engine.execution.sampler.WORK_PER_COMPILATION", 0)
    margin = pb.incentive_margin(auction(focal=[0, 2]), underbidder, epsilon=0.01)
    labels = np.array(margin.constraints.labels)
    wanted = np.isin(labels, [f"agent 2, type 1 -> {bid}" for bid in (0.5, 0.6, 0.9)])
    full = margin.plan()
    narrow = margin.narrower_plan(wanted, full)
    assert narrow.kernel.outputs == 4

    words = narrow.kernel.noise.random_bits(np.random.SeedSequence(0))
    lanes = np.uint32(full.kernel.batch_size)
    levels, zero = np.full(narrow.kernel.batch_size, 0.4), np.float64(0)
    few, _, _ = narrow.kernel.compiled(lanes, levels, {}, narrow.inputs, words, zero)
    every, _, _ = full.kernel.compiled(
        lanes, levels[:lanes], {}, full.inputs, words[:, :lanes], zero
    )
    np.testing.assert_allclose(
        few[narrow.rows[wanted], :lanes], every[full.rows[wanted]], atol=1e-6
    )

    sampler = margin.sampler(np.random.SeedSequence(0))
    assert (sampler.sums([Batch(0.4, 999)], wanted).weight[0] == 999 * wanted).all()
    assert (sampler.sums([Batch(0.4, 999)]).weight == 999).all()


def test_a_games_symmetry_is_not_trusted_when_the_agent_breaks_it():
    def first_lies(signal, gamma, *, index):
        return bad_mouther(signal, gamma * (index == 0))

    def checked(agent):
        return set(pb.incentive_margin(agreement(focal=[0]), agent).constraints.parts["agent"])

    assert checked(pb.agents.bad_mouther) == {"0"}
    assert (
        checked(first_lies) == checked(pb.Population(lambda signals, gamma: signals)) == {"0", "1"}
    )
