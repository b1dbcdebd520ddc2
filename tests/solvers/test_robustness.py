import itertools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.protocol import Sums
from probmech.solvers.betting import rounds
from probmech.solvers.betting.evidence import Bets, Ledger
from probmech.solvers.betting.tally import Tally
from probmech.solvers.robustness import check_options
from tests.solvers.fakes import Fake, bracket, covers, line
from tests.solvers.stress import jump

METHODS = ["exact", "betting", "cabs"]


def sampled_levels(margin):
    return [batch.level for batches, _ in margin.calls for batch in batches]


@pytest.mark.parametrize("method", ["betting", "cabs"])
def test_the_seed_decides_the_result(method):
    first, again, other = (
        pb.robustness(Fake(line(0.37)), method=method, seed=seed) for seed in (1, 1, 2**63 - 1)
    )
    xr.testing.assert_identical(first, again)
    assert first.draws != other.draws


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("mean", [line(0.37), line(2), lambda gamma: []])
def test_every_result_has_the_same_variables_and_survives_a_file(method, mean, tmp_path):
    result = pb.robustness(Fake(mean, small=True, notes=("A note.",)), method=method)
    assert list(result) == list(pb.ucb1(Fake(line(0.3)), max_draws=5))
    assert pb.record(result)["notes"] == ["A note."]
    pb.save(result, tmp_path / "result.nc")
    xr.testing.assert_equal(pb.load(tmp_path / "result.nc"), result)


def test_results_concatenate():
    runs = [pb.robustness(Fake(line(root))) for root in (0.2, 0.6)]
    assert xr.concat(runs, "run", join="outer").lower.shape == (2,)


def test_notes_added_during_the_solve_are_kept():
    notes = []
    margin = Fake(line(0.3), notes=notes, before=lambda: notes.append("Estimated."))
    assert pb.record(pb.robustness(margin))["notes"] == ["Estimated."]


@pytest.mark.parametrize("method", METHODS)
def test_no_constraints_hold(method):
    result = pb.robustness(Fake(lambda gamma: [], small=True), method=method)
    assert (result.status.item(), bracket(result), result.draws.item()) == ("holds", (1, 1), 0)


@pytest.mark.parametrize("method", METHODS)
def test_gamma_max_limits_both_the_search_and_the_claim(method):
    margin = Fake(line(0.6), small=True)
    result = pb.robustness(margin, method=method, gamma_max=0.3)
    assert (result.status.item(), bracket(result)) == ("holds", (0.3, 1))
    assert result.gamma.max() == 0.3
    assert covers(pb.robustness(margin, method=method, gamma_max=0.7), 0.6)


@pytest.mark.parametrize("method", ["betting", "cabs"])
class TestBounds:
    def test_a_nonnegative_bound_needs_no_draws(self, method):
        margin = Fake(lambda gamma: [0, 0], values=None, bounds=(0, [0, 1]))
        assert pb.robustness(margin, method=method).status.item() == "holds"
        assert not margin.calls

    def test_a_nonnegative_bound_cures_a_structural_zero(self, method):
        margin = Fake(lambda gamma: [0, 0.4 - gamma], values=None, bounds=([0, -1], 1))
        result = pb.robustness(margin, method=method)
        assert covers(result, 0.4)
        assert (result.stopped.item(), result.binding.item()) == ("width", "c1")

    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize("bounds", [(-1, 0), (-1, -0.1), (-0.5, -0.5)])
    def test_a_margin_that_is_never_positive(self, method, bounds):
        result = pb.robustness(Fake(lambda gamma: -0.5, None, bounds), method=method)
        assert (result.status.item(), bracket(result)) == ("fails_at_zero", (0, 0))

    @pytest.mark.parametrize("value", [3, np.nan])
    def test_draws_outside_them_are_caught(self, method, value):
        with pytest.raises(pb.ModelError, match=r"'c0' at gamma = 0 are NaN or outside \[-1, 1\]"):
            pb.robustness(Fake(lambda gamma: value, values=None), method=method)

    @pytest.mark.parametrize("bounds", [(1, -1), (-np.inf, 1), (np.nan, 1)])
    def test_bad_ones_are_refused(self, method, bounds):
        with pytest.raises(pb.ModelError, match="finite, and in the order"):
            pb.robustness(Fake(line(0.3), bounds=bounds), method=method)

    @pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
    def test_their_units_do_not_matter(self, method, scale):
        scaled = Fake(line(0.37, 0.5 * scale), values=(-scale, scale))
        expected = bracket(pb.robustness(Fake(line(0.37)), method=method))
        assert bracket(pb.robustness(scaled, method=method)) == pytest.approx(expected)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    root=st.floats(-0.2, 1.2),
    width=st.floats(1e-3, 1),
    gamma_max=st.floats(1e-6, 1),
    resolution=st.floats(0.01, 1),
    max_draws=st.integers(1, 10**7),
)
def test_any_options_give_a_valid_bracket_within_the_budget(root, **options):
    margin = Fake(line(root), values=None, blocks=(1, 16, 64))  # without noise it cannot miss
    result = pb.robustness(margin, **options)
    assert covers(result, np.clip(root, 0, 1))
    assert result.draws == result.batch_draws.sum() == result.margin_draws.sum()
    assert result.draws <= options["max_draws"]
    assert max(sampled_levels(margin)) <= options["gamma_max"]
    if result.stopped == "width":
        assert min(result.upper, options["gamma_max"]) - result.lower <= options["width"]


