"""Time every public function and command, and each family of the catalogue.

    python -m benchmarks.interfaces [WORD]...    # only the cases whose name has one of the words

Each case runs at a usual size and at ten times that, in a new process, twice. The first call is
cold: only NumPyro and xarray are imported, and nothing is compiled but what its inputs needed.
Growth is the ratio of the warm CPU times. A command is a process of its own, so it is never warm.
"""

import inspect
import io
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import probmech as pb
from benchmarks.inputs import (
    against_a_rival,
    agreement,
    among,
    applicants,
    auction,
    bad_day,
    draws,
    folder,
    grants,
    hiring,
    incentives,
    lines,
    panel,
    performance,
    posterior,
    priors,
    quantal,
    raters,
    ratings,
    rivals,
    saved,
    schools,
    simulated,
    spread,
    turnout,
    whole_bids,
)
from benchmarks.stopwatch import PATIENCE, cold_and_warm
from probmech import agents, worlds
from probmech import mechanisms as m
from probmech.cli.main import main

STUDY = Path(__file__).parents[1] / "models" / "testbed.py"
ROUGH = {"max_draws": 100_000}  # so that a catalogue case times its model and not its luck


def solving(declare, **options):
    """A case that declares a margin of some size and solves it."""
    return lambda size: lambda: pb.robustness(declare(size), **ROUGH | options)


def command(*words):
    line = [sys.executable, "-m", "probmech", *map(str, words)]
    return partial(subprocess.run, line, check=True, capture_output=True)


def showing(result):
    return lambda: (pb.summary(result), pb.plot(result).savefig(io.BytesIO()))


def allocating_by_function(count):
    rewards, score, budget = applicants(count)
    return partial(pb.allocate, rewards.__getitem__, score, budget)


def resuming(count):
    rewards, score, budget = applicants(count)
    return partial(pb.Allocator.resume, pb.Allocator(score, budget).run(rewards.__getitem__))


def sold_to(agent, rules=m.all_pay_game):
    """A case for an agent: the efficiency of an auction among such bidders."""
    return solving(lambda n: performance(rules(among(n)), agent=agent))


def storing(count):
    margin, grid = turnout(), {"target": spread(count, 0.3, 0.7)}
    return lambda: pb.sweep(margin, grid, store=folder())


def logit_curve(levels):
    margin = incentives(raters(3), agents.logit_equilibrium())
    return pb.margin_curve(margin, spread(levels), draws=1000)


