from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probmech.core import text

quick = settings(derandomize=True, deadline=None, max_examples=200)


@quick
@given(st.floats(-1, 1), st.floats(-1, 1))
def test_a_printed_bracket_contains_the_real_one_and_little_more(a, b):
    lower, upper = sorted([a, b])
    low, high = map(float, text.bracket(lower, upper).strip("[]").split(","))
    assert low <= lower <= upper <= high
    assert high - low <= 1.2 * (upper - lower) + 2e-6


@quick
@given(st.floats(-1e30, 1e30).filter(lambda x: abs(x) > 1e-300))
def test_bounds_of_any_scale_are_rounded_outward(value):
    low, high = (float(text.digits(value, 3, up=up)) for up in (False, True))
    assert low <= value <= high
    assert high - low <= 0.0101 * abs(value)


@quick
@given(st.floats(1e-10, 0.99))
def test_confidence_is_never_overstated(delta):
    claimed = Fraction(text.percent(1 - delta).removesuffix("%")) / 100
    assert delta - 1e-14 <= 1 - claimed <= 1.11 * delta


@pytest.mark.parametrize(
    ("share", "shown"), [(0.95, "95%"), (0.9, "90%"), (1 - 0.05 / 200, "99.975%"), (0.8, "80%")]
)
def test_round_confidences_are_short(share, shown):
    assert text.percent(share) == shown


def test_labels_cannot_drive_the_terminal():
    assert text.label("red\x1b[31m\nline") == r"red\x1b[31m\nline"


def test_tables_align_wide_characters_and_count_hidden_rows():
    lines = text.table(["name", "n"], [["机制", 1], ["b", 2], ["c", 3], ["abcd", 4]], 2).split("\n")
    assert lines == ["  name  n", "  机制  1", "  ... 2 more rows ...", "  abcd  4"]
