import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from probmech.solvers.exact import exact_brackets
from tests.solvers.fakes import Fake, bracket, covers, line
from tests.solvers.stress import HIDDEN_DIP, jump, through


def solve(mean, *, batch=32, error=1e-15, **options):
    return pb.robustness(Fake(mean, small=True, batch=batch, error=error), **options)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 0.9999), st.floats(1e-3, 10), st.sampled_from([1, 2, 7, 32, 2000]))
def test_a_root_is_found_to_nine_digits(root, slope, batch):
    result = solve(line(root, slope), batch=batch)
    assert covers(result, root)
    assert np.diff(bracket(result)) < 3e-9
    assert (result.status.item(), result.method.item()) == ("crossed", "exact")
    assert result.draws.item() == result.delta.item() == 0


@pytest.mark.parametrize("root", [0, 0.4, 0.5, 0.5 - 1e-9])
@pytest.mark.parametrize(("power", "widest"), [(2, 3e-6), (3, 3e-4)])
def test_rounding_does_not_push_the_bracket_past_a_flat_root(root, power, widest):
    result = solve(lambda gamma: np.sign(root - gamma) * abs(root - gamma) ** power)
    assert covers(result, root)
    assert np.diff(bracket(result)) < widest


@pytest.mark.parametrize("root", [0, 0.123, 0.37, 0.5, 0.77])
def test_float32_rounding_blurs_a_line_little_and_a_parabola_enough(root):
    straight = solve(line(root, 1), error=1.5e-7)
    assert covers(straight, root)
    assert np.diff(bracket(straight)) < 1e-6
    assert covers(solve(lambda gamma: -(max(gamma - root, 0) ** 2), error=1.5e-7), root)


def test_a_shallow_root_just_below_a_grid_level_stays_narrow():
    result = solve(line(0.5 - 2e-9, 1e-4), batch=1024, error=1e-14)
    assert covers(result, 0.5 - 2e-9)
    assert np.diff(bracket(result)) < 1e-7


@pytest.mark.parametrize(
    ("mean", "status", "truth"),
    [
        (line(-0.1), "fails_at_zero", 0),
        (line(0.1, -1), "fails_at_zero", 0),
        (line(0), "crossed", 0),
        (line(1), "holds", 1),
        (lambda gamma: 0, "holds", 1),
        (lambda gamma: 5e-16 * np.sin(1000 * gamma), "holds", 1),
        (lambda gamma: (gamma - 0.5) ** 2, "holds", 1),
        (lambda gamma: [np.inf, 0.3 - gamma], "crossed", 0.3),
        (lambda gamma: gamma * (0.6 - gamma), "crossed", 0.6),
        (jump(0.5), "crossed", 0.5),
        (jump(0.5, closed=False), "crossed", 0.5),
        (jump(1.0), "crossed", 1),
        (HIDDEN_DIP.mean, "crossed", 0.195),
    ],
)
def test_zeros_jumps_and_dips(mean, status, truth):
    result = solve(mean)
    assert result.status.item() == status
    assert covers(result, truth)
    assert np.diff(bracket(result)) <= (3e-9 if status == "crossed" else 0)


def test_a_plateau_at_zero_holds_only_as_far_as_its_sign_can_be_told():
    plateau = through((0, 0.2), (0.4, 0), (0.6, 0), (1, -0.2))
    assert bracket(solve(plateau, error=0)) == pytest.approx((0.6, 0.6), abs=3e-9)
    assert bracket(solve(plateau)) == pytest.approx((0.4, 0.6), abs=3e-9)


def test_a_hidden_failure_counts_although_another_shows_first():
    assert covers(solve(lambda gamma: [0.2 - gamma, -(gamma**30)]), 0)
    assert bracket(solve(lambda gamma: [0.2 - gamma, gamma**30])) == pytest.approx((0.2, 0.2))


def test_resolution_sets_the_narrowest_dip_that_is_seen():
    def mean(gamma):
        return -1 if 0.1001 < gamma < 0.1003 else 1

    assert solve(mean).status.item() == "holds"
    result = solve(mean, resolution=1e-4)
    assert covers(result, 0.1001)
    assert result.binding_mean.item() == -1


def test_it_names_the_first_failure_and_its_size():
    result = solve(lambda gamma: [0.3001 - gamma, 0.001 * (0.3 - gamma), 1])
    assert result.binding.item() == "c1"
    assert result.binding_level.item() > 0.3
    assert result.binding_mean.item() == pytest.approx(0.001 * (0.3 - result.binding_level.item()))
    assert result.binding_mean_at_zero.item() == pytest.approx(0.0003)
    np.testing.assert_allclose(result.margin_mean.sel(constraint="c0"), 0.3001 - result.gamma)
    assert result.gamma[-1] == 1


def test_many_settings_are_solved_together_and_dropped_as_they_finish():
    roots = np.array([-0.5, 0.01, 0.3, 0.7, 2])
    margin = Fake(lambda gamma, root=0: [1, root - gamma], small=True, batch=64)
    cap = Fake(lambda gamma: 0.6 - gamma, small=True, batch=128)
    each = [{"root": root} for root in roots]
    shares = []
    found = exact_brackets([margin.expectation(each)], 5, advance=shares.append)
    np.testing.assert_allclose(found.lower, roots.clip(0, 1), atol=3e-9)
    np.testing.assert_allclose(found.upper, roots.clip(0, 1), atol=3e-9)
    assert found.binding.tolist() == [1, 1, 1, 1, -1]
    assert sum(shares) == pytest.approx(1)
    assert len(margin.calls) <= 17 + 5
    assert max(levels.shape[1] for _, levels in margin.calls) == 64
    assert sum(0 in asked for asked, _ in margin.calls) == 1

    both = exact_brackets([margin.expectation(each), cap.expectation([{}] * 5)], 5)
    np.testing.assert_allclose(both.upper, roots.clip(0, 0.6), atol=3e-9)
    assert both.binding.tolist() == [1, 1, 1, 2, 2]


def test_nan_is_not_taken_for_holding():
    with pytest.raises(pb.ModelError, match=r"NaN at gamma = 0\.5"):
        solve(lambda gamma: np.nan if gamma >= 0.5 else 1)


def test_a_model_that_cannot_be_enumerated_is_refused():
    with pytest.raises(pb.ModelError, match="continuous"):
        pb.robustness(Fake(line(0.3)), method="exact")
