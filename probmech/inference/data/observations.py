"""Observed play: who did what in which round."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probmech.core.text import plural
from probmech.game.spaces import Finite, Space
from probmech.inference.data import entries, tables
from probmech.inference.data.entries import Coded, Labels, Where
from probmech.inference.data.tables import Rows
from probmech.inference.likelihood.world_density import Outline

MAX_ACTIONS = 2**21


class Named(NamedTuple):
    """Each row's position among `names`."""

    codes: np.ndarray
    names: np.ndarray

    def take(self, rows: np.ndarray) -> Named:
        return Named(self.codes[rows], self.names)

    def used(self) -> Named:
        present, codes = np.unique(self.codes, return_inverse=True)
        return Named(codes, self.names[present])


class Observations(NamedTuple):
    """A row for each participant of each round of whom something was seen, in order of rounds."""

    rounds: Named
    seats: Named
    subjects: Named | None
    types: Coded
    actions: Coded
    sites: dict[str, Coded]  # the world's observed sites, over rounds
    seated: bool  # whether the table says who sat where
    where: Where
    notes: list[str]


def read(
    actions: object,
    types: object,
    columns: object,
    labels: object,
    spaces: tuple[Space | None, Space | None],
    world: Outline,
) -> Observations:
    """`spaces` are those of types and actions."""
    shapes = tables.Shapes(world.agents, spaces[1].shape if spaces[1] else (), world.sites)
    rows, notes = tables.rows_of(actions, types, columns, shapes), list[str]()
    if world.returned in rows.cells and "type" not in rows.cells:
        rows.cells["type"] = rows.cells.pop(world.returned)
    of_types, of_actions = _labels(rows, labels, spaces, notes)
    blank = np.full(len(rows.cells["action"]), None)
    taken = entries.encode("action", rows.cells["action"], rows.where, spaces[1], of_actions)
    held = entries.encode(
        "type",
        rows.cells.get("type", blank),
        rows.where,
        spaces[0],
        of_types,
        world.types.shape[1:],
    )
    weights = _weights(rows, taken.seen | held.seen)
    if not (taken.seen & (weights > 0)).any():
        raise ValueError("Every action is missing, so there is nothing to fit.")
    if missing := int((~taken.seen).sum()):
        notes.append(f"Missing, and left out: {plural(missing, 'action')}.")

    used = weights > 0
    rounds = _rounds(rows, used, world, notes)
    subjects = _named(rows, "subject", used, notes) if "subject" in rows.cells else None
    seats = _seats(rows, used, world.agents) if "agent" in rows.cells else None
    for noun, who in ("subject", subjects), ("agent", seats):
        if who is not None:
            _refuse_repeats(noun, who, rounds, used, rows.where)
    by_round = "weight" in rows.cells and _counts_rounds(
        weights, rounds, [held, taken], rows, world.independent
    )
    source, expanded = _expanded(weights, rounds, by_round)
    if "weight" in rows.cells:
        notes.append(f"Weights count {'whole rounds' if by_round else 'participants in a round'}.")
    if seats is None:
        places = np.arange(len(source)) - np.searchsorted(expanded.codes, expanded.codes)
        placed = Named(places, np.arange(places.max() + 1))
    else:
        placed = seats.take(source)

    sites = {}
    for name in sorted(rows.cells.keys() - set(tables.KEYS)):
        space = world.sites[name]
        alike = isinstance(space, Finite) and space.size == len(held.values)
        own = (of_types or of_actions) if alike else {}
        coded = entries.encode(name, rows.cells[name], rows.where, space, own, ())
        if not coded.seen.any():
            raise ValueError(f"The column for the site {name!r} is empty. Fill it, or omit it.")
        firsts = source[np.unique(expanded.codes, return_index=True)[1]]
        sites[name] = _one_a_round(name, coded, rounds, rows.where).take(rounds.codes[firsts])
    return Observations(
        expanded,
        placed,
        subjects and subjects.take(source).used(),
        held.take(source),
        taken.take(source),
        sites,
        seats is not None,
        lambda row: rows.where(source[row]),
        notes,
    )


