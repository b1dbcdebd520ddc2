"""The betting solver: steer, draw and record, until the bracket is narrow enough."""

from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from probmech.protocol import Batch, Floats
from probmech.solvers.betting.evidence import Bets, Ledger, shortfall
from probmech.solvers.betting.stakes import Limits
from probmech.solvers.betting.steering import GiveUp, steer
from probmech.solvers.betting.tally import Tally
from probmech.solvers.outcome import Outcome, Table, Ties, merge, status_of
from probmech.solvers.pool import Indices, Pool

MAX_CELLS = 10**7  # grid levels times constraints; each takes a few hundred bytes
# Until something fails, a bracket must be narrow beside the range too, or it would say nothing.
WIDEST_UNCROSSED = 1 / 4


@dataclass(frozen=True)
class Progress:
    """All that is known after some whole rounds. Its arrays cover the constraints still drawn."""

    ledger: Ledger
    tally: Tally
    retired: tuple[Table, ...] = ()  # the evidence on the others
    history: tuple[Floats, ...] = ()  # for each round, rows of (level, draws)
    draws: int = 0


def solve(
    pool: Pool,
    columns: Indices,
    grid: Floats,
    *,
    delta: float,
    width: float,
    max_draws: int,
    tie_draws: float,
    blocks: bool,
    bar: tqdm,
) -> Outcome:
    """Bracket the first failure of `columns` within the span of `grid`."""
    columns = columns[pool.constraints.low[columns] < 0]  # the others cannot fail
    low, high = pool.constraints.low[columns], pool.constraints.high[columns]
    if len(grid) * len(columns) > MAX_CELLS:
        raise ValueError(
            f"Betting on {len(columns):,} constraints at {len(grid):,} grid levels is past the "
            f"limit of {MAX_CELLS:,} pairs. Use a coarser resolution or fewer constraints."
        )
    run = Progress(Ledger.open(grid, low, high, delta), Tally.open(np.ones(1), columns, grid))
    stopped = "budget"
    try:
        # This is where samplers are built, which can take long enough to be interrupted.
        sizes = np.array(sorted({1}.union(*pool.blocks(columns)) if blocks else {1}), float)
        run = replace(run, tally=Tally.open(sizes, columns, grid))
        while len(run.tally.columns):
            offers = pool.blocks(run.tally.columns)  # one for each margin that a draw runs
            left = (max_draws - run.draws) // len(offers)
            aim = width if run.ledger.crossed else min(width, WIDEST_UNCROSSED * grid[-1])
            at_once = pool.at_once(run.tally.columns)
            limits = Limits(aim, left, tie_draws, sizes, set.intersection(*offers), at_once)
            if not left or (step := steer(run.ledger, run.tally, limits)) is None:
                break
            if isinstance(step, GiveUp):
                run = replace(run, ledger=run.ledger.with_ties(step.tied))
            else:
                run = _retire(_play(run, step, pool, margins=len(offers)))
                _show(run, bar)
    except KeyboardInterrupt:
        stopped = "interrupted"
    return conclude(run, width, stopped)


def _play(run: Progress, bets: Bets, pool: Pool, margins: int) -> Progress:
    requests = zip(bets.levels.tolist(), bets.sizes.tolist(), bets.blocks.tolist(), strict=True)
    batches = [Batch(level, int(size), int(block)) for level, size, block in requests]
    sums = pool.sums(batches, run.tally.columns)
    return Progress(
        ledger=run.ledger.after(bets, sums),
        tally=run.tally.after(bets.levels, bets.sizes, bets.blocks, sums),
        retired=run.retired,
        history=(*run.history, np.array([bets.levels, bets.sizes * margins]).T),
        draws=run.draws + margins * sum(batch.size for batch in batches),
    )


def _retire(run: Progress) -> Progress:
    """Stop drawing the constraints that are cleared all the way to the upper end."""
    alive = run.ledger.alive
    if alive.all() or run.ledger.conflict:
        return run
    retired = (*run.retired, run.tally.only(~alive).table())
    return replace(run, ledger=run.ledger.only(alive), tally=run.tally.only(alive), retired=retired)


def _show(run: Progress, bar: tqdm) -> None:
    if not bar.disable:
        bar.set_description_str(
            f"R in [{run.ledger.lower:.4f}, {run.ledger.upper:.4f}]", refresh=False
        )
        bar.update(run.draws - bar.n)


def conclude(run: Progress, width: float, otherwise: str) -> Outcome:
    ledger = run.ledger
    lower, upper, ties = ledger.lower, ledger.upper, _ties(run)
    if otherwise == "interrupted":
        stopped = otherwise
    elif ledger.conflict:
        stopped = "conflict"
    elif upper - lower <= width:
        stopped = "width"
    else:
        stopped = "tied" if upper - ledger.lower_if_tied <= width else otherwise
    if ledger.conflict:  # `upper` needs no assumption; give up its whole cell
        lower, ties = float(ledger.grid[max(int(ledger.grid.searchsorted(upper)) - 1, 0)]), None

    blame = ledger.blame[ledger.levels <= upper].sum(0)
    return Outcome(
        lower=lower,
        upper=upper if ledger.crossed else 1.0,
        status=status_of(upper, crossed=ledger.crossed, cleared=bool(ledger.cleared.all())),
        stopped=stopped,
        table=merge([*run.retired, run.tally.table()]),
        binding=int(run.tally.columns[blame.argmax()]) if ledger.crossed else None,
        ties=ties,
        history=np.concatenate([np.empty((0, 2)), *run.history]),
        rounds=len(run.history),
    )


def _ties(run: Progress) -> Ties | None:
    front = min(run.ledger.lower_if_tied, run.ledger.upper)
    passed = run.ledger.tied & ~run.ledger.cleared & (run.ledger.levels <= front)[:, None]
    tied = np.asarray(passed.any(0))
    if not tied.any():
        return None
    ledger, tally = run.ledger.only(tied), run.tally.only(tied)
    slack = shortfall(ledger, tally.blocks, tally.draws, tally.total, tally.squares)
    # Users see conditional means, so undo the weights. A type never drawn could be anywhere.
    share = tally.weight.sum(0) / tally.draws.sum()
    slack = np.divide(slack, share, out=np.full_like(slack, np.inf), where=share > 0)
    return Ties(tally.columns, front, float(slack[passed[:, tied]].max()))
