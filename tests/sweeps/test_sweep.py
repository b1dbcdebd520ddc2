import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.sweeps.grid import axes_of, points_of
from tests.report.results import LABELS, exact, said
from tests.solvers.fakes import Fake
from tests.sweeps.models import OUTPUT_AGREEMENT, ROUGH, covers, output_agreement, simulated


def with_root(name):
    return Fake(lambda gamma, **params: params[name] - gamma, small=True, params={name: 1.0})


def test_traced_parameters_give_the_closed_form_and_are_traced_once():
    traces = []
    margin = output_agreement(lambda: traces.append(1))
    pb.sweep(margin, {"prior": [0.4]})
    before = len(traces)
    result = pb.sweep(margin, {"prior": [0.1, *OUTPUT_AGREEMENT]})
    assert len(traces) == before
    assert result.lower.dims == ("prior",)
    np.testing.assert_allclose(result.lower, [0, *OUTPUT_AGREEMENT.values()], atol=1e-6)
    assert list(result.status.values) == ["fails_at_zero", "crossed", "crossed", "crossed"]


def test_each_margin_of_a_list_takes_the_names_that_are_its_own():
    result = pb.sweep([with_root("a"), with_root("b")], {"a": [0.2, 0.6], "b": [0.1, 0.4, 0.8]})
    np.testing.assert_allclose(result.upper, np.minimum(result.a, result.b), atol=1e-6)


def test_a_factory_gets_python_values_and_may_return_a_list():
    def build(rule, n):
        assert type(n) is int
        return [exact(n / 10), exact(len(rule) / 20)]

    result = pb.sweep(build, {"rule": pd.Series(LABELS), "n": np.array([1, 9])})
    assert list(result.rule.values) == LABELS
    np.testing.assert_allclose(result.upper, [[0.1, len(rule) / 20] for rule in LABELS], atol=1e-6)


def test_arrays_and_objects_get_labels_that_can_be_saved(tmp_path):
    grid = {"shares": np.array([[0.1, 0.2], [0.3, 0.4]]), "pick": [min, max], "by": {"a/b": 2}}
    result = pb.sweep(lambda shares, pick, by: exact(by * pick(shares)), grid)
    pb.save(result, tmp_path / "sweep.nc")
    loaded = pb.load(tmp_path / "sweep.nc")
    xr.testing.assert_identical(loaded, result)
    assert covers(loaded.sel(shares="[0.3, 0.4]", pick="max", by="a/b"), 0.8)


def test_an_array_can_be_a_traced_parameter():
    margin = pb.model_margin(
        lambda gamma, *, roots: roots - gamma, bounds=(-1, 1), params={"roots": [0.5, 0.5]}
    )
    result = pb.sweep(margin, {"roots": [[0.2, 0.7], [0.6, 0.4]]})
    np.testing.assert_allclose(result.upper, [0.2, 0.4], atol=1e-6)


def test_a_point_does_not_depend_on_the_rest_of_the_grid_and_can_be_rerun_alone():
    whole = pb.sweep(simulated, {"root": [0.2, 0.5, 0.7], "noise": [0.3, 1]}, seed=3, **ROUGH)
    part = pb.sweep(simulated, {"noise": [1.0], "root": np.array([0.7, 0.2])}, seed=3, **ROUGH)
    xr.testing.assert_equal(part.transpose(), whole.sel(root=[0.7, 0.2], noise=[1.0]))
    assert len(np.unique(whole.seed)) == 6

    point = whole.sel(root=0.5, noise=1)
    alone = pb.robustness(simulated(0.5, 1), seed=point.seed.item(), **ROUGH)
    assert (alone.lower, alone.upper, alone.draws) == (point.lower, point.upper, point.draws)
    assert f"seed {point.seed.item()}" in said(point)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(allow_nan=False) | st.text(), min_size=1, unique_by=lambda v: v))
def test_distinct_points_and_seeds_draw_from_distinct_streams(values):
    points = points_of(axes_of({"x": {f"{v!r}": v for v in values}, "y": [0, 1]}))
    assert len({point.seed(root) for point in points for root in (0, 1)}) == 4 * len(values)


def test_delta_is_for_each_point_or_shared_among_all(solves):
    grid = {"root": [0.2, 0.4, 0.6, 0.8]}
    each = pb.sweep(simulated, grid, delta=0.2, **ROUGH)
    together = pb.sweep(simulated, grid, delta=0.2, simultaneous=True, **ROUGH)
    assert [call["delta"] for call in solves] == [0.2] * 4 + [0.05] * 4
    assert "80% confidence. That is for each point, not for all together" in said(each)
    assert "95% confidence, and all do so together with 80%" in said(together)
    assert covers(together, grid["root"])


