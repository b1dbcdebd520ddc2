"""Margins as a function of named values, whether the user gave margins or a function."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from probmech.core import validation as check
from probmech.protocol import Margin

Factory = Callable[..., Any]


@dataclass(frozen=True)
class WithParams:
    """The factory of margins that only change their parameters."""

    margins: Sequence[Margin]

    def __call__(self, /, **values: Any) -> list[Margin]:
        return with_params(self.margins, **values)


def is_factory(build: Any) -> bool:
    return callable(build) and not isinstance(build, Margin)


def factory_of(build: Any, names: Iterable[str]) -> Factory:
    """A function from these names to margins. Names that it cannot take are refused here."""
    if is_factory(build):
        _check_arguments(build, names)
        return build
    margins = check.margins(build)
    known = list(dict.fromkeys([*parameters_of(margins), *_tolerances(margins)]))
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"No margin has a parameter {unknown[0]!r}. Known parameters: {known}. To vary "
            "anything else, pass a function that builds the margins."
        )
    return WithParams(margins)


def parameters_of(margins: Sequence[Margin]) -> dict[str, Any]:
    return {name: value for margin in margins for name, value in margin.params.items()}


def share_of(margin: Margin, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that are its parameters."""
    return {name: value for name, value in values.items() if name in margin.params}


def _tolerances(margins: Sequence[Margin]) -> list[str]:
    """`epsilon` counts as a parameter of incentive margins, unless some margin has a real one."""
    free = "epsilon" not in parameters_of(margins)
    return ["epsilon"] if free and any(hasattr(own, "with_epsilon") for own in margins) else []


def with_params(margins: Sequence[Margin], /, **values: Any) -> list[Margin]:
    if "epsilon" in values and _tolerances(margins):
        margins = [
            own.with_epsilon(values["epsilon"]) if hasattr(own, "with_epsilon") else own
            for own in margins
        ]
    return [margin.with_params(**share_of(margin, values)) for margin in margins]


def _check_arguments(factory: Factory, names: Iterable[str]) -> None:
    signature, given = inspect.signature(factory), dict.fromkeys(names)
    try:
        signature.bind_partial(**given)  # first, so that a misspelt name is the one reported
        signature.bind(**given)
    except TypeError as error:
        raise ValueError(
            f"The function that builds the margins takes {list(signature.parameters)}, and cannot "
            f"be called with {list(given)}: {error}."
        ) from None
