"""Which results of a traced function may depend on which of its arguments."""

from collections.abc import Callable

import jax
from jax.extend.core import ClosedJaxpr

from probmech.engine.jaxpr.dataflow import follow
from probmech.engine.jaxpr.structure import PyTree


class Dependence:
    """Arguments and results are named by their place in a tree, never by a position in the jaxpr.

    Examples
    --------
    >>> found = Dependence.of(lambda x, y: {"sum": x + y["a"], "twice": 2 * x}, 1.0, {"a": 1.0})
    >>> found.on(lambda x, y: y["a"])
    {'sum': True, 'twice': False}
    """

    def __init__(self, closed: ClosedJaxpr, arguments: tuple[PyTree, ...], results: PyTree) -> None:
        """Only the structure of `arguments` and `results` matters."""
        self._closed, self._results = closed, jax.tree.structure(results)
        numbers = range(len(closed.in_avals))
        self._numbered = jax.tree.unflatten(jax.tree.structure(arguments), numbers)

    @classmethod
    def of(cls, function: Callable[..., PyTree], *arguments: PyTree) -> Dependence:
        closed, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return cls(closed, arguments, results)

    def on(self, pick: Callable[..., PyTree]) -> PyTree:
        """For each result, whether it may depend on what `pick` returns of the arguments."""
        picked = set(jax.tree.leaves(pick(*self._numbered)))
        flags = [number in picked for number in range(len(self._closed.in_avals))]
        found = follow(self._closed, flags, lambda _, operands: any(operands))
        return jax.tree.unflatten(self._results, found)


def any_of(flags: PyTree) -> bool:
    return any(jax.tree.leaves(flags))
