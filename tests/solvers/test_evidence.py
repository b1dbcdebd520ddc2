"""The ledger must keep its error rates whatever the steering does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from probmech.protocol import Sums
from probmech.solvers.betting.evidence import Bets, Ledger, log_wealth, shortfall

DELTA, RUNS = 0.4, 300
ALLOWED = binom.ppf(0.999, RUNS, DELTA / 2)
GRID = np.linspace(0, 1, 5)


def fresh(constraints=1, delta=DELTA):
    return Ledger.open(GRID, -np.ones(constraints), np.ones(constraints), delta)


def play(ledger, level, total, squares, *, up=0.0, down=0.0, on=0, block=1):
    """One batch in which every constraint has the same draws."""
    ones = np.ones((1, ledger.up.shape[1]))
    bets = Bets(*np.array([[level], [block], [block]]), up * ones, np.array([on]), np.array([down]))
    return ledger.after(bets, Sums(total * ones, squares * ones, ones, squares**2 * ones))


def toss(ledger, rng, level, block=1, **bets):
    """400 fair coins. In a block all draws are the same coin, which is the worst case."""
    total = block * (2 * rng.binomial(400, 0.5) - 400)
    return play(ledger, level, total, 400 * block**2, block=block, **bets)


def cheat_rate(step, wrong, constraints=1):
    """In how many runs `step` makes the ledger `wrong`, stopping as soon as it is."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(RUNS):
        ledger = fresh(constraints)
        for turn in range(20):
            ledger = step(ledger, rng, turn)
            if wrong(ledger):
                count += 1
                break
    return count


# Every mean is 0, so nothing fails and any refutation of "never fails" is false.
DOWN_CHEATS = {
    "stay at one level": lambda ledger, rng, turn: toss(ledger, rng, 0.5, down=0.03),
    "move down to leave losses behind": lambda ledger, rng, turn: toss(
        ledger, rng, 0.9 - turn / 25, down=0.09
    ),
    "rotate among identical constraints": lambda ledger, rng, turn: toss(
        ledger, rng, 0.5, down=0.03, on=turn % ledger.up.shape[1]
    ),
    "drop the constraint that lost": lambda ledger, rng, turn: toss(
        ledger.only(np.arange(ledger.up.shape[1]) > 0), rng, 0.5, down=0.09
    ),
    "bet on blocks": lambda ledger, rng, turn: toss(ledger, rng, 0.5, block=16, down=0.03),
}


@pytest.mark.slow
@pytest.mark.parametrize("cheat", DOWN_CHEATS)
def test_cheating_cannot_refute_the_truth(cheat):
    errors = cheat_rate(DOWN_CHEATS[cheat], lambda ledger: ledger.crossed, constraints=21)
    assert 0 < errors <= ALLOWED


def with_failure_at(truth, level_of, **bets):
    """The mean is 1 below `truth`, 0 from there to the next grid level, and then 1 again."""

    def step(ledger, rng, turn):
        if turn == 0:
            for level in (0.0, 0.25, truth - 1e-6, 0.5 + 1e-6, 0.75):
                ledger = play(ledger, level, 100, 100, up=0.5)
        return toss(ledger, rng, level_of(turn), **bets)

    return step


UP_CHEATS = {
    "stay at the cell's end": with_failure_at(0.3, lambda turn: 0.5, up=0.03),
    "move up to leave losses behind": with_failure_at(0.3, lambda turn: 0.3 + turn / 100, up=0.09),
    "move down": with_failure_at(0.3, lambda turn: 0.5 - turn / 100, up=0.09),
    "bet on blocks": with_failure_at(0.3, lambda turn: 0.4, up=0.03, block=16),
}


@pytest.mark.slow
@pytest.mark.parametrize("cheat", UP_CHEATS)
def test_cheating_cannot_clear_the_truth(cheat):
    assert 0 < cheat_rate(UP_CHEATS[cheat], lambda ledger: ledger.lower > 0.3) <= ALLOWED


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 0.999), st.floats(0.01, 100), st.floats(1e-3, 1e3))
def test_a_score_is_a_fair_bet_at_best(bet, bound, win):
    values, chances = np.array([-bound, win]), np.array([win, bound]) / (win + bound)  # mean 0
    assert chances @ np.exp(log_wealth(bet, values, values**2, bound, abs(values))) <= 1 + 1e-12


@settings(derandomize=True, deadline=None)
@given(
    st.floats(0, 0.999),
    st.lists(st.floats(-1, 50), min_size=1, max_size=30),
    st.sampled_from([1, 0.1, 1e-3, 1e-6]),
)
def test_the_ledger_never_credits_more_than_a_bet_won(bet, draws, scale):
    draws = scale * np.array([draws])
    bets = Bets(*np.ones((3, 1)), np.array([[bet]]), np.zeros(1, int), np.zeros(1))
    sums = Sums(*((draws**power).sum(1, keepdims=True) for power in (1, 2, 0, 4)))
    assert fresh().after(bets, sums).up[-1, 0] <= np.log1p(bet * draws).sum() + 1e-12


def test_draws_far_inside_their_bounds_are_credited_nearly_in_full():
    draws = np.random.default_rng(0).normal(1e-4, 0.01, 10**5)
    found = log_wealth(0.9, draws.sum(), draws @ draws, 1, abs(draws).max())
    assert found == pytest.approx(np.log1p(0.9 * draws).sum(), abs=0.2)


def test_each_side_must_reach_two_over_delta():
    each = 0.5 + np.log(0.5) + 0.5  # what a bet of 0.5 wins on a draw of 1
    enough = np.ceil(np.log(2 / 0.05) / each)
    for draws, rejected in [(enough - 1, False), (enough, True)]:
        assert play(fresh(delta=0.05), 0.0, draws, draws, up=0.5).cleared[0, 0] == rejected
        assert play(fresh(delta=0.05), 0.5, -draws, draws, down=0.5).crossed == rejected


def test_up_bets_clear_their_own_cell_up_to_their_level():
    ledger = play(play(fresh(), 0.3, 0, 0), 0.4, 100, 100, up=0.5)
    assert ledger.levels[ledger.cleared[:, 0]].tolist() == [0.3, 0.4]


def test_losses_at_a_higher_level_keep_the_upper_end_there():
    ledger = play(play(fresh(), 0.6, 100, 100, down=0.5), 0.3, -20, 20, down=0.5)
    assert ledger.refuted[3]
    assert (ledger.upper, ledger.crossed) == (1, False)


def test_verdicts_survive_later_losses_and_splits():
    ledger = play(fresh(), 0.5, -100, 100, down=0.5)
    ledger = play(play(ledger, 0.5, 1000, 1000, down=0.5), 0.6, 0, 0)
    assert ledger.upper == 0.5


def test_ties_do_not_move_the_lower_end():
    ledger = fresh().with_ties(np.ones((5, 1), bool))
    assert (ledger.lower, ledger.lower_if_tied) == (0, 1)


def test_shortfall_bounds_the_mean_when_block_sizes_are_mixed():
    rng, mean, blocks = np.random.default_rng(0), -0.05, np.array([1.0, 16.0])
    counts = np.array([2000, 500])[:, None, None] * np.ones((2, 5, RUNS), int)
    total = blocks[:, None, None] * (2 * rng.binomial(counts, (1 + mean) / 2) - counts)
    draws, squares = blocks[:, None] * counts[..., 0], blocks[:, None, None] ** 2 * counts
    bound = shortfall(fresh(RUNS), blocks, draws, total, squares)[0]
    assert (bound < -mean).sum() <= ALLOWED
    assert np.median(bound) < 4 * -mean
