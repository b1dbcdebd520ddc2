"""XLA's threads do not survive a fork, so a forked child would wait for them for ever."""

import os
import threading
from pathlib import Path

import jax

_THREADS = Path("/proc/self/task")
_started_in: int | None = None  # the process in which the engine first used XLA


def refuse_forked() -> None:
    global _started_in
    if _started_in is None and not _has_lost_threads():
        _started_in = os.getpid()
    if _started_in != os.getpid():
        raise RuntimeError(
            "This process was forked from one in which JAX had started, and would hang. Start it "
            'with multiprocessing.get_context("spawn"), or pass the pool to pb.sweep as executor=.'
        )


def _has_lost_threads() -> bool:
    """The parent may have used JAX without probmech. XLA always has threads beside Python's."""
    jax.devices()
    return _THREADS.is_dir() and len(os.listdir(_THREADS)) <= threading.active_count()
