"""Time a call twice in a process that has compiled nothing: once cold, and once warm."""

import multiprocessing
import os
import tempfile
import time
from typing import NamedTuple

import cloudpickle
import jax

PATIENCE = 120  # seconds for one process

# Each process is forked from one that has only imported these, which saves two seconds a case.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["numpyro", "xarray", "__main__"])


class Timing(NamedTuple):
    cpu: float
    wall: float
    compilations: int


def cpu_seconds():
    """Of this process, and of the commands that it has run."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def cold_and_warm(prepare, size):
    """Two timings of the call that `prepare(size)` returns, or None if they take too long.

    It runs in a folder of its own, which is removed afterwards.
    """
    with tempfile.TemporaryDirectory() as folder, CONTEXT.Pool(1, os.chdir, (folder,)) as pool:
        try:
            timings = pool.apply_async(_twice, (cloudpickle.dumps(prepare), size)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            return None
        pool.close()  # a worker that is killed would leak its semaphores
        pool.join()
    return timings


def _twice(packed, size):
    jax.devices()  # the first case to need XLA would otherwise pay for starting it
    call, events = cloudpickle.loads(packed)(size), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))

    def once():
        events.clear()
        cpu, wall = cpu_seconds(), time.perf_counter()
        call()
        cpu, wall = cpu_seconds() - cpu, time.perf_counter() - wall
        return Timing(cpu, wall, sum(name.endswith("backend_compile_duration") for name in events))

    return once(), once()