@pytest.mark.parametrize(("resolution", "level"), [(0.1, 0.3), (1 / 3, 2 / 3), (0.007, 0.21)])
def test_any_spacing_puts_its_multiples_on_the_grid(resolution, level):
    margin = Fake(lambda gamma: -0.5 if abs(gamma - level) < 1e-13 else 0.5)
    assert covers(pb.robustness(margin, resolution=resolution), level - 5e-14)


def test_contradictory_evidence_is_reported_as_a_conflict():
    # One round clears the whole cell up to 0.5 and finds a failure inside it.
    grid = np.array([0, 0.25, 0.5, 1])
    ledger = Ledger.open(grid, -np.ones(1), np.ones(1), 0.05)
    levels, sizes, ones = np.array([0, 0.25, 0.4, 0.5]), np.full(4, 100.0), np.ones(4)
    total = np.array([[100.0], [100], [-100], [100]])
    bets = Bets(levels, sizes, ones, 0.5 * (total > 0), np.zeros(4, int), 0.5 * (total[:, 0] < 0))
    sums = Sums(total, *[abs(total)] * 3)
    tally = Tally.open(np.ones(1), np.arange(1), grid).after(levels, sizes, ones, sums)
    outcome = rounds.conclude(rounds.Progress(ledger.after(bets, sums), tally), 0.01, "budget")
    assert (outcome.stopped, outcome.lower, outcome.upper) == ("conflict", 0.25, 0.4)


