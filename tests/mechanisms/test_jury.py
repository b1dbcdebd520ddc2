import pytest
from scipy.stats import binom

import probmech as pb
from tests.tables.oracle import means

M, W = pb.mechanisms, pb.worlds


@pytest.mark.slow
def test_under_unanimity_a_juror_convicts_against_her_own_signal():
    """Feddersen and Pesendorfer (1998): she is pivotal only if all the others saw guilt."""
    jury = M.jury_game(W.HiddenState(accuracy=0.7, n=12), quota=12, doubt=0.9)
    margin = pb.incentive_margin(jury, pb.agents.trembling, types=[0])
    expected = 0.7 * 0.3**11 * 1.8 - 0.3 * 0.7**11 * 0.2
    assert means(margin, 0).item() == pytest.approx(expected)
    assert expected < 0


@pytest.mark.slow
def test_the_chance_of_the_right_verdict_is_a_binomial_tail():
    jury = M.jury_game(W.HiddenState(accuracy=0.6, n=51))
    margin = pb.performance_margin(
        jury, pb.agents.trembling, M.right_verdict, threshold=0, bounds=(0, 1)
    )
    assert means(margin, 0.5).item() == pytest.approx(binom.sf(25, 51, 0.55))


def test_a_jury_needs_two_signals_and_a_quota_within_reach():
    with pytest.raises(pb.ModelError, match="two states"):
        M.jury_game(W.HiddenState(prior=[0.2, 0.3, 0.5], n=3))
    with pytest.raises(pb.ModelError, match="at most the jury's size"):
        M.jury_game(W.HiddenState(n=3), quota=4)
