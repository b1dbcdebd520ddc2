"""Whether a distribution is what its NumPyro base class says, or a user has changed its meaning."""

from functools import lru_cache

import numpyro.distributions as dist

# A subclass that sets only these, such as a named prior, draws and scores as its base does.
_HARMLESS = {"arg_constraints", "reparametrized_params", "mean", "variance"}
_HARMLESS |= {"pytree_data_fields", "pytree_aux_fields"}


def _is_known(kind: type) -> bool:
    return kind.__module__.startswith(("numpyro.", "probmech.core.")) or kind is object


@lru_cache(maxsize=256)
def _replaced(kind: type) -> frozenset[str]:
    names = {name for base in kind.__mro__ if not _is_known(base) for name in vars(base)}
    base = next(filter(_is_known, kind.__mro__))
    # A property in place of an attribute, such as `probs`, is read by the base's methods and ours.
    return frozenset(
        name for name in names - _HARMLESS if hasattr(base, name) and not name.startswith("__")
    )


def overridden(distribution: dist.Distribution) -> frozenset[str]:
    """The methods and properties of its base that a user has replaced."""
    kind: type = type(distribution)
    on_instance = {"sample", "log_prob"} & vars(distribution).keys()
    return _replaced(kind) | on_instance


def is_a(distribution: dist.Distribution, *kinds: type) -> bool:
    """As `isinstance`, but false for a subclass that may behave in its own way."""
    return isinstance(distribution, kinds) and not overridden(distribution)
