"""Arrays of few bits, as the 64-bit arrays that their author would have got from NumPy."""

import numpy as np
from numpy.typing import ArrayLike

from probmech.protocol import Floats, Mask

KEPT_DIGITS = 6  # float32 tells apart all decimals with so many digits
MAX_FRACTION = 10**5  # numerator times denominator; larger fractions lie near any number
NEAR = 2.0**-22  # relative: two steps of float32, as `jnp.linspace` is out by


def widened(array: np.ndarray) -> np.ndarray:
    """Small integers, such as pandas' category codes, would wrap around in a sum."""
    if array.dtype == np.float32:
        return restored(array)[0]
    return array.astype(np.int64) if array.dtype.kind in "iu" else array


def restored(rounded: ArrayLike) -> tuple[Floats, Mask]:
    """For float32 values, the short decimals or fractions that they stand for, and which do.

    A float32 0.7 is 0.699999988, and would lose a tie with the 0.7 of a parameter. Any other value
    stays as it is.

    >>> restored(np.float32([0.7, 1 / 3]))[0].tolist() == [0.7, 1 / 3]
    True
    """
    exact = np.asarray(rounded, float)
    values, places = np.unique(exact, return_inverse=True)
    decimals = np.array([float(f"{value:.{KEPT_DIGITS}g}") for value in values])
    is_decimal = (decimals.astype(np.float32) == values) | np.isnan(values)
    fractions = _as_fractions(values)
    is_fraction = ~np.isnan(fractions)
    # A whole number below 2**24 is what it seems to be.
    is_whole = (abs(values) < 2**24) & (values == np.round(values))
    found = np.select([is_whole, is_decimal, is_fraction], [values, decimals, fractions], values)
    known = is_whole | is_decimal | is_fraction
    return np.asarray(np.copysign(found[places].reshape(exact.shape), exact)), known[places]


def _as_fractions(values: Floats) -> Floats:
    """The first convergent of each continued fraction that is `NEAR`, if it is small; or NaN."""
    found, rest = np.full(len(values), np.nan), abs(values)
    earlier, latest = np.array([[0.0], [1.0]]), np.array([[1.0], [0.0]])
    with np.errstate(all="ignore"):
        for _ in range(14):  # the slowest convergents, Fibonacci's, have passed MAX_FRACTION
            whole = np.floor(rest)
            earlier, latest, rest = latest, whole * latest + earlier, 1 / (rest - whole)
            fraction = np.copysign(latest[0] / latest[1], values)
            fits = (abs(fraction - values) <= NEAR * abs(values)) & (latest.prod(0) <= MAX_FRACTION)
            found = np.where(fits & np.isnan(found), fraction, found)
    return found
