"""Jobs on several threads give what a plain loop would."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probmech.margins import threads


@pytest.fixture(params=[1, 4], autouse=True, scope="module")
def cores(request):
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(request.param) as helpers:
        patch.setattr(threads, "THREADS", request.param)
        patch.setattr(threads, "_HELPERS", helpers)
        patch.setattr(threads, "JOBS_PER_THREAD", 8)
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
            list(threads.in_order(start, range(count)))
    else:
        assert list(threads.in_order(start, range(count))) == list(range(count))


def test_as_many_jobs_as_cores_run_at_once(cores):
    everyone = threading.Barrier(cores, timeout=30)
    assert sorted(threads.in_order(lambda _: everyone.wait, range(cores))) == list(range(cores))


def test_an_interrupt_starts_no_more_jobs(cores):
    caller, started, interrupted = threading.current_thread(), [], threading.Event()

    def start(number):
        started.append(number)
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        interrupted.wait(30)
        return lambda: None

    with pytest.raises(KeyboardInterrupt):
        list(threads.in_order(start, range(1000)))
    interrupted.set()
    assert list(threads.in_order(lambda number: lambda: number, range(9))) == list(range(9))
    assert len(started) <= cores


def test_callers_do_not_wait_for_helpers_that_are_busy():
    def nested(number):
        return lambda: sum(threads.in_order(lambda k: lambda: k * number, range(5)))

    assert list(threads.in_order(nested, range(20))) == [10 * number for number in range(20)]
