"""Running tasks on the user's executor, whichever kind it is."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

from probmech.sweeps.parcels import Parcel, local_modules

_MAX_IN_FLIGHT = 2048


def checked(executor: Any) -> futures.Executor | None:
    """An Executor for a Dask client; an Executor or None as it is."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask client, got {executor!r}."
        )
    return executor


def completed[Task, Result](
    executor: futures.Executor, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Generator[tuple[int, futures.Future[Result]]]:
    """Yield each task's position and future as it ends. Closing this cancels the rest."""
    modules, queue = local_modules(), enumerate(tasks)
    shared = Parcel(function, modules, shared=True)
    running: dict[futures.Future[Result], int] = {}
    with without_fork(executor) as pool:
        try:
            while True:
                for position, task in itertools.islice(queue, _MAX_IN_FLIGHT - len(running)):
                    running[_submit(pool, shared, Parcel(task, modules))] = position
                if not running:
                    return
                for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    yield running.pop(future), future
        finally:
            for future in running:
                future.cancel()


def _submit[Task, Result](
    pool: futures.Executor, function: Parcel[Callable[[Task], Result]], task: Parcel[Task]
) -> futures.Future[Result]:
    try:
        return pool.submit(_run, function, task)
    except futures.BrokenExecutor as error:
        failed: futures.Future[Result] = futures.Future()
        failed.set_exception(error)
        return failed


def _run[Task, Result](function: Parcel[Callable[[Task], Result]], task: Parcel[Task]) -> Result:
    return function.content(task.content)


@contextmanager
def without_fork(executor: Any) -> Iterator[futures.Executor]:
    """JAX deadlocks after a fork, so a pool that spawns stands in for one that forks."""
    forks = isinstance(executor, futures.ProcessPoolExecutor) and (
        vars(executor)["_mp_context"].get_start_method() == "fork"
    )
    if not forks:
        yield executor
        return
    with process_pool(executor._max_workers, executor._initializer, executor._initargs) as pool:
        yield pool


@contextmanager
def process_pool(
    workers: int,
    initializer: Callable[..., object] | None = None,
    arguments: tuple[object, ...] = (),
) -> Iterator[futures.Executor]:
    """Fresh processes that end with this block, or with this process, even in mid-task."""
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    pool = futures.ProcessPoolExecutor(
        workers, context, _start_worker, (lifeline, initializer, arguments)
    )
    with lifeline, held:
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _start_worker(
    lifeline: Connection, initializer: Callable[..., object] | None, arguments: tuple[object, ...]
) -> None:
    def leave_when_cut() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a sudden exit would leak
    threading.Thread(target=leave_when_cut, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)
