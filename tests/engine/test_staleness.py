"""A new margin sees the current value of what it reads, and the process is left as it was."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import probmech as pb
from tests.margins.games import agreement, exact

FEE = 0.0


def charge(*args):
    return args[-1] - FEE


jitted, inlined = jax.jit(charge), jax.jit(charge, inline=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lambda gamma: jitted(gamma),
        lambda gamma: jax.lax.fori_loop(0, 1, charge, gamma),
        lambda gamma: jax.lax.cond(gamma < 2, charge, abs, gamma),
        lambda gamma: jax.checkpoint(charge)(gamma),
    ],
)
def test_a_helper_that_jax_has_traced_before_reads_its_globals_again(model, monkeypatch):
    for fee in (0.25, 0.5):
        monkeypatch.setitem(globals(), "FEE", fee)
        margin = pb.model_margin(model, bounds=(-1, 1))
        assert exact(margin, 1.0) == [1 - fee]
    monkeypatch.setitem(globals(), "FEE", 0.75)
    with pytest.raises(pb.ModelError, match="changed since this margin was made"):
        margin.plan()


def test_a_helper_that_leaves_no_trace_of_itself_is_read_again_too(monkeypatch):
    for fee in (0.25, 0.5):
        monkeypatch.setitem(globals(), "FEE", fee)
        assert exact(pb.model_margin(lambda g: inlined(g), bounds=(-1, 1)), 1.0) == [1 - fee]


def simulator_of(fee):
    return pb.simulator_margin(lambda rng, gamma, size: [1 - fee() - gamma] * size, bounds=(-2, 1))


def callback_of(fee):
    def on_host(level):
        return 1 - fee() - np.asarray(level)

    def model(gamma):
        return jax.pure_callback(on_host, jax.typeof(gamma), gamma, vmap_method="broadcast_all")

    return pb.model_margin(model, bounds=(-2, 1))


def mean_at_0(margin):
    return pb.margin_curve(margin, 0.0, draws=100).margin_mean.item()


WAYS_TO_READ = {
    "def fee(): return FEE": "FEE = {}",
    "def fee(): return 0 + TERMS['fee']\nTERMS = dict()": "TERMS['fee'] = {}",
    "def fee(): return FEES[-1]\nFEES = []": "FEES.append({})",
    "def fee(): return FEES[7]\nFEES = np.zeros(1000)": "FEES[7] = {}",
    "def fee(): return TABLE.x[0]\nimport pandas": "TABLE = pandas.DataFrame(dict(x=[{}]))",
    "def fee(): return rule()": "def rule(): return {}",
    "class M:\n def get(self): return self.x\nm = M()\nfee = m.get": "m.x = {}",
    "class M:\n def get(self): return self.x\nfee = lambda: M().get()": "M.x = {}",
    "def make():\n x = 0\n return lambda: x\nfee = make()": "fee.__closure__[0].cell_contents = {}",
}


@pytest.mark.parametrize(("source", "change"), WAYS_TO_READ.items())
def test_a_simulator_never_follows_a_later_change(source, change):
    exec(source, names := {"np": np, "__name__": "__main__"})
    margins = []
    for fee in (0.2, 0.2001):
        exec(change.format(fee), names)
        margins.append(simulator_of(names["fee"]))
    assert mean_at_0(margins[1]) == pytest.approx(0.7999)
    with pytest.raises(pb.ModelError, match="changed since this margin was made"):
        mean_at_0(margins[0])


@pytest.mark.parametrize("make", [simulator_of, callback_of])
@pytest.mark.parametrize("method", ["auto", "betting"])
def test_plain_python_may_keep_counts_and_caches_but_not_follow_a_global(make, method, monkeypatch):
    calls, log, cache, totals = 0, [], {}, {"late": 0}

    def fee():
        nonlocal calls
        calls += 1
        log.append(calls)
        totals["late"] += calls > 20
        return cache.setdefault(calls // 10, 0.25) + FEE

    margins = [make(fee), make(fee)]
    for margin in margins * 2:
        result = pb.robustness(margin, method=method, width=0.2)
        assert result.lower <= 0.75 <= result.upper
        assert calls == log[-1]
        log.clear()
    monkeypatch.setitem(globals(), "FEE", 0.5)
    for margin in margins:
        with pytest.raises(pb.ModelError, match="FEE was 0.0, and is 0.5"):
            pb.robustness(margin, method=method)


def test_a_jitted_helper_of_a_simulator_reads_its_globals_again(monkeypatch):
    for fee in (0.25, 0.5):
        monkeypatch.setitem(globals(), "FEE", fee)
        assert mean_at_0(simulator_of(lambda: -float(jitted(0.0)))) == 1 - fee


@pb.PolicyAgent
def contrary(view, gamma):
    return view.desired + gamma * FEE * (1 - 2 * view.desired)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "root"), [(contrary, 0.4), (pb.agents.logit_response(), 0.5 / (0.5 + np.log(4)))]
)
def test_a_policy_never_follows_a_later_change(agent, root, monkeypatch):
    game = agreement().replace(
        mechanism=lambda reports: reports,
        utility=lambda types, reports: FEE * (types == reports),
    )

    def honesty(types, reports):
        return (types == reports).mean()

    margins = []
    for fee in (0.25, 0.5):
        monkeypatch.setitem(globals(), "FEE", fee)
        margins.append(pb.performance_margin(game, agent, honesty, threshold=0.8, bounds=(0, 1)))
    assert pb.robustness(margins[1]).upper.item() == pytest.approx(root)
    with pytest.raises(pb.ModelError, match="FEE was 0.25, and is 0.5"):
        pb.robustness(margins[0])


SCRIPT = """
import os, signal, threading, tracemalloc
import jax, jax.numpy as jnp, numpyro
tracemalloc.start()
import probmech.engine.execution.threads
assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
tracemalloc.stop()
import probmech as pb
from probmech.margins import model
assert threading.active_count() == 1

def solve():
    pb.robustness(pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1)), method="betting")

def in_a_child():
    if os.fork() == 0:
        signal.alarm(60)
        try:
            solve()
        except RuntimeError as error:
            os._exit(7 * ("spawn" in str(error)))
        os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1])

assert in_a_child() == 0
jnp.ones(3).sum().block_until_ready()
assert in_a_child() == 7
solve()
assert in_a_child() == 7
with jax.enable_x64(True):
    assert jnp.ones(2, bool).mean().dtype == "float32"
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_importing_starts_nothing_and_a_forked_child_never_hangs():
    subprocess.run([sys.executable, "-W", "ignore", "-c", SCRIPT], check=True, timeout=300)
