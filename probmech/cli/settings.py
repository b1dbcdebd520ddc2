"""The values of `--set`, which take the type of what they replace."""

import ast
import inspect
import re
from numbers import Integral, Real
from pathlib import Path

import click
import numpy as np

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "none": None, "inf": np.inf}
_ANNOTATIONS = {"bool": False, "int": 0, "float": 0.0, "str": "", "Path": Path(), "list": []}
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")


class SettingError(Exception):
    """A value does not suit its setting."""


def for_argument(name: str, text: str, argument: inspect.Parameter | None = None) -> object:
    """`text` as a value for an argument. Without a default or an annotation, any literal will do.

    Examples
    --------
    >>> [for_argument("x", text) for text in ("1e-3", "[1, 2]", "false", "data/grades.json")]
    [0.001, [1, 2], False, 'data/grades.json']
    """
    if argument is None:
        return _like(None, name, text)
    default = None if argument.default is argument.empty else argument.default
    kinds = _kinds(argument.annotation)
    if text.lower() == "none" and argument.default is None:
        return None
    if len(kinds) == 1 and (default is None or kinds == ["Path"]):
        default = _ANNOTATIONS.get(kinds[0])
    # An annotation such as `float | list[float]` allows more than its default shows.
    return _like(None if len(kinds) > 1 else default, name, text)


def for_parameter(name: str, text: str, current: object) -> object:
    """`text` as a value for a margin's parameter, whose shape may change if brackets say so."""
    if text.strip().startswith(("[", "(")) and not _is_sequence(current):
        return _like([current], name, text)
    one_number = _is_sequence(current) and isinstance(_literal(text), Real)
    return _literal(text) if one_number else _like(current, name, text)


def for_range(name: str, text: str) -> object:
    """The two ends in `text`, each a number or a list."""
    ends = _literal(text)
    if not (isinstance(ends, list | tuple) and len(ends) == 2) or re.search(r",0\d", text):
        raise SettingError(f"--range {name}: write LOW,HIGH, as in 0,1000, not {text!r}.")
    return ends


def _kinds(annotation: object) -> list[str]:
    """The names of the types in an annotation, other than None."""
    if annotation is inspect.Parameter.empty:
        return []
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    text = re.sub(r"\[.*\]", "", re.sub(r"^(?:typing\.)?Optional\[(.*)\]$", r"\1", text))
    names = [part.strip().rpartition(".")[2] for part in text.split("|")]
    return [
        "list" if name in ("tuple", "Sequence", "Iterable") else name
        for name in names
        if name != "None"
    ]


def _like(example: object, name: str, text: str) -> object:
    """`text` as a value of the type that `example` has."""
    if isinstance(example, Path):
        return Path(text)
    if isinstance(example, str):
        return text
    if isinstance(example, bool | np.bool_):
        try:
            return click.BOOL.convert(text or "?", None, None)
        except click.BadParameter:
            raise SettingError(f"--set {name}: write yes or no, not {text!r}.") from None
    if _is_sequence(example):
        return _sequence(list(example), name, text)  # type: ignore[call-overload]
    value = _literal(text)
    if _THOUSANDS.fullmatch(text.strip()):
        raise SettingError(
            f"--set {name}: {text!r} is unclear. Write a number without commas, as 1000, "
            "and a list in brackets."
        )
    if not isinstance(example, Real) or value is None:
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise SettingError(f"--set {name}: write one number, not {text!r}.")
    if isinstance(example, Integral):
        return int(value) if value % 1 == 0 else value
    return float(value)


def _sequence(examples: list[object], name: str, text: str) -> object:
    value, inner = _literal(text), re.sub(r"^[\[(]([^\[\]()]*)[\])]$", r"\1", text.strip())
    items = [item.strip() for item in inner.split(",") if item.strip()]
    first = examples[0] if examples else None
    alike = all(_family(example) == _family(first) for example in examples)
    if value is None or isinstance(value, dict):
        return value
    # Quotes and inner brackets are Python's own syntax, which says what is meant.
    if isinstance(value, list | tuple) and set(inner) & set("'\"[]()"):
        return value
    if not isinstance(first, str | Path) and any(
        re.fullmatch(r"0\d+(\.\d*)?", x) for x in items[1:]
    ):
        raise SettingError(
            f"--set {name}: commas separate the items of {text!r}. Write 1000, not 1,000."
        )
    scalar = alike and not _is_sequence(first)
    values = [_like(first if scalar else None, name, item.strip("'\"")) for item in items]
    return tuple(values) if text.strip().startswith("(") else values


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _family(value: object) -> type:
    return Real if isinstance(value, Real) and not isinstance(value, bool) else type(value)


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except SyntaxError, ValueError, TypeError:
        return _WORDS.get(text.lower(), text)
