"""Errors that point at the user's own line, with hints for common JAX mistakes."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from probmech.core.user_code import may_hold_a_model
from probmech.protocol import ModelError

_HINTS: tuple[tuple[type[Exception], str], ...] = (
    (
        jax.errors.TracerBoolConversionError,
        "`if`, `and`, `or`, `not`, `in`, `max`, `min` and `sorted` cannot see a draw, gamma, index "
        "or a parameter. Use jnp.where(condition, a, b), &, |, x == 0, x.max(), jnp.maximum(a, b) "
        "and jnp.sort(x). A plate's size must come from a factory function, not from params.",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "NumPy, SciPy and pandas cannot work on a value that changes from draw to draw. Use "
        "jax.numpy or jax.scipy, and look up tables with jnp.asarray(table)[i].",
    ),
    (
        jax.errors.TracerIntegerConversionError,
        "A list index or a range cannot be a parameter or a drawn value. Look up with "
        "jnp.asarray(values)[i]; pass sizes to a factory function, not through params.",
    ),
    (
        jax.errors.NonConcreteBooleanIndexError,
        "A boolean index gives a shape that changes from draw to draw. Use "
        "jnp.where(mask, x, 0), or a reduction such as x.sum(where=mask).",
    ),
    (
        jax.errors.ConcretizationTypeError,
        "int(), float(), .item(), the math module and shapes need values that never change. Use "
        "jax.numpy and .astype(); mask with jnp.where(mask, x, 0) in place of selecting or "
        "deleting entries; pass sizes to a factory function, not through params.",
    ),
)
_DRAW = 'Draw one value with numpyro.sample("name", d), or n of them from d.expand([n]).'
_NARROW = (
    "An array has 32 bits here, and a model computes in 64. Outside a model, make arrays with "
    "np.array, not jnp.array; inside, leave out dtype=."
)
# These come as plain built-in errors.
_HINTS_BY_TEXT = {
    "immutable": "JAX arrays cannot be assigned into. Write x = x.at[i].set(value).",
    "Shapes must be": "Shapes cannot depend on params or draws. Pass sizes to a factory function.",
    "unhashable type": (
        "A draw or a parameter cannot key a dict or set a shape. Look up with "
        "jnp.asarray(values)[i]; pass sizes to a factory function, not through params."
    ),
    "setting an array element": (
        "A NumPy array cannot hold a drawn value. Start from jnp.zeros(n), and write "
        "x = x.at[i].set(value)."
    ),
    "Indexer must have integer": "An index must be an integer. Use // or i.astype(int).",
    "Got slice(": (
        "A slice cannot end at a draw or a parameter. For x[:k], mask with "
        "jnp.where(jnp.arange(len(x)) < k, x, 0)."
    ),
    "arguments, got <class 'list'>": "JAX takes arrays, not lists. Write jnp.array([a, b]).",
    "non-tuple sequence": "JAX cannot index by a list. Write x[jnp.array([i, j])].",
    "arguments, got <class 'numpyro.distributions": _DRAW,
    "sample() missing": _DRAW,
    "Invalid type for 'fn'": "Sample from a NumPyro distribution, such as dist.Uniform(0, 1).",
    "does not accept dtype float": (
        "This operation needs booleans or integers. & and | bind more tightly than comparisons, "
        "so write (a < b) & (c < d)."
    ),
    "sample() got an unexpected": _DRAW,
    "has type float32": _NARROW,
    "has type int32": _NARROW,
    "too large to convert to int32": _NARROW,
    "out of bounds for int32": _NARROW,
}


def users_line(frames: traceback.StackSummary) -> str:
    """The innermost frame of the user's code, as text to end a message with."""
    for frame in reversed(frames):
        if may_hold_a_model(frame.filename):
            return f'\n  File "{frame.filename}", line {frame.lineno}\n    {frame.line}'
    return ""


def here() -> str:
    """The user's line that is running now."""
    return users_line(traceback.extract_stack(limit=16))


@contextmanager
def explained(role: str) -> Iterator[None]:
    """Turn whatever a user's function raises while it is traced into a short `ModelError`."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        line = users_line(traceback.extract_tb(error.__traceback__))
        hints = [hint for kind, hint in _HINTS if isinstance(error, kind)]
        hints += [hint for text, hint in _HINTS_BY_TEXT.items() if text in str(error)]
        if hints:
            raise ModelError(f"In the {role}: {hints[0]}{line}") from None
        raise ModelError(f"The {role} raised {type(error).__name__}: {error}{line}") from error
