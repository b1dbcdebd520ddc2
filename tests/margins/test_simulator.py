"""Margins from plain Python."""

import sys
import threading
import types

import numpy as np
import pytest

import probmech as pb
from probmech.margins.fingerprint import fingerprint
from tests.margins.games import assert_mean, draws


def two_lines(rng, gamma, size, *, root=0.3):
    return rng.uniform(-0.1, 0.1, (size, 2)) + np.array([root, 0.9]) - gamma


def test_columns_are_labelled_constraints_with_parameters():
    margin = pb.simulator_margin(
        two_lines, bounds=([-1, -0.3], 1), params={"root": 0.3}, labels=["a/b", "c"]
    )
    assert_mean(margin, 0.5, [-0.2, 0.4])
    result = pb.robustness(margin.with_params(root=0.6))
    assert result.lower <= 0.6 <= result.upper
    assert result.binding == "a/b"


def test_each_draw_is_taken_at_its_own_level():
    margin = pb.simulator_margin(lambda rng, gamma, size: [gamma] * size, bounds=(0, 1))
    levels = np.array([0.5, 0.1, 0.5, 0.9])
    assert (margin.sampler(np.random.SeedSequence(0)).draws(levels).value[:, 0] == levels).all()


@pytest.mark.parametrize(
    ("simulate", "cause"),
    [
        (lambda rng, gamma, size: rng.random(), "must return shape"),
        (lambda rng, gamma, size: rng.random((2, size)), "must return shape"),
        (lambda rng, gamma, size: rng.normal(size=size), "within bounds"),
        (lambda rng, gamma, size: np.full(size, np.nan), "gave nan"),
        (lambda rng, gamma, size: ["high"] * size, "numbers"),
        (lambda rng, gamma, size: np.random.default_rng(0).random(size), "did not use `rng`"),
        (lambda gamma: gamma, "positional"),
        (lambda rng, gamma, size: np.ma.masked_less(rng.random(size), gamma), "masked entries"),
    ],
)
def test_mistakes(simulate, cause):
    with pytest.raises(pb.ModelError, match=cause):
        draws(pb.simulator_margin(simulate, bounds=(-1, 1)), 0.5)


def test_a_fingerprint_sees_code_globals_closures_and_base_classes():
    def loaded(scale=1, shift=0, operator="+", inherited=0):
        source = f"""
class Base:
    def extra(self): return {inherited}
class Model(Base): pass
SCALE = {scale}
def helper(x): return x * SCALE + Model().extra()
def make(shift): return lambda x: helper(x) {operator} shift
"""
        names = {"__name__": "study"}
        exec(source, names)
        return fingerprint(names["make"](shift))

    assert loaded() == loaded()
    changes = [{}, {"scale": 2}, {"shift": 1}, {"operator": "-"}, {"inherited": 1}]
    assert len({loaded(**change) for change in changes}) == len(changes)
    one, two = [1], [2]
    assert fingerprint(one, two, one) != fingerprint(one, two, two)


def one_state(rng, gamma, size):
    return rng.random(size) < rng.choice([0.3, 0.7])


def faint_state(rng, gamma, size):
    """Only large calls show it."""
    return rng.random(size) < 0.5 + rng.uniform(-0.06, 0.06)


@pytest.mark.parametrize(
    "simulate",
    [
        one_state,
        faint_state,
        lambda rng, gamma, size: np.full(size, rng.random()),
        lambda rng, gamma, size: np.repeat(rng.random(size), 8)[:size],
        lambda rng, gamma, size: np.cumsum(rng.random(size) < 0.05) % 2,
        lambda rng, gamma, size: rng.permutation(size) < size / 2,
    ],
)
def test_draws_that_depend_on_each_other_are_refused(simulate):
    with pytest.raises(pb.ModelError, match="depend on each other"):
        draws(pb.simulator_margin(simulate, bounds=(0, 1)), 0.5, 1_000_000)


