"""NumPyro's NUTS, run in short stretches so that it shows progress and compiles once."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer import NUTS

from probmech.core import validation
from probmech.engine.tracing.compile_cache import LIGHT
from probmech.inference.log_posterior import Density
from probmech.protocol import Floats

STRETCH = 50  # steps in one call
MAX_DENSE = 30  # dimensions for which correlations are learnt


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

    def begin(random_bits: Array, start: Array, data: Any) -> tuple[NUTS, Any]:
        kernel = NUTS(
            potential_fn=lambda position: density.potential(position, data),
            target_accept_prob=target_accept,
            dense_mass=density.size <= MAX_DENSE,
        )
        return kernel, kernel.init(random_bits, warmup, start)

    def stretch(state: Any, data: Any) -> Any:
        kernel, _ = begin(state.rng_key, state.z, data)

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, (state.z, _stats(state))

        return jax.lax.scan(step, state, length=STRETCH)

    random_bits, data = seed.generate_state(2 * len(starts)).reshape(-1, 2), density.data
    purpose = f"{warmup} {target_accept}"
    first = density.compile(
        f"begin {purpose}", lambda *x: begin(*x)[1], random_bits[0], starts[0], data, options=LIGHT
    )
    states = [first(key, start, data) for key, start in zip(random_bits, starts, strict=True)]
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


def _stats(state: Any) -> dict[str, Array]:
    return {
        "acceptance_rate": state.accept_prob,
        "diverging": state.diverging,
        "energy": state.energy,
        "lp": -state.potential_energy,
        "n_steps": state.num_steps,
        "step_size": state.adapt_state.step_size,
    }
