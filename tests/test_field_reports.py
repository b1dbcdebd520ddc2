"""Faults that users have reported in neighbouring tools, and that no other test here covers."""

import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb

# XLA's buffers are invisible to tracemalloc, so the peak is the operating system's.
PEAKS = """
import resource
import probmech as pb

game = pb.mechanisms.second_price_game(pb.worlds.PrivateValues(3, grid={grid}),
                                       bids=pb.Interval(0, 1, grid={grid}))
margin = pb.incentive_margin(game, pb.agents.constant(0.0), epsilon=0.01)
for draws in {draws}:
    pb.margin_curve(margin, 0.5, draws=draws)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")
@pytest.mark.parametrize(("grid", "few", "many"), [(101, 2_000, 20_000), (3, 2 * 10**6, 10**7)])
def test_memory_stays_flat_however_many_constraints_and_draws(grid, few, many):
    script = PEAKS.format(grid=grid, draws=(few, many))
    peaks = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    before, after = (1024 * int(peak) for peak in peaks.split())
    to_keep_the_draws = 4 * (many - few) * grid * (grid - 1)
    assert after - before < to_keep_the_draws / 8


@pytest.mark.slow
def test_deviating_to_the_desired_action_gains_exactly_nothing():
    def contest(efforts):
        luck = numpyro.sample("luck", dist.Gamma(2.0, 1.0).expand([3]))
        return jnp.arange(3) == jnp.argmax(efforts * luck), efforts

    game = pb.Game(
        world=lambda: numpyro.sample("value", dist.Uniform().expand([3])),
        mechanism=contest,
        utility=lambda values, outcome: values * outcome[0] - outcome[1],
        utility_bounds=(-1, 1),
        actions=pb.Interval(0, 1),
        strategy=lambda value: value / 4,
    )
    rules = {"as desired": lambda value: value / 4, "harder": lambda value: value / 2}
    margin = pb.incentive_margin(game, pb.agents.constant(0.0), deviations=rules, ex_ante=True)
    draws = pb.sample(margin, [0, 0.5, 1]).margin
    as_desired = draws.constraint.str.endswith("as desired")
    assert as_desired.sum() == 3
    assert (draws.sel(constraint=as_desired) == 0).all()
    assert (draws.sel(constraint=~as_desired) != 0).mean() > 0.99


def test_the_package_holds_nothing_that_needs_a_compiler():
    files = [path for path in Path(pb.__file__).parent.rglob("*") if path.is_file()]
    kinds = {path.suffix for path in files if "__pycache__" not in path.parts}
    assert kinds == {".py", ".pyi", ".typed"}


def coin(gamma):
    return numpyro.sample("works", dist.Bernoulli(1 - gamma)) - 0.5


@pytest.mark.parametrize("method", ["exact", "betting", "cabs"])
def test_a_root_on_the_first_midpoint_is_covered(method):
    result = pb.robustness(pb.model_margin(coin, bounds=(-0.5, 0.5)), method=method)
    assert result.lower <= 0.5 <= result.upper
    assert (result.status, result.stopped) == ("crossed", "width")
    assert result.upper - result.lower <= 0.01


def test_a_run_that_is_stopped_later_has_a_bracket_inside_the_earlier_one():
    def bracket_after(calls):
        left = iter(range(calls + 1))  # declaring the margin takes one

        def simulate(rng, gamma, size):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return (rng.random(size) > gamma) - 0.63

        result = pb.robustness(pb.simulator_margin(simulate, bounds=(-1, 1)), width=1e-4)
        assert result.stopped == "interrupted"
        return result.lower.item(), result.upper.item()

    lower, upper = np.transpose([bracket_after(calls) for calls in 2 ** np.arange(3, 12)])
    assert (np.diff(lower) >= 0).all()
    assert (np.diff(upper) <= 0).all()
    assert lower[-1] <= 0.37 <= upper[-1] < lower[-1] + 0.02
