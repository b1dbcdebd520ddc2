"""What all summaries share: labels, outward rounding and tables."""

import math
import re
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, SupportsFloat

import numpy as np

_LINE = 100
_IN_ASCII = {
    "γ": "gamma",
    "±": "+/-",
    "×": "x",
    "…": "...",
    "−": "-",
    "≥": ">=",
    "≤": "<=",
    "–": "-",
}


def printable(text: str) -> str:
    """`text` with a stand-in for each character that standard output cannot encode."""
    if text.isascii():
        return text
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for symbol, spelt in _IN_ASCII.items():
        if not symbol.encode(encoding, "ignore").decode(encoding):
            text = text.replace(symbol, spelt)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def label(value: object) -> str:
    """A user's label or value on one line, with control characters spelt out."""
    value = np.asarray(value).tolist() if isinstance(value, np.ndarray | np.generic) else value
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def setting(values: Mapping[Any, object]) -> str:
    """Such as "prior = 0.3, n = 5"."""
    return ", ".join(f"{label(name)} = {label(value)}" for name, value in values.items())


def shorten(value: object, most: int = 60) -> str:
    """A label that fits a table. The middle goes, because labels tend to differ at their ends."""
    text = label(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"


def percent(share: float) -> str:
    """A confidence such as 95% or 99.975%, never rounded up."""
    floor = rounded(round(100 * share, 12), places_for(100 - 100 * share, 2, 12), up=False)
    return f"{floor.rstrip('0').rstrip('.')}%"


def rounded(value: float, places: int, *, up: bool) -> str:
    """`value` rounded up or down, so that a bound remains one."""
    if not abs(value) < 1e15:
        return f"{value:g}"
    # Through repr, so that 0.3 is 0.3 and not the binary fraction just below it.
    exact = Decimal(repr(float(value)))
    result = exact.quantize(Decimal(10) ** -places, ROUND_CEILING if up else ROUND_FLOOR)
    return f"{result + 0:f}"


def places_for(width: float, least: int = 3, most: int = 6) -> int:
    """Decimal places that show two digits of an interval's `width`."""
    if not 0 < width < math.inf:
        return most
    return min(max(1 - math.floor(math.log10(width)), least), most)


def bracket(lower: SupportsFloat, upper: SupportsFloat, places: int | None = None) -> str:
    """An interval, rounded outward.

    Examples
    --------
    >>> bracket(0.321987, 0.331011)
    '[0.3219, 0.3311]'
    """
    lower, upper = float(lower), float(upper)
    if lower == upper and lower.is_integer():
        return f"[{lower:.0f}, {upper:.0f}]"
    places = places_for(upper - lower) if places is None else places
    return f"[{rounded(lower, places, up=False)}, {rounded(upper, places, up=True)}]"


def if_tied(lower_if_tied: float, slack: float) -> str:
    """This figure can exceed R, so it is never shown without its slack."""
    return f"{rounded(lower_if_tied, 3, up=False)} with slack {digits(slack, 2, up=True)}"


def digits(value: float, count: int, *, up: bool) -> str:
    """A bound of any scale, rounded up or down to `count` significant digits."""
    context = Context(count, ROUND_CEILING if up else ROUND_FLOOR)
    return f"{float(context.create_decimal(repr(float(value)))):.{count}g}"


def plural(number: int, noun: str) -> str:
    """A count with its noun.

    Examples
    --------
    >>> plural(1500, "draw")
    '1,500 draws'
    """
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def paragraph(text: str, indent: str = "") -> str:
    """Wrap to the width of a terminal, but not inside "γ = 0.3" or a bracket."""
    glued = re.sub(r" [=±] |(?<=\d), (?=[-\d.]+\])", lambda m: m.group().replace(" ", "\0"), text)
    wrapped = textwrap.fill(
        printable(glued),
        _LINE,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace("\0", " ")


def fields(entries: Iterable[tuple[str, str]]) -> str:
    """Headed paragraphs. Empty ones are left out, and a repeated heading is shown once."""
    lines, last = [], None
    for heading, text in entries:
        if text:
            lines.append(paragraph(text, f"  {'' if heading == last else heading:<14}"))
            last = heading
    return "\n".join(lines)


def table(
    header: Sequence[object], rows: Sequence[Sequence[object]], most: int | None = None
) -> str:
    """Aligned columns. Past `most` rows, the middle ones are left out and counted.

    Examples
    --------
    >>> print(table(["rule", "R"], [["Borda", 0.25]]))
      rule   R
      Borda  0.25
    """
    hidden = 0 if most is None else max(len(rows) - most, 0)
    head = (len(rows) - hidden + 1) // 2
    cells = [
        [printable(label(cell)) for cell in row]
        for row in (header, *rows[:head], *rows[head + hidden :])
    ]
    widths = [max(map(_columns, column)) for column in zip(*cells, strict=True)]
    lines = [
        "".join(
            f"  {c}{' ' * (w - _columns(c))}" for c, w in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
    if hidden:
        lines.insert(head + 1, f"  ... {plural(hidden, 'more row')} ...")
    return "\n".join(lines)


def _columns(text: str) -> int:
    """The width of `text` on a terminal, where Chinese takes two columns and an accent none."""
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )
