"""Strips and long reductions give what one pass of NumPy would."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.engine.vectorize.strips import in_strips
from tests.engine.test_interpreter import across


def test_strips_cover_the_draws_that_are_asked_for():
    x = np.arange(1, 97, dtype=np.float32).reshape(3, 32)

    def function(x):
        return x.sum(0), x > 40, np.ones((2, 1), np.float32)

    run = jax.jit(lambda draws: in_strips(function, 8, draws, x))
    for draws, covered in [(1, 8), (8, 8), (9, 16), (32, 32)]:
        for found, wanted in zip(run(np.uint32(draws)), function(x), strict=True):
            np.testing.assert_array_equal(found, wanted * (np.arange(32) < covered))


@pytest.mark.parametrize("shape", [(33, 1), (64, 2), (1100, 1), (7, 45)])
def test_a_long_reduction_reads_every_entry_once(shape):
    # Each draw has its one true entry in another place.
    x = np.eye(np.prod(shape), np.prod(shape) + 1, dtype=np.int32).reshape(*shape, -1)
    found = across(lambda x: ((x > 0).any(), (x + 1).sum(), (x == 0).sum(0)), x)
    wanted = x.any((0, 1)), (x + 1).sum((0, 1)), (x == 0).sum(0)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_product_that_equals_its_threshold_gives_exactly_zero():
    def agent(own, gamma, *, share):
        return share * own

    game = pb.Game(
        world=lambda: numpyro.sample("own", dist.DiscreteUniform(3, 3).expand([1])),
        mechanism=lambda actions: actions[0],
        params={"share": 0.1},
    )
    margin = pb.performance_margin(game, agent, lambda _, x: x, threshold=0.1 * 3, bounds=(0, 1))
    drawn = margin.sampler(np.random.SeedSequence(0)).draws(np.zeros(5))
    assert not drawn.value.any()
