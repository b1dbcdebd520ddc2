"""probmech against its peers, as ratios from one run. Run it on a quiet machine:

    python -m benchmarks.speed [draws] [solve] [blocks] [cores] [cold] [scale] [pooling]

With no argument it runs every section, in about fifteen minutes.
"""

import contextlib
import functools
import io
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import noisyopt
import numpy as np
import numpyro
from numpyro.infer import Predictive
from scipy.stats import gmean

import probmech as pb
from benchmarks.workloads import (
    WORKLOADS,
    against_a_price,
    auction_margin,
    bfm_margin,
    testbed_by_hand,
)
from models import testbed

ROOT = Path(__file__).parents[1]
LEVEL, WIDTH, THRESHOLDS = 0.4, 0.002, (0.5, 0.55, 0.6, 0.65, 0.7)


def timed(work, clock=time.perf_counter):
    start = clock()
    result = work()
    return clock() - start, result


def stopwatch(draw, clock=time.process_time):
    """A function that gives the draws a second of `draw(size)`, warm, over at least 0.4 s."""
    size = 256
    draw(size)
    while (took := timed(functools.partial(draw, size), clock)[0]) < 0.4:
        size *= int(np.clip(0.5 / max(took, 1e-4), 2, 16))
    return lambda: size / timed(lambda: draw(size), clock)[0]


def in_turns(watches, rounds=5):
    """The median of each watch. Taking turns lets a busy spell on the host slow them all alike."""
    return np.median([[watch() for watch in watches] for _ in range(rounds)], 0)


def curve_of(margin):
    return lambda size: pb.margin_curve(margin, LEVEL, draws=size)


def in_chunks(draw, chunk):
    """Means and second moments, as a script would take them, in arrays that suit the cache."""

    def work(size):
        for done in range(0, size, chunk):
            values = np.asarray(draw(min(chunk, size - done)), float)
            values = values.reshape(len(values), -1)
            values.sum(0), np.einsum("ij,ij->j", values, values)

    return work


def by_hand(name, chunk):
    draw = functools.partial(WORKLOADS[name].by_hand, np.random.default_rng(0), LEVEL)
    return in_chunks(draw, chunk)


def predictive(name, chunk):
    def named(gamma):
        numpyro.deterministic("margin", WORKLOADS[name].model(gamma))

    run = jax.jit(Predictive(named, num_samples=chunk, return_sites=["margin"], parallel=True))
    key = jax.random.key(0)
    return lambda size: in_chunks(lambda _: run(key, LEVEL)["margin"], chunk)(size + -size % chunk)


def draws():
    print("Draws per CPU-second through margin_curve, and as a multiple of each peer's")
    ratios = []
    for name, workload in WORKLOADS.items():
        margin = workload.margin()
        band = pb.margin_curve(margin, LEVEL, draws=20_000, delta=1e-6)
        values = workload.by_hand(np.random.default_rng(0), LEVEL, 4000)
        gap = abs(values.mean(0) - band.margin_mean.values[0])
        if (gap > 6 * values.std(0) / 4000**0.5 + 1e-3).any():
            raise SystemExit(f"{name}: the declaration and the script disagree.")
        best, chunk = max((stopwatch(by_hand(name, chunk))(), chunk) for chunk in (512, 8192))
        peers = by_hand(name, chunk), predictive(name, 256 if best < 1e6 else chunk)
        ours, best, peer = in_turns([*map(stopwatch, (curve_of(margin), *peers))])
        print(f"  {name:22} {ours:8.2e}   NumPy {ours / best:5.2f}   NumPyro {ours / peer:5.1f}")
        ratios.append(ours / best)
    print(f"  Over NumPy: least {min(ratios):.2f}, geometric mean {gmean(ratios):.2f}")


def noisy_bisection(c0, seed):
    """noisyopt at its best: batch means of 1,000, alpha = 0.05 / 7 and maxN = 2000."""
    rng, calls = np.random.default_rng(seed), []

    def batch_mean(gamma):
        calls.append(gamma)
        return testbed_by_hand(rng, gamma, 1000, c0).mean()

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        root = noisyopt.bisect(
            noisyopt.AveragedFunction(batch_mean), 0, 1, xtol=WIDTH, ascending=False,
            testkwargs={"alpha": 0.05 / 7, "force": True, "maxN": 2000},
        )  # fmt: skip
    return root - WIDTH / 2, root + WIDTH / 2, 1000 * len(calls)


