"""Small models with known robustness."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probmech as pb

OUTPUT_AGREEMENT = {0.3: 15 / 46, 0.5: 9 / 34, 0.7: 3 / 22}
ROUGH = {"width": 0.1, "resolution": 0.25}


def output_agreement(on_trace=lambda: None):
    def world(*, prior):
        on_trace()
        state = numpyro.sample("state", dist.Bernoulli(1 - prior))
        with numpyro.plate("agents", 2):
            return numpyro.sample("signal", dist.Bernoulli(jnp.where(state, 0.8, 0.2)))

    def bad_mouther(signal, gamma):
        return jnp.where(numpyro.sample("lies", dist.Bernoulli(gamma)), 0, signal)

    game = pb.Game(
        world=world,
        mechanism=lambda reports: 1.0 * (reports == jnp.roll(reports, 1)),
        utility=lambda types, pay: pay,
        utility_bounds=(0, 1),
        types=pb.Finite([0, 1]),
        actions=pb.Finite([0, 1]),
        params={"prior": 0.3},
    )
    return pb.incentive_margin(game, bad_mouther, focal=[0])


def noisy_line(on_trace=lambda: None):
    """A sampled NumPyro margin with R = root."""

    def model(gamma, *, root, noise):
        on_trace()
        return root - gamma + noise * numpyro.sample("noise", dist.Uniform(-1, 1))

    return pb.model_margin(model, bounds=(-2, 2), params={"root": 0.5, "noise": 0.5})


def simulated(root, noise=0.3):
    """A margin with R = root that needs no compilation."""

    def simulate(rng, gamma, size):
        return root - gamma + noise * rng.uniform(-1, 1, size)

    return pb.simulator_margin(simulate, bounds=(-2, 2))


def covers(result, truth):
    return bool(np.all((result.lower.values <= truth) & (truth <= result.upper.values)))
