"""Whether the data can tell the level, and which parameters they ignore."""

import math

import numpy as np

from probmech.core.numerics import spaced
from probmech.inference.likelihood.rounds import FLOOR
from probmech.inference.log_posterior import Density
from probmech.inference.priors import LEVEL, SPREAD
from probmech.protocol import Floats

STEP = 1e-5
PROBED_DRAWS = 9
ROUNDS_PER_VALUE = 5  # with fewer, the rounds' gradients cannot stand for the information


def identification(density: Density, positions: Floats) -> tuple[float, list[str]]:
    """The standard error of gamma from the data alone, and the names that the data ignore.

    The information on gamma is that of the rounds' gradients, less what the other parameters can
    mimic. On a ridge of the likelihood it is 0, however well the chains mix along it. Subjects are
    all put at the mean level: their population would hide a ridge, but does not remove it.
    """
    priors, repeats = density.priors, density.likelihood.data.rounds.repeats
    places = {name: own for name, own in priors.places.items() if name != SPREAD}
    if not places:
        return math.nan, []
    probed = positions[spaced(len(positions), min(PROBED_DRAWS, len(positions)))]
    steps = np.array([STEP, -STEP])[:, None, None, None] * np.eye(priors.size, density.size)
    draws = density.decode((probed[:, None] + steps).reshape(-1, density.size))
    mean = np.reshape((priors.fixed | draws.values)[LEVEL], (-1, 1))
    points = draws.points._replace(levels=np.broadcast_to(mean, draws.points.levels.shape))

    def slopes(values: np.ndarray) -> Floats:
        above, below = values.reshape(2, len(probed), priors.size, -1)
        return (above - below) / (2 * STEP)

    joint = density.joint(points)[0]
    # A subject's action may be impossible at the mean level. It then says nothing here.
    gradients = slopes(np.where(joint > FLOOR, joint, np.nan))
    gradients = np.where(abs(gradients) > 1e-8, gradients, 0) * np.sqrt(repeats)  # rounding
    ignored = [name for name, own in places.items() if not gradients[:, own].any()]
    if LEVEL not in places or repeats.sum() < ROUNDS_PER_VALUE * priors.size:
        return math.nan, ignored
    stretches = slopes(draws.values[LEVEL])[:, 0, 0]  # gamma is the first entry of a position
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.median(stretches / np.array([*map(_own_part, gradients)]))), ignored


def _own_part(gradients: Floats) -> float:
    """The length of what no mixture of the other rows can reproduce of the first."""
    own, others = gradients[0], gradients[1:][gradients[1:].any(1)]
    others = others / np.linalg.norm(others, axis=1, keepdims=True)
    left = np.linalg.norm(own - np.linalg.lstsq(others.T, own, rcond=1e-6)[0] @ others)
    return float(left) if left > 1e-5 * np.linalg.norm(own) else 0.0
