"""Run many short calls of XLA on all cores, with results that do not depend on how many there are.

A thread that waited for each call would sleep and wake a thousand times a second, which costs as
much as a cheap model does. So each thread starts its next call before it collects the last.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import loky
import numpy as np

from probmech.engine.tracing.forks import refuse_forked

THREADS = loky.cpu_count()
MIN_JOBS, MAX_JOBS = 4, 256  # for each thread, before all wait for the slowest
MAX_HELD = 2**20  # numbers in the results of those jobs
UNDER_WAY = 2  # in one thread

# Begins a job, and returns what finishes it.
type Start[Job, Result] = Callable[[Job], Callable[[], Result]]


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    # Once glibc has seen a block this large freed, it keeps a call's buffers for the next call.
    # Otherwise it returns them to the system each time, which can double the cost of a draw.
    np.empty(30 * 2**20, np.uint8)
    return ThreadPoolExecutor(count, thread_name_prefix="probmech")


def in_order[Job, Result](
    start: Start[Job, Result], jobs: Iterable[Job], result_size: int, at_once: int = 2**30
) -> Iterator[Result]:
    """The result of each job, which has about `result_size` numbers.

    No more than `at_once` jobs are under way.
    """
    refuse_forked()
    jobs = iter(jobs)
    count = THREADS * int(np.clip(MAX_HELD / THREADS / (result_size + 1), MIN_JOBS, MAX_JOBS))
    if at_once < THREADS * UNDER_WAY:
        count = at_once
    while group := list(itertools.islice(jobs, count)):
        yield from _Group(start, group).run()


class _Group[Job, Result]:
    """Jobs that the threads take in order."""

    def __init__(self, start: Start[Job, Result], jobs: list[Job]) -> None:
        self._start, self._waiting = start, deque(enumerate(jobs))
        self._results: dict[int, Result] = {}
        self._errors: dict[int, Exception] = {}

    def run(self) -> list[Result]:
        """This thread only waits. Were it in a callback at Ctrl-C, XLA would make that an error."""
        try:
            needed = min(THREADS, len(self._waiting))
            for helper in [_helpers(THREADS).submit(self._serve) for _ in range(needed)]:
                helper.result()
        finally:
            self._waiting.clear()  # after Ctrl-C
        if self._errors:
            raise self._errors[min(self._errors)]  # every earlier job has run, whatever the timing
        return [self._results[number] for number in range(len(self._results))]

    def _serve(self) -> None:
        started: deque[tuple[int, Callable[[], Result]]] = deque()
        while self._waiting or started:
            # One thread's calls run in turn, so it leaves the others their share of the last jobs.
            if len(started) < min(UNDER_WAY, len(self._waiting) / THREADS):
                try:
                    number, job = self._waiting.popleft()
                except IndexError:  # another thread was quicker
                    continue
                with self._noting_errors(number):
                    started.append((number, self._start(job)))
            elif started:
                number, finish = started.popleft()
                with self._noting_errors(number):
                    self._results[number] = finish()

    @contextmanager
    def _noting_errors(self, number: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._errors[number] = error
            self._waiting.clear()
