import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import probmech as pb
from probmech.sweeps import executors
from tests.sweeps import models
from tests.sweeps.models import ROUGH, covers, noisy_line, output_agreement, simulated

GRID = {"root": [0.2, 0.4, 0.6, 0.8]}
SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(autouse=True)
def _workers_need_not_import_the_tests():
    modules = [models, sys.modules[__name__]]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    yield
    for module in modules:
        cloudpickle.unregister_pickle_by_value(module)


@pytest.mark.slow
def test_threads_that_trace_at_once_agree_with_one_thread():
    def build(prior):
        return output_agreement().with_params(prior=prior)

    grid = {"prior": np.linspace(0.2, 0.7, 4)}
    with ThreadPoolExecutor(4) as pool:
        threaded = pb.sweep(build, grid, executor=pool, method="betting", **ROUGH)
    xr.testing.assert_identical(threaded, pb.sweep(build, grid, method="betting", **ROUGH))


def test_threads_need_nothing_to_be_pickled():
    lock = threading.Lock()
    with ThreadPoolExecutor(2) as pool:
        result = pb.sweep(lambda root: lock and simulated(root), GRID, executor=pool, **ROUGH)
    assert covers(result, GRID["root"])


@pytest.mark.slow
def test_a_default_process_pool_runs_closures_after_jax_has_started(tmp_path):
    margin = noisy_line()
    alone = pb.sweep(margin, GRID, **ROUGH)
    with ProcessPoolExecutor(1) as pool:
        pooled = pb.sweep(margin, GRID, executor=pool, store=tmp_path, **ROUGH)
    xr.testing.assert_identical(pooled, alone)
    assert len(os.listdir(tmp_path)) == 4


@pytest.mark.slow
def test_a_broken_pool_loses_no_finished_point():
    def build(root):
        return os._exit(1) if root == 0.6 else simulated(root)

    with ProcessPoolExecutor(1, SPAWN) as pool:
        with pytest.warns(RuntimeWarning, match="2 of 4 points.*BrokenProcessPool"):
            result = pb.sweep(build, GRID, executor=pool, **ROUGH)
        with pytest.warns(RuntimeWarning, match="4 of 4 points.*BrokenProcessPool"):
            pb.sweep(build, GRID, executor=pool)
    assert covers(result.isel(root=[0, 1]), [0.2, 0.4])


EDITED = """
SHIFT = 0
def build(root):
    import probmech as pb, kept_helper
    edge = root + SHIFT + {} + kept_helper.SHIFT
    return pb.simulator_margin(lambda rng, gamma, size: [edge - gamma] * size, bounds=(-1, 1))
"""


