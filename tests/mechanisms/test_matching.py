import itertools
import warnings
from types import SimpleNamespace

import jax
import numpy as np
import numpyro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matching.games import HospitalResident
from scipy import stats

import probmech as pb
from probmech import mechanisms as m
from probmech.worlds import Preferences
from tests.mechanisms.running import assert_mean, batched, repeated

MARKETS = [(3, 3, 1), (12, 4, 2), (5, 9, 1), (50, 8, 8), (80, 20, 6)]  # students, schools, seats


def random_markets(students, schools, most_seats, count=40):
    """Half of them have short lists. Priorities are strict."""
    rng = np.random.default_rng(students * schools)
    lists = rng.random((count, students, schools)).argsort(-1)
    lengths = rng.integers(1, schools + 1, (count, students, 1))
    lengths[::2] = schools
    seats = rng.integers(1, most_seats + 1, (count, schools))
    priorities = rng.random((count, schools, students)).argsort(-1)
    return np.where(np.arange(schools) < lengths, lists, -1), seats, priorities


def run(mechanism, markets):
    return batched(lambda r, c, p: mechanism(r, capacities=c, priorities=p))(*markets)


def by_matching_package(lists, seats, priorities):
    residents = {i: [f"s{s}" for s in row if s >= 0] for i, row in enumerate(lists)}
    hospitals = {
        f"s{s}": [int(i) for i in np.argsort(-row) if s in lists[i]]
        for s, row in enumerate(priorities)
        if s in lists
    }
    capacities = {name: int(seats[int(name[1:])]) for name in hospitals}
    game = HospitalResident.create_from_dictionaries(residents, hospitals, capacities)
    school = np.full(len(lists), -1)
    with warnings.catch_warnings(action="ignore"):
        for hospital, admitted in game.solve(optimal="resident").items():
            school[[resident.name for resident in admitted]] = int(hospital.name[1:])
    return school


@pytest.mark.slow
@pytest.mark.parametrize("size", MARKETS)
def test_deferred_acceptance_agrees_with_the_matching_package(size):
    markets = random_markets(*size)
    match = run(m.deferred_acceptance, markets)
    for school, vacant, market in zip(*match, zip(*markets, strict=True), strict=True):
        assert school.tolist() == by_matching_package(*market).tolist()
        assert (vacant == market[1] - np.bincount(school[school >= 0], minlength=size[1])).all()


@pytest.mark.slow
def test_large_markets_may_be_mapped_twice_or_not_at_all():
    lists, seats, priorities = random_markets(70, 6, 12, count=3)

    def school(lists, seats):
        return m.deferred_acceptance(lists, capacities=seats, priorities=priorities[0]).school

    over_seats = jax.vmap(numpyro.handlers.seed(school, 0), (None, 0))
    found = jax.jit(jax.vmap(over_seats, (0, None)))(lists, seats[:2])
    for i, j in np.ndindex(3, 2):
        assert (found[i, j] == by_matching_package(lists[i], seats[j], priorities[0])).all()
    assert (numpyro.handlers.seed(school, 0)(lists[1], seats[1]) == found[1, 1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("size", MARKETS[1:4])
def test_serial_dictatorship_is_stable_under_a_common_priority(size):
    lists, seats, priorities = random_markets(*size, count=10)
    match = run(m.serial_dictatorship, (lists, seats, priorities[:, 0]))
    for k, school in enumerate(match.school):
        common = np.tile(priorities[k, 0], (size[1], 1))
        assert school.tolist() == by_matching_package(lists[k], seats[k], common).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mechanism", "students", "schools", "places", "x64"),
    [
        (m.boston, 30, 5, 5, True),
        (m.deferred_acceptance, 30, 5, 4, True),
        # Too many bits for one packed key.
        pytest.param(m.deferred_acceptance, 520, 260, 9, False, marks=pytest.mark.slow),
    ],
)
def test_sorting_seats_students_as_counting_does(
    mechanism, students, schools, places, x64, monkeypatch
):
    """With ties, refusals, blanks and schools without seats."""
    rng, count = np.random.default_rng(students), 30 if students < 100 else 1
    lists = rng.random((count, students, schools)).argsort(-1)[..., :places]
    lists = np.where(rng.random(lists.shape) < 0.15, -1, lists)
    seats = rng.integers(0, 2 * students // schools, (count, schools))
    priorities = rng.choice([-np.inf, 0, 0.5, 1], (count, schools, students))
    found = []
    for most in (0, students):
        monkeypatch.setattr("probmech.mechanisms.admissions.MAX_COUNTED", most)
        with jax.enable_x64(x64):
            found.append(run(mechanism, (lists, seats, priorities)))
    np.testing.assert_array_equal(found[0].school, found[1].school)
    np.testing.assert_array_equal(found[0].vacant, found[1].vacant)


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", [m.boston, m.deferred_acceptance])
def test_a_large_market_runs_in_a_margin(mechanism):
    world = Preferences(100, 2, popularity=[1e12, 1])
    game = m.school_choice_game(
        world, mechanism, capacities=[70, 100], priorities=np.arange(100) % 3
    )
    margin = pb.performance_margin(
        game,
        pb.agents.trembling,
        lambda _, match: match.vacant[0] * 1.0,
        threshold=0,
        bounds=(0, 70),
    )
    vacant = margin.sampler(np.random.SeedSequence(0)).draws(np.full(2000, 0.6)).value
    assert_mean(vacant, stats.binom(100, 0.7).expect(lambda applied: np.maximum(70 - applied, 0)))


@pytest.mark.slow
@pytest.mark.parametrize("size", MARKETS[1:4])
def test_boston_agrees_with_a_plain_loop(size):
    markets = random_markets(*size)
    for found, lists, seats, priorities in zip(
        run(m.boston, markets).school, *markets, strict=True
    ):
        school, vacant = np.full(len(lists), -1), seats.copy()
        for place, s in itertools.product(range(size[1]), repeat=2):
            for i in np.argsort(-priorities[s]):
                if school[i] < 0 and lists[i, place] == s and vacant[s]:
                    school[i], vacant[s] = s, vacant[s] - 1
        assert found.tolist() == school.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", [m.boston, m.deferred_acceptance, m.serial_dictatorship])
def test_a_lottery_breaks_ties_within_a_priority_class(mechanism):
    lists, priorities = np.tile([0, 1], (8, 1)), [1, 0, 0, 0, 0, 0, 0, 0]
    match = repeated(lambda: mechanism(lists, capacities=[3, 0], priorities=priorities), 5000)
    assert_mean(match.school == 0, [1] + [2 / 7] * 7)
    assert (match.school != 1).all()


EFFICIENCY = batched(lambda lists, *match: m.efficiency(lists, m.Match(*match), game=None))
ASSIGNMENTS = [
    seats
    for seats in itertools.product(range(-1, 3), repeat=4)
    if all(seats.count(school) <= most for school, most in enumerate([2, 1, 1]))
]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.permutations(range(3)), min_size=4, max_size=4), st.sampled_from(ASSIGNMENTS))
def test_efficiency_counts_those_whom_no_pareto_improvement_helps(lists, school):
    places = np.array(
        [[[*row, -1].index(s) for row, s in zip(lists, a, strict=True)] for a in ASSIGNMENTS]
    )
    gains = places[ASSIGNMENTS.index(school)] - places
    helped = (gains[(gains >= 0).all(1)] > 0).any(0)
    vacant = [most - school.count(s) for s, most in enumerate([2, 1, 1])]
    assert EFFICIENCY([lists], [school], [vacant])[0] == 1 - helped.mean()