def test_a_note_says_if_it_is_true_of_some_points_only():
    def build(n):
        return Fake(lambda gamma: 0.5 - gamma, small=True, notes=("Always.", "Rarely.")[:n])

    notes = pb.record(pb.sweep(build, {"n": [1, 2]}))["notes"]
    assert notes == ["Always.", "At 1 of the 2 points solved: Rarely."]


def test_a_point_that_raises_is_recorded_and_the_rest_go_on():
    with pytest.warns(RuntimeWarning, match="1 of 3 points .* at n = 0: ZeroDivisionError"):
        result = pb.sweep(lambda n: exact(1 / n), {"n": [2, 0, 4]})
    np.testing.assert_allclose(result.lower, [0.5, np.nan, 0.25], atol=1e-6)
    assert list(result.status.values) == ["crossed", "error", "crossed"]
    assert "test_sweep.py, line" in result.error.sel(n=0).item()
    assert "n = 0: ZeroDivisionError" in said(result)
    assert "ZeroDivisionError" in said(result.sel(n=0))


def test_a_sweep_in_which_every_point_raises_still_reports():
    with pytest.warns(RuntimeWarning, match="2 of 2 points"):
        result = pb.sweep(lambda n: None, {"n": [1, 2]})
    assert "Expected one or more margins" in said(result)
    assert pb.plot(result).png(dpi=20)


def test_a_parameter_may_share_its_name_with_a_variable():
    with pytest.warns(RuntimeWarning):
        result = pb.sweep(
            lambda error, delta: exact(delta / error), {"error": [0, 2], "delta": [1]}
        )
    assert list(result.error.values) == [0, 2]
    assert "ZeroDivisionError" in result.error_.values[0, 0]
    assert "ZeroDivisionError" in said(result)
    assert "Every bracket is exact" in said(result)


@pytest.mark.parametrize(
    ("build", "grid", "options", "message"),
    [
        (with_root("a"), {"b": [1]}, {}, r"No margin has a parameter 'b'.*\['a'\]"),
        (simulated, {"rot": [1]}, {}, r"takes \['root', 'noise'\].*'rot'"),
        (simulated, {"noise": [1]}, {}, "missing .* 'root'"),
        (simulated, {}, {}, "grid must map names"),
        (simulated, {"root": 0.5}, {}, "must be a list"),
        (simulated, {"root": "ab"}, {}, "must be a list"),
        (simulated, {"root": []}, {}, "is empty"),
        (simulated, {"root": [1, 1.0]}, {}, "2 times"),
        (simulated, {"root": [lambda: 0, lambda: 1]}, {}, "name the values with a dict"),
        (lambda lower: None, {"lower": [1]}, {}, "cannot use that name"),
        (simulated, {"root": [1]}, {"delta": 1.5}, "delta must be"),
        (simulated, {"root": [0, 1]}, {"delta": 1.5, "simultaneous": True}, "delta must be"),
        (simulated, {"root": [1]}, {"method": "guess"}, "method must be"),
        (simulated, {"root": [1]}, {"wdth": 0.1}, "option 'wdth'.*width"),
        (simulated, {"root": [1]}, {"seed": -1}, "seed must be"),
        (simulated, {"root": [1]}, {"executor": 4}, "executor must be"),
        (simulated, {"root": [1]}, {"store": __file__}, "must name a folder"),
    ],
)
def test_mistakes_are_refused_before_any_point_runs(build, grid, options, message, solves):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.sweep(build, grid, **options)
    assert not solves


@pytest.mark.parametrize(
    "grid",
    [{"a": range(10**4), "b": range(10**4)}, {"a": range(10**12)}, {"a": itertools.count()}],
)
def test_a_huge_grid_is_refused_before_it_is_listed(grid):
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        pb.sweep(lambda a, b=0: 1 / 0, grid)


@pytest.mark.slow
def test_epsilon_is_swept_like_a_parameter():
    game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    margin = pb.incentive_margin(game, pb.agents.bad_mouther)
    result = pb.sweep(margin, {"epsilon": [0, 0.32], "prior": [0.5]})
    assert result.upper.values.ravel() == pytest.approx([1 - 1 / 1.36, 1 - 0.68 / 1.36], abs=1e-6)
