"""Run the paper's studies from cold processes, time them, and check them against the references.

    python benchmarks/paper.py OUT [STUDY ...]

It exits with 1 if a result disagrees by more than its error rate explains.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import probmech as pb

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "models" / "reference"
STUDIES = ("testbed_curve", "testbed_regret", "testbed_errors", "peer_prediction", "procurement")


def few_misses(cells, low, high):
    """Whether sampled brackets are narrow, and meet [low, high] as often as delta promises."""
    misses = int(((cells.upper < low) | (cells.lower > high)).sum())
    widest = (cells.upper - cells.lower).max()
    print(f"  {len(cells)} sampled cells: {misses} miss the reference; widest {widest:.4f}")
    return widest <= 0.01 + 1e-9 and misses <= stats.binom.isf(0.01, len(cells), 0.05)


def beside(result, reference, names):
    return (
        result[["lower", "upper", "method"]].to_dataframe().reset_index().merge(reference, on=names)
    )


def peer_prediction(result):
    cells = beside(result, pd.read_csv(REFERENCE / "peer_prediction.csv"), ["mechanism", "prior"])
    exact, sampled = cells.query("method == 'exact'"), cells.query("method != 'exact'")
    error = np.abs([exact.lower - exact.R, exact.upper - exact.R]).max()
    print(f"  {len(exact)} enumerated cells: largest error {error:.1e}")
    return few_misses(sampled, sampled.R, sampled.R) and error < 1e-6 and len(cells) == 81


def procurement(result):
    rows = pd.read_csv(REFERENCE / "procurement.csv").query("grid == 'step_0.1_from_0'")
    cells = beside(result, rows, ["shape", "n"])
    return few_misses(cells, cells.R_lo95, cells.R_hi95) and len(cells) == 18


def testbed_errors(result):
    print(f"  largest error rate {result.error_rate.max().item():.3f}")
    return bool((result.error_rate <= result.delta).all())


CHECKS = {check.__name__: check for check in (peer_prediction, procurement, testbed_errors)}


def child_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(study, out):
    command = [Path(sys.executable).with_name("probmech"), "run", ROOT / "models" / f"{study}.py"]
    wall, cpu = time.perf_counter(), child_seconds()
    subprocess.run([*command, "--out", out], check=True, stdout=subprocess.DEVNULL)
    print(f"{study}: {time.perf_counter() - wall:.0f} s, {child_seconds() - cpu:.0f} CPU-s")
    return study not in CHECKS or CHECKS[study](pb.load(Path(out, f"{study}.nc")))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    wrong = [study for study in sys.argv[2:] or STUDIES if not run(study, sys.argv[1])]
    sys.exit(f"These disagree with their references: {wrong}" if wrong else 0)
