"""Inside a game, a NumPy habit either works or is refused with the line and the cure."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.optimize import brentq

import probmech as pb

EVEN = np.full(4, 0.25)


def bidders():
    return numpyro.sample("value", dist.Categorical(EVEN).expand([3]))


def second_price(bids):
    return jnp.sort(bids)[-2]


def dropout(value, gamma):
    return jnp.where(numpyro.sample("leaves", dist.Bernoulli(gamma)), 0, value)


def revenue_margin(world=bidders, mechanism=second_price, agent=dropout, params=None):
    game = pb.Game(world=world, mechanism=mechanism, params=params)
    return pb.performance_margin(game, agent, lambda _, price: price, threshold=1, bounds=(0, 3))


def revenue(gamma):
    """The price reaches k if two of the three bids do."""
    reach = (1 - gamma) * np.array([3, 2, 1]) / 4
    return (3 * reach**2 - 2 * reach**3).sum()


def one_by_one():
    return [numpyro.sample(f"value {i}", dist.Categorical(EVEN)) for i in range(3)]


def running_top_two(bids):
    first = second = 0
    for bid in bids:
        first, second = jnp.maximum(first, bid), jnp.maximum(second, jnp.minimum(first, bid))
    return second


def sorts_a_list(bids):
    places = [2, 0, 1]
    places.sort()
    return jnp.sort(bids)[places[1]]


def masks_an_overrun(bids):
    place = bids[0] + 1
    return second_price(bids) + jnp.where(place < 3, bids[place] - bids[place % 3], 0)


HABITS = {
    "a loop in the world": {"world": one_by_one},
    "a loop in the mechanism": {"mechanism": running_top_two},
    "sum": {"mechanism": lambda bids: sum(bids) - bids.max() - bids.min()},
    "np.argmax": {"mechanism": lambda bids: bids.at[np.argmax(bids)].set(0).max()},
    "~ on a mask": {"mechanism": lambda b: (b * ~(jnp.arange(3) == b.argmax())).max()},
    "a negative index": {"mechanism": lambda bids: jnp.sort(bids)[0 * bids[0] - 2]},
    "a list sorted in place": {"mechanism": sorts_a_list},
    "an index out of range, unused": {"mechanism": masks_an_overrun},
}


@pytest.mark.parametrize("parts", HABITS.values(), ids=HABITS)
@pytest.mark.slow
def test_habits_that_work(parts):
    truth = brentq(lambda gamma: revenue(gamma) - 1, 0, 1)
    assert pb.robustness(revenue_margin(**parts)).upper.item() == pytest.approx(truth, abs=1e-6)


def fills_a_numpy_array(bids):
    pay = np.zeros(3)
    pay[0] = bids[0]
    return pay.sum()


def plate_of(*, n):
    with numpyro.plate("bidders", n):
        return numpyro.sample("value", dist.Categorical(EVEN))


MISTAKES = {
    "max": ({"mechanism": lambda bids: max(bids)}, r"x\.max\(\)"),
    "sorted": ({"mechanism": lambda bids: sorted(bids)[-2]}, r"jnp\.sort"),
    "np.where": ({"mechanism": lambda bids: np.where(bids > 1, bids, 0)[0]}, "jax.numpy"),
    "scipy": ({"mechanism": lambda bids: stats.norm.cdf(bids[0])}, "jax.scipy"),
    "a float index": ({"mechanism": lambda bids: bids[len(bids) / 2]}, "Use //"),
    "a list index": ({"mechanism": lambda bids: bids[[0, 1]].max()}, "index by a list"),
    "a drawn slice": ({"mechanism": lambda bids: bids[: bids[0]].sum()}, "mask with"),
    "a list for an array": ({"mechanism": lambda b: jnp.max([b[0], b[1]])}, "not lists"),
    "no parentheses": ({"mechanism": lambda b: b[0] > 0.5 & b[1] > 0.5}, "more tightly"),
    "a NumPy array filled": ({"mechanism": fills_a_numpy_array}, "jnp.zeros"),
    "not": ({"agent": lambda value, gamma: value * (not gamma)}, "x == 0"),
    "if on index": ({"agent": lambda v, g, *, index: v if index else 0}, "index.*jnp.where"),
    "no draw": ({"agent": lambda v, g: jnp.where(dist.Bernoulli(g), 0, v)}, "numpyro.sample"),
    "no key": ({"agent": lambda v, g: v * dist.Bernoulli(g).sample()}, "numpyro.sample"),
    "size=": ({"world": lambda: numpyro.sample("v", dist.Uniform(), size=3)}, "expand"),
    "a SciPy law": ({"world": lambda: numpyro.sample("v", stats.uniform())}, "NumPyro distr"),
    "a parameter as a size": ({"world": plate_of, "params": {"n": 3}}, "factory"),
}


@pytest.mark.parametrize(("parts", "cure"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_name_the_line_and_the_cure(parts, cure):
    with pytest.raises(pb.ModelError, match=rf'(?s){cure}.*test_idioms_in_games.py", line \d+'):
        revenue_margin(**parts)
