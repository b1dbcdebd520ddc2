import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import probmech as pb
from probmech.core import provenance
from tests.margins.games import agreement
from tests.report.results import said
from tests.sweeps.models import ROUGH, covers, noisy_line, simulated

GRID = {"root": [0.2, 0.4, 0.6]}


def test_a_rerun_solves_only_new_points_and_gives_the_same_result(tmp_path, solves):
    pb.sweep(simulated, GRID, store=tmp_path, **ROUGH)
    larger = {"root": [0.8, *GRID["root"]]}
    resumed = pb.sweep(simulated, larger, store=tmp_path, delta=0.05, **ROUGH)
    assert len(solves) == 4
    xr.testing.assert_identical(resumed, pb.sweep(simulated, larger, **ROUGH))


@pytest.mark.parametrize("change", [{"seed": 1}, {"delta": 0.1}, {"simultaneous": True}])
def test_other_options_or_seeds_are_solved_afresh(change, tmp_path, solves):
    pb.sweep(simulated, GRID, store=tmp_path, **ROUGH)
    pb.sweep(simulated, GRID, store=tmp_path, **ROUGH, **change)
    assert len(solves) == 6


def test_another_version_is_solved_afresh(tmp_path, solves, monkeypatch):
    pb.sweep(simulated, GRID, store=tmp_path, **ROUGH)
    monkeypatch.setattr(provenance, "_versions", lambda: {"probmech": "99"})
    pb.sweep(simulated, GRID, store=tmp_path, **ROUGH)
    assert len(solves) == 6


def test_another_model_is_solved_afresh_and_both_are_kept(tmp_path, solves):
    for shift in (0, 0.3, 0):
        result = pb.sweep(
            lambda root, shift=shift: simulated(root + shift), GRID, store=tmp_path, **ROUGH
        )
        assert covers(result, result.root.values + shift)
    assert len(solves) == 6


def test_a_parameter_outside_the_grid_is_part_of_the_model(tmp_path, solves):
    margin = noisy_line()
    for root in (0.3, 0.7, 0.3):
        result = pb.sweep(margin.with_params(root=root), {"noise": [0.2]}, store=tmp_path, **ROUGH)
        assert covers(result, root)
    assert len(solves) == 2


def test_errors_are_not_stored(tmp_path):
    with pytest.warns(RuntimeWarning, match="raised an error"):
        pb.sweep(simulated, {"root": [0.5], "noise": [9]}, store=tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("damage", [lambda s: s[:50], lambda s: s.replace("0.", "0.9"), str.upper])
def test_a_damaged_point_is_reported_and_solved_again(damage, tmp_path, solves):
    first = pb.sweep(simulated, GRID, store=tmp_path, **ROUGH)
    victim = next(tmp_path.iterdir())
    victim.write_text(damage(victim.read_text()))
    with pytest.warns(UserWarning, match="is damaged"):
        xr.testing.assert_identical(pb.sweep(simulated, GRID, store=tmp_path, **ROUGH), first)
    assert len(solves) == 4


def test_a_full_disk_does_not_cost_the_sweep(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert covers(pb.sweep(simulated, GRID, store=tmp_path, **ROUGH), GRID["root"])


@pytest.mark.parametrize("inside_solver", [True, False])
def test_ctrl_c_keeps_the_finished_points_and_stores_no_other(inside_solver, tmp_path, monkeypatch):
    def press(where, root):
        if root == 0.4 and where == os.environ.get("PRESS"):
            signal.raise_signal(signal.SIGINT)

    def build(root):
        def simulate(rng, gamma, size):
            if gamma % 0.25:
                press("solver", root)
            return root - gamma + rng.uniform(-0.3, 0.3, size)

        press("factory", root)
        return pb.simulator_margin(simulate, bounds=(-2, 2))

    monkeypatch.setenv("PRESS", "solver" if inside_solver else "factory")
    with pytest.warns(RuntimeWarning, match="Interrupted with 2 of 3 points unfinished"):
        partial = pb.sweep(build, GRID, store=tmp_path, **ROUGH)
    assert list(partial.stopped.values) == ["width", "interrupted", "interrupted"]
    assert partial.lower.notnull().values.tolist() == [True, inside_solver, False]
    assert "store=" in said(partial)
    assert len(os.listdir(tmp_path)) == 1

    monkeypatch.delenv("PRESS")
    resumed = pb.sweep(build, GRID, store=tmp_path, **ROUGH)
    xr.testing.assert_identical(resumed, pb.sweep(build, GRID, **ROUGH))


KILLED = """
import os, signal, sys
import probmech as pb
from probmech.sweeps import runner
from tests.sweeps.models import ROUGH, noisy_line

def dying(*margins, solver=runner.robustness, **options):
    if margins[0].params["root"] == 0.5:
        os.kill(os.getpid(), signal.SIGKILL)
    return solver(*margins, **options)

runner.robustness = dying
pb.sweep(noisy_line(), {"root": [k / 10 for k in range(1, 9)]}, store=sys.argv[1], **ROUGH)
"""


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_same_result_and_repeats_no_finished_point(tmp_path, solves):
    root = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=root, timeout=300)
    assert killed.returncode == -signal.SIGKILL

    margin, grid = noisy_line(), {"root": [k / 10 for k in range(1, 9)]}
    resumed = pb.sweep(margin, grid, store=tmp_path, **ROUGH)
    assert [call["seed"] for call in solves] == list(resumed.seed.values[4:])
    xr.testing.assert_identical(resumed, pb.sweep(margin, grid, **ROUGH))


@pytest.mark.slow
def test_a_new_utility_that_only_a_policy_reads_is_solved_afresh():
    def margin(stake):
        game = agreement(utility=lambda types, pay: stake * pay)
        return pb.performance_margin(
            game, pb.agents.logit_response(), lambda _, pay: pay[0], threshold=0.5, bounds=(0, 1)
        )

    solved = margin(0.5)
    pb.robustness(solved)
    assert solved.fingerprint() == margin(0.5).fingerprint() != margin(0.25).fingerprint()
