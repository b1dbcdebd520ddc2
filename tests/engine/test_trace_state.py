"""The probability of an enumerated state, and the checks of a nested trace."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpyro.contrib.control_flow import cond

from probmech.engine.jaxpr import queries
from probmech.engine.tracing.handler import SiteHandler, each_agent
from probmech.engine.tracing.program import Program, abstract_trace, first_failure, tracing
from probmech.engine.tracing.trace_state import TraceState


def in_state(model, digit, gamma=0.3):
    """The trace of `model` when every site has the same `digit`."""
    with tracing():
        requests = abstract_trace(model, None, exact=True)[0].requests
        trace = TraceState(True, {request: jnp.full(request.shape, digit) for request in requests})
        model(trace, gamma, None)
    return trace


def site(distribution):
    def model(trace, gamma, _):
        return SiteHandler(trace, ("model",)).call(numpyro.sample, "x", distribution(gamma))

    return model


def voters(trace, gamma, _):
    def vote(*_):
        return numpyro.sample("x", dist.Bernoulli(gamma))

    return each_agent(trace, ("agent",), vote, jnp.zeros(2000))


def either(trace, gamma, _):
    def coins(_):
        return numpyro.sample("x", dist.Bernoulli(gamma).expand([2000])).sum()

    return SiteHandler(trace, ("model",)).call(cond, gamma < 1, coins, lambda _: 0, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "digit", "expected"),
    [
        (site(lambda p: dist.Binomial(10**4, p)), 5000, scipy.stats.binom.logpmf(5000, 10**4, 0.3)),
        (site(lambda p: dist.Bernoulli(p).expand([2000])), 1, 2000 * np.log(0.3)),
        (site(lambda p: dist.Bernoulli(logits=-900.0)), 1, -900),
        (site(lambda p: dist.Categorical(logits=jnp.array([0.0, -900]))), 1, -900),
        (voters, 1, 2000 * np.log(0.3)),
        (either, 1, 2000 * np.log(0.3)),
    ],
)
def test_the_logarithm_is_right_where_the_probability_underflows(model, digit, expected):
    trace = in_state(model, digit)
    assert trace.probability.item() == 0
    assert trace.mass.possible
    assert trace.log_probability.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        voters,
        site(lambda p: dist.Binomial(9, p)),
        site(lambda p: dist.Categorical(jnp.array([1 - p, p]))),
    ],
)
def test_an_impossible_state_has_no_logarithm(model):
    assert in_state(model, 1, gamma=0.0).log_probability.item() == -np.inf
    assert in_state(model, 0, gamma=0.0).log_probability.item() == pytest.approx(0, abs=1e-12)


def test_the_logarithm_is_an_output_that_counts_as_no_work():
    program = Program(site(dist.Bernoulli), None, exact=True)
    assert not queries.has_primitive(program.jaxpr, "log")
    with tracing():
        output = program(0.3, {}, None, jnp.ones(1, int))
    assert output.log_probability.item() == pytest.approx(np.log(0.3), rel=1e-15)


@pytest.mark.parametrize("counted", [[True, False], [False, True]])
def test_a_trace_adopts_the_checks_of_a_nested_one(counted):
    def nested(values):
        inner = TraceState(True)
        inner.require(values > 0, "Not positive: {value}.", values)
        return inner.checks

    trace = TraceState(False)
    trace.require(jnp.array(True), "Never.", 0)
    trace.adopt(jax.vmap(nested)(jnp.array([[1, 2, 3], [4, -5, 6]])), jnp.array(counted))
    assert len(trace.checks) == 2
    assert ("Not positive: -5" in str(first_failure(trace.checks, 0))) == counted[1]