class TestSeveralMargins:
    @pytest.mark.parametrize("method", METHODS)
    def test_the_smallest_robustness_counts(self, method):
        parts = {"agent": ("0", "0"), "type": ("low", "high"), "deviation": ("high", "low")}
        incentives = Fake(line([0.8, 0.3]), small=True, parts=parts)
        result = pb.robustness(Fake(line(0.5), small=True), incentives, method=method)
        assert covers(result, 0.3)
        assert (result.binding.item(), result.binding_type.item()) == ("c1", "high")
        assert set(result.constraint.values) == {"c1", "c0 (margin 1)", "c0 (margin 2)"}

    def test_each_has_its_own_stream_and_all_runs_count(self):
        margin = Fake(line(0.3))
        result = pb.robustness([margin, margin], max_draws=10**5)
        assert (result.margin_mean[:, 0] != result.margin_mean[:, 1]).any()
        runs = sum(batch.size for batches, _ in margin.calls for batch in batches)
        assert result.draws == runs == 10**5

    def test_one_that_is_cleared_is_not_run_again(self):
        easy, hard = Fake(line(2)), Fake(line(0.3), blocks=(1, 16), gain=8)
        pb.robustness(easy, hard)
        assert len(easy.calls) < len(hard.calls) / 2
        assert hard.calls[-1][0][0].block == 16

    @pytest.mark.parametrize(
        ("exact", "noisy", "status", "widest"),
        [
            (0.3, 0.6, "crossed", 3e-9),
            (0.6, 0.3, "crossed", 0.01),
            (0.3, 0.3, "crossed", 0.01),
            (2, 0.3, "crossed", 0.01),
            (2, 2, "holds", 0),
            (0.3, -0.3, "fails_at_zero", 0),
        ],
    )
    def test_small_ones_are_enumerated_and_cap_the_sampling(self, exact, noisy, status, widest):
        sampled = Fake(line(noisy))
        result = pb.robustness(sampled, Fake(line(exact), small=True))
        assert covers(result, np.clip(min(exact, noisy), 0, 1))
        assert np.diff(bracket(result)) <= widest
        assert (result.status.item(), result.method.item()) == (status, "exact+betting")
        assert max(sampled_levels(sampled)) <= exact + 1e-9
        if status != "holds" and exact != noisy:
            assert result.binding.item() == f"c0 (margin {1 if noisy < exact else 2})"

    def test_nothing_is_sampled_once_an_exact_one_fails_at_zero(self):
        sampled = Fake(line(0.5))
        result = pb.robustness(sampled, Fake(line(-1), small=True))
        assert (result.status.item(), sampled.calls) == ("fails_at_zero", [])

    def test_a_tie_cannot_pass_the_exact_bracket(self):
        result = pb.robustness(Fake(lambda gamma: 0, values=None), Fake(line(0.3), small=True))
        assert (result.stopped.item(), result.lower.item()) == ("tied", 0)
        assert 0.3 - 3e-9 < result.lower_if_tied.item() <= 0.3


class TestEvidenceTable:
    def test_means_are_conditional_and_errors_have_the_right_size(self):
        roots = np.linspace(0.4, 1.2, 30)
        result = pb.robustness(Fake(line(roots), share=0.3))
        root = xr.DataArray(roots, {"constraint": [f"c{k}" for k in range(30)]})
        z = (result.margin_mean - 0.5 * (root - result.gamma)) / result.margin_error
        z = z.where(result.margin_draws > 300)
        assert abs(z.mean()) < 4 / np.sqrt(z.count())
        assert abs(z.std() - 1) < 4 / np.sqrt(2 * z.count()) + 0.04  # weights inflate it a little

    def test_errors_shrink_with_blocks(self):
        result = pb.robustness(Fake(line(0.37), blocks=(1, 16), gain=4), width=0.004)
        busiest = result.isel(constraint=0, gamma=result.margin_draws.values.argmax())
        assert (busiest.margin_error**2 * busiest.margin_draws).item() == pytest.approx(0.25, 0.1)

    def test_settled_constraints_are_dropped_and_keep_their_means(self):
        margin = Fake(lambda gamma: [0.9, 0.5 * (0.37 - gamma)], values=None)
        result = pb.robustness(margin)
        assert margin.calls[0][1].tolist() == [True, True]
        assert margin.calls[-1][1].tolist() == [False, True]
        settled = result.sel(constraint="c0")
        np.testing.assert_allclose(settled.margin_mean.dropna("gamma"), 0.9)
        assert ((settled.margin_draws == 0) == settled.margin_mean.isnull()).all()

    def test_it_stays_small_for_many_constraints(self):
        result = pb.robustness(Fake(line(np.append(np.linspace(1.5, 0.5, 2999), 0.3))), width=0.02)
        assert (result.constraint_count.item(), result.sizes["constraint"]) == (3000, 32)
        assert result.binding.item() == result.constraint[0].item() == "c2999"

    def test_the_failure_is_quoted_where_it_is_clear(self):
        result = pb.robustness(Fake(line(0.37)))
        level, mean, error = (result[f"binding_{x}"].item() for x in ("level", "mean", "error"))
        assert level >= result.upper
        assert mean < -4 * error
        assert abs(mean - 0.5 * (0.37 - level)) < 4 * error
        assert abs(result.binding_mean_at_zero - 0.185) < 4 * result.binding_error_at_zero


def interrupt_at(call):
    calls = itertools.count()

    def before(*arguments):
        if next(calls) == call:
            raise KeyboardInterrupt

    return before


