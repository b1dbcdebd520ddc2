"""Worlds in which agents see correlated signals, numbered from 0."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probmech.core.validation import count
from probmech.game.spaces import Finite
from probmech.protocol import Floats, ModelError


def _choose(name: str, probs: jax.Array) -> jax.Array:
    """A categorical site. With two outcomes, Bernoulli is the same and quicker."""
    if probs.shape[-1] == 2:
        return numpyro.sample(name, dist.Bernoulli(probs[..., 1]))
    return numpyro.sample(name, dist.Categorical(probs))


def _numbers(name: str, value: ArrayLike) -> Floats:
    try:
        array = np.array(value, dtype=float)
    except TypeError, ValueError:
        raise ModelError(f"{name} must hold only numbers, in rows of one length.") from None
    bad = ~(np.isfinite(array) & (array >= 0))
    if bad.any():
        place = f" at {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise ModelError(f"{name} must be finite and not negative, got {array[bad][0]}{place}.")
    return array


def _probabilities(name: str, value: ArrayLike, ndim: int) -> Floats:
    """One probability, or an array of `ndim` dimensions whose rows are distributions."""
    array = _numbers(name, value)
    rows_fit = array.ndim == ndim and array.shape[-1] > 1 and np.allclose(array.sum(-1), 1)
    if not (rows_fit if array.ndim else array <= 1):
        form = "a list of two or more that sums" if ndim == 1 else "a matrix whose rows each sum"
        raise ModelError(f"{name} must be a probability, or {form} to 1, got {array.tolist()}.")
    return array


class HiddenState:
    """A hidden state, and signals that are independent given the state.

    Its sites are `state` and `signal`, and its parameters `prior` and `accuracy`.

    Parameters
    ----------
    prior
        The probability of state 0 out of two, or a list with the probability of each state.
    accuracy
        The probability that a signal equals the state, errors being equally likely; or a matrix
        of P(signal | state) with a row for each state.
    n
        The number of agents.

    Examples
    --------
    >>> import probmech as pb
    >>> world = pb.worlds.HiddenState(prior=0.3, accuracy=0.8)
    >>> (100 * world.joint(**world.params)).round().tolist()
    [[22.0, 16.0], [16.0, 46.0]]
    >>> pb.worlds.HiddenState(prior=[0.2, 0.3, 0.5], n=5).types
    Finite([0, 1, 2])
    """

    def __init__(self, prior: ArrayLike = 0.5, accuracy: ArrayLike = 0.8, n: int = 2) -> None:
        prior, accuracy = _probabilities("prior", prior, 1), _probabilities("accuracy", accuracy, 2)
        states = len(prior) if prior.ndim else 2
        if accuracy.ndim and len(accuracy) != states:
            raise ModelError(
                f"accuracy needs a row for each of the {states} states, got {len(accuracy)}."
            )
        self.n = count("n", n, least=2)
        self.params = {"prior": prior[()], "accuracy": accuracy[()]}
        self.types = Finite(range(accuracy.shape[1] if accuracy.ndim else states))

    def __repr__(self) -> str:
        prior, accuracy = (value.tolist() for value in self.params.values())
        return f"HiddenState(prior={prior}, accuracy={accuracy}, n={self.n})"

    def __call__(self, *, prior: ArrayLike, accuracy: ArrayLike) -> jax.Array:
        return self.group(self.n, 0, prior=prior, accuracy=accuracy)

    def laws(self, *, prior: ArrayLike, accuracy: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """P(state), and P(signal | state) with a row for each state."""
        states = jnp.asarray(prior if jnp.ndim(prior) else [prior, 1 - jnp.asarray(prior)]) * 1.0
        if jnp.ndim(accuracy):
            return states, jnp.asarray(accuracy) * 1.0
        k = len(states)
        return states, jnp.where(
            np.eye(k, dtype=bool), accuracy, (1 - jnp.asarray(accuracy)) / (k - 1)
        )

    def joint(self, *, prior: ArrayLike, accuracy: ArrayLike) -> jax.Array:
        """The joint distribution of two agents' signals."""
        states, signals = self.laws(prior=prior, accuracy=accuracy)
        return (states[:, None, None] * signals[:, :, None] * signals[:, None, :]).sum(0)

    def group(
        self, peers: int, strangers: int, *, prior: ArrayLike, accuracy: ArrayLike
    ) -> jax.Array:
        """Signals of `peers` who share one state, then of `strangers` who each have their own."""
        states, signals = self.laws(prior=prior, accuracy=accuracy)
        shared, overall = signals[_choose("state", states)], (states[:, None] * signals).sum(0)
        is_peer = np.arange(peers + strangers) < peers
        # One row for all shows a fit that agents are alike, so that a round may have any size.
        probs = jnp.where(is_peer[:, None], shared, overall) if strangers else shared
        with numpyro.plate("agents", peers + strangers):
            return _choose("signal", probs)


class JointSignals:
    """Two agents whose signals have any joint distribution, such as one measured from grades.

    Its site is `pair`, and its parameter is `joint`. Matrices of one size share a compilation,
    through `margin.with_params(joint=...)`.

    Parameters
    ----------
    joint
        A square matrix, with agent 0's signal as the row and agent 1's as the column. It holds
        counts, or probabilities or percentages that add up to within 2% of the whole. It is
        divided by its total.

    Examples
    --------
    >>> import probmech as pb
    >>> pb.worlds.JointSignals([[30, 10], [10, 50]]).params["joint"].tolist()
    [[0.3, 0.1], [0.1, 0.5]]
    """

    n = 2

    def __init__(self, joint: ArrayLike) -> None:
        matrix = _numbers("A joint distribution", joint)
        if any(str(axis[-1]).lower() in ("all", "total") for axis in getattr(joint, "axes", ())):
            raise ModelError(
                "This table ends in totals, which would count as one more signal. Drop them, as "
                "pd.crosstab does without margins=True."
            )
        if matrix.ndim != 2 or not 2 <= len(matrix) == matrix.shape[1]:
            raise ModelError(
                "A joint distribution must be a square matrix of two or more signals, got shape "
                f"{matrix.shape}."
            )
        total = matrix.sum()
        counts = 0 < total < np.inf and (matrix == matrix.round()).all()
        if not (counts or np.isclose(total, [1, 100], rtol=0.02).any()):
            raise ModelError(
                "A joint distribution must hold whole counts, or sum to 1 (or to 100) over the "
                f"whole matrix, but this one sums to {total:.6g}. If its rows are conditional "
                "distributions, multiply each by the probability of its signal."
            )
        self.params = {"joint": matrix / total}
        self.types = Finite(range(len(matrix)))

    def __repr__(self) -> str:
        return f"JointSignals({self.params['joint'].round(4).tolist()})"

    def __call__(self, *, joint: ArrayLike) -> jax.Array:
        pair = numpyro.sample("pair", dist.Categorical(self.joint(joint=joint).ravel()))
        return jnp.stack(jnp.divmod(pair, self.types.size))

    def joint(self, *, joint: ArrayLike) -> jax.Array:
        """The joint distribution of the two signals."""
        matrix = jnp.asarray(joint)
        return matrix / matrix.sum()
