"""What `design` refuses, and how its result reads, draws and saves."""

import re
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import probmech as pb
from tests.designer.problems import margin_of, prize_and_budget

MARGIN = margin_of(prize_and_budget, prize=0.1)
SAVINGS = margin_of(lambda gamma, *, prize: -prize, prize=0.1)
UNIT = {"prize": (0, 1)}


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ({"price": (0, 1)}, {}, "Did you mean 'prize'"),
        ({"prize": (1, 0)}, {}, "reversed"),
        ({"prize": (0, np.inf)}, {}, "finite"),
        ({"prize": (0, np.nan)}, {}, "finite"),
        ({"prize": [0, 0.5, 1]}, {}, r"must be \(low, high\)"),
        ({"prize": ([0, 0], [1, 1])}, {}, "each a number"),
        ({"prize": (1, 1)}, {}, "nothing to choose"),
        ({}, {}, "ranges must map"),
        ({"prize": (0.2, 0.8)}, {"integers": "prize"}, "no whole number"),
        (UNIT, {"integers": ["seats"]}, "has no range"),
        (UNIT, {"gamma": 0.2}, "go together"),
        (UNIT, {"maximize": SAVINGS}, "go together"),
        (UNIT, {"maximize": len, "gamma": 0.2}, "one margin"),
        (UNIT, {"maximize": SAVINGS, "gamma": 1.5}, r"in \[0, 1\]"),
        (UNIT, {"maximize": SAVINGS.with_params(prize=0.2), "gamma": 0.1}, "disagree"),
        (UNIT, {"widht": 0.1}, "Unknown option"),
        (UNIT, {"max_evaluations": 0}, "at least 1"),
    ],
)
def test_mistakes_are_refused_at_once(ranges, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pb.design(MARGIN, ranges, **options)


def test_too_many_numbers_are_refused():
    margin = margin_of(lambda gamma, *, x: x.mean() - gamma, x=np.zeros(10**5))
    with pytest.raises(ValueError, match="the limit is 2,000"):
        pb.design(margin, {"x": (0, 1)})


def test_a_summary_has_the_design_its_r_what_binds_and_the_start():
    summary = " ".join(pb.summary(pb.design(MARGIN, UNIT)).split())
    assert re.match(r"At the most robust design, R is in \[0\.(299999|300000), 0\.30000", summary)
    assert re.search(r"prize 0\.(6|59999\d+) 0\.1 0 to 1", summary)
    assert re.search(r"Limited by margin\[\d\]; margin\[\d\]", summary)
    assert re.search(r"the gain is in \[0\.2(49999|50000)", summary)


def test_the_printed_design_is_the_one_that_was_solved():
    margin = margin_of(lambda gamma, *, x: [x - gamma, 2 - 3 * x], x=0.0)
    result = pb.design(margin, {"x": (0, 1)})
    printed = float(re.search(r"\n  x +(\S+)", pb.summary(result))[1])
    assert pb.robustness(margin.with_params(x=printed)).lower == result.lower > 0.66666


def test_a_parameter_keeps_a_name_that_a_result_has_too():
    margin = margin_of(lambda gamma, *, delta: prize_and_budget(gamma, prize=delta), delta=0.1)
    result = pb.design(margin, {"delta": (0, 1)})
    assert (result.delta, result.delta_) == (pytest.approx(0.6), 0)
    assert "by exact enumeration" in pb.summary(result)


TABLE = margin_of(lambda gamma, *, x, fee: x.mean() - fee - gamma, x=np.zeros((2, 3)), fee=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.design(TABLE, {"x": (0, 0.5), "fee": (0.1, 1)}),
        lambda: pb.design(MARGIN, UNIT, maximize=SAVINGS, gamma=0.1),
        lambda: pb.design(MARGIN, UNIT, maximize=SAVINGS, gamma=[0.2, 0.1, 0.5]),
    ],
    ids=["table", "one level", "levels"],
)
def test_a_design_is_saved_summarised_and_drawn(make, tmp_path):
    pb.save(result := make(), tmp_path / "design.nc")
    loaded = pb.load(tmp_path / "design.nc")
    xr.testing.assert_identical(loaded, result)
    assert pb.summary(loaded) == pb.summary(result)
    assert "linear programming" in pb.summary(result)
    assert pb.plot(loaded).png(30)


def test_selections_and_concatenations_stay_readable():
    priced = pb.design(MARGIN, UNIT, maximize=SAVINGS, gamma=[0.1, 0.5])
    assert "no such design" in pb.summary(priced.sel(gamma=0.5))
    assert "no such design" not in pb.summary(priced.sel(gamma=0.1))
    both = xr.concat(
        [pb.design(MARGIN, {"prize": (0, top)}) for top in (0.4, 1)], "top", join="outer"
    )
    assert pb.summary(both).startswith("Robustness at 2 points")


def test_a_tiny_r_is_not_called_none():
    margin = margin_of(lambda gamma, *, prize: prize - jnp.minimum(2e5 * gamma, 3), prize=0.1)
    summary = pb.summary(pb.design(margin, UNIT))
    assert summary.startswith("At the most robust design, R is in [0.00000")
    assert "cannot hold" not in summary


def test_a_search_says_why_and_warns_if_it_has_many_numbers():
    margin = margin_of(lambda gamma, *, x: x.max() - gamma, x=np.zeros(21))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="21 numbers"):
        pb.design(margin, {"x": (0, 1)})
    summary = " ".join(pb.summary(pb.design(margin, {"x": (0, 1)}, max_evaluations=1)).split())
    assert "do not apply, since a parameter enters a comparison" in summary
