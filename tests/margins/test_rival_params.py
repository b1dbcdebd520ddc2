"""A rival moves only where it is asked to."""

import pytest

import probmech as pb
from tests.margins.games import agreement, exact

AUCTION = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(2, pb.Finite([0.0, 1.0, 2.0])))


def against(rival):
    revenue = pb.mechanisms.revenue
    return pb.performance_margin(
        AUCTION, pb.agents.trembling, revenue, threshold=rival, bounds=(0, 2)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("shared", "lead"), [([], 10 / 9 - 5 / 9), (["reserve"], 0)])
def test_shared_says_whether_a_mechanisms_parameter_moves_in_both(shared, lead):
    margin = against(pb.Baseline(AUCTION, shared=shared)).with_params(reserve=2.0)
    assert exact(margin, 0) == pytest.approx([lead])


def test_an_ambiguous_change_is_refused():
    margin = against(pb.Baseline(AUCTION))
    with pytest.raises(pb.ModelError, match=r"ambiguous.*shared=\['reserve'\]"):
        margin.with_params(reserve=2.0)
    with pytest.raises(pb.ModelError, match="ambiguous"):
        margin.expectation([{"reserve": 2.0}])
    with pytest.raises(pb.ModelError, match="ambiguous"):
        pb.sweep(margin, {"reserve": [0.0, 2.0]})
    with pytest.raises(pb.ModelError, match="'reserves'.*These do"):
        against(pb.Baseline(AUCTION, shared=["reserves"]))


@pytest.mark.slow
def test_the_worlds_parameters_move_in_both():
    margin = pb.performance_margin(
        agreement(),
        pb.agents.trembling,
        lambda _, pay: pay.mean(),
        threshold=pb.Baseline(agreement(), shared=[]),
        bounds=(0, 1),
    )
    assert exact(margin.with_params(prior=0.9), 0) == pytest.approx([0])
