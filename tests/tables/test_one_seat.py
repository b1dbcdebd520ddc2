"""Picking an agent's entry early must give what picking it last does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

from probmech.engine.jaxpr import queries
from probmech.tables.one_seat import picking_early

AGENTS = 5
WEIGHTS = np.arange(1.0, AGENTS + 1)


def shared(value, bid):
    surplus = value - bid
    return surplus * (surplus == surplus.max())


# Each with whether it then needs no array over (value, bid, agent).
UTILITIES = {
    "product": (lambda value, bid: value * (bid == bid.max()) - bid, True),
    "where": (lambda value, bid: jnp.where(bid > 0.5, value * WEIGHTS - bid, -1), True),
    "clip": (lambda value, bid: jnp.clip(value - bid, 0, bid.mean()) ** 2, True),
    "used twice": (lambda value, bid: (gap := value - bid) * gap, True),
    "alike for all": (lambda value, bid: jnp.full(AGENTS, value.sum() * bid.sum()), True),
    "another's entry": (lambda value, bid: value * bid - (value + bid)[3], True),
    "compared with itself": (shared, False),
    "reversed": (lambda value, bid: (value * bid)[::-1] + bid, False),
    "a pair's": (lambda value, bid: (value[:, None] * bid + value).sum(0) - bid, False),
}


@pytest.mark.parametrize("fixed", [None, 0, 2])
@pytest.mark.parametrize("name", UTILITIES)
def test_the_entry_is_the_same(name, fixed):
    utility, narrows = UTILITIES[name]

    def table(seat, values, bids):
        def own(value, bid):
            return utility(value, bid)[seat if fixed is None else fixed]

        return jax.vmap(jax.vmap(own, (None, 0)), (0, None))(values, bids)

    values, bids = np.split(np.random.default_rng(0).random((13, AGENTS)), [6])
    closed = jax.make_jaxpr(table)(0, values, bids)
    early = picking_early(closed, closed.jaxpr.invars[0])
    for seat in range(AGENTS):
        (found,) = jaxpr_as_fun(early)(jnp.asarray(seat), jnp.asarray(values), jnp.asarray(bids))
        expected = table(jnp.asarray(seat), jnp.asarray(values), jnp.asarray(bids))
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (queries.widest(early.jaxpr) < 6 * 7 * AGENTS) == narrows
