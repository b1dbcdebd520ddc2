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


@pytest.mark.parametrize("read", [exact, draws])
def test_an_index_is_checked_at_every_parameter_value(read):
    margin = margin_of(lambda n: jnp.asarray(FINES)[n], strikes=1)
    read(margin, 1.0)
    with pytest.raises(pb.ModelError, match="out of range"):
        read(margin.with_params(strikes=3), 1.0)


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


@pytest.mark.parametrize("read", [exact, draws])
def test_a_nan_that_only_an_infinite_parameter_gives_is_refused(read):
    def model(gamma, *, fine):
        return fine * numpyro.sample("caught", dist.Bernoulli(gamma)) < 1

    margin = pb.model_margin(model, bounds=(0, 1), params={"fine": 2.0})
    read(margin, 0.5)
    with pytest.raises(pb.ModelError, match="A NaN is compared"):
        read(margin.with_params(fine=np.inf), 0.5)


def test_draws_go_on_unchanged_after_a_masked_read():
    masked = margin_of(lambda n: jnp.where(n < 3, jnp.asarray(FINES)[n], 1))
    clipped = margin_of(lambda n: jnp.asarray(FINES)[jnp.minimum(n, 2)])
    found, expected = (draws(margin, 0.95, 300_000).value for margin in (masked, clipped))
    np.testing.assert_array_equal(found, expected)
    assert_mean(masked, 0.5, 11 / 16)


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
