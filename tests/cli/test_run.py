import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import LocalCluster

import probmech as pb
from probmech.cli.main import main

MARGIN = """
import probmech as pb

def model(gamma, *, root):
    return root - gamma

margin = pb.model_margin(model, bounds=(-1, 1), params={"root": 0.5})
"""
SIMULATED = """
import probmech as pb

def build(root):
    simulate = lambda rng, gamma, size: root - gamma + rng.uniform(-0.3, 0.3, size)
    return pb.simulator_margin(simulate, bounds=(-2, 2))
"""
SWEEP = """
import os
from beside import build
import probmech as pb

def logged(root):
    with open(os.path.join(os.path.dirname(__file__), "pids"), "a") as file:
        print(os.getpid(), file=file)
    return build(root)

def study(roots=(0.2, 0.4, 0.6), seed=0, executor=None):
    return pb.sweep(logged, {"root": roots}, width=0.1, seed=seed, executor=executor)
"""
OWN = """
import xarray as xr

def study():
    return xr.Dataset({"answer": 42})
"""

pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Write study.py in a fresh working folder, and run it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("beside.py").write_text(SIMULATED)

    def invoke(source, *arguments):
        Path("study.py").write_text(textwrap.dedent(source))
        return CliRunner().invoke(main, ["run", "study.py", *arguments], catch_exceptions=False)

    yield invoke
    sys.modules.pop("beside", None)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "probmech", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--set NAME=VALUE" in done.stdout
    assert "click" in imported
    assert not imported & {"jax", "numpy", "xarray", "matplotlib"}


def test_a_margin_is_solved_printed_saved_drawn_and_shown_again(run):
    done = run(MARGIN, "--out", "a/b", "--seed", "5", "--set", "root=0.3", "--set", "delta=0.1")
    result = pb.load("a/b/study.nc")
    assert done.exit_code == 0
    assert done.stdout == pb.summary(result) + "\n"
    assert result.upper == pytest.approx(0.3, abs=1e-6)
    assert (pb.record(result)["seed"], pb.record(result)["options"]["delta"]) == (5, 0.1)
    assert json.loads(result.attrs["study"])["set"]["root"] == "0.3"
    assert Path("a/b/study.png").read_bytes().startswith(b"\x89PNG")

    shown = CliRunner().invoke(main, ["show", "a/b/study.nc", "--plot", "figure.pdf"])
    assert shown.stdout == done.stdout
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_study_may_return_margins_and_leave_settings_to_them(run):
    source = MARGIN + "def study(cap=0.9): return [margin, margin.with_params(root=cap)]"
    assert run(source, "--set", "cap=0.2", "--set", "gamma_max=0.8").exit_code == 0
    result = pb.load("study.nc")
    assert (result.upper, result.gamma_max) == (pytest.approx(0.2, abs=1e-6), 0.8)


@pytest.mark.parametrize(
    ("argument", "text", "value"),
    [
        ("x=None", "1e-3", "0.001"),
        ("x=10", "1e6", "1000000"),
        ("x=True", "false", "False"),
        ("x=None", "data/a=b.json", "'data/a=b.json'"),
        ("x='a'", "007.5", "'007.5'"),
        ("x: Path", "12", repr(Path("12"))),
        ("x=(1, 2)", "3", "[3]"),
        ("x=(1, 2)", "[3, 4]", "[3, 4]"),
        ("x=True", "no", "False"),
        ("x=False", "ON", "True"),
        ("x=True", "0", "False"),
        ("x: bool | None = None", "off", "False"),
        ("x: 'int | None' = None", "1e3", "1000"),
        ("x: str | None = None", "007", "'007'"),
        ("x: float | list[float] = 1.0", "[1, 2]", "[1, 2]"),
        ("x=0.5", "2", "2.0"),
        ("x=0", "0.5", "0.5"),
        ("x=5", "none", "None"),
        ("x=None", "4,2,1", "(4, 2, 1)"),
        ("x=(1, 2)", "100,200", "[100, 200]"),
        ("x=(1, 2)", "1e3,1e4", "[1000, 10000]"),
        ("x=(True,)", "yes,no", "[True, False]"),
        ("x=('a', 'b')", "007,1e3", "['007', '1e3']"),
        ("x=((1, 2),)", "[[3, 4]]", "[[3, 4]]"),
        ("x=('OA',)", "MRZ-log,JF09", "['MRZ-log', 'JF09']"),
    ],
)
def test_settings_take_the_type_that_the_study_expects(argument, text, value):
    from probmech.cli import study

    namespace = {"xr": xr, "Path": Path}
    exec(f"def study({argument}): return xr.Dataset(attrs=dict(x=repr(x)))", namespace)
    assert study.run(namespace, {"x": text}, None, None).attrs["x"] == value


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (MARGIN, ["--set", "rot=1"], "Did you mean root? Known names: root, delta, width"),
        (MARGIN, ["--set", "delta=2"], "delta must be a number in (0, 1), got 2"),
        (MARGIN, ["--set", "root"], "write NAME=VALUE"),
        (MARGIN, ["--workers", "2", "--scheduler", "ADDRESS"], "not both"),
        ("def study(n=1, seed=0): 1 / 0", ["--set", "m=1"], "Known names: n, seed."),
        (OWN, ["--set", "m=1"], "no such setting"),
        ("def study(n=10): pass", ["--set", "n=1,000"], "without commas"),
        ("def study(n=None): pass", ["--set", "n=1,000"], "without commas"),
        ("def study(n=(1, 2)): pass", ["--set", "n=1,000,2,000"], "not 1,000"),
        ("def study(cost=0.1): pass", ["--set", "cost=0,5"], "write one number"),
        ("def study(cost=0.1): pass", ["--set", "cost=5%"], "write one number"),
        ("def study(audit=True): pass", ["--set", "audit=maybe"], "write yes or no"),
        (MARGIN, ["--set", "root=0,5"], "write one number"),
        (MARGIN, ["--set", "max_draws=1,000,000"], "without commas"),
        ("def study(path): pass", [], "add --set path=VALUE"),
        ("def study(): pass", [], "`study` gave NoneType"),
        ("x = 1", [], "defines none of"),
        ("x = (", [], 'study.py", line 1'),
    ],
)
def test_mistakes_get_a_short_message_and_write_nothing(run, source, arguments, message):
    done = run(source, *arguments)
    assert done.exit_code in (1, 2)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) < 8
    assert not os.path.exists("study.nc")


