"""Cold CPU-seconds past the imports, and peak memory, of exact answers for crowds.

python benchmarks/counting.py [--only jury]
"""

import resource

import click
import jax.numpy as jnp
from stopwatch import CONTEXT, cpu_seconds

import probmech as pb

A, M, W = pb.agents, pb.mechanisms, pb.worlds


def jury(agent):
    return pb.incentive_margin(M.jury_game(W.HiddenState(accuracy=0.7, n=1001)), agent)


def three_signals():
    def pay(reports):  # the share of the others who agree
        counts = (reports[:, None] == jnp.arange(3)).sum(0)
        return (counts[reports] - 1) / (len(reports) - 1)

    world = W.HiddenState(prior=[0.3, 0.3, 0.4], n=301)
    game = M.output_agreement_game(world).replace(mechanism=pay, symmetric=True)
    return pb.incentive_margin(game, A.constant(0))


def borda():
    game = M.voting_game(W.Preferences(25, 3), M.borda).replace(symmetric=True)
    return pb.incentive_margin(game, A.trembling, epsilon=0.05)


def first_price(bidders, values):
    world = W.PrivateValues(bidders, pb.Finite(range(values)))
    game = M.first_price_game(world, strategy=lambda value: value * (bidders - 1) // bidders)
    return pb.incentive_margin(game, A.trembling, epsilon=1.0)


# The last three hold at every level, so that the whole range is scanned.
CASES = {
    "jury of 1,001": lambda: jury(A.constant(0)),
    "jury of 1,001, worst case": lambda: jury(A.worst_case),
    "3 signals, 301 raters": three_signals,
    "Borda, 25 voters": borda,
    "first price, 10 bidders, 11 bids": lambda: first_price(10, 11),
    "first price, 3 bidders, 5 bids": lambda: first_price(3, 5),
}


def measure(name):
    start = cpu_seconds()
    result = pb.robustness(CASES[name]())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    bracket = f"[{result.lower.item():.6f}, {result.upper.item():.6f}]"
    cost = f"{cpu_seconds() - start:6.1f} s{megabytes:6.0f} MB"
    return f"{name:36}{cost}  {result.method.item()} {bracket}"


@click.command()
@click.option("--only", default="", help="Run the cases whose names contain this.")
def main(only):
    for name in CASES:
        if only in name:
            with CONTEXT.Pool(1) as pool:
                click.echo(pool.apply(measure, (name,)))
                pool.close()
                pool.join()


if __name__ == "__main__":
    main()
