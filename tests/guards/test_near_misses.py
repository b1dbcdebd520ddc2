"""A misspelt argument that has a default would silently ignore its parameter."""

from functools import partial

import pytest

import probmech as pb
from probmech.game.keywords import call


def taking(name, star="*, "):
    return eval(f"lambda x, {star}{name}=0: {name}")


@pytest.mark.parametrize("star", ["*, ", ""])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(typed, "reserve") for typed in ("reserv", "resreve", "Reserve", "reserves", "reserbe")],
        *[("entryfee", "entry_fee"), ("fees", "fee"), ("txa", "tax"), ("cots_a", "cost_a")],
    ],
)
def test_a_near_miss_is_refused(typed, meant, star):
    with pytest.raises(pb.ModelError, match=f"takes '{typed}'.*Did you mean '{meant}'"):
        call(taking(typed, star), (0,), {meant: 1})


@pytest.mark.parametrize(
    ("own", "other"),
    [("p", "q"), ("n", "N"), ("cost1", "cost2"), ("cost_a", "cost_b"), ("min_bid", "max_bid")],
)
def test_names_that_differ_on_purpose_are_accepted(own, other):
    assert call(taking(own), (0,), {other: 1}) == 0


def test_a_name_that_is_bound_or_taken_too_is_accepted():
    assert call(partial(taking("prize"), prize=2), (0,), {"price": 1}) == 2
    assert call(lambda *, price, prize=2: price + prize, (), {"price": 1}) == 3