def _labels(
    rows: Rows, given: object, spaces: tuple[Space | None, Space | None], notes: list[str]
) -> tuple[Labels, Labels]:
    """The labels of types and of actions. Those given serve types too, if these are the same."""
    types, actions = spaces
    if not isinstance(actions, Finite):
        if given is not None:
            raise ValueError(f"labels= is for a pb.Finite of actions, but they are {actions!r}.")
        return entries.labels_of(types), {}
    words = rows.order and all(isinstance(name, str) for name in rows.order)
    if given is None and words and not actions.labels and len(rows.order or ()) == actions.size:
        given = rows.order
    of_actions = entries.labels_of(actions, given)
    same = isinstance(types, Finite) and np.array_equal(types.values, actions.values)
    of_types = of_actions if same and given is not None else entries.labels_of(types)
    if entries.shifts_numbers(of_actions) or entries.shifts_numbers(of_types):
        notes.append("Numbers in the table are read as labels, not as the values of those labels.")
    return of_types, of_actions


def _weights(rows: Rows, seen: np.ndarray) -> np.ndarray:
    """How many times each row counts. One of which nothing was seen counts for nothing."""
    weights = 1.0 * seen
    if "weight" in rows.cells:
        coded = entries.encode("weight", rows.cells["weight"], rows.where, None, {}, ())
        weights *= coded.decoded()
        if (bad := seen & (~coded.seen | (weights < 0) | (weights % 1 != 0))).any():
            raise ValueError(
                f"In {rows.where(bad.argmax())}, the weight {rows.cells['weight'][bad.argmax()]!r} "
                "is not a count. Give whole numbers from 0: shares do not say how much was seen."
            )
    if weights.sum() > MAX_ACTIONS:
        raise ValueError(
            f"The data hold {weights.sum():,.0f} actions, and the limit is {MAX_ACTIONS:,}. Fit a "
            "random sample of the rounds."
        )
    return weights.astype(int)


def _named(rows: Rows, key: str, used: np.ndarray, notes: list[str]) -> Named:
    cells = rows.cells[key]
    parts = [cells]
    if isinstance(cells[0], tuple):
        parts = [entries.as_cells(part) for part in zip(*cells, strict=True)]
    codes, names, respelt = zip(*map(entries.identify, parts), strict=True)
    if (blank := used & (np.min(codes, axis=0) < 0)).any():
        where = rows.where(int(blank.argmax()))
        raise ValueError(
            f"In {where}, the {key} is blank or marked as missing. Fill it "
            "in, as merged cells need, or drop the row if it holds a total or a remark."
        )
    for own, known in zip(codes, names, strict=True):
        if (row := entries.odd_one(np.where(used, own, -1), known)) is not None:
            raise ValueError(
                f"In {rows.where(row)}, the {key} is {known[own[row]]!r}, but in every other row "
                "it is a number. Give it a number too, or drop the row if it holds a total."
            )
    if sum(respelt):
        spellings = plural(sum(respelt), "spelling")
        notes.append(f"Joined to a {key} that differs only in spaces or letter case: {spellings}.")
    if len(parts) == 1:
        return Named(codes[0], names[0])
    joint = pd.MultiIndex.from_arrays(codes).factorize()[0]
    firsts = np.unique(joint, return_index=True)[1]
    return Named(joint, entries.as_cells("/".join(map(str, key)) for key in cells[firsts]))


def _rounds(rows: Rows, used: np.ndarray, world: Outline, notes: list[str]) -> Named:
    if "round" in rows.cells:
        return _named(rows, "round", used, notes)
    if not world.independent:
        raise ValueError(
            "The table has no column 'round', and this world ties the agents of a round together. "
            "Name it in columns={'round': ...}, or pass None there if each row is its own round."
        )
    return Named(np.arange(len(used)), np.arange(len(used)))


