"""Solve the catalogue's long cases at the default width, and print the time that each takes.

python benchmarks/catalogue.py [WORD]    # only the cases whose name has WORD in it
"""

import sys
import time

import numpy as np
import numpyro.distributions as dist

import probmech as pb
from probmech import agents
from probmech import mechanisms as m
from probmech.core.text import bracket
from probmech.worlds import Preferences, PrivateValues

UNDERBIDDER = agents.trembling_to(lambda value: dist.Uniform(0, value))


def incentives(game, agent=agents.trembling, epsilon=0.001, **options):
    return pb.incentive_margin(game, agent, epsilon=epsilon, **options)


def performance(game, objective, threshold):
    return pb.performance_margin(
        game, agents.trembling, objective, threshold=threshold, bounds=(0, 1)
    )


def market(mechanism, schools, priorities=False, popularity=None):
    classes = np.random.default_rng(0).integers(3, size=(schools, 100)) if priorities else None
    world = Preferences(100, schools, popularity=popularity)
    return m.school_choice_game(world, mechanism, capacities=100 // schools, priorities=classes)


DA = m.deferred_acceptance
CASES = {
    "3 bidders, first price, 5 types (R = 0.41897)": lambda: incentives(
        m.first_price_game(PrivateValues(3, grid=5)), UNDERBIDDER, 0.01
    ),
    "truthful: second price": lambda: incentives(m.second_price_game(PrivateValues(3))),
    "truthful: VCG": lambda: incentives(m.vcg_game(PrivateValues(4), 2)),
    "truthful: pivotal": lambda: incentives(m.pivotal_game(PrivateValues(3))),
    "truthful: deferred acceptance": lambda: incentives(
        m.school_choice_game(Preferences(4, 3), DA, priorities=np.eye(3, 4))
    ),
    "100 bidders, second price, incentives": lambda: incentives(
        m.second_price_game(PrivateValues(100))
    ),
    "100 bidders, first price, incentives": lambda: incentives(
        m.first_price_game(PrivateValues(100)), UNDERBIDDER
    ),
    "100 bidders, first price, efficiency": lambda: performance(
        m.first_price_game(PrivateValues(100)), m.efficiency, 0.8
    ),
    "100 students, 4 schools, Boston, incentives": lambda: incentives(
        market(m.boston, 4), epsilon=0.01
    ),
    "100 students, 4 schools, deferred acceptance, incentives": lambda: incentives(market(DA, 4)),
    "100 students, 4 schools with priorities, deferred acceptance, incentives": lambda: incentives(
        market(DA, 4, priorities=True), focal=[0]
    ),
    "100 students, 10 schools with priorities, deferred acceptance, welfare": lambda: performance(
        market(DA, 10, priorities=True), m.mean_welfare, 0.8
    ),
    "100 students, 100 schools, Boston, welfare": lambda: performance(
        market(m.boston, 100), m.mean_welfare, 0.8
    ),
}

if __name__ == "__main__":
    for name, declare in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            wall, cpu = time.perf_counter(), time.process_time()
            result = pb.robustness(declare())
            print(
                f"{name}: {bracket(result.lower, result.upper)} {result.status.item()}, "
                f"{int(result.draws):,} draws, {time.process_time() - cpu:.1f} CPU-s, "
                f"{time.perf_counter() - wall:.1f} s",
                flush=True,
            )