# fmt: off
# name: (the usual size, what it counts, a function from a size to the call that is timed)
CASES = {
    "Game": (4, "bidders", lambda n: partial(auction, n)),
    "Finite": (1000, "values", lambda n: partial(pb.Finite, spread(n))),
    "Interval": (21, "grid points", lambda n: lambda: pb.Interval(0, 1, n).values),
    "Rankings": (7, "items", lambda n: partial(pb.Rankings, n)),
    "independent": (4, "bidders",
        lambda n: partial(incentives, m.all_pay_game(among(n)).replace(given=pb.independent))),
    "incentive_margin": (3, "raters",
        lambda n: partial(pb.incentive_margin, raters(n), agents.trembling)),
    "performance_margin, Baseline": (4, "bidders", lambda n: partial(against_a_rival, n)),
    "model_margin": (15, "voters", lambda n: partial(turnout, n)),
    "simulator_margin": (3, "columns", lambda n: partial(simulated, n)),
    "PolicyAgent": (4, "bidders", sold_to(pb.PolicyAgent(quantal))),
    "Population, everyone": (4, "bidders", sold_to(pb.Population(bad_day))),
    "robustness (exact)": (6, "constraints", lambda n: partial(pb.robustness, lines(n))),
    "robustness (betting)": (10_000, "over width²",
        lambda n: partial(pb.robustness, turnout(), width=n**-0.5)),
    "robustness (simulator)": (3, "columns", lambda n: partial(pb.robustness, simulated(n))),
    "worst_deviation": (3, "bidders",
        lambda n: partial(pb.worst_deviation, auction(n), agents.trembling, epsilon=0.02, **ROUGH)),
    "epsilon_curve": (5, "tolerances",
        lambda n: partial(pb.epsilon_curve, agreement(), spread(n, 0, 0.3))),
    "margin_curve": (21, "levels", lambda n: partial(pb.margin_curve, turnout(), spread(n))),
    "sample": (1000, "draws",
        lambda n: partial(pb.sample, incentives(auction()), spread(3), draws=n)),
    "sample (sites)": (1000, "draws",
        lambda n: partial(pb.sample, agreement(), spread(3), draws=n, sites=True)),
    "sweep (exact)": (10, "points", lambda n: partial(pb.sweep, agreement(), priors(n))),
    "sweep (sampled, stored)": (4, "points", storing),
    "compare": (3, "mechanisms", lambda n: partial(pb.compare, rivals(n))),
    "sensitivity": (3, "steps", lambda n: partial(pb.sensitivity, agreement(), steps=n)),
    "check_agent": (4, "bidders",
        lambda n: partial(pb.check_agent, agents.misperception, auction(n))),
    "action_probs": (7, "types",
        lambda n: partial(pb.action_probs, whole_bids(n), agents.trembling, 0.3)),
    "fit": (300, "rounds", lambda n: partial(pb.fit, raters(3), agents.bad_mouther, ratings(n))),
    "posterior_robustness (exact)": (400, "draws",
        lambda n: partial(pb.posterior_robustness, agreement(), posterior(n, "prior"))),
    "posterior_robustness (sampled)": (4, "draws",
        lambda n: partial(pb.posterior_robustness, turnout(), posterior(n, "target"))),
    "allocate (arrays)": (100_000, "actions", lambda n: partial(pb.allocate, *applicants(n))),
    "allocate (arrays, UCBF)": (100_000, "actions",
        lambda n: partial(pb.allocate, *applicants(n), policy="ucbf")),
    "allocate (function)": (4000, "actions", allocating_by_function),
    "allocate (margin)": (2000, "actions",
        lambda n: partial(pb.allocate, turnout(), *applicants(n)[1:])),
    "Allocator (resume)": (4000, "actions", resuming),
    "summary, plot (sample)": (1000, "draws", lambda n: showing(draws(n))),
    "summary, plot (robustness)": (6, "constraints", lambda n: showing(pb.robustness(lines(n)))),
    "summary, plot (sweep)": (5, "points", lambda n: showing(pb.sweep(agreement(), priors(n)))),
    "summary, plot (allocation)": (100_000, "actions",
        lambda n: showing(pb.allocate(*applicants(n)))),
    "save": (1000, "draws", lambda n: partial(saved, draws(n))),
    "load": (1000, "draws", lambda n: partial(pb.load, saved(draws(n)))),
    "record": (1000, "draws", lambda n: partial(pb.record, draws(n))),
    "cabs": (1_000_000, "draws at most", lambda n: partial(pb.cabs, turnout(), max_draws=n)),
    "ucb1": (15_000, "draws", lambda n: partial(pb.ucb1, turnout(), max_draws=n)),
    "treed_bandit": (15_000, "draws", lambda n: partial(pb.treed_bandit, turnout(), max_draws=n)),
    "monte_carlo_grid": (5000, "draws an arm",
        lambda n: partial(pb.monte_carlo_grid, turnout(), draws_per_arm=n)),
    "regret": (5000, "draws",
        lambda n: partial(pb.regret, pb.ucb1(simulated(), max_draws=n), lambda x: 0.38 - x)),
    "probmech run": (10_000, "over width²",
        lambda n: command("run", STUDY, "--set", f"width={n**-0.5}")),
    "probmech show": (1000, "draws", lambda n: command("show", saved(draws(n)))),
    "catalogue: auctions": (4, "bidders", solving(lambda n: incentives(m.vcg_game(among(n), 2)))),
    "catalogue: public goods": (4, "people",
        solving(lambda n: incentives(m.pivotal_game(among(n))))),
    "catalogue: school choice": (6, "students", solving(schools)),
    "catalogue: voting": (9, "voters",
        solving(lambda n: incentives(m.voting_game(worlds.Preferences(n, 3), m.borda)))),
    "catalogue: peer prediction": (3, "raters",
        solving(lambda n: incentives(m.jf09_game(panel(n)), agents.bad_mouther))),
    "catalogue: procurement": (30, "workers", solving(hiring)),
    "catalogue: grants": (100, "candidates", solving(grants, max_draws=1000)),
    "catalogue: mistakes, mixed": (4, "bidders",
        sold_to(agents.mixture([agents.misperception, agents.share(agents.biased("low"))]))),
    "catalogue: populations": (4, "bidders", sold_to(agents.shared_shock(agents.trembling))),
    "catalogue: beliefs": (4, "bidders", sold_to(agents.cognitive_hierarchy())),
    "catalogue: attitudes": (4, "bidders", sold_to(agents.risk_averse())),
    "catalogue: logit, exact tables": (20, "levels", lambda n: partial(logit_curve, n)),
    "catalogue: logit, estimated": (3, "bidders",
        sold_to(agents.logit_equilibrium(scale=0.1), m.second_price_game)),
}
# fmt: on


def untimed():
    """The public functions and commands that no case is named for."""
    named = {name for case in CASES for name in re.sub(r" \(.*", "", case).split(", ")}
    public = {name for name in pb.__all__ if not inspect.ismodule(getattr(pb, name))}
    return sorted((public - {"ModelError"} | {f"probmech {c}" for c in main.commands}) - named)


def row(name):
    usual, grows, prepare = CASES[name]
    small, large = (cold_and_warm(prepare, size) for size in (usual, 10 * usual))
    cells = [name, f"{usual:,} {grows}"]
    for timings in small, large:
        cells += [f"{t.cpu:.3f} / {t.wall:.3f}" for t in timings or ()] or [f"> {PATIENCE}"] * 2
    if small and large:
        cells += [
            f"{large[1].cpu / small[1].cpu:.1f}",
            f"{small[0].compilations} / {small[1].compilations}",
        ]
    return cells


def show(cells):
    widths = 30, 21, 15, 15, 15, 15, 6, 12
    print(
        "|", *(f"{cell:{width}} |" for cell, width in zip(cells, widths, strict=False)), flush=True
    )


if __name__ == "__main__":
    if missing := untimed():
        sys.exit(f"Add a case for: {', '.join(missing)}")
    print("Seconds, as CPU / wall. Compilations are at the usual size, as cold / warm.\n")
    show(["case", "usual size", "cold", "warm", "cold, 10×", "warm, 10×", "growth", "compilations"])
    show(["---"] * 8)
    for name in CASES:
        if any(word in name for word in sys.argv[1:] or [""]):
            show(row(name))
