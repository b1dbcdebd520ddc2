import gc
import weakref

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
import xarray as xr
from nbclient import NotebookClient

import probmech as pb
from probmech.report.shared import style
from tests.report.results import LABELS, curve, drawn, exact, sample
from tests.solvers.fakes import Fake, line

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def brackets(**coords):
    shape = [len(values) for values in coords.values()]
    lower = xr.DataArray(np.linspace(0.1, 0.8, np.prod(shape)).reshape(shape), coords)
    return xr.Dataset({"lower": lower, "upper": lower + 0.1})


def labelled(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


def test_a_bracket_is_drawn_where_it_is_over_the_means_that_were_seen():
    result = pb.robustness(Fake(line(np.linspace(0.37, 0.9, 100))))
    figure = pb.plot(result)
    ax = figure.axes[0]
    (span,) = ax.patches
    assert span.get_x() == result.lower
    assert span.get_x() + span.get_width() == pytest.approx(result.upper.item())
    seen = result.margin_mean.sel(constraint=result.binding).dropna("gamma")
    (first,) = (
        line for line in ax.lines if line.get_label().endswith(f"fail: {result.binding.item()}")
    )
    np.testing.assert_array_equal(first.get_data(), [seen.gamma, seen])
    assert any("32 of 100 constraints" in text for text in drawn(figure))
    assert len(figure.axes[-1].get_legend().texts) < 10


def test_a_tie_is_drawn_with_its_slack():
    result = pb.robustness(Fake(lambda gamma: [0, 0.5 * (0.37 - gamma)]))
    assert any("if ties hold" in text and "slack" in text for text in drawn(pb.plot(result)))


def test_lines_run_along_the_sorted_numbers_with_the_bracket_as_band():
    result = brackets(rule=LABELS, prior=[0.5, 0.1, 0.3])
    (ax,) = pb.plot(result).axes
    first = result.isel(rule=0).sortby("prior")
    np.testing.assert_array_equal(labelled(ax, LABELS[0]).get_data(), [first.prior, first.lower])
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == {*first.lower.values, *first.upper.values}


def test_two_numeric_parameters_make_a_heat_map_the_right_way_round():
    result = brackets(n=[3, 2], prior=[0.1, 0.3, 0.5])
    ax = pb.plot(result).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("prior", "n")
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["2", "3"]
    np.testing.assert_array_equal(ax.collections[0].get_array(), result.lower.sortby("n"))
    ax = pb.plot(result, x="n", heatmap=False).axes[0]
    assert (ax.get_xlabel(), len(ax.lines)) == ("n", 3)


def test_a_large_map_flags_wide_and_missing_brackets():
    result = brackets(n=range(20), prior=np.linspace(0, 1, 30))
    texts = drawn(pb.plot(result.where(result.n > 0)))
    assert {"bracket wider than 0.05", "no result"} <= set(texts)


RESULTS = {
    "forest": lambda: brackets(rule=LABELS),
    "lines": lambda: brackets(rule=LABELS, prior=[0.1, 0.2]),
    "map": lambda: brackets(rule=LABELS, world=["p", "q"]),
    "compare": lambda: pb.compare({name: exact(k / 4) for k, name in enumerate(LABELS)}),
    "curve": curve,
    "sample": sample,
    "sample at one level": lambda: sample().isel(gamma=1),
    "own bars": lambda: xr.Dataset({"rate": ("rule", [1, 2, 3])}, {"rule": LABELS}),
    "own lines": lambda: xr.Dataset({"x": (("rule", "t"), np.ones((3, 5)))}, {"rule": LABELS}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_awkward_labels_survive_saving_printing_and_plotting(name, tmp_path):
    pb.save(RESULTS[name](), tmp_path / "result.nc")
    result = pb.load(tmp_path / "result.nc")
    figure = pb.plot(result)
    assert set(LABELS) <= set(drawn(figure))
    assert figure.axes[0].get_xlabel()
    assert LABELS[0] in pb.summary(result)


def test_further_dimensions_become_panels_up_to_a_limit():
    texts = drawn(pb.plot(brackets(rule=LABELS, n=[1, 2], prior=[0.1, 0.2])))
    assert {f"rule = {label}" for label in LABELS} <= set(texts)
    with pytest.raises(ValueError, match=r"30 panels.*\.sel"):
        pb.plot(brackets(a=range(30), b=range(30), c=range(30)))


def test_a_dozen_constraints_leave_a_short_legend_led_by_the_first_to_fail():
    result = curve([f"c{k}" for k in range(12)]).isel(constraint=slice(None, None, -1))
    names = [text.get_text() for text in pb.plot(result).axes[0].get_legend().texts]
    assert names == ["c0", "c1", "c2", "c3", "c4", "c5", "6 other constraints"]


def test_selections_and_concatenations_can_be_drawn():
    one = pb.robustness(exact([0.3, 0.6]))
    assert "c1" in drawn(pb.plot(one.sel(constraint="c1")))
    assert "c1" in drawn(pb.plot(one.isel(gamma=0)))
    assert "run" in drawn(pb.plot(xr.concat([one, one], "run")))
    assert "[0.100, 0.200]" in drawn(pb.plot(brackets(n=[1, 2]).isel(n=0)))
    assert "run = 1; _a/b" in drawn(pb.plot(xr.concat([curve(), curve()], "run")))


def test_a_plot_can_go_into_the_users_axes():
    figure, (left, right) = style.panels(1, 2)
    assert pb.plot(curve(), ax=right) is figure
    assert len(right.lines) > len(left.lines) == 0


def test_figures_leave_nothing_behind():
    before = plt.get_fignums(), dict(plt.rcParams)
    figure = weakref.ref(pb.plot(curve()))
    gc.collect()
    assert figure() is None
    assert (plt.get_fignums(), dict(plt.rcParams)) == before


def test_show_hands_the_figure_to_pyplot(monkeypatch):
    shown, figure = [], pb.plot(curve())
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf()))
    figure.show()
    plt.close(figure)
    assert shown == [figure]


@pytest.mark.slow
def test_a_notebook_shows_a_figure_once_with_or_without_pyplot():
    cells = [
        "import probmech as pb, xarray as xr\n"
        "result = xr.Dataset({'lower': ('n', [0.1, 0.2]), 'upper': ('n', [0.2, 0.3])})",
        "pb.plot(result)",
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.close(plt.figure())",
        "pb.plot(result)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook).execute()
    pictures = [sum("image/png" in o.get("data", {}) for o in c.outputs) for c in notebook.cells]
    assert pictures == [0, 1, 0, 1]


def test_a_users_title_replaces_ours_and_a_lone_curve_leaves_their_panel_free():
    margin = pb.simulator_margin(lambda rng, gamma, size: rng.random(size) - gamma, bounds=(-1, 1))
    ax = style.Figure().subplots()
    pb.plot(pb.margin_curve(margin, [0, 1], draws=100), ax=ax)
    ax.set_title("mine")
    assert [ax.get_title(place) for place in ("left", "center")] == ["", "mine"]
    assert ax.get_legend() is None


def test_hundreds_of_constraints_become_an_envelope_with_the_deepest_named():
    slopes, starts = np.linspace(0, 2, 300), np.linspace(0.05, 0.6, 300)
    starts[40] = 0.001
    margin = pb.model_margin(lambda gamma: starts - slopes * gamma, bounds=(-2, 1))
    levels = np.linspace(0, 1, 21)
    (ax,) = pb.plot(pb.margin_curve(margin, levels, method="exact")).axes
    drawn = {" ".join(line.get_label().split()): line for line in ax.lines[1:]}
    assert list(drawn) == [
        "lowest of 300 constraints",
        "first to fail: margin[40]",
        "deepest: margin[299]",
    ]
    least = (starts - np.outer(levels, slopes)).min(1)
    np.testing.assert_allclose(drawn["lowest of 300 constraints"].get_ydata(), least, atol=1e-12)


def test_a_sweep_of_one_number_shades_what_is_safe_undecided_and_unsafe():
    ends = {"lower": ("share", [0.4, 0.2]), "upper": ("share", [0.5, 0.3])}
    (ax,) = pb.plot(xr.Dataset(ends, {"share": [0.0, 1.0]})).axes
    regions = {c.get_label().split(":")[0]: c.get_paths()[0] for c in ax.collections[1:]}
    for level, name in [(0.25, "safe"), (0.35, "undecided"), (0.45, "unsafe")]:
        assert [own for own, path in regions.items() if path.contains_point((0.5, level))] == [name]


def test_a_heat_map_spaces_uneven_values_truly():
    cells = ("n", "fee"), np.full((4, 3), 0.5)
    result = xr.Dataset(
        {"lower": cells, "upper": cells}, {"n": [1, 2, 4, 10], "fee": [0.01, 0.1, 1]}
    )
    corners = pb.plot(result).axes[0].collections[0].get_coordinates()
    assert corners[0, :, 0].tolist() == [0.5, 1.5, 3, 7, 13]
    np.testing.assert_allclose(np.diff(corners[:, 0, 1]), 1)  # a decade each