@pytest.mark.slow
def test_a_worker_that_is_kept_never_runs_old_code(tmp_path, monkeypatch):
    def edit(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module(name)

    def assert_root(expected):
        assert covers(pb.sweep(study.build, {"root": [0.1]}, executor=pool, **ROUGH), expected)

    monkeypatch.syspath_prepend(tmp_path)
    edit("kept_helper", "SHIFT = 0")
    study = edit("kept_study", EDITED.format(0))
    with ProcessPoolExecutor(1, SPAWN) as pool:
        assert_root(0.1)
        study = edit("kept_study", EDITED.format(0.2))
        assert_root(0.3)
        study.SHIFT = 0.2
        assert_root(0.5)
        edit("kept_helper", "SHIFT = 0.2")
        assert_root(0.7)


INSTALLED = """
FEE, TERMS = 0, {"tax": 0}
class Market:
    toll = 0
    def cost(self):
        return FEE + TERMS["tax"] + self.toll + rebate()
def rebate():
    return 0
def simulate(rng, gamma, size, *, root):
    return [root - Market().cost() - gamma] * size
"""


@pytest.mark.slow
def test_a_worker_sees_what_was_set_in_an_installed_module(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "their_tolls.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(folder)
    library = importlib.import_module("their_tolls")

    def traced(root):
        import their_tolls

        return pb.model_margin(lambda g: root - their_tolls.Market().cost() - g, bounds=(-2, 1))

    def assert_root(expected):
        margin = pb.simulator_margin(library.simulate, bounds=(-2, 1), params={"root": 0.9})
        for build in (traced, margin):
            result = pb.sweep(build, {"root": [0.9]}, executor=pool, **ROUGH)
            assert covers(result, expected)

    with ProcessPoolExecutor(1, SPAWN) as pool:
        library.FEE = 0.5
        assert_root(0.4)
        library.FEE, library.TERMS["tax"], library.Market.toll = 0, 0.5, 0.25
        assert_root(0.15)
        library.rebate = lambda: -0.5
        assert_root(0.65)
        library.TERMS = {"tax": 0.25, "lock": threading.Lock()}
        with pytest.warns(RuntimeWarning, match="their_tolls.TERMS has another value"):
            pb.sweep(traced, {"root": [0.9]}, executor=pool)


def test_our_own_pool_ends_its_workers_in_mid_task():
    with executors.process_pool(1) as pool:
        worker = pool.submit(os.getpid).result()
        (process,) = (p for p in multiprocessing.active_children() if p.pid == worker)
        pool.submit(time.sleep, 600)
    assert multiprocessing.connection.wait([process.sentinel], timeout=60)


def test_ctrl_c_cancels_the_points_that_have_not_begun(tmp_path):
    begun, release = [], threading.Event()

    def build(root):
        begun.append(root)
        if root == 0.4:
            while not os.listdir(tmp_path) or any(tmp_path.glob(".*")):
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(60)
        return simulated(root)

    with ThreadPoolExecutor(1) as pool:
        with pytest.warns(RuntimeWarning, match="3 of 4 points unfinished"):
            result = pb.sweep(build, GRID, executor=pool, store=tmp_path, **ROUGH)
        release.set()
    assert begun == [0.2, 0.4]
    assert covers(result.isel(root=0), 0.2)


def test_more_points_than_are_submitted_at_once(monkeypatch):
    monkeypatch.setattr(executors, "_MAX_IN_FLIGHT", 2)
    with ThreadPoolExecutor(2) as pool:
        assert covers(pb.sweep(simulated, GRID, executor=pool, **ROUGH), GRID["root"])


def count_compilations(log):
    import jax

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            note(log, "compile")

    jax.monitoring.register_event_duration_secs_listener(listen)


def note(log, event):
    with open(log, "a") as file:
        file.write(f"{os.getpid()} {event}\n")


def kill_when(ready, pid):
    deadline = time.monotonic() + 300
    while not ready() and time.monotonic() < deadline:
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:Port 8787")
@pytest.mark.slow
def test_200_points_on_dask_equal_one_process_and_survive_a_lost_worker(tmp_path):
    log, store = tmp_path / "log", tmp_path / "store"
    store.mkdir()
    grid = {"root": np.linspace(0.1, 0.9, 20), "noise": np.linspace(0.05, 0.2, 10)}
    margin = noisy_line(lambda: note(log, "trace"))
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as killer,
    ):
        client.run(count_compilations, log)
        victim, survivor = client.run(os.getpid).values()
        killed = killer.submit(kill_when, lambda: len(os.listdir(store)) >= 40, victim)
        spread = pb.sweep(margin, grid, executor=client, store=store, **ROUGH)
        assert killed.done()
        assert victim not in client.run(os.getpid).values()

    xr.testing.assert_identical(spread, pb.sweep(margin, grid, store=tmp_path / "own", **ROUGH))
    assert sorted(os.listdir(store)) == sorted(os.listdir(tmp_path / "own"))
    events = log.read_text().splitlines()
    assert 0 < events.count(f"{survivor} trace") <= events.count(f"{os.getpid()} trace") < 20
    compiled = Counter(event.split()[0] for event in events if event.endswith("compile"))
    assert compiled[str(survivor)] == 1
    assert set(compiled.values()) == {1}