@pytest.mark.parametrize("mistake", ["root if gamma > 0 else 0", "rot - gamma", "gamma @ gamma"])
def test_a_mistake_in_a_model_shows_the_users_line_and_no_library(run, mistake):
    source = MARGIN.replace("root - gamma", mistake)
    done = run(source)
    assert done.exit_code == 1
    assert done.stderr.count(f"return {mistake}") == 1
    assert 'study.py", line 5' in done.stderr
    assert done.stderr.count('File "') == done.stderr.count('study.py"')
    assert "Traceback (most recent call last)" in run(source, "--traceback").stderr


def test_options_that_do_nothing_say_so(run):
    done = run(OWN, "--seed", "1")
    assert done.exit_code == 0
    assert "Warning: --seed had no effect" in done.stderr


def test_a_study_can_bring_its_own_summary_and_plot(run):
    done = run(
        OWN + "from matplotlib.figure import Figure\n"
        "def summary(result): return f'It is {result.answer.item()}'\n"
        "def plot(result): return Figure(figsize=(2, 1))"
    )
    assert (done.exit_code, done.stdout) == (0, "It is 42\n")
    assert Path("study.png").read_bytes()[16:24] == (300).to_bytes(4) + (150).to_bytes(4)


def test_a_failing_summary_or_plot_falls_back_and_keeps_the_result(run):
    done = run(OWN + "def summary(result): return 1 / 0\ndef plot(result): pass")
    assert done.exit_code == 1
    assert "ZeroDivisionError" in done.stderr
    assert "must return a Matplotlib Figure" in done.stderr
    assert "42" in done.stdout
    assert pb.load("study.nc").answer == 42
    assert os.path.exists("study.png")


def test_a_result_with_nothing_to_draw_leaves_no_stale_figure(run):
    Path("study.png").write_text("old")
    assert run(OWN.replace("42", "'text'")).exit_code == 0
    assert not os.path.exists("study.png")
    assert Path("study.1.png").read_text() == "old"


def test_options_and_parameters_of_margins_follow_their_types(run):
    source = MARGIN.replace("*, root", "*, root, audit").replace("root - ", "root * (1 + audit) - ")
    source = source.replace("0.5}", "0.25, 'audit': True}")
    assert run(source, "--set", "audit=no", "--set", "blocks=no").exit_code == 0
    result = pb.load("study.nc")
    assert result.upper == pytest.approx(0.25, abs=1e-6)
    assert pb.record(result)["options"]["blocks"] is False


def test_earlier_results_that_differ_are_kept_with_their_figures(run):
    run(OWN)
    figure = Path("study.png").read_bytes()
    run(OWN)
    assert not list(Path().glob("study.1.*"))
    assert "study.1.nc" in run(OWN.replace("42", "43")).stderr
    run(OWN.replace("42", "44"))
    answers = [pb.load(f"study{number}.nc").answer for number in (".1", ".2", "")]
    assert answers == [42, 43, 44]
    assert Path("study.1.png").read_bytes() == figure


