"""Each action's log likelihood, and data sets simulated from the posterior."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.spatial import KDTree
from scipy.special import expit, logit

from probmech.core.numerics import spaced
from probmech.engine.jaxpr import queries
from probmech.engine.tracing.handler import SiteHandler, as_arrays
from probmech.engine.tracing.program import Program, Tables
from probmech.engine.tracing.trace_state import TraceState
from probmech.game.keywords import Params
from probmech.inference.data.resolution import rounded
from probmech.inference.likelihood.rounds import Details, Likelihood, Point
from probmech.inference.likelihood.surrogate import MAX_LOGIT
from probmech.inference.likelihood.world_density import Arrays
from probmech.inference.log_posterior import Density, take
from probmech.protocol import Floats

CALL_NUMBERS, MAX_CALL = 2**20, 2**14
REPRESENTATIVES = 96  # settings at which a strategic agent is solved for its simulations


class Predictions(NamedTuple):
    """Over (draw, observed action, ...)."""

    log_likelihood: Floats
    actions: np.ndarray


def predict(density: Density, points: Point, seed: np.random.SeedSequence) -> Predictions:
    """Known types and observed sites are kept. What is hidden is drawn afresh, given them."""
    likelihood, rng = density.likelihood, np.random.default_rng(seed)
    rows = np.flatnonzero(likelihood.seen.actions.seen)
    logs, types = [], []
    for details, _ in density.details(points):
        logs.append(details.pointwise[:, likelihood.pair[rows]])
        types.append(_types(likelihood, details, rows, rng))
    actions = _actions(likelihood, points, np.concatenate(types), rows, rng)
    resolution = likelihood.density.resolution
    return Predictions(
        np.concatenate(logs), rounded(actions, resolution) if resolution else actions
    )


def _types(
    likelihood: Likelihood, details: Details, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Codes over (draw, row)."""
    cells, count = likelihood.rows, len(details.joint)
    codes = np.tile(cells.type[rows].astype(np.int32), (count, 1))
    if not likelihood.hidden:
        return codes
    hidden = rows[cells.type[rows] < 0]
    rounds, seats = likelihood.seen.rounds.codes[hidden], details.scores.shape[-1]
    for draw in range(count):
        state = _categorical(details.states[draw], likelihood.pattern, rng)[rounds]
        scores = np.moveaxis(details.scores[draw], 2, -1)
        place = cells.context[hidden], state, cells.seat[hidden] % seats
        flat = np.ravel_multi_index(place, scores.shape[:-1])
        codes[draw, cells.type[rows] < 0] = _categorical(
            scores.reshape(-1, scores.shape[-1]), flat, rng
        )
    return codes


def _categorical(logits: Floats, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw from each of these `rows` of a table of log odds."""
    totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    # Adding its number to each row's shares makes the table ascend, so one search serves all.
    ladder = totals / totals[:, -1:] + np.arange(len(logits))[:, None]
    found = np.searchsorted(ladder.ravel(), rows + rng.random(len(rows)), side="right")
    return np.minimum(found - rows * logits.shape[1], logits.shape[1] - 1)


def _actions(
    likelihood: Likelihood,
    points: Point,
    types: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    game, agent, params = likelihood.game, likelihood.model, likelihood.game.params.copy()

    def model(trace: TraceState, gamma: Array, inputs: tuple[Arrays, Array, Array]) -> Array:
        own, handler = game.at(Params(inputs[0])), SiteHandler(trace, ("agent",))
        return as_arrays(handler.call(own.call, agent, inputs[1], gamma, index=inputs[2]), "agent")

    program = Program(model, (params, likelihood.types[0], np.int64(0)), exact=False)

    def one(
        shared: tuple[Tables, Arrays], gamma: Array, fitted: Arrays, *own: Array
    ) -> tuple[Array, Array]:
        output = program(gamma, shared[0], ({**shared[1], **fitted}, *own[:2]), own[2])
        return output.result, output.failed

    size = int(
        np.clip(CALL_NUMBERS // max(queries.widest(program.jaxpr), program.rows), 16, MAX_CALL)
    )
    subject, index = likelihood.rows.subject[rows], likelihood.index[likelihood.rows.seat[rows]]
    fitted = {name: own for name, own in points.fitted.items() if name in likelihood.density.reads}
    actions = np.zeros((types.size, *program.shapes.result.shape), program.shapes.result.dtype)
    compiled = None
    for tables, chosen in _by_tables(likelihood, points, subject):
        for start in range(0, len(chosen), size):
            some = np.resize(chosen[start : start + size], size)
            draw, row = np.divmod(some, len(rows))
            inputs = (
                points.levels[draw, subject[row]],
                {name: own[draw] for name, own in fitted.items()},
                likelihood.types[types[draw, row]],
                index[row],
                rng.integers(2**32, size=(size, program.rows), dtype=np.uint32),
            )
            kernel, shared = jax.vmap(one, (None, 0, 0, 0, 0, 0)), (tables, params)
            compiled = compiled or program.compile("replicate", kernel, shared, *inputs)
            actions[some], failed = compiled(shared, *inputs)
            if failed.any():
                gamma, own, *rest, noise = take(inputs, int(failed.argmax()))
                raise program.explain(gamma, tables, (params | own, *rest), noise)
    return actions.reshape(*types.shape, *actions.shape[1:])


def _by_tables(
    likelihood: Likelihood, points: Point, subject: np.ndarray
) -> list[tuple[Tables, np.ndarray]]:
    """Each set of policies, with the entries of (draw, row) that are simulated under it.

    A solve for every draw and subject would be slow, so each takes the nearest of a few.
    """
    terms, (draws, subjects) = likelihood.agent, points.levels.shape
    if not terms.strategic:
        return [({}, np.arange(draws * len(subject)))]
    logits = logit(points.levels).clip(-MAX_LOGIT, MAX_LOGIT)
    settings = np.c_[logits.ravel(), points.free[:, terms.axes].repeat(subjects, axis=0)]
    units = np.r_[np.median(logits.std(0)), settings[:, 1:].std(0)] + 1e-12
    order = np.argsort(settings[:, 0])
    kept = np.unique(
        settings[order[spaced(len(order), REPRESENTATIVES) + len(order) // REPRESENTATIVES // 2]],
        axis=0,
    )
    nearest = KDTree(kept / units).query(settings / units)[1].reshape(draws, subjects)
    nearest = nearest[:, subject].ravel()
    groups = np.split(
        np.argsort(nearest), np.cumsum(np.bincount(nearest, minlength=len(kept)))[:-1]
    )
    level = (lambda x: expit(x)) if np.ptp(points.levels) else (lambda _: points.levels[0, 0])
    return [
        (terms.tables(tuple(setting[1:]), level(setting[0])), group)
        for setting, group in zip(kept, groups, strict=True)
    ]
