"""Habits from NumPy and Python are refused, and right models that look like them are not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import probmech as pb
from tests.margins.games import assert_mean, draws, exact

pytestmark = pytest.mark.filterwarnings("ignore:scatter inputs have incompatible types")


def world():
    return numpyro.sample("value", dist.Categorical(np.full(4, 0.25)).expand([3]))


def second_price(bids):
    return jnp.sort(bids)[-2]


def dropout(value, gamma):
    return jnp.where(numpyro.sample("slip", dist.Bernoulli(gamma)), 0, value)


GAME = pb.Game(
    world=world,
    mechanism=second_price,
    utility=lambda values, price: jnp.maximum(values - price, 0),
    utility_bounds=(0, 3),
    types=pb.Finite(range(4)),
    actions=pb.Finite(range(4)),
    focal=[0],
)


def revenue(mechanism=second_price, agent=dropout, objective=lambda values, price: price):
    game = GAME.replace(mechanism=mechanism)
    return pb.performance_margin(game, agent, objective, threshold=1, bounds=(-20, 20))


def refusal(text, **parts):
    with pytest.raises(pb.ModelError, match=text) as caught:
        pb.robustness(revenue(**parts))
    return str(caught.value)


def assert_accepted(margin):
    """Enumerated and sampled, and both give the same."""
    assert_mean(margin, 0.5, exact(margin, 0.5))


def sorts_in_place(bids):
    bids.sort()  # wrong
    return bids[-2]


def loses_update(bids):
    pay = jnp.zeros(3)
    pay.at[jnp.argmax(bids)].add(second_price(bids))  # wrong
    return pay.sum()


def loses_update_in_rounds(bids):
    def one_round(pay, bid):
        pay.at[0].set(bid)  # wrong
        return pay, None

    return scan(one_round, jnp.zeros(3), bids)[0].sum()


@pytest.mark.parametrize(
    "mechanism", [sorts_in_place, loses_update, loses_update_in_rounds, jax.jit(sorts_in_place)]
)
def test_a_discarded_update_is_refused(mechanism):
    for _ in range(4):  # Python rewrites the instructions of a function that runs often
        assert refusal("does nothing", mechanism=mechanism).endswith("# wrong")


@pytest.mark.slow
def test_statements_that_do_something_are_accepted():
    def mechanism(bids):
        order = np.array([2, 0, 1])
        order.sort()
        kept = []
        kept.append(bids.sort())
        numpyro.deterministic("ranked", kept[0].at[0].set(0))
        _unused = bids.sort()
        return kept[0][order[1]]

    refusal("does nothing", mechanism=sorts_in_place)  # JAX now has this sort in its cache
    found, expected = (pb.robustness(revenue(m)).upper.item() for m in (mechanism, second_price))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "act",
    [
        lambda value, slip: jnp.where(~slip, value, 0),
        lambda value, slip: value * ~slip,
        lambda value, slip: jnp.where(~slip & ~slip, value, 0),
        lambda value, slip: jnp.where(~slip | (value > 2), value, 0),
        lambda value, slip: jnp.logical_and(~slip, value > 0) * value,
    ],
)
def test_inverting_a_draw_is_refused(act):
    def agent(value, gamma):
        return act(value, numpyro.sample("slip", dist.Bernoulli(gamma)))

    assert "~slip" in refusal("x == 0", agent=agent)


@pytest.mark.parametrize(
    "act",
    [
        lambda value, slip: jnp.where(~(slip == 1), value, 0),
        lambda value, slip: jnp.where((value > 0) & ~slip, value, 0),
        lambda value, slip: value & ~(3 * slip),
        lambda value, slip: jnp.where(~(~slip & ~slip), 0, value),
        lambda value, slip: jnp.array([0, value])[~slip],
    ],
)
@pytest.mark.slow
def test_proper_uses_of_inversion_are_accepted(act):
    def agent(value, gamma):
        return act(value, numpyro.sample("slip", dist.Bernoulli(gamma)))

    assert pb.robustness(revenue(agent=agent)).upper.item() == pytest.approx(0.251, abs=1e-3)


def reads_past_the_end_in_rounds(bids):
    def one_round(total, i):
        return total + bids[i + 1], None

    return scan(one_round, jnp.array(0), jnp.arange(3))[0]


@pytest.mark.parametrize(
    ("mechanism", "quoted"),
    [
        (lambda bids: jnp.sort(bids)[3], "[3]"),
        (lambda bids: bids[-4], "[-4]"),
        (lambda bids: jnp.sort(bids)[jnp.argmax(bids) + 1], "+ 1]"),
        (lambda bids: jnp.arange(3.0)[bids].sum(), "[bids]"),
        (lambda bids: jnp.eye(4)[:, :3][bids[0], bids[1]], "eye"),
        (lambda bids: jax.lax.cond(bids[0] > 1, lambda: bids[bids[1]], lambda: bids[0]), "cond"),
        (reads_past_the_end_in_rounds, "bids[i + 1]"),
    ],
)
@pytest.mark.slow
def test_a_read_out_of_range_is_refused(mechanism, quoted):
    assert quoted in refusal("out of range", mechanism=mechanism).splitlines()[-1]


def writes_past_the_end_in_rounds(bids):
    def one_round(pay, i):
        return pay.at[i + 1].set(bids[i]), None  # wrong

    return scan(one_round, jnp.zeros(3), jnp.arange(3))[0].sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mechanism", "quoted"),
    [
        (lambda bids: bids.at[3].set(0).max(), "at[3]"),
        (lambda bids: jnp.zeros(3).at[bids].add(1).max(), "at[bids]"),
        (lambda bids: jnp.zeros(3).at[bids.argmax() + 1].set(values=bids.max()).sum(), "+ 1]"),
        (writes_past_the_end_in_rounds, "# wrong"),
    ],
)
def test_a_write_out_of_range_is_refused(mechanism, quoted):
    assert quoted in refusal("drops this write", mechanism=mechanism).splitlines()[-1]


@pytest.mark.parametrize("space", [pb.Finite([0, 1, 2, 3]), pb.Interval(0, 3, grid=4)])
@pytest.mark.slow
def test_the_values_of_a_space_take_a_drawn_index(space):
    def agent(value, gamma, *, game):
        return game.actions.values[dropout(value, gamma)]

    def too_far(value, gamma):
        return space.values[value + 1]

    game = GAME.replace(actions=space)
    margin = pb.performance_margin(game, agent, lambda _, x: x, threshold=1, bounds=(0, 3))
    assert pb.robustness(margin).upper.item() == pytest.approx(0.251, abs=1e-3)
    assert "value + 1" in refusal("out of range", agent=too_far)
    assert type(space.values[:2]) is type(space.values * 2) is np.ndarray


@pytest.mark.slow
def test_the_read_that_matters_is_the_one_named():
    def mechanism(bids):
        masked = jnp.where(bids[0] < 3, bids[bids[0]], 0)
        return masked + bids[bids[1]]  # wrong

    assert refusal("out of range", mechanism=mechanism).endswith("# wrong")


@pytest.mark.slow
def test_a_read_out_of_range_is_refused_in_any_margin():
    def agent(value, gamma):
        return dropout(jnp.array([0, 1, 2])[value], gamma)

    with pytest.raises(pb.ModelError, match="out of range"):
        pb.robustness(pb.incentive_margin(GAME, agent))
    with pytest.raises(pb.ModelError, match="out of range"):
        pb.robustness(
            pb.model_margin(lambda gamma: jnp.arange(4.0)[(4 * gamma).astype(int)], bounds=(0, 3))
        )


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda bids: jnp.where(bids[0] < 3, bids[bids[0]], 0),
        lambda bids: ((bids < 3) * jnp.log(jnp.arange(1.0, 4.0)[bids])).sum(),
        lambda bids: bids.at[bids[0]].get(mode="clip"),
        lambda bids: bids.at[bids].get(mode="fill", fill_value=0).sum(),
        lambda bids: bids[bids[0] - 3] + bids[jnp.minimum(bids[1], 2)],
        lambda bids: jnp.zeros(4).at[bids].add(1).max(),
        lambda bids: jnp.zeros(3).at[bids].add(1, mode="drop").max(),
        lambda bids: jnp.zeros(3).at[bids].add(bids < 3).max(),
        lambda bids: jnp.where(bids[0] < 3, bids.at[bids[0]].set(0), bids).max(),
        lambda bids: jnp.bincount(bids, length=3).max(),
        lambda bids: jnp.zeros_like(bids).at[0].set(jnp.floor(0.9 * bids[0])).sum(),
        lambda bids: bids.at[jnp.argmax(bids)].set(-jnp.inf).max(),
        lambda bids: bids.at[jnp.argmin(bids)].set(jnp.inf).min(),
        lambda bids: jax.vmap(lambda row, i: row[i])(jnp.outer(bids, bids), bids % 3).max(),
        lambda bids: jax.lax.fori_loop(0, 3, lambda i, best: jnp.maximum(best, bids[i]), 0),
        lambda bids: jax.lax.while_loop(lambda i: (i < 3) & (bids[i] > 0), lambda i: i + 1, 0),
        lambda bids: jnp.zeros(3, bool).at[0].set(1).sum() + (0.9 * bids[0]).astype(int),
    ],
)
@pytest.mark.slow
def test_harmless_reads_and_writes_are_accepted(mechanism):
    assert_accepted(revenue(mechanism))


@pytest.mark.slow
def test_a_read_is_checked_in_a_baseline_and_on_continuous_draws():
    def values():
        return numpyro.sample("value", dist.Beta(2.0, 3.0).expand([3]))

    def mechanism(bids):
        key = jax.random.split(numpyro.prng_key(), 3)[jnp.argmax(bids)]
        return jax.nn.relu(bids[(bids == bids.max()).argmax()]) * jax.random.uniform(key)

    def margin(rival):
        game = pb.Game(world=values, mechanism=mechanism)
        baseline = pb.Baseline(game.replace(mechanism=rival))
        return pb.performance_margin(
            game, pb.agents.rational, lambda _, price: price, threshold=baseline, bounds=(0, 1)
        )

    assert draws(margin(lambda bids: bids[jnp.argmin(bids)]), 0.0).value.max() <= 1
    with pytest.raises(pb.ModelError, match="out of range"):
        draws(margin(lambda bids: bids[jnp.argmin(bids) + 1]), 0.0)


@pytest.mark.slow
def test_a_read_for_a_type_that_cannot_occur_is_accepted():
    def utility(values, price):
        return jnp.maximum(jnp.arange(4.0)[values] - price, 0)

    game = GAME.replace(utility=utility, types=pb.Finite(range(5)), actions=pb.Finite(range(5)))
    margin = pb.incentive_margin(game, pb.agents.logit_response())
    assert "4" not in margin.constraints.parts["type"]
    assert_accepted(margin)


@pytest.mark.slow
def test_a_fraction_stored_among_integers_is_refused():
    def mechanism(bids):
        pay = jnp.zeros_like(bids).at[jnp.argmax(bids)].set(0.9 * second_price(bids))  # wrong
        return pay.sum()

    assert refusal("jnp.zeros", mechanism=mechanism).endswith("# wrong")


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda bids: 2 ** -bids[0],
        lambda bids: (bids * 2 ** -jnp.arange(3)).sum(),
        lambda bids: jnp.power(4, 1 - bids).max(),
        lambda bids: jax.lax.scan(lambda pay, bid: (pay + 2**-bid, None), 0, bids)[0],
    ],
)
@pytest.mark.slow
def test_a_negative_power_of_an_integer_is_refused(mechanism):
    assert "2.0 ** -k" in refusal("negative power", mechanism=mechanism)


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda bids: 2.0 ** -bids[0] + 2 ** bids[1],
        lambda bids: jnp.where(bids[0] > 0, 2 ** (bids[0] - 1), 0),
        lambda bids: (-1) ** -bids[0],
    ],
)
@pytest.mark.slow
def test_other_powers_are_accepted(mechanism):
    assert_accepted(revenue(mechanism))


def test_the_catalogue_pays_for_no_watching():
    def suspects(margin):
        return margin.plan().kernel.program.suspects

    assert not suspects(revenue(agent=pb.agents.trembling))
    assert not suspects(pb.incentive_margin(GAME, pb.agents.logit_response()))
    assert len(suspects(revenue(lambda bids: bids[bids[0]]))) == 1


@pytest.mark.parametrize(
    "parts",
    [
        {"agent": lambda gamma, value: value},
        {"agent": lambda gamma, v: v},
        {"agent": lambda level, signal: signal},
        {"agent": pb.Population(lambda gamma, types: types)},
        {"objective": lambda outcome, types: outcome.max()},
        {"objective": lambda o, types: o.max()},
        {"objective": lambda pay, values: pay.max()},
    ],
)
def test_swapped_arguments_are_refused(parts):
    assert f'the lambda in "{__file__}", line ' in refusal("Swap its arguments", **parts)


@pytest.mark.parametrize(
    "parts",
    [
        {"agent": lambda level, gamma: level},
        {"agent": lambda level, g: level},
        {"agent": lambda gamma, level: gamma},
        {"objective": lambda costs, values: values},
        {"objective": lambda outcomes, pay: pay},
    ],
)
def test_names_that_may_be_right_are_accepted(parts):
    assert len(revenue(**parts).constraints.labels) == 1


def test_late_binding_is_refused():
    with pytest.raises(pb.ModelError, match=r"'bid 0' and 'bid 1' are the same.*k=k"):
        pb.incentive_margin(GAME, dropout, deviations={f"bid {k}": lambda v: k for k in range(3)})  # noqa: B023


def test_deviations_that_differ_are_accepted():
    def bid(k):
        return lambda value: k

    rules = {f"default {k}": lambda value, k=k: k for k in range(2)}
    rules |= {f"made {k}": bid(k) for k in range(2)}
    rules["alias"] = rules["made 0"]
    margin = pb.incentive_margin(GAME, dropout, deviations=rules)
    assert set(margin.constraints.parts["deviation"]) == set(rules)


@pytest.mark.parametrize("name", ["logit_response", "level_k", "mixture", "shared_shock"])
def test_a_factory_must_be_called(name):
    refusal(f"call it: pb.agents.{name}", agent=getattr(pb.agents, name))


def test_a_lambda_is_named_by_its_line():
    def outer():
        return lambda value, gamma, index: value

    line = outer.__code__.co_firstlineno + 1
    assert f'"{__file__}", line {line},' in refusal("nothing fills 'index'", agent=outer())


@pytest.mark.parametrize("utility", [lambda v, o, *, index: v, lambda v, o, index: v])
def test_a_utility_is_told_why_it_has_no_index(utility):
    with pytest.raises(pb.ModelError, match="an entry for each"):
        pb.incentive_margin(GAME.replace(utility=utility), dropout)


def test_a_mechanism_without_a_return_is_named():
    def forgetful(bids):
        second_price(bids) + 1

    refusal("forgetful, returned None", mechanism=forgetful)
