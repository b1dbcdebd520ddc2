"""What worst-case agents do against one constraint, in words and as a table."""

from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probmech.game.game import Game
from probmech.game.keywords import Params
from probmech.margins.exact.counted import Counter
from probmech.margins.parts import Played
from probmech.play import steps
from probmech.protocol import Attack, Floats
from probmech.tables.counts import log_of
from probmech.tables.worst_case import IMPOSSIBLE

if TYPE_CHECKING:
    from probmech.margins.site_recorder import SiteRecorder

SITUATIONS = 8  # that are shown
DRAWS = 4096


class Situation(NamedTuple):
    world: str
    honest: str
    play: str
    log_probability: float
    value: float
    importance: float  # the logarithm of its probability times what the faulty can change in it


def _name(game: Game, seat: int | None, action: Any) -> str:
    who = [] if game.role is None else [game.role]
    who += [] if seat is None else [str(seat)] if who else [f"agent {seat}"]
    return f"{' '.join(who)}: " * bool(who) + game.actions.label(action)  # type: ignore[union-attr]


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(name if n == 1 else f"{name} ({n} agents)" for name, n in counts if n) or "-"


def _attack(situations: list[Situation], shares: Mapping[str, float]) -> Attack | None:
    if not (total := sum(shares.values())):
        return None
    common = [(name, share / total) for name, share in Tally(shares).most_common(4)]
    plays = "; ".join(f"{name} ({share:.0%})" for name, share in common if share >= 0.005)
    sentence = f"The faulty play {plays}."
    shown = sorted(situations, key=lambda own: -own.importance)[:SITUATIONS]
    world, honest, play, logs, values, _ = zip(*shown, strict=True)
    return Attack(sentence, world, honest, play, np.exp(logs), np.array(values))


def from_table(
    counter: Counter, inputs: Any, offset: float, value: int, level: float, moving: Any
) -> Attack | None:
    """`value` numbers the constraint among the part's values.

    `moving(group)` is the policy at `level` of a group that follows an ordinary agent.
    """
    focal, params = counter.part.focal, Params(inputs["params"])
    position, number = divmod(value, len(counter.part.contrasts(inputs, focal[0], offset)))
    gains = counter.gains(inputs, focal[position], offset)
    table, rows = gains.table, gains.rows(number)
    gain, adversary = gains.in_rows(number, rows), counter.adversary(table, params, moving)
    faulty = adversary.faulty_counts
    odds = np.maximum(log_of(np.array([level, 1 - level])), IMPOSSIBLE)
    by_level = faulty * odds[0] + (adversary.at_risk - faulty) * odds[1]
    shapes = [len(own.vectors) for own in adversary.extensions], [*map(len, table.counts)]
    candidates, shares = [], []
    for row, logs, entries in adversary.attacks(gain, gain):
        values = gain.values[row]
        stakes = values.take(adversary.choices(-values)) - values.take(entries)
        importance = logs + by_level + log_of(stakes)
        if (best := importance.max()) < IMPOSSIBLE / 2:
            continue
        kept = np.flatnonzero(importance > best - 20)
        places = np.unravel_index(kept, shapes[0]), np.unravel_index(entries[kept], shapes[1])
        honest: list[tuple[str, np.ndarray]] = []
        played: list[tuple[str, np.ndarray]] = []
        for group, extension, counts, start, end in zip(
            table.groups, adversary.extensions, table.counts, *places, strict=True
        ):
            game, seat = counter.game_of(group), None if len(group.seats) > 1 else group.seats[0]
            seat = None if counter.tabulator.world.pooled else seat
            before = extension.vectors[start, : group.cells]
            for found, cells in (honest, before), (played, counts[end] - before):
                by_action = cells.reshape(len(kept), group.kinds, -1).sum(1).T
                names = [_name(game, seat, action) for action in game.actions.values]  # type: ignore[union-attr]
                found += zip(names, by_action, strict=True)
        weights = np.exp(importance[kept] - best)
        shares += [(best, name, weights @ counts) for name, counts in played]
        for k in np.argsort(-weights, kind="stable")[:SITUATIONS]:
            others, faulty_play = (
                _listed((name, n[k]) for name, n in own) for own in (honest, played)
            )
            at = kept[k]
            numbers = logs[at] + by_level[at], values.take(entries[at]), importance[at]
            candidates.append((gain.states[row], Situation("", others, faulty_play, *numbers)))
    candidates = sorted(candidates, key=lambda own: -own[1].importance)[:SITUATIONS]
    world, totals = counter.tabulator.world, Tally[str]()
    top = max((scale for scale, _, _ in shares), default=0.0)
    for scale, name, share in shares:
        totals[name] += share * np.exp(scale - top)
    described = [own._replace(world=world.describe(inputs["params"], s)) for s, own in candidates]
    return _attack(described, totals)


def from_draws(
    recorder: SiteRecorder, part: Played, case: np.ndarray, offset: float, level: float
) -> Attack | None:
    """Draws in which the agents do the same are one situation, whatever their world."""
    assert part.faulty
    sums: dict[tuple[str, str], Floats] = {}
    shares, mass, done = Tally[str](), 0.0, 0
    while done < DRAWS:
        values, weights, shown = recorder.record(level, case)
        details = {name.removeprefix("deviating."): detail for name, detail in shown.items()}
        done, mass = done + len(values), mass + weights.sum()
        stakes = details["attack.stake"] * weights[:, 0]
        for draw in np.flatnonzero(stakes > 0):
            honest, played = Tally[str](), Tally[str]()
            for game in map(part.game.of_role, part.faulty.roles):
                name = steps.step_name(game, "agents")
                masks, actions = (
                    details[f"attack.faulty {name}"],
                    details[f"attack.actions of {name}"],
                )
                for seat, (is_faulty, action) in enumerate(
                    zip(masks[draw], actions[draw], strict=True)
                ):
                    if part.objective or (game.role, seat) != (part.game.role, part.focal[case[0]]):
                        (played if is_faulty else honest)[_name(game, None, action)] += 1
            for name, count in played.items():
                shares[name] += count * stakes[draw]
            key = _listed(sorted(honest.items())), _listed(sorted(played.items()))
            weight = weights[draw, 0]
            sums[key] = sums.get(key, 0) + np.array(
                [weight, weight * values[draw, 0], stakes[draw]]
            )
    situations = [
        Situation("any", *key, np.log(weight / mass), total / weight + offset, np.log(stake))
        for key, (weight, total, stake) in sums.items()
    ]
    return _attack(situations, shares)
