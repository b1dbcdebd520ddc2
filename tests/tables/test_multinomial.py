"""Sums over count vectors, against SciPy's multinomial distribution."""

import numpy as np
import pytest
from scipy import stats

from probmech.tables.counts import count_vectors, log_orders
from probmech.tables.multinomial import MultinomialSum, Terms, sums_of

AGENTS = 48
COUNTS = count_vectors(AGENTS, 4)  # several blocks of them


def summed(values, errors, cells):
    sums = MultinomialSum(np.zeros(len(COUNTS), int), COUNTS, log_orders(COUNTS), values, errors)
    return sums(np.log(cells)[:, None])


@pytest.mark.parametrize("distinct", [3, 700, 10**6])
def test_terms_with_equal_values_are_weighed_together(distinct):
    rng = np.random.default_rng(distinct)
    values = rng.normal(size=(distinct, 3))[rng.integers(distinct, size=len(COUNTS))]
    values[:, 2] = 1e-40 * (COUNTS[:, 0] > 12)  # too small to tell rows apart in a sum
    errors = abs(values) * (1 + (COUNTS[:, 1:2] > 10))
    cells = rng.dirichlet(np.ones(4), 70)
    weights = stats.multinomial.pmf(COUNTS, AGENTS, cells[:, None])
    found = summed(values, errors, cells)
    np.testing.assert_allclose(found, [weights @ values, weights @ errors], rtol=1e-10)


def test_a_mean_that_underflows_keeps_its_sign():
    values = np.column_stack([-1.0 * (COUNTS[:, 0] == AGENTS), 1.0 * (COUNTS[:, 0] > 20)])
    total, error = summed(values, abs(values) * 1e-12, np.array([[1e-30, 0.5, 0.25, 0.25]]))
    assert (np.sign(total) == [-1, 1]).all()
    assert (abs(total) > error).all()


@pytest.mark.parametrize("sizes", [(0, 0), (3, 0, 5), (0, 1), (4000, 0, 7)])
def test_joined_sums_keep_their_columns(sizes):
    def terms(counts):
        values, orders = counts[:, 3:] + 1.0, log_orders(COUNTS)[: len(counts)]
        return Terms(np.zeros(len(counts), int), counts, orders, values, values)

    cells = np.array([0.7, 0.1, 0.1, 0.1])
    sums = sums_of([terms(COUNTS[:size]) for size in sizes])
    found = np.hstack([own(np.log(cells)[None, None])[0] for own in sums])
    each = stats.multinomial.pmf(COUNTS, AGENTS, cells) * (COUNTS[:, 3] + 1)
    assert found[0] == pytest.approx([each[:size].sum() for size in sizes], rel=1e-10)
