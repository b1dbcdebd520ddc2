"""What the strategic agents share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from probmech.game import bounds
from probmech.game.keywords import Params
from probmech.game.reasoning import Reasoner, Worth
from probmech.protocol import ModelError

Option = float | Callable[..., Any]  # a number, or a function of the parameters
SMOOTH_TABLES = 10  # that `Reasoner.interpolated` needs, as a rule


def option[T](
    check: Callable[..., T], name: str, value: Option, *limits: float, **rules: Any
) -> Any:
    """A function from the parameters to an option's checked value. A number is checked at once."""
    checked = partial(_checked, check, name, limits, rules, value)
    if not callable(value):
        check(name, value, *limits, **rules)
    return checked


def _checked[T](
    check: Callable[..., T], name: str, limits: Any, rules: Any, value: Option, params: Params
) -> T:
    found = bounds.evaluate(value, params)
    try:
        return check(name, found.item() if hasattr(found, "item") else found, *limits, **rules)
    except ValueError as error:
        raise ModelError(f"At the parameters {params!r}: {error}") from None


def against_desired(view: Reasoner) -> Worth:
    """The utilities when all others act as desired."""
    return view.kept("against desired", lambda: view.utilities(view.desired))
