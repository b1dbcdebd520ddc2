"""The ready procurement games, through the compiler, against exact laws and reference values."""

import numpy as np
import pytest

import probmech as pb
from probmech.mechanisms import bfm_game, bp_ucb_game, recruited
from tests.models.references import load_study, reference

STUDY = load_study("procurement")
DRAWS = 400


def draws_at(margin, levels):
    """Independent draws, indexed (level, draw, constraint)."""
    seed = np.random.SeedSequence(0)
    return (
        margin.sampler(seed).draws(np.repeat(levels, DRAWS)).value.reshape(len(levels), DRAWS, -1)
    )


@pytest.mark.slow
def test_mean_bfm_winners_match_their_exact_law():
    n = 550
    game = bfm_game(pb.worlds.BetaWages(n), budget=75)
    margin = pb.performance_margin(
        game, pb.agents.biased_worker, recruited, threshold=0, bounds=(0, n)
    )
    for shape, rows in reference("bfm_winners").query("n == @n").groupby("shape"):
        winners = draws_at(margin.with_params(shape=shape), rows.gamma.to_numpy())[..., 0]
        means = winners.mean(1)
        # 33 means are compared; at 4.5 standard errors a false alarm has a chance below 1e-3.
        assert (abs(means - rows.exact_mean) <= 4.5 * rows.exact_sd / np.sqrt(DRAWS)).all()
        assert (winners[-1] == 75).all()


@pytest.mark.slow
def test_table_3_brackets_the_reference():
    result = STUDY.study(shape=[0.5, 2], n=300, delta=1e-3, width=0.02)
    row = reference("procurement").query("grid == 'step_0.1_from_0' and shape == 0.5").iloc[0]
    assert result.lower.dims == ("shape", "n")
    assert result.status[:, 0].values.tolist() == ["crossed", "holds"]
    assert result.lower[0, 0] <= row.R_hi95
    assert result.upper[0, 0] >= row.R_lo95
    assert STUDY.plot(result).axes[0].get_xlabel() == "number of workers n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "game",
    [
        bfm_game(pb.worlds.BetaWages(6, grid=4), budget=1.5),
        bfm_game(pb.worlds.BetaWages(2, grid=4), budget=5),
        bp_ucb_game(pb.worlds.BetaWages(6, grid=4), budget=1.5, prices=[0.25, 0.5, 1]),
    ],
    ids=["bfm", "rich bfm", "bp_ucb"],
)
def test_no_misreport_gains_on_any_draw(game):
    margin = pb.incentive_margin(game, pb.agents.biased_worker, epsilon=1e-6, focal=[1])
    assert draws_at(margin, [0, 0.5, 1]).min() >= 0
