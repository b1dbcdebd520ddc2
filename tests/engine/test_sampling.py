"""Seeds, compilations, memory, precision and threads."""

import functools
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.engine.execution import threads
from probmech.protocol import Batch
from tests.margins.games import agreement, assert_mean, bad_mouther, draws, exact


def coin(gamma, *, target):
    return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - target


def coin_margin(target=0.5):
    return pb.model_margin(coin, bounds=(-1, 1), params={"target": target})


@contextmanager
def compilations():
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_one_compilation_serves_every_level_and_parameter():
    game = agreement(utility=lambda types, pay: 0.987 * pay)
    margin = pb.incentive_margin(game, bad_mouther)
    with compilations() as check_at_zero:
        assert not any("not rational" in note for note in margin.notes)
    assert len(check_at_zero) <= 1  # other margins of this game and agent share it
    with compilations() as first:
        pb.robustness(margin, method="betting", width=0.05)
    assert 1 <= len(first) <= 2  # the kernel, and a shared look at behaviour that places levels
    pb.robustness(margin)
    with compilations() as later:
        for prior in (0.4, 1):
            for method in ("betting", "exact"):
                pb.robustness(margin.with_params(prior=prior), method=method, width=0.1)
        again = pb.incentive_margin(game.replace(params={"prior": 0.5}), bad_mouther)
        pb.robustness(again)
        pb.margin_curve(again, np.linspace(0, 1, 7), draws=123)
    assert not later


def test_a_changed_constant_is_never_served_an_old_compilation():
    table = np.zeros(3000)

    def model(gamma):
        return jnp.asarray(table)[1500 + (gamma > 2)] + offset

    for table[1500], offset in [(0.25, 0.0), (0.5, 0.0), (0.5, 1e-7)]:
        assert exact(pb.model_margin(model, bounds=(0, 1)), 0.0) == [table[1500] + offset]


def test_the_same_seed_gives_the_same_result_on_any_number_of_threads(monkeypatch):
    solve = functools.partial(pb.robustness, coin_margin(), method="betting", width=0.003)
    first = solve(seed=2**40)
    for count in (1, 7):
        monkeypatch.setattr(threads, "THREADS", count)
        assert first.identical(solve(seed=2**40))
    assert not first.equals(solve(seed=0))


def test_no_two_calls_or_levels_share_draws():
    margin = pb.model_margin(lambda g: numpyro.sample("u", dist.Uniform()), bounds=(0, 1))
    sampler = margin.sampler(np.random.SeedSequence(0))
    batches = [Batch(level, 16_384) for level in (0.0, 0.0, 1.0)]
    assert len(np.unique([sampler.sums(batches).total for _ in range(2)])) == 6


def test_sums_do_not_stall_as_float32_would():
    sums = coin_margin(0.1).sampler(np.random.SeedSequence(0)).sums([Batch(0.0, 2**25 + 1)])
    assert sums.total[0, 0] == pytest.approx((2**25 + 1) * 0.9, rel=1e-12)


def test_memory_does_not_grow_with_draws(monkeypatch):
    # With more threads, the peak depends on how many calls happen to overlap.
    monkeypatch.setattr("probmech.engine.execution.threads.THREADS", 1)

    def peak(size):
        sampler = margin.sampler(np.random.SeedSequence(0))
        tracemalloc.start()
        sampler.sums([Batch(0.5, size)])
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    margin = coin_margin()
    peak(10)
    assert peak(30_000_000) < peak(3_000_000) + 2**20


def test_a_narrow_range_far_from_zero_is_resolved():
    def objective(types, outcome):
        return 1e9 + outcome

    game = pb.Game(world=lambda: numpyro.sample("u", dist.Uniform().expand([1])), mechanism=jnp.sum)
    margin = pb.performance_margin(
        game, pb.agents.rational, objective, threshold=1e9, bounds=(1e9, 1e9 + 1)
    )
    assert_mean(margin, 0.0, 0.5)


TABLE = np.array([0.1, 0.7])


@jax.jit
def look_up(index):
    return jnp.asarray(TABLE)[index] * TABLE.sum()


@pytest.mark.parametrize("reader", [lambda i: jnp.asarray(TABLE * 0.8)[i], look_up])
def test_one_numpy_table_serves_both_precisions(reader):
    margin = pb.model_margin(
        lambda g: reader(numpyro.sample("i", dist.Bernoulli(g))), bounds=(0, 1)
    )
    assert_mean(margin, 0.5, 0.32)
    mean, error = margin.expectation().means(np.arange(1), np.array([[0.5]]))
    assert abs(mean - 0.32) <= error < 1e-7


@pytest.mark.slow
def test_margins_work_from_many_threads_at_once():
    def solve(prior):
        game = agreement(params={"prior": prior})
        return pb.robustness(pb.incentive_margin(game, bad_mouther)).upper.item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(solve, [0.3, 0.5, 0.7])) == pytest.approx([15 / 46, 9 / 34, 3 / 22])


@pytest.mark.slow
def test_a_margin_survives_pickling():
    margin = pb.incentive_margin(agreement(), bad_mouther)
    before = draws(margin, 0.2)
    copy = pickle.loads(cloudpickle.dumps(margin))
    np.testing.assert_array_equal(draws(copy, 0.2), before)
    assert copy.fingerprint() == margin.fingerprint() != margin.with_params(prior=0.4).fingerprint()


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_global_settings_are_respected_and_left_alone(x64):
    script = f"""
import jax, numpyro, numpyro.distributions as dist
jax.config.update("jax_enable_x64", {x64})
state = lambda: (dict(jax.config.values), dist.Normal()._validate_args)
before = state()
from tests.margins.games import *
margin = pb.incentive_margin(agreement(), bad_mouther)
for method in ("exact", "betting"):
    result = pb.robustness(margin, method=method, width=0.05)
    assert result.lower <= 15 / 46 <= result.upper
assert_mean(pb.model_margin(paper_testbed, bounds=(-1, 1), params=dict(c0=0.5)), 0.78462, 0)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_large_integer_parameters_do_not_wrap_around():
    margin = pb.model_margin(lambda g, *, n: n * n / 1e10, bounds=(0, 9), params={"n": 10})
    assert draws(margin.with_params(n=100_000), 0.0).value == pytest.approx(1)


def test_a_margin_never_answers_for_two_different_models():
    cost = 0.25
    margin = pb.model_margin(lambda gamma: 1 - cost - gamma, bounds=(-2, 1))
    assert exact(margin, 0.0) == [0.75]
    cost = 0.5
    assert exact(margin, 0.0) == [0.75]
    with pytest.raises(pb.ModelError, match="changed since this margin was made"):
        draws(margin, 0.0)


def test_a_failed_enumeration_leaves_the_users_table_usable_in_float32():
    table = np.array([0.25, 0.5])

    def model(gamma):
        row = numpyro.sample("row", dist.Bernoulli(gamma))
        return jnp.asarray(table)[row] * numpyro.sample("u", dist.Uniform())

    margin = pb.model_margin(model, bounds=(0, 1))
    assert not margin.small
    assert jax.jit(lambda x: x + 1)(table).tolist() == [1.25, 1.5]
