"""Whether R under strategic agents survives writing the same game in another way.

    python benchmarks/invariance.py [--games 63] [--first 0] [--apart]

Each game is generated from its number, and gets one of the seven strategic agents. It is solved as
it is, and then with doubled grids, money scaled by 1,000 and shifted, the players renumbered and
bystanders added: all at once, or with --apart one at a time. Brackets that do not meet are a miss.
A game in which the agent makes next to no difference is passed over, since R = 1 would show little.
"""

import argparse
import itertools
import time
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb
from probmech import agents

LEAST_CHANGE, PLAIN_CHANGE = 0.005, 0.02
OPTIONS = {"delta": 0.005, "width": 0.02, "max_draws": 4 * 10**6}


class Writing(NamedTuple):
    grid: int = 21
    unit: float = 1.0
    shift: float = 0.0
    order: tuple[int, int] = (0, 1)
    bystanders: int = 0


CHANGES = {
    "grids": {"grid": 41},
    "scaled": {"unit": 1000.0},
    "shifted": {"shift": 7.0},
    "renumbered": {"order": (1, 0)},
    "bystanders": {"bystanders": 2},
}
AGENTS = {
    "logit_response": lambda w: agents.logit_response(scale=0.2 * w.unit),
    "logit_equilibrium": lambda w: agents.logit_equilibrium(scale=0.2 * w.unit),
    "level_k": lambda w: agents.level_k(2),
    "cognitive_hierarchy": lambda w: agents.cognitive_hierarchy(0.8),
    "distorted_prior": lambda w: agents.distorted_prior("low"),
    "risk_averse": lambda w: agents.risk_averse(3 / w.unit),
    "loss_averse": lambda w: agents.loss_averse(4, reference=(0.1 + w.shift) * w.unit),
}


class Family(NamedTuple):
    """Two players who differ, in money of unit 1. `c` holds a game's random numbers."""

    types: int | None  # how many, or None for the unit interval
    actions: int | None
    strategy: object  # (type, player, c)
    utilities: object  # (types, actions, c)
    numbers: int


def table_game(types, actions, c):
    """The bonus for honesty is just enough to make it an equilibrium."""
    pay = 0.6 * c.reshape(2, 3, 3, 3)
    expected = pay.mean(3)
    bonus = (expected - expected.diagonal(axis1=1, axis2=2)[..., None]).max() + 0.01
    return bonus * (actions == types) + pay[jnp.arange(2), types, actions, actions[::-1]]


def auction(values, bids, c):
    """A mixture of the first and the second price, with a reserve and a favoured bidder."""
    scores = bids * jnp.array([1, 0.8 + 0.4 * c[0]])
    wins = (1 + jnp.sign(scores - scores[::-1])) / 2 * (bids >= 0.3 * c[1])
    return wins * (values - (0.5 + c[2] / 2) * bids - (0.5 - c[2] / 2) * bids[::-1])


def cournot(costs, quantities, c):
    return quantities * (
        1.2 + 0.4 * c[:2] - (0.3 + 0.6 * c[2]) * quantities[::-1] - quantities - 0.6 * costs
    )


def cournot_equilibrium(cost, player, c):
    rivalry, intercepts = 0.3 + 0.6 * c[2], 0.9 + 0.4 * c[:2]
    means = (2 * intercepts - rivalry * intercepts[::-1]) / (4 - rivalry**2)
    return means[player] + 0.3 * (0.5 - cost)


def entry(values, enters, c):
    return enters * (values - 0.2 - 0.2 * c[:2] - 0.5 * c[2] * enters[::-1])


def entry_equilibrium(value, player, c):
    crowding, costs = 0.5 * c[2], 0.2 + 0.2 * c[:2] + 0.5 * c[2]
    return 1 * (value > ((costs - crowding * costs[::-1]) / (1 - crowding**2))[player])


FAMILIES = {
    "table": Family(3, 3, lambda own, player, c: own, table_game, 54),
    "auction": Family(None, None, lambda own, player, c: own / (1.5 + c[2] / 2), auction, 3),
    "cournot": Family(None, None, cournot_equilibrium, cournot, 3),
    "entry": Family(None, 2, entry_equilibrium, entry, 3),
}


