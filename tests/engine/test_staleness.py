"""A new margin sees the current value of what it reads, and the process is left as it was."""

import subprocess
import sys

import jax
import pytest

import probmech as pb
from tests.margins.games import exact

FEE = 0.0


def charge(*args):
    return args[-1] - FEE


jitted, inlined = jax.jit(charge), jax.jit(charge, inline=True)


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