class TestCtrlC:
    @pytest.mark.parametrize("method", METHODS)
    def test_the_bracket_so_far_is_returned(self, method):
        whole = Fake(line(0.37), small=True)
        pb.robustness(whole, method=method)
        widths = []
        for call in np.linspace(0, len(whole.calls) - 1, 8).astype(int):
            margin = Fake(line(0.37), small=True, before=interrupt_at(call))
            result = pb.robustness(margin, method=method)
            assert result.stopped.item() == "interrupted"
            assert covers(result, 0.37)
            widths.append(np.diff(bracket(result)).item())
        assert widths == sorted(widths, reverse=True)
        assert widths[0] == 1
        assert widths[-1] < 0.1

    @pytest.mark.parametrize("book", [Ledger, Tally])
    def test_a_round_is_never_half_recorded(self, book, monkeypatch):
        expected = pb.robustness(Fake(line(0.37), before=interrupt_at(25)))
        interrupt, after = interrupt_at(25), book.after
        monkeypatch.setattr(book, "after", lambda *given: (after(*given), interrupt())[0])
        xr.testing.assert_identical(pb.robustness(Fake(line(0.37))), expected)

    def test_late_in_a_long_run_little_is_lost(self):
        whole = Fake(line(0.37))
        pb.robustness(whole, width=0.0005, max_draws=10**11)
        margin = Fake(line(0.37), before=interrupt_at(len(whole.calls) - 3))
        assert np.diff(bracket(pb.robustness(margin, width=0.0005, max_draws=10**11))) < 0.01

    def test_an_unexamined_margin_is_not_vouched_for(self):
        result = pb.robustness(Fake(jump(0.1)), Fake(line(0.9), small=True, before=interrupt_at(9)))
        assert (result.stopped.item(), result.lower.item()) == ("interrupted", 0)

    @pytest.mark.parametrize("building", ["sampler", "expectation"])
    def test_while_a_margin_compiles(self, building, monkeypatch):
        monkeypatch.setattr(Fake, building, interrupt_at(0))
        result = pb.robustness(Fake(line(0.3), small=building == "expectation"))
        assert (result.stopped.item(), bracket(result)) == ("interrupted", (0, 1))


@pytest.mark.parametrize("method", METHODS)
def test_progress_is_shown_on_request_only(method, capsys):
    pb.robustness(Fake(line(0.37), small=True), method=method)
    assert capsys.readouterr() == ("", "")
    pb.robustness(Fake(line(0.37), small=True), method=method, progress=True)
    assert ("Enumerating" if method == "exact" else "draws") in capsys.readouterr().err


BAD_OPTIONS = {
    "delta": [0, 1, -0.1, np.nan, "0.05", None],
    "width": [0, 1e-12, 2, np.inf],
    "method": ["bisect", None],
    "gamma_max": [0, 1.5, True],
    "max_draws": [0, 1.5, np.inf],
    "resolution": [0, 32],
    "tie_draws": [0, -np.inf, np.nan],
    "blocks": [16, "no"],
    "seed": [-1, 0.5, None],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD_OPTIONS.items() for value in values]
)
def test_a_bad_option_is_named_before_any_draw(name, value):
    margin = Fake(line(0.3))
    for call in (lambda **given: pb.robustness(margin, **given), check_options):
        with pytest.raises(ValueError, match=f"{name} must be .* got {value!r}"):
            call(**{name: value})
    assert not margin.calls


def test_other_refusals():
    with pytest.raises(TypeError, match="Unknown option 'widht'"):
        check_options(widht=0.1)
    for margins in [(), ("margin",), (Fake(line(0.3)), 0.05)]:
        with pytest.raises(TypeError, match="Expected one or more margins"):
            pb.robustness(*margins)
    with pytest.raises(ValueError, match=r"resolution must be at least 0\.0001"):
        pb.robustness(Fake(line(0.3)), resolution=1e-6)
    with pytest.raises(ValueError, match="past the limit"):
        pb.robustness(Fake(line(np.ones(2000))), resolution=1e-4)
    with pytest.raises(ValueError, match="resolution has no meaning"):
        pb.robustness(Fake(line(0.3)), method="cabs", resolution=0.01)
