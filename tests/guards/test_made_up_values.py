"""An index out of range, or a NaN in a comparison, is refused exactly where it changes a margin."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech.engine.jaxpr import suspects
from probmech.engine.jaxpr.suspects import Hazard
from probmech.engine.tracing.context import tracing
from tests.margins.games import assert_mean, draws, exact

FINES = np.array([0.0, 0.5, 1.0])


def margin_of(function, **params):
    """`function` of the turnout among 3, which is 3 at level 0 and 0 at level 1."""

    def model(gamma, *, strikes=0):
        return function(numpyro.sample("n", dist.Binomial(3, 1 - gamma)) + strikes)

    return pb.model_margin(model, bounds=(-9, 9), params=params)


def first_fine(n):
    fines = jnp.asarray(FINES)
    return jax.lax.while_loop(lambda x: x[0] < 1, lambda x: (1, fines[n]), (0, 0.0))[1]


@pytest.mark.parametrize(
    "read",
    [
        lambda n: jnp.asarray(FINES)[n],
        lambda n: jnp.take(jnp.arange(3), n) > 0,
        lambda n: jnp.take_along_axis(jnp.asarray(FINES), n[None], 0) > 0.7,
        lambda n: jax.jit(lambda k: jnp.asarray(FINES)[k])(n),
        lambda n: jax.lax.dynamic_update_slice(jnp.zeros(3), jnp.ones(1), [n])[2],
        first_fine,
    ],
)
@pytest.mark.slow
def test_an_index_is_refused_only_at_the_levels_where_it_is_out_of_range(read):
    margin = margin_of(read)
    assert np.isfinite(draws(margin, 1.0).value).all()
    with pytest.raises(pb.ModelError, match="(?s)out of range.*test_made_up_values.py"):
        draws(margin, 0.5)


def fine(n):
    return jnp.asarray(FINES)[n]


def first_above(limit, start):
    return jax.lax.while_loop(lambda k: fine(k) <= limit, lambda k: k + 1, start)


@pytest.mark.parametrize(
    "read",
    [
        lambda n: fine(n) <= 5,
        lambda n: fine(n) == 0.7,
        lambda n: jnp.ones(3)[n],
        lambda n: fine(n + 4) - fine(n + 3),
        lambda n: jnp.diff(fine(n + jnp.array([3, 4]))),
        lambda n: jnp.zeros(2).at[1 * (fine(n) > 5)].add(1)[0],
        lambda n: jax.lax.cond(fine(n) > 5, lambda: 1, lambda: 2),
        lambda n: jax.nn.relu(fine(n) - 5),
        lambda n: jnp.sort(jnp.array([-1, fine(n)]))[0],
        lambda n: first_above(5, n),  # which would never end
        lambda n: jax.vmap(first_above, (0, None))(jnp.array([0.2, 5]), n % 2)[1],
        lambda n: jax.lax.while_loop(lambda k: (k < 5) & (fine(k) < 5), lambda k: k + 1, n),
    ],
)
@pytest.mark.slow
def test_a_read_is_refused_even_if_no_entry_of_the_table_would_change_the_margin(read):
    with pytest.raises(pb.ModelError, match="(?s)out of range.*test_made_up_values.py"):
        exact(margin_of(read), 0.5)


def put_back(n):
    slot, held = jnp.array([0, 1, 1])[n], jnp.array([0.0, 0.0])
    return held.at[slot].set(jnp.where(n < 3, fine(n), held[slot])).sum()


@pytest.mark.parametrize(
    "masked",
    [
        lambda n: (n < 3) * jnp.exp(jnp.log(1 + fine(n))) - (n < 3),
        lambda n: ((n < 3) & (fine(n) > 0)) * n / 2,
        lambda n: fine(jnp.arange(5)) @ ((jnp.arange(5) == n) & (n < 3)),
        lambda n: fine(jnp.arange(5)).sum(where=(jnp.arange(5) == n) & (n < 3)),
        lambda n: jnp.diff(fine(jnp.arange(5)).cumsum(), prepend=0)[n % 3],
        lambda n: jnp.array([0, fine(n) + jnp.where(n < 3, 0, -jnp.inf)]).max(),
        lambda n: jnp.zeros(3).at[jnp.arange(3)[n]].add(n < 3) @ FINES,
        lambda n: jax.lax.cond(n < 3, fine, lambda _: 0.0, n),
        lambda n: jax.lax.scan(lambda _, k: (0, fine(k)), 0, jnp.arange(5))[1][n % 3],
        lambda n: jax.vmap(first_above, (0, None))(jnp.array([0.2, 5]), 0)[0] * (n % 3) / 2,
        put_back,
    ],
)
@pytest.mark.slow
def test_a_masked_read_is_accepted(masked):
    assert exact(margin_of(masked), 0.5) == pytest.approx([3 / 8 * 0.5 + 3 / 8 * 1])


@pytest.mark.slow
def test_the_read_that_matters_is_the_one_blamed():
    def read(n):
        masked = jnp.where(n < 3, jnp.asarray(FINES)[n], 0)
        return masked + (jnp.arange(3)[n] < 7) + jnp.where(n > 0, n / n > 0, 0)

    with pytest.raises(pb.ModelError, match=r"(?s)out of range.*arange\(3\)"):
        draws(margin_of(read), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("read", [exact, draws])
def test_an_index_is_checked_at_every_parameter_value(read):
    margin = margin_of(lambda n: jnp.asarray(FINES)[n], strikes=1)
    read(margin, 1.0)
    with pytest.raises(pb.ModelError, match="out of range"):
        read(margin.with_params(strikes=3), 1.0)


@pytest.mark.slow
def test_one_index_in_a_million_is_caught():
    margin = margin_of(lambda n: jnp.asarray(FINES)[n])
    with pytest.raises(pb.ModelError, match="out of range"):
        pb.margin_curve(margin, 0.99, draws=2 * 10**7)


@pytest.mark.parametrize(
    "decide",
    [
        lambda n: n / n < 0.5,
        lambda n: jnp.where(jnp.sqrt(n - 1.0) >= 1, 1, 0),
        lambda n: jnp.array([0.5, n / n]).argmax(),
        lambda n: jnp.sort(jnp.array([0.5, n / n]))[0],
        lambda n: jnp.searchsorted(FINES, n / n),
        lambda n: (n / n).astype(int),
        lambda n: jnp.where(n * jnp.log(n), 1, 0),
        lambda n: jnp.array([np.nan, 1, 1, 1])[n] > 0,
        lambda n: jax.lax.fori_loop(0, 2, lambda _, x: ((x[1] > 0) * 1.0, n / n), (0.0, 1.0))[0],
    ],
)
@pytest.mark.slow
def test_a_nan_that_decides_is_refused(decide):
    margin = margin_of(decide)
    with pytest.raises(pb.ModelError, match="(?s)A NaN is compared.*test_made_up_values.py"):
        exact(margin, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decide", "mean"),
    [
        (lambda n: jnp.where(n > 0, n / n > 0.5, 0), 7 / 8),
        (lambda n: (n > 0) & (n / n > 0.5), 7 / 8),
        (lambda n: n * (n / n > 0.5), 1.5),
        (lambda n: jnp.isnan(n / n), 1 / 8),
        (lambda n: jnp.fmax(n / n, 0), 7 / 8),
        (lambda n: jnp.nan_to_num(n / n) > 0.5, 7 / 8),
        (lambda n: jnp.nanargmax(jnp.array([0.5, n / n])), 7 / 8),
        (lambda n: jnp.nanmedian(jnp.array([0.0, 1, n / n])), 15 / 16),
        (lambda n: jnp.nansum(jnp.sort(jnp.array([0.5, n / n]))), 11 / 8),
        (lambda n: jnp.take(jnp.arange(3), n, mode="clip"), 11 / 8),
    ],
)
def test_a_nan_that_is_dealt_with_is_accepted(decide, mean):
    assert exact(margin_of(decide), 0.5) == pytest.approx([mean])


@pytest.mark.slow
@pytest.mark.parametrize("read", [exact, draws])
def test_a_nan_that_only_an_infinite_parameter_gives_is_refused(read):
    def model(gamma, *, fine):
        return fine * numpyro.sample("caught", dist.Bernoulli(gamma)) < 1

    margin = pb.model_margin(model, bounds=(0, 1), params={"fine": 2.0})
    read(margin, 0.5)
    with pytest.raises(pb.ModelError, match="A NaN is compared"):
        read(margin.with_params(fine=np.inf), 0.5)


@pytest.mark.slow
def test_draws_go_on_unchanged_after_a_masked_read():
    masked = margin_of(lambda n: jnp.where(n < 3, jnp.asarray(FINES)[n], 1))
    clipped = margin_of(lambda n: jnp.asarray(FINES)[jnp.minimum(n, 2)])
    found, expected = (draws(margin, 0.95, 300_000).value for margin in (masked, clipped))
    np.testing.assert_array_equal(found, expected)
    assert_mean(masked, 0.5, 11 / 16)


@pytest.mark.slow
@pytest.mark.parametrize("entries", [41, 42])
def test_an_index_is_checked_in_a_game_that_is_counted(entries):
    def jurors():
        return numpyro.sample("signal", dist.Bernoulli(0.7).expand([41]))

    def verdict(votes):
        return jnp.linspace(0, 1, entries)[votes.sum()]

    bits = pb.Finite([0, 1])
    game = pb.Game(world=jurors, mechanism=verdict, types=bits, actions=bits, symmetric=True)
    margin = pb.performance_margin(
        game, pb.agents.trembling, lambda _, x: x, threshold=0.6, bounds=(0, 1)
    )
    if entries == 42:
        assert pb.robustness(margin, method="exact").upper.item() == pytest.approx(0.5)
    else:
        with pytest.raises(pb.ModelError, match="out of range"):
            pb.robustness(margin, method="exact")


@pytest.mark.slow
def test_an_installed_model_meets_the_same_guards(tmp_path):
    path = tmp_path / "site-packages" / "fines.py"
    path.parent.mkdir()
    path.write_text("import jax.numpy as jnp\ndef fine(n):\n    return jnp.arange(3)[n]\n")
    spec = importlib.util.spec_from_file_location("fines", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.raises(pb.ModelError, match='(?s)out of range.*fines.py", line 3'):
        exact(margin_of(module.fine), 0.5)


EACH_HAZARD = """
def steps(x, counts, i):
    x[i]
    x.at[i].set(1.0)
    counts.at[0].set(x[0])
    2**i
    x / x > 0
"""


@pytest.mark.filterwarnings("ignore:scatter inputs have incompatible types")
def test_no_guard_has_gone_blind_even_without_the_source():
    """If this fails after an upgrade, JAX has changed how it traces one of these lines."""
    exec(EACH_HAZARD, names := {})
    with tracing():
        found = suspects.find(
            jax.make_jaxpr(names["steps"])(np.ones(3), np.ones(3, int), 1), [0, 0, 0]
        )
    assert {suspect.hazard for suspect in found} == set(Hazard)
