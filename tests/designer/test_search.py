"""Where means are not affine, a search comes near the optimum, and its bracket stays honest."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import probmech as pb
from probmech.designer.programs import linprog
from tests.designer import problems
from tests.designer.problems import margin_of, prize_and_budget


def simulated(mean, spread=0.3, **params):
    def simulate(rng, gamma, size, *, x):
        return mean(x) - gamma + rng.uniform(-spread, spread, size)

    return pb.simulator_margin(simulate, bounds=(-2, 2), params={"x": 0.0} | params)


@pytest.mark.slow
def test_the_reserve_is_near_the_best_and_nothing_compiles_twice():
    margin = problems.reserve_margin()
    pb.robustness(margin.with_params(reserve=0.1), width=0.1)
    events = []
    listener = lambda name, *_, **__: events.append(name)  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        result = pb.design(margin, {"reserve": (0, 1)}, delta=0.001)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    truth = problems.reserve_robustness(result.reserve.item())
    assert result.lower <= truth <= result.upper
    assert truth >= problems.BEST_RESERVE_ROBUSTNESS - 0.005
    assert result.start_lower <= 0.2 <= result.start_upper
    assert not [name for name in events if name.endswith("backend_compile_duration")]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "loss"), [("exact", 1e-5), ("betting", 0.01)])
def test_three_parameters_reach_an_optimum_on_a_budget(method, loss):
    result = pb.design(problems.projects_margin(), {"funding": (0, 1)}, method=method, delta=0.001)
    truth = problems.projects_robustness(result.funding.values)
    assert result.lower - 1e-9 <= truth <= result.upper + 1e-9
    assert truth >= problems.BEST_PROJECTS_ROBUSTNESS - loss


@pytest.mark.slow
@pytest.mark.parametrize(("method", "loss"), [("exact", 1e-5), ("betting", 0.04)])
def test_the_price_of_robustness_is_found_by_search(method, loss):
    def successes(gamma, *, funding):
        return problems.three_projects(gamma, funding=funding)[0]

    def savings(gamma, *, funding):
        return problems.three_projects(gamma, funding=funding)[1]

    margins = [margin_of(model, funding=np.full(3, 0.1)) for model in (successes, savings)]
    result = pb.design(
        margins[0], {"funding": (0, 1)}, maximize=margins[1], gamma=0.3, method=method, delta=0.001
    )
    saved = 0.6 - result.funding.sum().item()
    assert result.meets
    assert np.sqrt(problems.YIELDS * result.funding.values).sum() / 2 >= 0.3
    assert saved >= 0.6 - 0.6**2 / problems.YIELDS.sum() - loss
    assert result.objective_lower - 1e-12 <= saved <= result.objective_upper + 1e-12


@pytest.mark.slow
def test_a_small_island_is_found_where_r_is_otherwise_zero():
    def model(gamma, *, x):
        return (
            0.01 - jnp.sqrt(((x - jnp.array([0.3, 0.7, 0.2, 0.9])) ** 2).sum() + 1e-6) - gamma / 50
        )

    result = pb.design(margin_of(model, x=np.zeros(4)), {"x": (0, 1)})
    assert result.lower == pytest.approx(0.45, abs=1e-3)


@pytest.mark.slow
def test_the_higher_of_two_peaks_is_chosen_even_from_the_lower():
    def mean(x):
        return np.maximum(0.4 - 3 * (x - 0.15) ** 2, 0.46 - 8 * (x - 0.8) ** 2).clip(0)

    assert mean(pb.design(simulated(mean, x=0.15), {"x": (0, 1)}, width=0.02).x.item()) > 0.45


def test_a_narrow_dip_does_not_fool_an_exact_search():
    def model(gamma, *, x):
        return [jnp.expm1(x) - np.expm1(0.3) * (abs(gamma - 0.1234) < 0.001), 1 - x - gamma]

    result = pb.design(margin_of(model, x=0.9), {"x": (0, 1)})
    assert result.lower == pytest.approx(0.7, abs=1e-4)


def test_whole_numbers_stay_whole():
    def model(gamma, *, seats, x):
        return jnp.array([0.1, 0.2, 0.5, 0.3])[seats] - (x - 0.4) ** 2 - gamma

    result = pb.design(
        margin_of(model, seats=0, x=0.0), {"seats": (0, 3), "x": (0, 1)}, integers=["seats"]
    )
    assert result.seats.item() == 2
    assert result.lower == pytest.approx(0.5, abs=1e-5)


@pytest.mark.slow
def test_choosing_among_equal_designs_does_not_inflate_the_bracket():
    margin, runs = simulated(lambda x: 0.3, spread=1), 40
    results = [
        pb.design(margin, {"x": (0, 1)}, delta=0.2, width=0.1, seed=seed) for seed in range(runs)
    ]
    misses = sum(not result.lower <= 0.3 <= result.upper for result in results)
    assert stats.binomtest(misses, runs, 0.2, alternative="greater").pvalue > 0.01


def test_the_budgets_are_kept():
    margin = simulated(lambda x: 0.5 - (x - 0.6) ** 2)
    few = pb.design(margin, {"x": (0, 1)}, max_evaluations=12, width=0.05)
    assert (few.evaluations <= 12, few.design_stopped) == (True, "budget")
    assert pb.design(margin, {"x": (0, 1)}, max_draws=60_000).total_draws <= 60_000
    assert pb.design(margin, {"x": (0, 1)}, max_draws=100).x == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "pool",
    [
        lambda: ThreadPoolExecutor(2),
        pytest.param(
            lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["threads", "processes"],
)
def test_the_result_follows_the_seed_and_not_the_executor(pool):
    margin = simulated(lambda x: 0.5 - (x - 0.6) ** 2)
    alone = pb.design(margin, {"x": (0, 1)}, width=0.05, seed=3)
    with pool() as executor:
        xr.testing.assert_identical(
            alone, pb.design(margin, {"x": (0, 1)}, width=0.05, seed=3, executor=executor)
        )
    assert pb.design(margin, {"x": (0, 1)}, width=0.05, seed=4).x != alone.x


def test_ctrl_c_keeps_the_best_design_of_a_search():
    seen = set()

    def mean(x):
        is_new = float(x) not in seen
        seen.add(float(x))
        if is_new and len(seen) == 12:
            raise KeyboardInterrupt
        return 0.5 - (x - 0.6) ** 2

    result = pb.design(simulated(mean), {"x": (0, 1)}, width=0.05, delta=0.001)
    assert result.design_stopped == "interrupted"
    assert result.upper > 0.45
    assert result.lower <= mean(result.x.item()) <= result.upper
    assert "interrupted" in pb.summary(result)


@pytest.mark.parametrize("after", [0, 1, 2])
def test_ctrl_c_leaves_linear_programs_with_a_true_bound(after, monkeypatch):
    calls = iter(range(after))

    def interrupted(*args, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return linprog(*args, **options)

    monkeypatch.setattr("probmech.designer.programs.linprog", interrupted)
    result = pb.design(margin_of(prize_and_budget, prize=0.1), {"prize": (0, 1)})
    assert result.design_stopped == "interrupted"
    assert result.best_possible >= 0.3
    assert result.upper == pytest.approx(result.prize.item() / 2, abs=1e-6)


def test_a_mistake_that_shows_during_the_search_keeps_its_message():
    with pytest.raises(pb.ModelError, match="within bounds"):
        pb.design(simulated(lambda x: x), {"x": (0, 10)})