def papers_cabs(c0, seed):
    """CABS at its best: the printed rule, untested ends, and a floor from the true slope."""
    root = testbed.exact_robustness(c0)
    slope = (testbed.exact_mean(root - 1e-4, c0) - testbed.exact_mean(root + 1e-4, c0)) / 2e-4
    margin = pb.simulator_margin(functools.partial(testbed_by_hand, c0=c0), bounds=(-c0, 1 - c0))
    result = pb.cabs(
        margin, depth=int(np.ceil(np.log2(1 / WIDTH))) + 2, epsilon_floor=slope * WIDTH / 4,
        rule="printed", test_ends=False, width=WIDTH, max_draws=10**10, seed=seed,
    )  # fmt: skip
    return result.lower.item(), result.upper.item(), result.draws.item()


def ours(c0, seed):
    result = pb.robustness(testbed.margin.with_params(c0=c0), width=WIDTH, seed=seed)
    return result.lower.item(), result.upper.item(), result.draws.item()


def wall_and_cpu(solver, c0, seed):
    cpu, (wall, found) = timed(lambda: timed(lambda: solver(c0, seed)), time.process_time)
    return wall, cpu, *found


def solve():
    print(f"Warm time to a bracket of width {WIDTH} on the testbed, over {THRESHOLDS}")
    ours(0.5, 0)
    truth = np.array([[testbed.exact_robustness(c0)] for c0 in THRESHOLDS])
    solvers = [("probmech", ours, 8), ("noisyopt", noisy_bisection, 8), ("CABS", papers_cabs, 1)]
    base = None
    for name, solver, seeds in solvers:
        runs = [[wall_and_cpu(solver, c0, seed) for seed in range(seeds)] for c0 in THRESHOLDS]
        wall, cpu, _, _, spent = gmean(np.mean(runs, 1))
        lower, upper = np.moveaxis(runs, -1, 0)[2:4]
        misses = ((truth < lower) | (upper < truth)).sum()
        base = base or (wall, cpu)
        print(
            f"  {name:9} wall {wall:6.3f} s = {wall / base[0]:5.1f} x ours   "
            f"CPU {cpu:6.3f} s = {cpu / base[1]:5.1f} x ours   "
            f"{spent:.1e} draws   missed {misses} of {lower.size}"
        )


def blocks():
    print(f"Draws to width {WIDTH} with stratified blocks, over those with independent draws")
    cases = {
        "testbed": (testbed.margin.with_params(c0=0.6), 8),
        "first price": (auction_margin(), 4),
    }
    for name, (margin, seeds) in cases.items():
        with_blocks, without = (
            np.mean(
                [
                    pb.robustness(margin, width=WIDTH, max_draws=10**10, blocks=on, seed=seed).draws
                    for seed in range(seeds)
                ]
            )
            for on in (True, False)
        )
        print(f"  {name:12} {with_blocks:.1e} / {without:.1e} = {with_blocks / without:.2f}")


def fresh(code):
    """Wall time and peak memory in MB of `code` in a new process."""
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", code + peak]
    run = functools.partial(subprocess.check_output, command, cwd=ROOT, text=True)
    took, output = timed(run)
    return took, int(output.split()[-1]) / 1024


@functools.cache
def wall_watch(name):
    return stopwatch(curve_of(WORKLOADS[name].margin()), time.perf_counter)


def wall_rate(name):
    return wall_watch(name)()


