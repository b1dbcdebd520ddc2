"""Running tasks on the user's executor, whichever kind it is."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
from tqdm import tqdm

_MAX_IN_FLIGHT = 2048


class Parcel:
    """Carries lambdas and closures through executors that use plain pickle.

    A worker opens a `shared` parcel once and keeps its content, compilations included.
    """

    def __init__(self, content: Any, shared: bool = False) -> None:
        self.content, self._shared = content, shared

    @cached_property
    def _packed(self) -> bytes:
        return cloudpickle.dumps(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self._packed, self._shared)


class _Packed:
    """A parcel on arrival. It opens inside the task, where an error cannot crash the worker."""

    def __init__(self, packed: bytes, shared: bool) -> None:
        self._packed, self._shared = packed, shared

    @property
    def content(self) -> Any:
        with _opening:
            return (_open_once if self._shared else cloudpickle.loads)(self._packed)


_opening = threading.RLock()
_open_once = lru_cache(maxsize=4)(cloudpickle.loads)


def checked(executor: Any) -> Any:
    """An Executor for a Dask client; an Executor or None as it is."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask client, got {executor!r}."
        )
    return executor


def completed(
    executor: Any, function: Callable[[Any], Any], tasks: Iterable[Any]
) -> Generator[tuple[int, futures.Future[Any]]]:
    """Yield each task's position and future as it ends. Closing this cancels the rest."""
    shared, queue = Parcel(function, shared=True), enumerate(tasks)
    running: dict[futures.Future[Any], int] = {}
    with _without_fork(executor) as pool:
        try:
            while True:
                for position, task in itertools.islice(queue, _MAX_IN_FLIGHT - len(running)):
                    running[_submit(pool, shared, Parcel(task))] = position
                if not running:
                    return
                for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    yield running.pop(future), future
        finally:
            for future in running:
                future.cancel()


def _submit(pool: Any, function: Parcel, task: Parcel) -> futures.Future[Any]:
    try:
        return pool.submit(_run, function, task)
    except futures.BrokenExecutor as error:
        failed: futures.Future[Any] = futures.Future()
        failed.set_exception(error)
        return failed


def _run(function: Parcel, task: Parcel) -> Any:
    return function.content(task.content)


@contextmanager
def _without_fork(executor: Any) -> Iterator[Any]:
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
    workers: int, initializer: Callable[..., Any] | None = None, arguments: tuple[Any, ...] = ()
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
    lifeline: Any, initializer: Callable[..., Any] | None, arguments: tuple[Any, ...]
) -> None:
    def leave_when_cut() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a sudden exit would leak
    threading.Thread(target=leave_when_cut, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)
