"""Jobs on several threads give what a plain loop would."""

import itertools
import signal
import threading
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.engine.execution import threads


@pytest.fixture(params=[1, 4], autouse=True, scope="module")
def cores(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "THREADS", request.param)
        patch.setattr(threads, "MAX_JOBS", 8)
        yield request.param


def dawdle(number):
    time.sleep(np.random.default_rng(number).uniform(0, 3e-4))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 70), st.sets(st.integers(0, 99), max_size=3), st.booleans())
def test_results_keep_their_order_and_the_earliest_error_wins(count, broken, early):
    def check(number, is_start):
        dawdle(number)
        if number in broken and is_start == (early or number % 2 == 0):
            raise ValueError(f"job {number}.")
        return number

    def start(number):
        check(number, True)
        return lambda: check(number, False)

    if (first := min(broken, default=count)) < count:
        with pytest.raises(ValueError, match=f"job {first}\\."):
            list(threads.in_order(start, range(count), 1))
    else:
        assert list(threads.in_order(start, range(count), 1)) == list(range(count))


def test_as_many_jobs_as_cores_run_at_once(cores):
    everyone = threading.Barrier(cores, timeout=30)
    assert sorted(threads.in_order(lambda _: everyone.wait, range(cores), 1)) == list(range(cores))


def test_large_results_are_held_a_few_at_a_time(cores):
    started = []
    next(threads.in_order(lambda n: started.append(n) or int, range(1000), result_size=10**6))
    assert len(started) == 4 * cores


def test_ctrl_c_during_a_callback_keeps_the_bracket():
    calls, caller = itertools.count(), threading.main_thread().ident

    def same(x):
        if next(calls) == 5:
            signal.pthread_kill(caller, signal.SIGINT)
            time.sleep(0.05)
        return x

    def model(gamma):
        x = numpyro.sample("x", dist.Uniform())
        return jax.pure_callback(same, x, x, vmap_method="expand_dims") - gamma

    result = pb.robustness(pb.model_margin(model, bounds=(-1, 1)), width=1e-6)
    assert result.stopped == "interrupted"
    assert result.lower <= 0.5 <= result.upper
