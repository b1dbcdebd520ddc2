"""The solvers on a margin that NumPyro declares, with its real blocks."""

import pytest

import probmech as pb
from models.testbed import margin
from tests.solvers.fakes import covers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("c0", "truth", "most"), [(0.5, 0.78462, 3.2e5), (0.6, 0.53766, 7.5e5), (0.7, 0.22504, 1e6)]
)
def test_the_testbed(c0, truth, most):
    testbed = margin.with_params(c0=c0)
    runs = [pb.robustness(testbed, seed=seed) for seed in range(4)]
    assert sum(covers(run, truth) for run in runs) >= 3
    assert all(run.upper - run.lower <= 0.01 for run in runs)
    assert sum(run.draws.item() for run in runs) / 4 <= most

    by_cabs = pb.robustness(testbed, method="cabs", width=0.03)
    assert covers(by_cabs, truth)
    assert by_cabs.stopped.item() == "width"
