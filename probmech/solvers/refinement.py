"""Keep a bracket about the model that was declared, not about a grid or a sample beneath it.

Before a solve, a margin's deviations are searched and its policies are refined. After it, the
bracket is widened by what error is left. All these draws are apart from the solver's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probmech.core import validation
from probmech.protocol import Floats, Margin, Refinable
from probmech.solvers.outcome import Outcome
from probmech.solvers.pilot import FIRST_DRAWS, GROWTH, Blur, Pilot
from probmech.solvers.request import Request

STREAM = 2**31  # apart from the solvers' streams, which count from 0
SEARCH, PILOT, SECOND_LOOK = range(3)
ROOM, MAX_ROOM = 1 / 8, 0.4  # of the width, that is kept for widening: after a search, and at most
MAX_BLUR = 1 / 2  # of the width; a bracket's own slack takes up about half of it
SAME_PAIRS = 4  # widths. Finer policies move R by less, and the second look covers what that adds.
SEARCH_FLOOR = 1 / 16  # of the width; a search finds the best pair only so closely


class Prepared(NamedTuple):
    margin: Margin
    pilot: Pilot | None = None  # unless the margin has no approximation beneath it
    levels: Floats = np.zeros(1)
    was_searched: bool = False
    is_estimated: bool = False
    room: float = 0.0  # the share of the width to keep for widening
    blur: Blur = Blur(0.0)


def stream(seed: int, purpose: int, number: int) -> np.random.SeedSequence:
    return validation.seed_sequence(seed, STREAM, purpose, number)


def prepare(margin: Margin, grid: Floats, request: Request, seed: int, number: int) -> Prepared:
    """The margin to solve in place of `margin`, which is the `number`-th of a question."""
    if not isinstance(margin, Refinable):
        return Prepared(margin)
    own = margin.for_question(seed)
    if not (own.searches or own.estimated):
        return Prepared(own)
    levels, width = own.levels(grid), request.width
    found, draws = own.searched(levels, width, stream(seed, SEARCH, number)), GROWTH * FIRST_DRAWS
    while True:
        pilot = Pilot(found, stream(seed, PILOT, number), draws)
        blur = pilot.blur(levels, width) if own.estimated else Blur(0.0)
        share = blur.widening / width
        # A finer sample does not settle a choice between branches that are exactly tied.
        is_hopeless = share > 10 and found.doubt(levels[-2], lasting=True)
        is_enough = blur.widening <= MAX_BLUR * max(width, blur.reach / np.sqrt(request.max_draws))
        if is_enough or is_hopeless or (refined := found.refined()) is None:
            room = min(ROOM * own.searches + share, MAX_ROOM)
            return Prepared(found, pilot, levels, own.searches, own.estimated, room, blur)
        found, draws = refined, min(4 * draws, request.max_draws // GROWTH)
        if share > SAME_PAIRS:
            found = found.searched(levels, width, stream(seed, SEARCH, number))


class Widened(NamedTuple):
    outcome: Outcome
    notes: list[str]


def widen(outcome: Outcome, prepared: Sequence[Prepared], width: float, seed: int) -> Widened:
    """`outcome`, with what the margins' searches and policies leave open."""
    lower, upper, notes = outcome.lower, outcome.upper, []
    if_tied = outcome.ties.lower_if_tied if outcome.ties else lower
    first_column, crossed = 0, outcome.binding is not None
    for number, (margin, pilot, grid, was_searched, is_estimated, _, blur) in enumerate(prepared):
        columns = range(first_column, first_column := first_column + len(margin.constraints.labels))
        if pilot is None or outcome.status == "fails_at_zero":
            continue
        assert isinstance(margin, Refinable)
        pilot.most_draws = max(pilot.most_draws, outcome.draws / 4)
        overlooked = margin.overlooked(outcome.lower, width, stream(seed, SECOND_LOOK, number))
        lower = min(lower, blur.earliest, pilot.lower(outcome.lower, grid, width, overlooked))
        if_tied = min(
            if_tied, pilot.lower(if_tied, grid, width) if if_tied > outcome.lower else lower
        )
        if outcome.binding in columns and was_searched:
            lower = min(lower, max(outcome.upper - SEARCH_FLOOR * width, 0))
        if outcome.binding is not None and outcome.binding in columns and is_estimated:
            found = pilot.upper(outcome.upper, outcome.binding - columns.start, grid, width)
            upper, crossed = 1.0 if found is None else max(found, blur.latest), found is not None
        notes += [*filter(None, [margin.doubt(min(outcome.upper, grid[-1]))])]
    if (lower, upper) == (outcome.lower, outcome.upper) and crossed == (
        outcome.binding is not None
    ):
        return Widened(outcome, notes)
    top = max(own.levels[-1] for own in prepared)
    too_wide = outcome.stopped == "width" and min(upper, top) - lower > width * (1 + 1e-9)
    widened = replace(
        outcome,
        lower=lower,
        upper=upper,
        status="crossed" if crossed else "undecided",
        stopped="approximation" if too_wide else outcome.stopped,
        binding=outcome.binding if crossed else None,
        ties=outcome.ties and outcome.ties._replace(lower_if_tied=max(min(if_tied, upper), lower)),
        widening=outcome.lower - lower + upper - outcome.upper,
    )
    return Widened(widened, notes)
