"""Whether `fit`'s intervals cover the mean of a population whose subjects differ.

python benchmarks/subjects.py   # exits with status 1 if too few do
"""

import sys
from pathlib import Path

import click
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import probmech as pb

sys.path.insert(0, str(Path(__file__).parents[1]))  # for tests/

from tests.inference.raters import bad_mouther, crowd, raters

PRIORS = {"prior": dist.Beta(2.0, 2.0), "accuracy": dist.Uniform(0.5, 1.0)}


@click.command()
@click.option("--sets", default=100, show_default=True)
@click.option("--subjects", default=30, show_default=True)
@click.option("--items", default=100, show_default=True)
def main(sets, subjects, items):
    """The truths are plausible ones, and do not come from the priors."""
    rng, covered, doubted, diverged = np.random.default_rng(0), {True: 0, False: 0}, 0, 0
    for seed in range(sets):
        mean, concentration = rng.uniform(0.1, 0.5), rng.uniform(1.5, 8)
        levels = rng.beta(mean * concentration, (1 - mean) * concentration, subjects)
        table = crowd(rng, levels, items, 10, rng.uniform(0.2, 0.5), rng.uniform(0.75, 0.95))
        for vary in covered:
            options = {"priors": PRIORS, "vary": vary, "chains": 2, "draws": 500, "seed": seed}
            fitted = pb.fit(raters(), bad_mouther, table, **options)
            low, high = np.quantile(fitted["posterior"]["gamma"], [0.05, 0.95])
            covered[vary] += bool(low <= mean <= high)
            diverged += vary and bool(fitted["sample_stats"]["diverging"].any())
        doubted += "not reproduce the spread" in " ".join(pb.summary(fitted).split())
    click.echo(f"90% intervals cover the mean in {covered[True]}/{sets}; {diverged} diverged.")
    click.echo(f"With vary=False, in {covered[False]}/{sets}; {doubted} doubt the spread.")
    sys.exit(int(stats.binomtest(covered[True], sets, 0.9).pvalue < 1e-3))


if __name__ == "__main__":
    main()