def test_a_run_in_which_every_point_fails_loses_nothing(run):
    run(SWEEP, "--set", "roots=0.5")
    assert run(SWEEP, "--set", "roots=7,8").exit_code == 1
    assert pb.load("study.1.nc").status.values.tolist() == ["crossed"]


def test_a_file_that_is_no_result_is_kept_too(run):
    Path("study.nc").write_text("my own data")
    assert run(OWN).exit_code == 0
    assert Path("study.1.nc").read_text() == "my own data"


@pytest.mark.parametrize("own", ["", "def plot(result): return pb.plot(result)"])
def test_a_figure_that_cannot_be_written_fails_and_leaves_the_old_one(run, monkeypatch, own):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    Path("study.png").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full_disk)
    done = run(f"import probmech as pb\n{OWN}{own}")
    assert done.exit_code == 1
    assert "still that of an earlier run" in done.stderr
    assert Path("study.png").read_text() == "old"
    assert pb.load("study.nc").answer == 42


@pytest.mark.parametrize("answer", ["42", "('n', [{}, 1])"])
def test_a_result_that_cannot_be_saved_is_printed_and_kept_elsewhere(run, answer):
    Path("study.nc").mkdir()
    done = run(OWN.replace("42", answer))
    assert done.exit_code == 1
    assert "answer" in done.stdout
    assert Path(done.stderr.split("The result is in ")[1].split(" instead")[0]).stat().st_size


def test_a_point_that_raises_shows_and_fails_the_command(run):
    done = run(SWEEP, "--set", "roots=0.5,7")
    assert done.exit_code == 1
    assert "Warning: 1 of 2 points raised" in done.stderr
    assert pb.load("study.nc").status.values.tolist() == ["crossed", "error"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Port 8787")
def test_workers_and_a_scheduler_give_the_same_result(run):
    def outcome(*arguments):
        Path("pids").write_text("")
        assert run(SWEEP, "--seed", "2", *arguments).exit_code == 0
        return pb.load("study.nc"), set(Path("pids").read_text().split())

    # The cluster starts first, so that its worker cannot import the module beside the study.
    os.chdir("..")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        os.chdir(tempfile.gettempdir())
        alone, here = outcome()
        for arguments in (["--workers", "2"], ["--scheduler", cluster.scheduler_address]):
            result, workers = outcome(*arguments)
            xr.testing.assert_identical(result, alone)
            assert workers
            assert not workers & here


@pytest.mark.slow
def test_ctrl_c_saves_the_bracket_reached_so_far(tmp_path):
    (tmp_path / "slow.py").write_text(
        textwrap.dedent("""
            import signal, time
            import probmech as pb

            # A test runner in the background hands down an ignored SIGINT.
            signal.signal(signal.SIGINT, signal.default_int_handler)

            def simulate(rng, gamma, size):
                if size > 5000:
                    print("deep", flush=True)
                    time.sleep(60)
                return 0.37 - gamma + rng.uniform(-0.3, 0.3, size)

            margin = pb.simulator_margin(simulate, bounds=(-1, 1))
        """)
    )
    command = [sys.executable, "-m", "probmech", "run", "slow.py", "--set", "width=1e-5"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "latin-1"},
    ) as process:
        assert process.stdout.readline() == b"deep\n"
        process.send_signal(signal.SIGINT)
        printed = process.communicate(timeout=120)[0]
    result = pb.load(tmp_path / "slow.nc")
    assert process.returncode == 130
    assert b"interrupted" in printed
    assert 0.2 < result.lower <= 0.37 <= result.upper < 0.5


def design(source, *arguments):
    Path("study.py").write_text(source)
    return CliRunner().invoke(main, ["design", "study.py", *arguments], catch_exceptions=False)


def test_a_design_is_printed_saved_and_drawn(run):
    done = design(MARGIN, "--range", "root=0,0.75", "--set", "max_evaluations=1e3")
    result = pb.load("study-design.nc")
    assert (done.exit_code, done.stdout) == (0, pb.summary(result) + "\n")
    assert result.root == 0.75
    assert Path("study-design.png").exists()


def test_a_file_may_give_the_ranges_and_an_objective(run):
    source = MARGIN + "ranges = {'root': (0, 1)}\n"
    assert "`maximize`" in design(source, "--set", "gamma=0.2").stderr
    source += (
        "maximize = pb.model_margin(lambda g, *, root: -root, bounds=(-1, 1), params=margin.params)"
    )
    assert design(source, "--set", "gamma=0.2,0.4").exit_code == 0
    assert pb.load("study-design.nc").root.values == pytest.approx([0.2, 0.4], abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "parameters are: root"),
        (["--range", "root=0,1,000"], "LOW,HIGH"),
        (["--range", "root=1,0"], "reversed"),
    ],
)
def test_a_design_needs_proper_ranges(run, arguments, message):
    done = design(MARGIN, *arguments)
    assert done.exit_code == 1
    assert message in done.stderr
