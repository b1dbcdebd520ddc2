"""How often brackets miss the true robustness, and how many draws they take.

    python benchmarks/coverage.py stress    # hard means, on margins whose sums are instant
    python benchmarks/coverage.py testbed   # the paper's testbed, declared in NumPyro
    python benchmarks/coverage.py auction   # a first-price auction with 103 constraints

It exits with status 1 if any row has more misses than delta explains.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from scipy.stats import binom

import probmech as pb

sys.path.insert(0, str(Path(__file__).parents[1]))  # for models/ and tests/

SOLVERS = {
    "blocks": {},
    "independent": {"blocks": False},
    "cabs": {"method": "cabs"},
}


def measure(name, margin, truth, seeds, **options):
    """Print one row, and say whether its misses are consistent with delta."""
    results = [pb.robustness(margin, seed=seed, progress=False, **options) for seed in range(seeds)]
    misses = sum(not result.lower.item() <= truth <= result.upper.item() for result in results)
    draws = np.array([result.draws.item() for result in results], float)
    rounds = np.mean([result.rounds.item() for result in results])
    endings = Counter(f"{result.status.item()}/{result.stopped.item()}" for result in results)
    click.echo(
        f"{name:36} misses {misses:3}/{seeds}  draws {draws.mean():.2e} "
        f"±{draws.std() / draws.mean() / seeds**0.5:3.0%}  rounds {rounds:3.0f}  "
        + ", ".join(f"{ending} {count}" for ending, count in endings.most_common())
    )
    return binom.sf(misses - 1, seeds, options["delta"]) > 1e-3


@click.group()
@click.option("--seeds", default=300, show_default=True)
@click.option("--delta", default=0.05, show_default=True)
@click.pass_context
def main(context, seeds, delta):
    context.obj = {"seeds": seeds, "delta": delta}


@main.command()
@click.option("--only", default="", help="Run the cases whose names contain this.")
@click.option("--gain", default=0, help="Offer blocks that divide the variance by this.")
@click.pass_obj
def stress(shared, only, gain):
    from tests.solvers.stress import CASES

    blocks = {"blocks": (1, 16, 64, 256), "gain": gain} if gain else {}
    passed = [
        measure(
            name, replace(case.margin, calls=[], **blocks), case.truth, **shared, **case.options
        )
        for name, case in CASES.items()
        if only in name
    ]
    sys.exit(not all(passed))


@main.command()
@click.option("--width", default=0.01, show_default=True)
@click.option("--c0", "thresholds", multiple=True, default=[0.5, 0.6, 0.7], show_default=True)
@click.option("--solver", "solvers", multiple=True, default=["blocks"], type=click.Choice(SOLVERS))
@click.pass_obj
def testbed(shared, width, thresholds, solvers):
    from models.testbed import exact_robustness, margin

    passed = [
        measure(
            f"c0 = {c0}, {solver}",
            margin.with_params(c0=c0),
            exact_robustness(c0),
            width=width,
            **shared,
            **SOLVERS[solver],
        )
        for c0 in thresholds
        for solver in solvers
    ]
    sys.exit(not all(passed))


@main.command()
@click.option("--width", default=0.01, show_default=True)
@click.option("--solver", default="blocks", type=click.Choice(SOLVERS))
@click.pass_obj
def auction(shared, width, solver):
    from benchmarks.workloads import auction_margin, auction_robustness

    options = {"width": width, "max_draws": 10**10, **shared, **SOLVERS[solver]}
    sys.exit(not measure(solver, auction_margin(), auction_robustness(), **options))


if __name__ == "__main__":
    main()
