"""Whether a fit reproduces its data: statistics of them, and of data sets that it simulates."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy import sparse

from probmech.game.game import Game
from probmech.game.spaces import Finite, describe
from probmech.inference.data.observations import Observations
from probmech.protocol import Floats

MAX_SHARES = 24
MAX_FEATURES = 8  # of the commonest actions, in which people may differ
Statistics = Iterator[tuple[str, Floats]]


def predictive(game: Game, seen: Observations, actions: np.ndarray, pooled: bool) -> xr.Dataset:
    """`actions` is over (data set, observed action, ...), as numbers or as a `Finite`'s codes.

    The first data set is the observed one. The result is over the others, as "draw".
    """
    acted = seen.actions.seen
    rounds, types = _Groups(seen.rounds.codes[acted]), seen.types.codes[acted]
    if isinstance(game.actions, Finite):
        found = dict(_of_codes(game, actions, rounds, types))
        features = _features_of_codes(actions, rounds)
    else:
        numbers = actions.reshape(*actions.shape[:2], -1) * 1.0
        found = dict(_of_numbers(numbers, rounds, seen.types.decoded()[acted], (types >= 0).all()))
        features = _features_of_numbers(numbers)
    people = seen.subjects or (seen.seats if seen.seated else None)
    if pooled and people and 1 < (groups := _Groups(people.codes[acted])).count < len(types):
        found[f"spread between {'subjects' if seen.subjects else 'agents'}"] = _spread(
            features, groups
        )
    values = np.stack(list(found.values()), axis=-1)
    actual, copies = values[0], values[1:]
    equal = np.isclose(copies, actual, rtol=1e-9, atol=0)
    return xr.Dataset(
        {
            "observed": ("statistic", actual),
            "predicted": (("draw", "statistic"), copies),
            "p_value": ("statistic", np.where(equal, 0.5, copies > actual).mean(0)),
        },
        coords={"statistic": list(found)},
    )


class _Groups:
    """The actions of each round, or of each person."""

    def __init__(self, codes: np.ndarray) -> None:
        _, self.codes, self.sizes = np.unique(codes, return_inverse=True, return_counts=True)
        self.count = len(self.sizes)
        self._members = sparse.csr_array((np.ones(len(codes)), (self.codes, np.arange(len(codes)))))

    def sums(self, values: np.ndarray) -> Floats:
        """From (data set, action) to (data set, group)."""
        return (self._members @ values.T).T


def _of_codes(game: Game, actions: np.ndarray, rounds: _Groups, types: np.ndarray) -> Statistics:
    space, of_types = game.actions, game.types
    assert isinstance(space, Finite)
    by_type = isinstance(of_types, Finite) and of_types.size * space.size <= MAX_SHARES
    for code in np.sort(_commonest(actions, space.size, MAX_SHARES)).tolist():
        name, taken = f"share of action {_label(space, code)}", actions == code
        yield name, taken.mean(1)
        if isinstance(of_types, Finite) and by_type and (types >= 0).all():
            for own in np.unique(types).tolist():
                yield f"{name} in type {_label(of_types, own)}", taken[:, types == own].mean(1)
    if (types >= 0).all() and not by_type:
        yield "share of actions that are the likeliest", _likeliest(actions).mean(1)
    if pairs := (rounds.sizes * (rounds.sizes - 1)).sum():
        yield "agreement rate", _agreeing(actions, rounds).sum(1) / pairs


def _commonest(actions: np.ndarray, size: int, count: int) -> np.ndarray:
    return np.argsort(-np.bincount(actions[0], minlength=size), kind="stable")[:count]


def _agreeing(actions: np.ndarray, rounds: _Groups) -> np.ndarray:
    """For each action, how many others in its round are the same."""

    def one(codes: np.ndarray) -> np.ndarray:
        keys = rounds.codes * size + codes
        keys = (
            keys
            if rounds.count * size < 16 * len(keys)
            else np.unique(keys, return_inverse=True)[1]
        )
        return (np.bincount(keys)[keys] - 1).astype(np.int32)

    size = int(actions.max()) + 1
    return np.array([*map(one, actions)])


def _likeliest(actions: np.ndarray) -> np.ndarray:
    """Whether each action is the commonest in its place, over all data sets."""
    from scipy.stats import mode

    return actions == mode(actions, axis=0).mode


def _label(space: Finite, code: int) -> str:
    value = space.values[code]
    label = space.label(value)
    return (
        label
        if space.labels or value.dtype.kind != "f" or describe(value) == str(value)
        else str(value.tolist())
    )


def _of_numbers(actions: Floats, rounds: _Groups, types: np.ndarray, known: bool) -> Statistics:
    yield "mean action", actions.mean((1, 2))
    yield "standard deviation of actions", actions.std((1, 2))
    totals = actions.sum(2)
    centred = totals - totals.mean(1, keepdims=True)
    if known and types.ndim == 1 and np.ptp(types * 1.0) > 0:
        along = (types - types.mean()) / types.std()
        slope = centred @ along / len(along)
        yield "slope of action on type", slope / types.std()
    if freedom := len(rounds.codes) - rounds.count:
        between = (rounds.sums(centred) ** 2 / rounds.sizes).sum(1)
        within = np.maximum((centred**2).sum(1) - between, 0) / freedom
        yield "standard deviation within a round", np.sqrt(within)


def _features_of_codes(actions: np.ndarray, rounds: _Groups) -> Iterator[np.ndarray]:
    """Ways in which one person's actions may differ from another's."""
    for code in _commonest(actions, 1, MAX_FEATURES):
        yield actions == code
    yield _likeliest(actions)
    yield _agreeing(actions, rounds) / np.maximum(rounds.sizes - 1, 1)[rounds.codes]


def _features_of_numbers(actions: Floats) -> Iterator[np.ndarray]:
    for part in np.moveaxis(actions, -1, 0):
        yield part
        yield abs(part - np.median(part, axis=0))


def _spread(features: Iterator[np.ndarray], people: _Groups) -> Floats:
    """How far people lie from what is predicted for each, in standard deviations; 1 is typical."""
    squares = []
    for feature in features:
        sums = people.sums(feature)
        surplus = sums - sums.mean(0)
        # What all share, such as too many low reports, is no difference between them.
        surplus -= surplus.sum(1, keepdims=True) * people.sizes / people.sizes.sum()
        if (varies := surplus.std(0) > 1e-9).any():
            squares.append((surplus[:, varies] ** 2 / surplus[:, varies].var(0)).mean(1))
    return np.sqrt(np.mean(squares, axis=0)) if squares else np.ones(len(sums))