@pytest.mark.slow
@pytest.mark.parametrize("rule", [m.plurality, m.borda])
def test_a_tied_election_goes_to_a_fair_lottery(rule):
    election = repeated(lambda: rule([[0, 1, 2], [1, 0, 2]]), 4000)
    assert_mean(election.winner[:, None] == np.arange(3), [0.5, 0.5, 0])


def test_efficiency_of_an_election():
    game, ballots = m.voting_game(Preferences(5, 3), m.plurality), [[0, 1, 2]] * 3 + [[1, 2, 0]] * 2
    found = repeated(lambda: game.call(m.efficiency, ballots, m.plurality(ballots)), 1)
    assert found == pytest.approx((3 - 1) / (3.5 - 1))


def test_popular_items_follow_plackett_luce():
    world = Preferences(2, 3, popularity=[4, 2, 1])
    expected = [4 / 7 * 2 / 3, 4 / 7 / 3, 2 / 7 * 4 / 5, 2 / 7 / 5, 1 / 7 * 4 / 6, 1 / 7 * 2 / 6]
    drawn = repeated(world, 20_000).reshape(-1, 1, 3)
    assert_mean((drawn == world.types.values).all(-1), expected)


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: m.school_choice_game(pb.worlds.PrivateValues(3), m.boston), "Preferences"),
        (lambda: m.school_choice_game(Preferences(3, 3), "boston"), "function"),
        (lambda: m.school_choice_game(Preferences(3, 3), m.boston, capacities=[1, 2]), "3 of them"),
        (lambda: m.voting_game(Preferences(3, 3), m.borda, utilities=[0, 1, 2]), "best first"),
        (lambda: repeated(lambda: m.boston([[0, 1]] * 3, priorities=np.eye(3, 2)), 1), "schools"),
        (lambda: m.serial_dictatorship([[0, 1]] * 2, priorities=np.eye(2)), "deferred_acceptance"),
        (lambda: m.borda([0.5, 0.2]), "ranking"),
        (lambda: Preferences(3, 3, popularity=[1, 0, 1]), "positive"),
    ],
)
def test_mistakes_name_their_cure(mistake, cure):
    with pytest.raises(pb.ModelError, match=cure):
        mistake()


def test_welfare_and_revenue_add_up_over_roles():
    roles = {"buyer": pb.Role(2), "seller": pb.Role(1)}
    game = pb.Game(world=dict, mechanism=dict, utility=lambda types, _: types, roles=roles)
    types = {"buyer": np.array([1.0, 2.0]), "seller": np.array([4.0])}
    outcome = SimpleNamespace(paid={"buyer": np.array([3.0, 0.0]), "seller": np.array([-1.0])})
    assert m.revenue(types, outcome) == 2
    assert m.mean_welfare(types, outcome, game=game) == 3


@pytest.mark.slow
def test_an_election_too_large_to_enumerate_is_counted():
    game = m.voting_game(Preferences(31, 2), m.plurality)
    margin = pb.performance_margin(
        game,
        pb.agents.constant([0, 1]),
        lambda _, result: 1.0 * result.winner,
        threshold=0.1,
        bounds=(0, 1),
    )
    result = pb.robustness(margin)
    assert result.method == "exact"
    assert stats.binom.sf(15, 31, (1 - result.upper.item()) / 2) == pytest.approx(0.1)
