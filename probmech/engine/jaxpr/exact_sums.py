"""Add floats in NumPy's order, wherever a decision may rest on the last digit of the sum.

Ten votes of 0.1 make 1 in NumPy, which adds in pairs, and 0.9999999999999999 one after another.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probmech.engine.jaxpr.exact_ties import DECIDING, MOVING, Step
from probmech.engine.jaxpr.fusion import apart
from probmech.engine.jaxpr.structure import aval_of

LANES, BLOCK = 8, 128  # NumPy's running sums, and the most terms that it adds without halving
MAX_TERMS = 2**16
MAX_UNROLLED = 16
_PRODUCTS = ("mul", "square", "integer_pow")


def decisive(steps: Sequence[Step], outputs: Iterable[int], undecided: Iterable[int]) -> set[int]:
    """The slots that a comparison or a rounding reads, on the way to one of `outputs`.

    `undecided` are those that may be compared later.
    """
    needed, found = {*outputs, *undecided}, set(undecided)
    for name, equation, inputs, results in reversed(steps):
        if needed.intersection(results):
            needed.update(inputs)
            rounds = name == "convert_element_type" and equation.params["new_dtype"].kind != "f"
            if name in DECIDING or rounds or found.intersection(results):
                found.update(inputs)
    return found


def added_products(steps: Sequence[Step]) -> set[int]:
    """The products that XLA may add to something without rounding them first."""
    added, found = set[int](), set[int]()
    for name, equation, inputs, results in reversed(steps):
        if name in ("add", "sub", "reduce_sum", "cumsum"):
            added.update(inputs)
        elif added.intersection(results):
            if name in MOVING:
                added.update(inputs)
            elif name in _PRODUCTS and aval_of(equation.outvars[0]).dtype == np.float64:
                found.update(results)
    return found


def rounded(product: Array) -> Array:
    """`product`, behind a choice that the compiler cannot see through."""
    return lax.select(product == product, product, -product)


def applies_to(step: Step) -> bool:
    if step.name not in ("reduce_sum", "cumsum"):
        return False
    aval, axes = aval_of(step.equation.invars[0]), _axes(step)
    is_run = axes == list(range(axes[0], axes[-1] + 1)) if axes else False
    terms = math.prod(aval.shape[axis] for axis in axes)
    return aval.dtype == np.float64 and is_run and aval.size > 0 and 1 < terms <= MAX_TERMS


def _axes(step: Step) -> list[int]:
    params = step.equation.params
    return [params["axis"]] if step.name == "cumsum" else sorted(params["axes"])


def evaluate(step: Step, x: Array) -> Array:
    """`x` may have a further axis, for draws."""
    first, *_ = axes = _axes(step)
    before, after = x.shape[:first], x.shape[axes[-1] + 1 :]
    terms = jnp.moveaxis(x.reshape(*before, -1, *after), first, 0)
    if step.name == "cumsum":
        order = -1 if step.equation.params["reverse"] else 1
        return jnp.moveaxis(_running(terms[::order])[::order], 0, first)
    # NumPy pairs only terms that are neighbours in memory.
    is_innermost = math.prod(aval_of(step.equation.invars[0]).shape[axes[-1] + 1 :]) == 1
    return _pairwise(terms) if is_innermost else _in_turn(terms)


def _in_turn(terms: Array) -> Array:
    if len(terms) <= MAX_UNROLLED:
        return reduce(lax.add, _each(terms))
    return lax.scan(lambda total, term: (total + term, None), jnp.zeros_like(terms[0]), terms)[0]


def _running(terms: Array) -> Array:
    if len(terms) <= MAX_UNROLLED:
        return jnp.stack([*accumulate(_each(apart(terms)))])  # or each total computes its own
    return lax.scan(lambda total, term: (total + term,) * 2, jnp.zeros_like(terms[0]), terms)[1]


def _each(terms: Array) -> list[Array]:
    return [lax.index_in_dim(terms, n, keepdims=False) for n in range(len(terms))]


def _pairwise(terms: Array) -> Array:
    if len(terms) <= BLOCK:
        return _block(terms, len(terms) // LANES * LANES)
    sizes = [len(terms)]
    while max(sizes) > BLOCK:  # a block that needs no halving is paired with an empty one
        halves = [size // 2 // LANES * LANES if size > BLOCK else 0 for size in sizes]
        sizes = [x for size, half in zip(sizes, halves, strict=True) for x in (half, size - half)]
    # All blocks are added at once. Zeros pad them to one length.
    whole, left = max(sizes) // LANES * LANES, len(terms) % LANES
    ends = np.cumsum(sizes)
    places = ends // LANES * LANES + np.arange(-whole, left)[:, None]
    is_own = (places >= ends - sizes) & (places < ends)
    padded = jnp.concatenate([terms, jnp.zeros_like(terms[:1])])
    sums = _block(padded[np.where(is_own, places, len(terms))], whole)
    while len(sums) > 1:
        sums = lax.slice_in_dim(sums, 0, None, 2) + lax.slice_in_dim(sums, 1, None, 2)
    return sums[0]


def _block(terms: Array, whole: int) -> Array:
    """The first `whole` terms go to the lanes, and the rest follow in turn."""
    lanes = []
    if whole:
        lanes = _each(_in_turn(terms[:whole].reshape(-1, LANES, *terms.shape[1:])))
    while len(lanes) > 1:
        lanes = [*map(lax.add, lanes[::2], lanes[1::2], strict=True)]
    return reduce(lax.add, [*lanes, *_each(terms[whole:])])
