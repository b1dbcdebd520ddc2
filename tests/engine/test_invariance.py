"""One game, written or solved in several ways, has one answer: that of brute force in NumPy."""

import importlib.util
import itertools
import shutil
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probmech as pb
from tests.engine import random_game
from tests.margins.games import assert_mean, exact

SEEDS = st.integers(0, 2**32)
SIZES = pytest.mark.parametrize("size", [(2, 3), (4, 2)])
pytestmark = pytest.mark.slow
some = settings(max_examples=8, deadline=None, derandomize=True)


def tables_of(seed, size):
    """Types are correlated, and a bonus makes the truth just best among honest agents."""
    (agents, kinds), rng = size, np.random.default_rng(seed)
    tables = {
        "prior": rng.dirichlet([3, 3]),
        "signals": rng.dirichlet([2] * kinds, (2, agents)),
        "mistakes": rng.dirichlet([0.5] * kinds, (agents, kinds)),
        "pay": rng.random((agents, kinds, *[kinds] * agents)),
        "prize": rng.random((agents, kinds)),
    }
    gains = brute_force(tables, np.zeros(1))[0].reshape(agents, kinds, -1).min(-1)
    for who, own in np.ndindex(agents, kinds):
        np.moveaxis(tables["pay"][who, own], who, 0)[own] += 0.03 - gains[who, own]
    return tables


def brute_force(tables, levels):
    """At each level, what the truth gains over each lie, for each agent and type in turn."""
    _, agents, kinds = tables["signals"].shape
    profiles = list(itertools.product(range(kinds), repeat=agents))
    utility = np.zeros((len(levels), agents, kinds, kinds))
    mass = np.zeros((agents, kinds))
    for types in profiles:
        likelihood = tables["prior"] @ tables["signals"][:, range(agents), types].prod(1)
        mass[range(agents), types] += likelihood
        for reports in profiles:
            slips = tables["mistakes"][range(agents), types, reports]
            each = np.outer(1 - levels, np.equal(types, reports)) + np.outer(levels, slips)
            passes = (np.sign(2 * reports.count(0) - agents) + 1) / 2
            for who, own in enumerate(types):
                paid = tables["pay"][who, own, *reports] + passes * tables["prize"][who, own]
                others = np.delete(each, who, 1).prod(1)
                utility[:, who, own, reports[who]] += likelihood * others * paid
    gains = (np.einsum("latt->lat", utility)[..., None] - utility) / mass[..., None]
    return gains[:, :, ~np.eye(kinds, dtype=bool)].reshape(len(levels), -1)


def true_robustness(tables):
    low, high = 0.0, 1.0
    for _ in range(3):
        levels = np.linspace(low, high, 2001)
        fails = brute_force(tables, levels).min(1) < 0
        if not fails.any():
            return high
        low, high = levels[fails.argmax() - 1], levels[fails.argmax()]
    return high


@cache
def compiled(module, size):
    return module.margin(tables_of(0, size))


def margin_at(tables, module=random_game):
    return compiled(module, tables["mistakes"].shape[:2]).with_params(**tables)


def assert_brackets(margin, truth, width=1e-6, **options):
    result = pb.robustness(margin, **options)
    assert result.lower - 1e-9 <= truth <= result.upper + 1e-9
    assert result.upper - result.lower <= width


@SIZES
@some
@given(SEEDS, st.floats(0, 1))
def test_enumerated_and_sampled_means_are_those_of_brute_force(size, seed, level):
    tables = tables_of(seed, size)
    (expected,) = brute_force(tables, np.array([level]))
    np.testing.assert_allclose(exact(margin_at(tables), level), expected, atol=1e-12)
    assert_mean(margin_at(tables), level, expected, size=2**14)


@SIZES
@some
@given(SEEDS)
def test_every_method_brackets_the_same_level(size, seed):
    tables = tables_of(seed, size)
    truth = true_robustness(tables)
    assert_brackets(margin_at(tables), truth, method="exact")
    assert_brackets(margin_at(tables), truth, 1, method="betting", delta=1e-4, max_draws=200_000)


@SIZES
@some
@given(SEEDS, st.integers(-9, 9), st.sampled_from([0, -3.7, 1e3, 1e6]))
def test_the_unit_and_the_origin_of_money_change_nothing(size, seed, exponent, origin):
    tables, unit = tables_of(seed, size), 10.0**exponent
    money = {"pay": unit * (tables["pay"] + origin), "prize": unit * tables["prize"]}
    margin = margin_at(tables | money)
    assert_brackets(margin, true_robustness(tables), 1e-4, method="exact")
    sampled = [
        m.sampler(np.random.SeedSequence(0)).draws(np.full(99, 0.5))
        for m in (margin, margin_at(tables))
    ]
    np.testing.assert_allclose(sampled[0].value / unit, sampled[1].value, atol=1e-8)


@SIZES
@some
@given(SEEDS, st.data())
def test_the_numbering_of_agents_changes_nothing(size, seed, data):
    tables, order = tables_of(seed, size), np.array(data.draw(st.permutations(range(size[0]))))
    renumbered = {name: tables[name][order] for name in ("mistakes", "prize")} | {
        "signals": tables["signals"][:, order],
        "pay": tables["pay"][order].transpose(0, 1, *order + 2),
    }
    assert_brackets(margin_at(tables | renumbered), true_robustness(tables), method="exact")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    path = shutil.copy(random_game.__file__, tmp_path_factory.mktemp("site-packages", False))
    spec = importlib.util.spec_from_file_location("installed_game", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@SIZES
@some
@given(SEEDS)
def test_installing_the_file_changes_nothing(installed, size, seed):
    tables = tables_of(seed, size)
    here, there = margin_at(tables), margin_at(tables, installed)
    assert here.fingerprint() == there.fingerprint()
    assert_brackets(there, true_robustness(tables), method="exact")
    assert_mean(there, 0.5, brute_force(tables, np.array([0.5]))[0], size=2**14)
