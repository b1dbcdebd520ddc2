"""Where chains start: at the best modes that optimisation finds from many draws of the prior."""

import numpy as np
from scipy.optimize import Bounds, minimize

from probmech.game.keywords import name_of
from probmech.game.spaces import Finite
from probmech.inference import subjects
from probmech.inference.likelihood.scoring import POSSIBLE
from probmech.inference.log_posterior import Density
from probmech.inference.priors import FAR, LEVEL, SPREAD
from probmech.protocol import Floats, ModelError

CLIMBS = 32  # half from the best draws of the prior, and half from any
MAX_STEPS = 400
MAX_MODES = 6
WORTH = 10.0  # a mode this much less dense than the best, in logarithms, gets no chain
APART = 0.5  # on the real line, between distinct modes
JITTER = 0.1
STEP = 0.5  # in a logit; curvature is taken this wide, so that a kink does not pass for precision
WALL = 1e20  # the potential that the optimiser sees where the data are impossible


def find(density: Density, free: Floats, chains: int, seed: np.random.SeedSequence) -> Floats:
    """One position for each chain. `free` holds draws of the priors. This sets `density.flips`.

    Chains are shared among the good modes, so that R-hat shows it if there are several.
    """
    rng, size = np.random.default_rng(seed), density.priors.size
    # Subjects start alike, and latents at one draw, so that positions can be compared.
    density.flips = np.zeros_like(density.flips)
    rest = rng.uniform(-1, 1, density.size - size)
    rest[: density.flips.shape[1]] = 0
    candidates = _possible(density, np.c_[free, np.tile(rest, (len(free), 1))])
    half = CLIMBS // 2
    chosen = np.r_[candidates[:half], rng.permutation(candidates[half:])[:half]]

    climb, moving = _Climber(density), np.arange(density.size) < size
    moving[density.priors.places.get(SPREAD, [])] = False
    if SPREAD in density.priors.places:
        chosen[:, density.priors.places[SPREAD]] = 0
    modes = _distinct([climb(start, moving) for start in chosen], size)
    if density.priors.varies:
        modes = _distinct(_with_subjects(density, climb, [mode for _, mode in modes]), size)
    good = np.array([mode for height, mode in modes if height <= modes[0][0] + WORTH])
    return np.array([climb.jittered(good[chain % len(good)], rng) for chain in range(chains)])


def _possible(density: Density, candidates: Floats) -> Floats:
    """Those under which the data can occur, best first."""
    draws, likelihood = density.decode(candidates), density.likelihood
    joint, failed = density.joint(draws.points)
    if failed.any():
        raise density.explain(candidates[failed.argmax()])
    heights = draws.log_prior + joint @ likelihood.data.rounds.repeats
    if (possible := (heights > POSSIBLE) & (heights < np.inf)).any():
        return candidates[possible][np.argsort(-heights[possible])]
    worst = ((joint > POSSIBLE) & (joint < np.inf))[:, likelihood.pattern].sum(0).argmin()
    seen, name, actions = likelihood.seen, name_of(likelihood.model), likelihood.game.actions
    cure = "pb.agents.noisy(agent)" if actions else "pb.agents.noisy(agent, scale=...)"
    if isinstance(actions, Finite):
        cure = "pb.agents.compose(agent, pb.agents.trembling)"
    elif name == "noisy":
        cure = "a larger scale="
    raise ModelError(
        f"Under {name}, the data are impossible at all {len(candidates)} draws from the priors; "
        f"see round {seen.rounds.names[worst]}, which starts in "
        f"{seen.where(int(np.searchsorted(seen.rounds.codes, worst)))}. If its types and the "
        f"priors are right, give every action a chance: use {cure}, in the margin too."
    )


