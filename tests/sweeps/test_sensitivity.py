import numpy as np
import pytest
import xarray as xr

import probmech as pb
from tests.report.results import drawn, exact, said
from tests.solvers.fakes import Fake
from tests.sweeps.models import OUTPUT_AGREEMENT, covers, output_agreement


def linear(**style):
    """R = prize - 2 fee."""

    def mean(gamma, prize, fee, idle, n):
        return 0.4 * (prize - 2 * fee - gamma)

    return Fake(mean, params={"idle": 0.5, "fee": 0.2, "prize": 0.8, "n": 3}, **style)


def within(result, name, truth):
    return covers(xr.Dataset({end: result[f"{name}_{end}"] for end in ("lower", "upper")}), truth)


def test_by_default_every_float_moves_a_tenth_and_the_largest_swing_comes_first(solves):
    result = pb.sensitivity(linear(), delta=0.07)
    assert list(result.parameter.values) == ["prize", "fee", "idle"]
    assert within(result, "baseline", 0.4)
    assert within(result, "swing", [0.16, 0.08, 0])
    assert within(result, "change", [[-0.08, 0, 0.08], [0.04, 0, -0.04], [0, 0, 0]])
    assert [call["delta"] for call in solves] == pytest.approx([0.01] * 7)
    words = said(result)
    assert words.startswith("R is most sensitive to prize.")
    assert "together with 93% confidence" in words


def test_swings_that_overlap_are_not_ranked():
    ranges = {"prize": (0.7, 0.9), "fee": (0.15, 0.25), "idle": (0, 1)}
    verdict = said(pb.sensitivity(linear(), ranges, steps=2)).split(";")[0]
    assert verdict in [f"R is most sensitive to one of {x}" for x in ("prize, fee", "fee, prize")]
    assert "No parameter was shown" in said(pb.sensitivity(linear(small=True), {"idle": (0, 1)}))


def test_a_real_game_gives_the_closed_form():
    result = pb.sensitivity(output_agreement(), {"prior": (0.3, 0.7)}, at={"prior": 0.5})
    np.testing.assert_allclose(result.upper[0], list(OUTPUT_AGREEMENT.values()), atol=1e-6)
    assert result.swing_lower.item() == pytest.approx(15 / 46 - 3 / 22, abs=1e-6)


def test_a_peak_at_the_baseline_counts_towards_the_swing():
    result = pb.sensitivity(lambda x=0.5: exact(x * (1 - x)), {"x": (0.1, 0.9)}, steps=2)
    assert within(result, "swing", 0.25 - 0.09)


def test_factories_keep_whole_numbers_and_arrays_move_together(tmp_path):
    def build(scale, n=4, shares=(0.1, 0.2), name="unused"):
        return exact(scale * len(range(n)) * sum(shares))

    ranges = {"n": (2, 7), "shares": ([0, 0.1], [0.2, 0.3])}
    pb.save(pb.sensitivity(build, ranges, at={"scale": 0.4}), tmp_path / "result.nc")
    result = pb.load(tmp_path / "result.nc")
    assert within(result, "swing", [0.64, 0.6])
    assert {"shares", "[0.2, 0.3]", "7"} <= set(drawn(pb.plot(result)))
    assert "n 2 to 7" in said(result)
    assert "Robustness at 3 points" in said(result.sel(parameter="n"))


def test_a_value_that_raises_leaves_the_swing_open():
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        result = pb.sensitivity(lambda a=4, b=0.1: exact(1 / a + b), {"a": (0, 8), "b": (0, 0.3)})
    assert result.swing_upper.sel(parameter="a") == 1
    assert "one of b, a" in said(result)
    assert "0: no result" in drawn(pb.plot(result))


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (linear(), {"ranges": {"fees": (0, 1)}}, "No margin has a parameter 'fees'"),
        (linear(), {"ranges": {"fee": 0.1}}, r"must be \(low, high\)"),
        (linear(), {"ranges": ["fee"]}, "must be dicts"),
        (linear(), {"at": {"fees": 0.1}}, "No margin has a parameter 'fees'"),
        (linear(), {"steps": 1}, "steps must be"),
        ([linear(), linear().with_params(fee=0.1)], {}, "disagree on 'fee'"),
        (exact(0.5), {}, "nothing to vary"),
        (lambda x: exact(x), {"ranges": {"x": (0, 1)}}, "no baseline"),
    ],
)
def test_mistakes_are_refused(build, options, message):
    with pytest.raises(ValueError, match=message):
        pb.sensitivity(build, **options)