def _seats(rows: Rows, used: np.ndarray, agents: int) -> Named:
    """Numbers from 0 are the world's own. Other names take its places in sorted order."""
    if rows.seats is not None:
        return Named(rows.cells["agent"], rows.seats)
    named = _named(rows, "agent", used, [])
    present = np.unique(named.codes[used])
    keys = pd.to_numeric(named.names[present], errors="coerce")
    places = np.zeros(len(named.names) + 1, int)
    if np.isin(keys, range(agents)).all():
        places[present] = keys
        return Named(places[named.codes], np.arange(agents))
    if len(present) != agents:
        raise ValueError(
            f"The table names {len(present)} agent(s), but the world has {agents} places. If these "
            'are people, and not places, pass that column as "subject", with "agent": None.'
        )
    if np.isnan(keys).any():
        keys = [*map(entries.spelling, named.names[present])]
    ordered = present[np.argsort(keys)]
    places[ordered] = np.arange(agents)
    return Named(places[named.codes], named.names[ordered])


def _refuse_repeats(noun: str, who: Named, rounds: Named, used: np.ndarray, where: Where) -> None:
    keys = np.where(used, rounds.codes * len(who.names) + who.codes, -1 - np.arange(len(used)))
    if (again := pd.Series(keys).duplicated().to_numpy()).any():
        row = int(again.argmax())
        raise ValueError(
            f"Round {rounds.names[rounds.codes[row]]} lists the {noun} "
            f"{who.names[who.codes[row]]} twice, in {where(int((keys == keys[row]).argmax()))} and "
            f"{where(row)}. Drop the repeat; or if it takes several columns to tell rounds apart, "
            'list them all, as in columns={"round": ["session", "period"]}.'
        )


def _counts_rounds(
    weights: np.ndarray, rounds: Named, seen: list[Coded], rows: Rows, independent: bool
) -> bool:
    """Whether a weight says how often a round occurred, or else how many in it did the same."""
    used = np.flatnonzero(weights)
    table = pd.DataFrame(np.c_[rounds.codes, seen[0].codes, seen[1].codes, weights][used])
    uneven = (table.groupby(0)[3].transform("nunique") > 1).to_numpy()
    people = {"agent", "subject"} & rows.cells.keys()
    if uneven.any() and people:
        raise ValueError(
            f"The round of {rows.where(used[uneven.argmax()])} has rows with different weights. "
            f"The table names each {min(people)}, so a weight counts whole rounds: give all rows "
            "of a round the same one."
        )
    if uneven.any():
        return False
    # A tally of a round's participants would not list one action twice.
    if people or independent or table.duplicated().any() or weights.max() == 1:
        return True
    raise ValueError(
        f"The weight in {rows.where(int(weights.argmax()))} could count whole rounds, or "
        'participants in one round. For rounds, number their places in an "agent" column. For '
        "participants, repeat the rows: table.loc[table.index.repeat(counts)]."
    )


def _expanded(weights: np.ndarray, rounds: Named, by_round: bool) -> tuple[np.ndarray, Named]:
    """The row that each participant comes from, in order of rounds, and those rounds."""
    source = np.arange(len(weights)).repeat(weights)
    copy = np.arange(len(source)) - np.searchsorted(source, source)
    keys = rounds.codes[source] * weights.max() + (copy if by_round else 0)
    order = np.argsort(keys, kind="stable")
    distinct, codes = np.unique(keys[order], return_inverse=True)
    return source[order], Named(codes, rounds.names[distinct // weights.max()])


def _one_a_round(name: str, coded: Coded, rounds: Named, where: Where) -> Coded:
    """A site's value in each round. It may be given in only some of the round's rows."""
    rows = np.flatnonzero(coded.seen & (rounds.codes >= 0))
    witness = np.zeros(len(rounds.names), int)
    witness[rounds.codes[rows[::-1]]] = rows[::-1]
    values = coded.decoded()
    if (differs := values[rows] != values[witness[rounds.codes[rows]]]).any():
        row = rows[differs.argmax()]
        raise ValueError(
            f"Round {rounds.names[rounds.codes[row]]} has two values of {name}, in "
            f"{where(witness[rounds.codes[row]])} and {where(row)}. A round has only one."
        )
    given = np.isin(np.arange(len(witness)), rounds.codes[rows])
    return Coded(np.where(given, coded.codes[witness], -1), coded.values)