class _Climber:
    def __init__(self, density: Density) -> None:
        self._density = density

    def slope(self, position: Floats) -> tuple[float, Floats]:
        potential, gradient = self._density.slope(position)
        usable = np.isfinite(potential) and np.isfinite(gradient).all()
        return (
            (min(float(potential), WALL), gradient) if usable else (WALL, np.zeros(len(position)))
        )

    def __call__(self, start: Floats, moving: np.ndarray) -> tuple[float, Floats]:
        """The least potential near `start`, and where it is, changing only the `moving` entries."""
        position = start.copy()

        def objective(entries: Floats) -> tuple[float, Floats]:
            position[moving] = entries
            potential, gradient = self.slope(position)
            # The line search cannot back away from a cliff, but can from its logarithm.
            excess = max(potential - first, 0)
            return min(potential, first) + np.log1p(excess), gradient[moving] / (1 + excess)

        first = self.slope(start)[0]
        if moving.any():
            reach = Bounds(start[moving] - FAR, start[moving] + FAR)
            # L-BFGS-B would need fewer steps, but leaves BLAS threads spinning between them.
            options = {"maxfun": MAX_STEPS, "scale": np.ones(moving.sum()), "offset": start[moving]}
            position[moving] = minimize(
                objective, start[moving], jac=True, method="TNC", bounds=reach, options=options
            ).x
        return self.slope(position)[0], position

    def jittered(self, mode: Floats, rng: np.random.Generator) -> Floats:
        """A point near a mode, at which the data are still likely."""
        step, limit = JITTER * rng.normal(size=len(mode)), self.slope(mode)[0] + len(mode) + 2
        nearer = (mode + step / 2**halvings for halvings in range(20))
        return next((point for point in nearer if self.slope(point)[0] < limit), mode)


def _distinct(climbs: list[tuple[float, Floats]], size: int) -> list[tuple[float, Floats]]:
    """The best of each cluster, best first."""
    modes: list[tuple[float, Floats]] = []
    for height, mode in sorted(climbs, key=lambda climb: climb[0]):
        if all(abs(mode - other)[:size].max(initial=0) > APART for _, other in modes):
            modes.append((height, mode))
    return modes[:MAX_MODES]


def _with_subjects(
    density: Density, climb: _Climber, pooled: list[Floats]
) -> list[tuple[float, Floats]]:
    """Let the subjects differ, and choose their coordinates by how much their data say."""
    priors, own = density.priors, density.of_subjects
    moving = np.arange(density.size) < own.stop
    fixed_population = moving.copy()
    for name in priors.places.keys() & {LEVEL, SPREAD}:
        fixed_population[priors.places[name]] = False

    def population(position: Floats) -> Floats:
        values = priors.fixed | {
            k: v[0] for k, v in priors.values_at(position[None, : priors.size]).items()
        }
        return np.asarray(subjects.shapes(values[LEVEL], values[SPREAD], np))

    # With the population held still there is no funnel, whatever the coordinates.
    climbs = sorted((climb(mode, fixed_population) for mode in pooled), key=lambda found: found[0])
    logits = [subjects.logits_at(population(m), density.flips, m[own], np)[0] for _, m in climbs]
    best, prior = climbs[0][1], population(climbs[0][1])

    def slopes(shift: float) -> Floats:
        """Of the potential in each subject's logit, when she alone is moved by `shift`."""
        moved = subjects.coordinates_of(prior, density.flips, logits[0] + shift)
        found = []
        for at, free in enumerate(moved, own.start):
            found.append(climb.slope(np.r_[best[:at], free, best[at + 1 :]])[1][at])
        return found / subjects.logits_at(prior, density.flips, moved, np)[1]

    density.flips = subjects.flips_like(
        logits[0], (slopes(STEP) - slopes(-STEP)) / (2 * STEP), prior
    )
    for (_, mode), own_logits in zip(climbs, logits, strict=True):
        mode[own] = subjects.coordinates_of(population(mode), density.flips, own_logits)
    return [climb(mode, moving) for _, mode in climbs]
