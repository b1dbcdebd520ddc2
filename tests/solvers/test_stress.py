from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import probmech as pb
from tests.solvers.fakes import Fake, bracket, covers, line
from tests.solvers.stress import CASES, HIDDEN_DIP


def ends_as_expected(result, case):
    found = result.status.item() == case.status and result.stopped.item() in case.stopped
    if case.if_tied is not None:
        found &= abs(result.lower_if_tied.item() - case.if_tied) <= 0.0101
        found &= 0 < result.slack.item() < 0.02
    if result.stopped.item() == "width":
        found &= result.upper.item() - result.lower.item() <= 0.01
    return found and covers(result, case.truth)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stress_case(name):
    case = CASES[name]
    results = [pb.robustness(case.margin, seed=seed, **case.options) for seed in range(5)]
    # Each run may go wrong with probability 0.05; three of five do so once in 900 times.
    assert sum(ends_as_expected(result, case) for result in results) >= 3
    assert np.median([result.draws.item() for result in results]) < 2.5 * case.draws
    assert max(result.rounds.item() for result in results) < 150


def test_a_dip_inside_one_cell_is_missed_until_the_grid_is_finer():
    assert covers(pb.robustness(HIDDEN_DIP), 0.8)
    finer = pb.robustness(HIDDEN_DIP, resolution=0.01)
    assert covers(finer, 0.195)
    assert finer.resolution.item() == 0.01


@pytest.mark.slow
@pytest.mark.parametrize("blocks", [(1,), (1, 16, 64, 256)])
def test_miss_rate_is_within_delta(blocks):
    margin, seeds, delta = Fake(line(0.37, 1), blocks=blocks, gain=4), 150, 0.2
    runs = [pb.robustness(margin, delta=delta, width=0.02, seed=seed) for seed in range(seeds)]
    assert sum(not covers(run, 0.37) for run in runs) <= binom.ppf(0.999, seeds, delta)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"gamma_max": 0.1}, {"resolution": 1.0}])
@pytest.mark.parametrize(("end", "status"), [(-0.1, "fails_at_zero"), (0.1, "holds")])
def test_a_clear_sign_at_an_end_decides_the_status(end, status, options):
    root = 2 * end + (options.get("gamma_max", 1) if end > 0 else 0)
    runs = [pb.robustness(Fake(line(root)), seed=seed, **options) for seed in range(10)]
    assert sum(run.status.item() == status for run in runs) >= 8


def test_a_small_loss_passed_as_a_tie_is_within_the_slack():
    margin = Fake(lambda gamma: [-2e-4, 0.5 * (0.37 - gamma)])
    result = pb.robustness(margin)
    assert result.stopped.item() == "tied"
    assert result.lower.item() == 0
    assert result.lower_if_tied.item() > 0.35
    assert result.slack.item() > 2e-4
    assert result.tied.to_series().to_dict() == {"c1": 0, "c0": 1}


def test_slack_is_on_the_conditional_scale():
    always, rarely = (pb.robustness(Fake(lambda gamma: 0, share=share)) for share in (1, 0.01))
    # A hundredth of the draws leaves ten times the doubt.
    assert 5 < rarely.slack.item() / always.slack.item() < 20


def test_ties_can_be_turned_off():
    result = pb.robustness(CASES["noisy zero"].margin, tie_draws=np.inf)
    assert (result.stopped.item(), result.tied_count.item()) == ("budget", 0)
    assert result.draws.item() == 10**8


@pytest.mark.parametrize("gamma_max", [1.0, 0.2])
def test_ties_on_a_fine_grid_fit_in_the_budget(gamma_max):
    result = pb.robustness(CASES["exact zero"].margin, resolution=0.005, gamma_max=gamma_max)
    assert (result.stopped.item(), result.lower_if_tied.item()) == ("tied", gamma_max)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["line", "kink", "range 200 sd"])
def test_more_budget_gives_a_narrower_bracket(name):
    def widths(budget):
        options = {"width": 1e-5, "max_draws": budget, "tie_draws": np.inf}
        runs = [pb.robustness(CASES[name].margin, seed=seed, **options) for seed in range(3)]
        assert all(run.draws.item() == budget for run in runs)
        return [np.diff(bracket(run)).item() for run in runs]

    # A hundred times the draws pay for a tenth of the width.
    small, medium, large = widths(10**6), widths(10**8), widths(10**10)
    assert max(medium) < min(small) / 3
    assert max(large) < min(medium) / 3


def mean_draws(margin, seeds, **options):
    draws = [pb.robustness(margin, seed=seed, **options).draws.item() for seed in range(seeds)]
    return np.mean(draws)


TIGHT = Fake(line(0.37, 0.3), values=(-0.25, 0.25), bounds=(-0.6, 0.4), blocks=(1, 16, 64, 256))
# A run's draws vary by 40%, so a ratio of two means of 16 runs has a standard error of 14%.
THREE_ERRORS = 1.5


@pytest.mark.slow
@pytest.mark.parametrize(("width", "least"), [(0.002, 4), (0.01, 2.4)])
def test_blocks_that_quarter_the_variance_save_draws(width, least):
    margin = replace(TIGHT, gain=4)
    saving = mean_draws(margin, 16, width=width, blocks=False) / mean_draws(margin, 16, width=width)
    assert saving > least / THREE_ERRORS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["line", "rare loss 1e-4", "range 200 sd", "jump"])
def test_useless_blocks_cost_nothing(name):
    case = CASES[name]
    offered = mean_draws(replace(case.margin, blocks=TIGHT.blocks), 16, **case.options)
    assert offered < THREE_ERRORS * mean_draws(case.margin, 16, **case.options)


@pytest.mark.slow
@pytest.mark.parametrize("bound", [100, 1000])
def test_blocks_cost_nothing_under_very_wide_bounds(bound):
    margin = Fake(line(0.26, 0.085), (-0.12, 0.12), (-bound, bound), TIGHT.blocks, gain=4)
    offered, plain = (mean_draws(margin, 16, max_draws=10**10, blocks=on) for on in (True, False))
    assert offered < THREE_ERRORS * plain


@pytest.mark.slow
def test_a_cheap_model_takes_fuller_rounds_at_the_same_error_rate():
    seeds, delta = 150, 0.2
    margin = replace(TIGHT, mean=line(0.37, 1), gain=4)
    cheap, dear = (
        [pb.robustness(replace(margin, at_once=size), delta=delta, seed=n) for n in range(count)]
        for size, count in ((2**15, seeds), (1, 20))
    )
    assert sum(not covers(run, 0.37) for run in cheap) <= binom.ppf(0.999, seeds, delta)
    assert np.mean([run.rounds for run in cheap]) < 0.7 * np.mean([run.rounds for run in dear])


def test_useless_blocks_do_not_loosen_the_slack():
    margin = CASES["exact zero"].margin
    offered = pb.robustness(replace(margin, blocks=TIGHT.blocks))
    assert offered.slack.item() == pytest.approx(pb.robustness(margin).slack.item())


@pytest.mark.parametrize(("blocks", "most_used"), [(True, 64), (False, 1)])
def test_most_draws_come_in_the_block_that_pays_best(blocks, most_used):
    margin = replace(TIGHT, gain=lambda block: min(block / 4, 16), calls=[])
    pb.robustness(margin, width=0.0005, blocks=blocks, max_draws=10**10)
    _, sizes, used = np.array([batch for batches, _ in margin.calls for batch in batches]).T
    assert sizes[used == most_used].sum() > 0.7 * sizes.sum()
