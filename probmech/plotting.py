"""The look of probmech's figures and tables, for a study's own `plot` and `summary`."""

from probmech.core.text import bracket, plural, table
from probmech.report.shared.style import band, canvas, colour, escape, legend, panels, series

__all__ = [
    "band",
    "bracket",
    "canvas",
    "colour",
    "escape",
    "legend",
    "panels",
    "plural",
    "series",
    "table",
]
