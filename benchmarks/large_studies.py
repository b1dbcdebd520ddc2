"""Large markets, long sweeps and designs, each against a plain alternative timed in the same run.

python benchmarks/large_studies.py [boston] [markets] [sweep] [design] [reserve] [projects]
"""

import heapq
import sys
import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import optimize

import probmech as pb
from probmech import agents
from probmech import mechanisms as m
from probmech.protocol import Batch


def cpu_seconds(call, repeats=1):
    """The least of several timings, and what the call returns."""
    timings = []
    for _ in range(repeats):
        start, result = time.process_time(), call()
        timings.append(time.process_time() - start)
    return min(timings), result


def welfare(mechanism, world, threshold=0, agent=agents.rational, **options):
    game = m.school_choice_game(world, mechanism, capacities=world.n // world.types.n, **options)
    return pb.performance_margin(game, agent, m.mean_welfare, threshold=threshold, bounds=(0, 1))


def market_by_hand(rng, classes, popularity):
    """One draw of deferred acceptance's welfare, with a heap for each school."""
    schools, students = classes.shape
    lists = (rng.exponential(size=(students, schools)) / popularity).argsort(1).tolist()
    scores, seats = (classes + rng.random(students)).tolist(), students // schools
    held, tried = [[] for _ in range(schools)], [0] * students
    for student in range(students):
        while tried[student] < schools:
            school = lists[student][tried[student]]
            tried[student] += 1
            if len(held[school]) < seats:
                heapq.heappush(held[school], (scores[school][student], student))
                break
            student = heapq.heappushpop(held[school], (scores[school][student], student))[1]
    return 1 - (np.mean(tried) - 1) / (schools - 1)


def market(students, schools, even):
    rng, popularity = np.random.default_rng(0), np.arange(schools, 0.0, -1)
    classes = rng.integers(3, size=(schools, students))
    world = pb.worlds.Preferences(students, schools, popularity=None if even else popularity)
    margin = welfare(m.deferred_acceptance, world, priorities=classes)
    sampler, odds = margin.sampler(np.random.SeedSequence(0)), 1 if even else popularity
    size = max(sampler.at_once, 2 ** round(np.log2(1e6 / classes.size)))
    ours, sums = cpu_seconds(lambda: sampler.sums([Batch(0, size)]), 5)
    loop, found = cpu_seconds(lambda: [market_by_hand(rng, classes, odds) for _ in range(size)], 5)
    print(
        f"{students:,} x {schools}, {'even' if even else 'uneven'}: {loop / ours:.2f} times as "
        f"fast as the loop; {ours / size / classes.size * 1e9:.0f} ns for each entry of a list; "
        f"welfare {sums.total.item() / size:.3f} and {np.mean(found):.3f}",
        flush=True,
    )


def markets():
    for size in (100, 10), (400, 8), (3000, 30), (30_000, 30):
        for even in True, False:
            market(*size, even)


def boston():
    def solve():
        world = pb.worlds.Preferences(300, 12)
        classes = np.random.default_rng(0).integers(3, size=(12, 300))
        rival = m.school_choice_game(
            world, m.deferred_acceptance, capacities=25, priorities=classes
        )
        threshold = pb.Baseline(rival)
        return pb.robustness(
            welfare(m.boston, world, threshold, agents.trembling, priorities=classes)
        )

    seconds, result = cpu_seconds(solve)
    print(f"Boston against its rival, cold: {seconds:.1f} CPU-s, {int(result.draws):,} draws")


def sweep():
    game = m.output_agreement_game(pb.worlds.HiddenState())
    margin, priors = pb.incentive_margin(game, agents.bad_mouther), np.linspace(0.05, 0.95, 2000)
    swept, _ = cpu_seconds(lambda: pb.sweep(margin, {"prior": priors}), 3)
    drawn, _ = cpu_seconds(lambda: pb.posterior_robustness(margin, {"prior": priors}), 3)
    print(
        f"An exact sweep of 2,000 points: {swept:.2f} CPU-s, {swept / drawn:.2f} of a posterior's"
    )


def design():
    world, bits = pb.worlds.HiddenState(0.3, 0.8, 11), pb.Finite([0, 1])
    game = pb.Game(
        world=world,
        mechanism=lambda reports, *, table: table[reports, reports.sum() - reports],
        utility=lambda _, paid: paid,
        utility_bounds=(0, 1),
        types=bits,
        actions=bits,
        params={**world.params, "table": np.zeros((2, 11))},
        symmetric=True,
    )
    budget = pb.performance_margin(
        game, agents.rational, lambda _, paid: paid.mean(), at_most=0.4, bounds=(0, 1)
    )
    for agent in agents.bad_mouther, agents.worst_case:
        margins = [pb.incentive_margin(game, agent, epsilon=-0.05), budget]
        pb.design(margins, {"table": (0, 0.9)})  # another range, so that no table is reused
        seconds, result = cpu_seconds(lambda: pb.design(margins, {"table": (0, 1)}))  # noqa: B023
        print(f"22 payments, {agent.__name__}: R = {result.lower.item():.6f}, {seconds:.1f} CPU-s")


def reserve(seeds=100):
    def truth(reserve):
        def surplus(gamma):
            share = reserve / (1 - gamma)
            return (1 - gamma) * (0.5 + share**3 - 1.5 * share**4) - 0.4

        return 0.0 if surplus(0) < 0 else optimize.brentq(surplus, 0, 1 - max(reserve, 1e-9))

    game = m.second_price_game(pb.worlds.PrivateValues(3))
    margin = pb.performance_margin(
        game, agents.biased("low"), m.revenue, threshold=0.4, bounds=(0, 1)
    )
    swept = (
        pb.sweep(margin, {"reserve": np.linspace(0, 1, 41)}, simultaneous=True).draws.sum().item()
    )
    results = [pb.design(margin, {"reserve": (0, 1)}, seed=seed) for seed in range(seeds)]
    truths = np.array([truth(result.reserve.item()) for result in results])
    misses = sum(not r.lower <= own <= r.upper for r, own in zip(results, truths, strict=True))
    losses, draws = 1 - 0.4 * 32 / 17 - truths, np.array([r.total_draws / swept for r in results])
    print(
        f"The reserve, {seeds} seeds: {misses} misses; R is at most {losses.max():.4f} below the "
        f"best; {draws.mean():.2f} of a sweep's draws, and at most {draws.max():.2f}"
    )


def projects(seeds=30):
    yields = np.array([0.2, 0.5, 0.8])

    def model(gamma, *, funding):
        works = numpyro.sample("works", dist.Bernoulli(jnp.sqrt(yields * funding)))
        return [
            works.sum() / 2 - gamma,
            0.6 - numpyro.sample("paid", dist.Bernoulli(funding)).sum(),
        ]

    margin = pb.model_margin(model, bounds=(-3, 2), params={"funding": np.full(3, 0.1)})
    designs = np.array(
        [
            pb.design(margin, {"funding": (0, 1)}, method="betting", seed=seed).funding
            for seed in range(seeds)
        ]
    )
    losses = np.sqrt(0.9) / 2 - np.sqrt(yields * designs).sum(1) / 2 * (designs.sum(1) <= 0.6)
    print(f"Three parameters, {seeds} seeds: R is at most {losses.max():.4f} below the best")


if __name__ == "__main__":
    for case in boston, markets, sweep, design, reserve, projects:
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            case()