@pytest.mark.parametrize(
    "shock",
    [
        lambda rng, gamma, size: rng.random() < 0.1 * gamma,
        lambda rng, gamma, size: rng.binomial(1, 1e-3 * gamma),
        lambda rng, gamma, size: rng.normal(0, gamma, 3).min() < -2,
        lambda rng, gamma, size: rng.choice([0, 1], p=[0.999, 0.001]) * (rng.random(size) < 0.5),
        lambda rng, gamma, size: gamma > 0.2 and rng.dirichlet([1, 1, 1])[0] > 0.97,
        lambda rng, gamma, size: rng.random(size)[0] < 0.05,
    ],
)
def test_a_rare_shock_that_a_whole_call_shares_is_refused(shock):
    def simulate(rng, gamma, size):
        return np.where(shock(rng, gamma, size), -1, 0.5 - gamma + rng.uniform(-0.1, 0.1, size))

    with pytest.raises(pb.ModelError, match="depend on each other"):
        pb.robustness(pb.simulator_margin(simulate, bounds=(-1, 1)))


@pytest.mark.parametrize(
    "slips",
    [
        lambda rng, gamma, size: rng.spawn(1)[0].random(size) < gamma,
        lambda rng, gamma, size: np.random.default_rng(rng.integers(2**63)).random(size) < gamma,
        lambda rng, gamma, size: rng.permutation(size) < rng.binomial(size, gamma),
        lambda rng, gamma, size: (rng.random(size) + rng.random()) % 1 < gamma,
        lambda rng, gamma, size: np.array([rng.random() < gamma for _ in range(size)]),
        lambda rng, gamma, size: np.ma.masked_greater(rng.random(size), 2) < gamma,
    ],
)
def test_a_shared_number_that_leaves_the_draws_independent_is_accepted(slips):
    margin = pb.simulator_margin(lambda *args: 0.3 - slips(*args), bounds=(-0.7, 0.3))
    first, second = (pb.robustness(margin, width=0.05) for _ in range(2))
    assert first.lower <= 0.3 <= first.upper
    assert first.equals(second)


def test_a_simulator_is_tried_only_at_the_levels_that_are_asked_for():
    margin = pb.simulator_margin(lambda rng, gamma, size: [0.1 - gamma] * size, bounds=(-0.11, 1))
    result = pb.robustness(margin, gamma_max=0.2)
    assert result.lower <= 0.1 <= result.upper


def test_independent_draws_of_any_shape_are_accepted():
    def simulate(rng, gamma, size):
        u = rng.random((size, 1))
        return np.hstack([u < np.geomspace(1e-6, 1, 40), u**50, np.round(3 * u) / 3, 0 * u])

    draws(pb.simulator_margin(simulate, bounds=(0, 1)), 0.5, 200_000)


@pytest.mark.parametrize(
    "source",
    [
        "class C:\n def __init__(self): self.cost = {}\nmodel = lambda: C().cost",
        "class C:\n __slots__ = ()\n def __getitem__(self, _): return {}\nmodel = C()",
        "class C(dict):\n def cost(self): return {}\nmodel = C()",
        "import typing as t\nclass C(t.NamedTuple):\n x: int\n def f(_): return {}\nmodel = C(0)",
        "import dataclasses as d\n@d.dataclass\nclass C:\n x: int = {}\nmodel = lambda: C().x",
        "import numpy\nmodel = numpy.vectorize(lambda x: x + {})",
        "import jax\nmodel = jax.jit(lambda x: x + {})",
        "import pandas\nTABLE = pandas.DataFrame(dict(x=[{}]))\nmodel = lambda: TABLE.x",
        "def model(): return model.cost\nmodel.cost = {}",
    ],
)
def test_a_fingerprint_sees_into_any_object(source):
    def loaded(cost):
        exec(source.format(cost), names := {"__name__": "__main__"})
        return fingerprint(names["model"])

    assert loaded(1) == loaded(1) != loaded(2)


def test_what_cannot_be_read_matches_nothing():
    lock = threading.Lock()
    assert fingerprint(lock) != fingerprint(lock)


def test_a_fingerprint_notices_a_file_that_the_simulator_reads(tmp_path):
    def simulate(rng, gamma, size):
        return np.full(size, float((tmp_path / "cost").read_text()))

    found = set()
    for cost in ("0.1", "0.2", "0.1"):
        (tmp_path / "cost").write_text(cost)
        found.add(pb.simulator_margin(simulate, bounds=(0, 1)).fingerprint())
    assert len(found) == 2


def test_a_fingerprint_reads_an_installed_package(tmp_path, monkeypatch):
    module = types.ModuleType("their_market")
    module.__file__ = str(tmp_path / "site-packages" / "their_market.py")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile("def cost(): return COST", module.__file__, "exec"), vars(module))
    found = set()
    for module.COST in (1, 2, 1):
        found.add(fingerprint(lambda: module.cost()))
    assert len(found) == 2
