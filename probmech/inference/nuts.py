"""NumPyro's NUTS, run in short stretches so that it shows progress and compiles once."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import ParamInfo

from probmech.core import validation
from probmech.inference.log_posterior import Density, Inputs
from probmech.protocol import Floats

STRETCH = 50  # steps in one call
# An interpolated likelihood may have small jumps, at which steps shrink to little purpose.
MAX_DEPTH, JUMPY_DEPTH = 10, 7
MAX_DENSE = 30  # dimensions for which correlations are learnt
Step = tuple[Array, dict[str, Array]]  # a position and its statistics


class Chains(NamedTuple):
    positions: Floats  # (chain, draw, position)
    stats: dict[str, np.ndarray]  # under ArviZ's names


def run(
    density: Density,
    starts: Floats,
    *,
    draws: int,
    warmup: int,
    target_accept: float,
    seed: np.random.SeedSequence,
    progress: bool | None,
) -> Chains:
    """One chain from each row of `starts`."""

    depth = JUMPY_DEPTH if density.likelihood.agent.interpolated else MAX_DEPTH

    def begin(random_bits: Array, start: ParamInfo, data: Inputs) -> tuple[NUTS, HMCState]:
        kernel = NUTS(
            potential_fn=lambda position: density.potential(position, data),
            target_accept_prob=target_accept,
            max_tree_depth=depth,
            dense_mass=density.size <= MAX_DENSE,
        )
        return kernel, kernel.init(random_bits, warmup, start)

    def stretch(state: HMCState, data: Inputs) -> tuple[HMCState, Step]:
        kernel, _ = begin(
            state.rng_key, ParamInfo(state.z, state.potential_energy, state.z_grad), data
        )

        def step(state: HMCState, _: None) -> tuple[HMCState, Step]:
            state = kernel.sample(state, (), {})
            return state, (state.z, _stats(state))

        return jax.lax.scan(step, state, length=STRETCH)

    random_bits, data = seed.generate_state(2 * len(starts)).reshape(-1, 2), density.inputs
    purpose = f"{warmup} {target_accept}"
    known = [ParamInfo(start, *density.slope(start)) for start in starts]
    first = density.compile(
        f"begin {purpose}", lambda *x: begin(*x)[1], random_bits[0], known[0], data, light=True
    )
    states = [first(key, start, data) for key, start in zip(random_bits, known, strict=True)]
    advance = density.compile(f"stretch {purpose}", stretch, states[0], data)
    calls, chains = -(-(warmup + draws) // STRETCH), []
    with validation.progress_bar(
        progress, total=len(starts) * calls * STRETCH, unit=" steps"
    ) as bar:
        for state in states:
            steps = []
            for _ in range(calls):
                state, found = advance(state, data)
                steps.append(found)
                bar.update(STRETCH)
            chains.append(jax.tree.map(lambda *x: np.concatenate(x)[warmup:][:draws], *steps))
    return Chains(*jax.tree.map(lambda *x: np.stack(x), *chains))


def _stats(state: HMCState) -> dict[str, Array]:
    return {
        "acceptance_rate": state.accept_prob,
        "diverging": state.diverging,
        "energy": state.energy,
        "lp": -state.potential_energy,
        "n_steps": state.num_steps,
        "step_size": state.adapt_state.step_size,
    }
