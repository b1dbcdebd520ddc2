"""An argument with a default, if misspelt or hidden by a wrapper, would ignore its parameter."""

from functools import partial, wraps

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


def objective(x, *, prize=1):
    return prize


def bare(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Logged:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@pytest.mark.parametrize(
    "hidden",
    [
        bare(objective),
        bare(bare(objective)),
        partial(bare(objective)),
        wraps(bare(objective))(bare(bare(objective))),
        bare(lambda x, prize=1: prize),
        Logged(objective),
        lambda *args: objective(*args),
        lambda x, **kwargs: kwargs.get("prize", 1),
    ],
)
def test_a_parameter_behind_a_bare_wrapper_is_refused(hidden):
    with pytest.raises(pb.ModelError, match="asks for 'prize'.*functools.wraps"):
        call(hidden, (0,), {"prize": 2})
    assert call(hidden, (0,), {"fee": 2}) == 1


def test_a_wrapper_that_shows_or_binds_the_parameter_is_accepted():
    assert call(wraps(objective)(bare(objective)), (0,), {"prize": 2}) == 2
    assert call(lambda *args, prize: objective(*args, prize=prize), (0,), {"prize": 2}) == 2
    assert call(bare(partial(objective, prize=3)), (0,), {"prize": 2}) == 3
    assert call(partial(bare(objective), prize=3), (0,), {"prize": 2}) == 3
