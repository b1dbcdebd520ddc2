"""Common random numbers: noise is shared where it should be, and nowhere else."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import cond, scan

import probmech as pb
from probmech.engine.random.digital_nets import net
from probmech.engine.random.noise import BLOCKS, Noise
from probmech.protocol import Batch
from tests.margins.games import (
    agreement,
    assert_mean,
    auction,
    bad_mouther,
    draws,
    exact,
    paper_testbed,
    values,
)


def second_price(bids):
    """Its lottery, a Gamma draw among it, must be the same for every deviation."""
    noise = numpyro.sample("noise", dist.Gamma(1.0, 1.0))
    return jnp.arange(3) == bids.argmax(), jnp.sort(bids)[1], noise


@pytest.mark.slow
def test_a_deviation_runs_on_the_same_world_agents_and_lottery():
    game = auction(
        mechanism=second_price,
        strategy=None,
        utility=lambda v, outcome: outcome[0] * (v - outcome[1]) + jnp.tanh(outcome[2]),
        utility_bounds=(-1, 2),
    )
    margin = pb.incentive_margin(game, pb.agents.rational, types=[0.5], deviations=[0.55])
    found = draws(margin, 0.0, 50_000).value
    assert found.min() >= 0
    assert (found == 0).mean() == pytest.approx(0.9475, abs=4.5 * (0.9475 * 0.0525 / 50_000) ** 0.5)
    assert_mean(margin, 0.0, 1 / 750)


def test_stages_may_share_a_name_and_agents_never_share_a_draw():
    def agent(own, gamma):
        return numpyro.sample("value", dist.Uniform())

    def mechanism(actions):
        return jnp.append(actions, numpyro.sample("value", dist.Uniform()))

    game = pb.Game(world=values, mechanism=mechanism)
    margin = pb.performance_margin(game, agent, lambda v, x: x.mean(), threshold=0, bounds=(0, 1))
    story = pb.sample(margin, 0.5, sites=True, chains=1, draws=20_000)
    everything = np.concatenate([story.types[0, :, 0], story.outcome[0, :, 0]], axis=1)
    assert abs(np.corrcoef(everything.T) - np.eye(7)).max() < 4.5 / 20_000**0.5


def test_the_focal_agent_is_rational_and_the_others_are_not():
    game = agreement(mechanism=lambda reports: reports * 1.0)
    margin = pb.incentive_margin(game, bad_mouther, focal=0, types=[1])
    assert exact(margin, 1.0) == pytest.approx([1.0])


def test_a_baseline_shares_noise_with_the_main_game():
    game = pb.Game(world=values, mechanism=jnp.max)
    margin = pb.performance_margin(
        game, pb.agents.rational, lambda v, top: top, threshold=pb.Baseline(game), bounds=(0, 1)
    )
    assert not draws(margin, 0.3).value.any()


def walk(gamma):
    def step(position, _):
        return position + numpyro.sample("step", dist.Bernoulli(gamma)), None

    return scan(step, 0, None, length=5)[0] ** 2 * 1.0


def test_numpyro_scan_draws_afresh_at_each_step():
    margin = pb.model_margin(walk, bounds=(0, 25))
    expected = 5 * 0.3 * 0.7 + 1.5**2
    assert exact(margin, 0.3) == pytest.approx([expected])
    assert_mean(margin, 0.3, expected)


def test_numpyro_scan_inside_agents_keeps_them_apart():
    def agent(own, gamma):
        return walk(gamma)

    game = pb.Game(world=lambda: jnp.zeros(2), mechanism=jnp.prod)
    margin = pb.performance_margin(game, agent, lambda _, x: x, threshold=0, bounds=(0, 625))
    assert exact(margin, 0.3) == pytest.approx([3.3**2])
    assert_mean(margin, 0.3, 3.3**2)


def test_numpyro_cond_ignores_the_branch_not_taken():
    def model(gamma):
        def branch(probability):
            return lambda _: numpyro.sample("x", dist.Bernoulli(probability))

        high = numpyro.sample("high", dist.Bernoulli(gamma))
        return cond(high, branch(high * 2 - 1.5), branch(0.25 + 9 * high), None)

    margin = pb.model_margin(model, bounds=(0, 1))
    assert exact(margin, 0.4) == pytest.approx([0.4 * 0.5 + 0.6 * 0.25])
    assert_mean(margin, 0.4, 0.35)


def test_prng_key_is_served():
    def model(gamma):
        first, second = (jax.random.normal(numpyro.prng_key()) for _ in range(2))
        return jnp.array([first > 0, first * second > 0]) * 1.0

    assert_mean(pb.model_margin(model, bounds=(0, 1)), 0.0, 0.5)


def test_blocks_are_unbiased_independent_and_vary_less():
    margin = pb.model_margin(paper_testbed, bounds=(-1, 1), params={"c0": 0.5})
    t = 1 - 2 * np.log(0.5)
    expected = 0.5 + t / 9.9 * np.log((t + 0.1) / (t + 10))
    sampler = margin.sampler(np.random.SeedSequence(0))
    means = sampler.sums([Batch(0.5, 64, 64)] * 4000).total[:, 0] / 64
    plain = sampler.sums([Batch(0.5, 64)] * 4000).total[:, 0] / 64
    assert abs(means.mean() - expected) < 4.5 * means.std() / 4000**0.5
    assert abs(np.corrcoef(means[1:], means[:-1])[0, 1]) < 4.5 / 4000**0.5
    assert means.var() < plain.var() / 2


def test_fourths_bound_the_largest_block():
    margin = pb.model_margin(paper_testbed, bounds=(-1, 1), params={"c0": 0.5})
    for block in (1, 16):
        pieces, whole = (
            margin.sampler(np.random.SeedSequence(0)).sums([Batch(0.5, size, block)] * count)
            for size, count in [(block, 500), (500 * block, 1)]
        )
        assert whole.total.item() == pytest.approx(pieces.total.sum())
        assert whole.fourths.item() >= (pieces.total**4).sum() * (1 - 1e-12)


@pytest.mark.parametrize("size", BLOCKS[1:])
def test_a_net_has_one_point_in_each_cell_of_each_row(size):
    cells = net(200, size, 3) // (2**32 // size)
    assert (np.sort(cells) == np.arange(size)).all()


@pytest.mark.parametrize("rows", [(0, 1, 2), (1, 4, 7), (2, 5, 8), (6, 7, 8)])
def test_blocks_help_with_a_jump_in_any_rows(rows):
    noise, seeds = Noise(9, 2**12), np.random.SeedSequence(0).spawn(40)
    words = np.hstack([noise.random_bits(seed, 64) for seed in seeds])
    inside = (words[list(rows)] / 2**32).sum(0) < 1  # a corner of the cube, of volume 1/6
    means = inside.reshape(-1, 64).mean(1)
    assert abs(means.mean() - 1 / 6) < 4.5 * means.std() / len(means) ** 0.5
    assert 64 * means.var() < 0.6 * (1 / 6) * (5 / 6)
