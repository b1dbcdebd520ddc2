"""A bonus for one narrow range of actions, in games whose answers have closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, optimize

import probmech as pb
from probmech import agents

pytestmark = pytest.mark.slow

W = 1e-5
PRIZES = np.eye(1, 100_001, 73_000)[0]
THINKERS = agents.share(agents.level_k(1))


def in_a_loop(action):
    def one_round(total, place):
        return total + (abs(action - place) < W), None

    return jax.lax.scan(one_round, 0 * action, jnp.array([-1, 0.73, 2]))[0]


BONUSES = {
    "window": lambda a: 1.0 * (abs(a - 0.73) < W / 2),
    "two thresholds": lambda a: 1.0 * ((a > 0.73) & (a < 0.73 + W)),
    "one action": lambda a: 1.0 * (a == 0.73),
    "bell": lambda a: jnp.exp(-(((a - 0.73) / W) ** 2)),
    "rounded": lambda a: 1.0 * (jnp.floor(a / W) == 73_000),
    "knots": lambda a: jnp.interp(a, 0.73 + W * np.arange(3), np.array([0, 1.0, 0])),
    "loop": in_a_loop,
    "table": lambda a: jnp.asarray(PRIZES)[(a * 1e5).astype(int)],
}


def game(bonus, types=None, strategy=lambda own: 0.2 + 0 * own):
    """Each of two players loses the square of her distance from the desired action."""
    types = types or pb.Finite([0.0])
    return pb.Game(
        world=lambda: numpyro.sample("type", types.uniform().expand([2])),
        mechanism=lambda actions: actions,
        utility=lambda own, actions: bonus(own, actions) - (actions - strategy(own)) ** 2,
        utility_bounds=(-1, 1),
        types=types,
        actions=pb.Interval(0, 1),
        strategy=strategy,
    )


def robustness(game, agent, at_most):
    margin = pb.performance_margin(
        game, agent, lambda _, actions: actions.mean(), at_most=at_most, bounds=(0, 1)
    )
    return pb.robustness(margin, delta=1e-3)


def assert_covers(result, expected, width=0.03):
    assert result.lower <= expected <= result.upper <= result.lower + width


@pytest.mark.parametrize("name", BONUSES)
def test_a_best_response_finds_the_bonus_however_it_is_written(name):
    result = robustness(game(lambda _, actions: BONUSES[name](actions)), THINKERS, 0.465)
    assert_covers(result, (0.465 - 0.2) / (0.73 - 0.2))


def test_a_bonus_for_some_of_a_continuum_of_types():
    def bonus(own, actions):
        return own * BONUSES["window"](actions)

    movers = 1 - 0.53**2
    assert_covers(robustness(game(bonus, pb.Interval(0, 1)), THINKERS, 0.4), 0.2 / (0.53 * movers))


def test_a_bonus_whose_place_is_drawn_from_a_list():
    def bonus(_, actions):
        state = numpyro.sample("state", dist.Categorical(np.array([0.55, 0.45])))
        return 1.0 * (abs(actions - jnp.array([0.93, 0.73])[state]) < W)

    # 0.45 - 0.53 ** 2 beats 0.55 - 0.73 ** 2.
    assert_covers(robustness(game(bonus), THINKERS, 0.465), 0.5)


def test_a_bonus_that_the_others_play_puts_there():
    def bonus(_, actions):
        return 1.0 * (abs(actions - actions[::-1] - 0.53) < W)

    thinkers = agents.share(agents.level_k(1, level_zero=lambda own: 0.1 + 0 * own))
    assert_covers(robustness(game(bonus), thinkers, 0.415), 0.5)


@pytest.mark.parametrize("name", ["window", "bell"])
def test_a_logit_density_gives_the_bonus_its_true_mass(name):
    def mean_action(gamma):
        def density(action):
            bonus = (
                abs(action - 0.73) < W / 2
                if name == "window"
                else np.exp(-(((action - 0.73) / W) ** 2))
            )
            return np.exp((bonus - (action - 0.2) ** 2 - 0.7) * (1 - gamma) / gamma)

        edges = np.r_[0, 0.73 + W * np.array([-8, -0.5, 0.5, 8]), 1]
        cells = [*itertools.pairwise(edges)]
        mass, moment = (
            sum(integrate.quad(lambda a, k=k: a**k * density(a), *cell)[0] for cell in cells)
            for k in (0, 1)
        )
        return moment / mass

    cold = optimize.brentq(lambda gamma: mean_action(gamma) - 0.5, 0.02, 0.2)
    bonus = game(lambda _, actions: BONUSES[name](actions))
    probabilities = pb.action_probs(bonus, agents.logit_response(), cold)
    assert probabilities[0] @ bonus.actions.values == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("place", ["fixed", "desired"])
def test_a_logit_density_ignores_a_single_action(place):
    def strategy(own):
        return 0.1 + 0.2 * own

    def bonus(own, actions):
        return 1.0 * (actions == (0.73 if place == "fixed" else strategy(own)))

    with_bonus, without = (
        pb.action_probs(game(own, pb.Interval(0, 1), strategy), agents.logit_response(), 0.01)
        for own in (bonus, lambda own, _: 0 * own)
    )
    np.testing.assert_allclose(with_bonus, without, atol=0.01)


def test_a_utility_that_takes_no_difference_has_no_peak():
    product = game(None, pb.Finite([1.0])).replace(utility=lambda own, actions: own * actions)
    assert pb.action_probs(product, THINKERS, 1.0)[0, -1] == pytest.approx(1)


def on_ticks(count):
    return lambda _, actions: 1.0 * (abs(actions * count - jnp.round(actions * count)) < 0.005)


def test_a_logit_density_weighs_every_one_of_many_peaks():
    ticks = game(on_ticks(65)).replace(utility=on_ticks(65))
    margin = pb.performance_margin(
        ticks,
        agents.logit_response(),
        lambda own, actions: on_ticks(65)(own, actions).mean(),
        threshold=0.5,
        bounds=(0, 1),
    )
    assert_covers(pb.robustness(margin, delta=1e-3), 1 / (1 + np.log(99)))


def test_too_many_peaks_are_refused():
    with pytest.raises(pb.ModelError, match="more than 256 narrow peaks"):
        pb.action_probs(game(on_ticks(300)).replace(utility=on_ticks(300)), THINKERS, 0.5)


def moving(own, actions):
    return 1.0 * (abs(actions - 0.6 - 0.3 * own**2) < W)


def test_a_bonus_that_moves_with_listed_types():
    result = robustness(game(moving, pb.Finite([0.0, 0.5, 1.0])), THINKERS, 0.41)
    assert_covers(result, 0.21 / (0.4 + 0.3 * 1.25 / 3))


@pytest.mark.parametrize("agent", [THINKERS, agents.logit_response()], ids=["best", "logit"])
def test_a_bonus_that_moves_with_a_continuous_type_is_refused(agent):
    with pytest.raises(pb.ModelError, match="narrow peak.*pb.Finite"):
        robustness(game(moving, pb.Interval(0, 1)), agent, 0.4)


def test_a_bonus_that_nobody_wants_is_not_refused():
    small = game(lambda own, actions: 0.1 * moving(own, actions), pb.Interval(0, 1))
    assert robustness(small, THINKERS, 0.21).lower == 1


def test_a_bonus_at_the_desired_action_keeps_best_responders_there():
    audited = game(lambda own, actions: 1.0 * (actions == own), pb.Interval(0, 1), lambda own: own)
    assert robustness(audited, THINKERS, 0.52).lower == 1


def in_a_box(bonus):
    return pb.Game(
        world=lambda: jnp.zeros(2),
        mechanism=lambda actions: actions,
        utility=lambda _, actions: bonus(actions) - ((actions - 0.2) ** 2).sum(1),
        utility_bounds=(-2, 1),
        types=pb.Finite([0.0]),
        actions=pb.Interval([0, 0], [1, 1]),
        strategy=lambda own: jnp.full(2, 0.2),
    )


def spot(actions):
    return 1.0 * (jnp.linalg.norm(actions - np.array([0.73, 0.41]), axis=1) < W)


def test_a_bonus_in_a_box_is_refused():
    with pytest.raises(pb.ModelError, match=r"narrow peak at the action \[0.7.*, 0.4"):
        robustness(in_a_box(spot), THINKERS, 0.3)


def test_a_density_is_refused_a_strip_that_is_thinner_than_its_cells():
    strip = in_a_box(lambda actions: 1.0 * (abs(actions.sum(1) - 0.4) < 0.02))
    with pytest.raises(pb.ModelError, match="narrow peak"):
        pb.action_probs(strip, agents.logit_response(), 0.1)


def test_a_bracket_covers_a_jump_that_runs_across_the_cells_of_a_box():
    def on_strip(_, actions):
        return 1.0 * (abs(actions.sum(1) - 0.4) < 0.1)

    margin = pb.performance_margin(
        in_a_box(spot).replace(utility=on_strip),
        agents.logit_response(),
        lambda own, actions: on_strip(own, actions).mean(),
        threshold=0.7,
        bounds=(0, 1),
    )
    area = (0.5**2 - 0.3**2) / 2
    expected = 1 / (1 + np.log(0.7 / 0.3 * (1 - area) / area))
    assert_covers(pb.robustness(margin, width=0.02, max_draws=10**6), expected, width=0.15)


@pytest.mark.parametrize(
    "small",
    [
        lambda: game(lambda _, actions: BONUSES["bell"](actions)),
        lambda: game(moving, pb.Interval(0, 1)),
        lambda: in_a_box(spot),
    ],
    ids=["fixed", "moving", "box"],
)
def test_the_search_for_deviations_finds_the_bonus(small):
    result = pb.robustness(pb.incentive_margin(small(), agents.trembling, epsilon=0.01))
    assert result.status == "fails_at_zero"