def written(family, numbers, w):
    """The game, and the seats of its two players."""
    seats, count = w.bystanders + np.array(w.order), 2 + w.bystanders
    player_at = np.r_[np.zeros(w.bystanders, int), w.order]
    spaces = [pb.Finite(range(n)) if n else pb.Interval(0, w.unit, w.grid) for n in family[:2]]

    def plain(values, size):
        return values if size else values / w.unit

    def utility(types, actions, *, c):
        own = family.utilities(
            plain(types[seats], family.types), plain(actions[seats], family.actions), c
        )
        # The bystanders' luck is continuous, so that a finite game's utilities must be estimated.
        luck = (
            numpyro.sample("luck", dist.Uniform(0, 0.1).expand([w.bystanders]))
            if w.bystanders
            else []
        )
        return (jnp.concatenate([jnp.asarray(luck), own[np.array(w.order)]]) + w.shift) * w.unit

    def strategy(own, *, index, c):
        action = family.strategy(plain(own, family.types), jnp.asarray(player_at)[index], c)
        return action if family.actions else action * w.unit

    game = pb.Game(
        world=lambda: numpyro.sample("type", spaces[0].uniform().expand([count])),
        mechanism=lambda actions: actions,
        utility=utility,
        utility_bounds=((w.shift - 2) * w.unit, (w.shift + 2) * w.unit),
        types=spaces[0],
        actions=spaces[1],
        strategy=strategy,
        params={"c": numbers},
    )
    return game, seats


def question(number):
    """A name, and a function from a way of writing the game to its margin; or None."""
    rng = np.random.default_rng(number)
    (kind, family), (name, agent) = [*FAMILIES.items()][number % 4], [*AGENTS.items()][number % 7]
    numbers, level = rng.random(family.numbers), rng.uniform(0.1, 0.7)
    on_incentives = (
        kind != "auction" and number // 4 % 2
    )  # the auction's strategy is no equilibrium

    def margin(w, target):
        game, seats = written(family, numbers, w)
        if on_incentives:
            return pb.incentive_margin(game, agent(w), epsilon=target * w.unit, focal=seats)

        def spent(types, actions):
            shown = actions != types if family.types else actions / (family.actions or w.unit)
            return shown[seats] @ np.array([0.7, 0.3])

        return pb.performance_margin(game, agent(w), spent, bounds=(0, 1), **target)

    # The target is near the value at a random level, or at 1 if little has changed by then.
    if on_incentives:
        base = written(family, numbers, Writing())[0]
        values = pb.exploitability(base, agent(Writing()), [0, level, 1], draws=10**4).gain.values
        changes = np.maximum(values[1:] - values[0], 0)
    else:
        curve = pb.margin_curve(margin(Writing(), {"threshold": 0}), [0, level, 1], method="auto")
        values = curve.margin_mean.values[:, 0]
        changes = values[1:] - values[0]
    change = changes[0] if abs(changes[0]) > PLAIN_CHANGE else max(changes, key=abs)
    if abs(change) < LEAST_CHANGE:
        return None
    target = values[0] + 0.7 * change
    if not on_incentives:
        target = {"at_most" if change > 0 else "threshold": target}
    label = f"{number:3} {kind:8}{name:20}{'incentive' if on_incentives else 'performance':12}"
    return label, lambda w: margin(w, target)


def bracket(margin, seed):
    try:
        result = pb.robustness(margin, seed=seed, **OPTIONS)
    except pb.ModelError as error:
        print("refused:", error)
        return 0.0, 1.0
    return float(result.lower), float(result.upper)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=63)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--apart", action="store_true")
    asked = parser.parse_args()
    together = {"all": {key: value for change in CHANGES.values() for key, value in change.items()}}
    misses, widths = 0, []
    questions = filter(None, map(question, itertools.count(asked.first)))
    for label, margin in itertools.islice(questions, asked.games):
        start = time.process_time()
        first = bracket(margin(Writing()), 0)
        for change, fields in (CHANGES if asked.apart else together).items():
            second = bracket(margin(Writing(**fields)), 1)
            missed = first[0] > second[1] + 1e-8 or second[0] > first[1] + 1e-8
            misses += missed
            widths += [first[1] - first[0], second[1] - second[0]]
            shown = "".join(f" [{low:.4f}, {high:.4f}]" for low, high in (first, second))
            print(
                f"{label}{change:11}{shown} {time.process_time() - start:4.0f} s{' MISS' * missed}",
                flush=True,
            )
    print(
        f"{misses} misses in {len(widths) // 2} comparisons. Median width {np.median(widths):.3f};"
    )
    print(
        f"{np.mean(np.array(widths) > 2 * OPTIONS['width']):.0%} are over twice as wide as asked."
    )