def worker(cpus):
    """A new process on these cores, which it inherits from this one."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    pool = multiprocessing.get_context("spawn").Pool(1)
    os.sched_setaffinity(0, before)
    return pool


def together(workers, name):
    return sum(rate.get() for rate in [w.apply_async(wall_rate, [name]) for w in workers])


def cores():
    print("Draws per second of wall time over one core's: two cores, and two separate processes,")
    print("which is what the host allows")
    both = sorted(os.sched_getaffinity(0))[:2]
    first, second, shared = worker(both[:1]), worker(both[1:]), worker(both)
    for name in WORKLOADS:
        together([first, second, shared], name)  # so that none compiles while another is timed
        teams = [first], [shared], [first, second]
        rates = np.array([[together(team, name) for team in teams] for _ in range(15)])
        print(f"  {name:22}", *(f"{x:5.2f}" for x in np.median(rates[:, 1:] / rates[:, :1], 0)))
    for pool in (first, second, shared):
        pool.close()
        pool.join()


def cold():
    print("A new process, best of three: wall time, as a multiple of the imports', and peak memory")
    solving = "import probmech as pb; from models.testbed import margin\n"
    scripts = {
        "import numpyro, xarray": "import numpyro, xarray",
        "README example": re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[
            1
        ],
        "testbed": solving + "print(pb.summary(pb.robustness(margin)))",
        "testbed, 1e6 draws": solving + "pb.margin_curve(margin, 0.4, draws=10**6)",
        "testbed, 1e8 draws": solving + "pb.margin_curve(margin, 0.4, draws=10**8)",
    }
    base = None
    for name, code in scripts.items():
        took, memory = min(fresh(code) for _ in range(3))
        base = base or took
        print(f"  {name:24} {took:5.2f} s = {took / base:4.1f} x   {memory:5.0f} MB")
    print("A new process that takes 10,000 draws: seconds and MB for us, NumPy and NumPyro")
    ways = "curve_of(WORKLOADS[{!r}].margin())", "by_hand({!r}, 512)", "predictive({!r}, 256)"
    for name in WORKLOADS:
        runs = (fresh(f"from benchmarks.speed import *; {way.format(name)}(10**4)") for way in ways)
        print(f"  {name:22}", *(f"{took:6.1f} s {memory:4.0f} MB" for took, memory in runs))


def scale():
    print("CPU time a draw, as a multiple of that at a tenth of the size")
    families = {
        "BFM, 100 to 10,000 workers": [bfm_margin(n) for n in (100, 1000, 10_000)],
        "first price, 3 to 300 bidders": [auction_margin(n) for n in (3, 30, 300)],
        "first price, 100 to 10,000 constraints": [
            auction_margin(3, *grid) for grid in ((5, 21), (25, 41), (100, 101))
        ],
    }
    for name, margins in families.items():
        rates = in_turns([stopwatch(curve_of(margin)) for margin in margins])
        print(f"  {name:40} {' and '.join(f'{x:.1f}' for x in rates[:-1] / rates[1:])}")
    took, memory = fresh(
        "import probmech as pb; from benchmarks.workloads import auction_margin\n"
        "pb.robustness(auction_margin(3, 100, 101))"
    )
    print(f"  A cold solve with 10,000 constraints: {took:.0f} s, {memory:.0f} MB")


def pooling():
    """Compare two designs at their best, by the variances and costs at the crossing.

    Now each draw runs both mechanisms on one world. Pooled, one estimate of the baseline would
    serve both ends of the bracket, with half of delta and a part of the width.
    """
    print("CPU time for a bracket if a fixed Baseline were pooled, over that with joint draws")
    rivalry = WORKLOADS["BFM against BP-UCB"].margin()
    cases = {f"BFM, shape {shape}": rivalry.with_params(shape=shape) for shape in (0.5, 1.0, 2.0)}
    cases["auction"] = against_a_price()
    for name, joint in cases.items():
        main, rival = (
            pb.performance_margin(p.game, p.agent, p.objective, threshold=0, bounds=p.bounds)
            for p in joint.parts
        )
        crossing = pb.robustness(joint).lower.item()
        margins = {joint: crossing, main: crossing, rival: 0.0}
        variances = [pb.sample(m, level, draws=5000).margin.var() for m, level in margins.items()]
        both, own, other = variances / in_turns([stopwatch(curve_of(m)) for m in margins])
        pooled = np.log(80) / np.log(40) * (np.cbrt(2 * own) + np.cbrt(other)) ** 3
        print(f"  {name:22} {pooled / (2 * both):.1f}")


if __name__ == "__main__":
    sections = {f.__name__: f for f in (draws, solve, blocks, cores, cold, scale, pooling)}
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, NumPy {np.__version__}")
    for section in sys.argv[1:] or sections:
        sections[section]()
