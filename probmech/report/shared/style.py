"""What all figures share. Importing this module imports Matplotlib."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from numpy.typing import ArrayLike

from probmech.core.text import shorten

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#8C8C8C"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK)
COLOUR_MAP = "viridis"
LEVEL = "level of bounded rationality γ"
ROBUSTNESS = "robustness R"
MAX_LINES = 12  # in one panel
MAX_MARKED = 60  # points that get a marker each

_MARKERS = "os^Dv"
_DASHES = ("-", "--", ":", "-.")


class Figure(matplotlib.figure.Figure):
    """A figure that pyplot does not hold on to.

    It is freed like any other object, and a notebook shows it once, as the value of a cell.
    """

    def _repr_png_(self) -> bytes:
        return self.png(self.dpi)

    def png(self, dpi: float = 150) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, which opens a window."""
        import matplotlib.pyplot as plt

        plt.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        plt.show()


def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (7.5, 4.5), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A new figure of `size` inches, and its axes in reading order. `options` go to `subplots`.

    Examples
    --------
    >>> from probmech import plotting
    >>> figure, (left, right) = plotting.panels(1, 2, size=(9, 4), sharey=True)
    """
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


def canvas(ax: Axes | None = None, size: tuple[float, float] = (7.5, 4.5)) -> tuple[Any, Axes]:
    """The user's axes and their figure, or else new ones.

    Examples
    --------
    >>> from probmech import plotting
    >>> figure, ax = plotting.canvas()
    """
    if ax is not None:
        whole: Any = ax.figure.figure  # also from a subfigure
        if whole.canvas.manager and "inline" in matplotlib.get_backend():
            whole._repr_mimebundle_ = partial(_shown, whole)
        return whole, ax
    figure, (ax,) = panels(size=size)
    return figure, ax


def _shown(figure: Any, **_: Any) -> dict[str, Any]:
    """A notebook is showing `figure` as a cell's value, so pyplot need not show it again."""
    import matplotlib.pyplot as plt

    plt.close(figure)
    return {}


def escape(value: object, width: int = 40) -> str:
    r"""A user's label as plain text, wrapped at `width`. Matplotlib reads $...$ as a formula.

    Examples
    --------
    >>> from probmech import plotting
    >>> print(plotting.escape("from $1 to $2"))
    from \$1 to \$2
    """
    lines = textwrap.wrap(shorten(value, 3 * width), width)
    return "\n".join(lines).replace("$", r"\$")


def colour(index: int) -> str:
    """A colour of Okabe and Ito's palette: blue, vermilion, green, orange, purple, sky, black.

    Examples
    --------
    >>> from probmech import plotting
    >>> plotting.colour(0)
    '#0072B2'
    """
    return PALETTE[index % len(PALETTE)]


def series(index: int) -> dict[str, Any]:
    """Colour, marker and dashes of one line among several, distinct in black and white too.

    Examples
    --------
    >>> from probmech import plotting
    >>> figure, ax = plotting.canvas()
    >>> lines = ax.plot([0, 1], [1, 0], **plotting.series(0))
    """
    return {
        "color": colour(index),
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(PALETTE) % len(_DASHES)],
        # Once colours repeat, large hollow markers keep coinciding lines both visible.
        "markersize": 4 if index < len(PALETTE) else 8,
        "fillstyle": "full" if index < len(PALETTE) else "none",
    }


def legend(ax: Axes, handles: Iterable[Artist] | None = None, title: str | None = None) -> None:
    """A legend beside the axes, where it hides no data.

    Pass the `handles` if users chose their labels: Matplotlib skips those that start with "_".

    Examples
    --------
    >>> from probmech import plotting
    >>> figure, ax = plotting.canvas()
    >>> plotting.legend(ax, ax.plot([0, 1], label="Boston"), title="mechanism")
    """
    handles = ax.get_legend_handles_labels()[0] if handles is None else list(handles)
    ax.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        alignment="left",
    )


def name_ticks(
    axis: Axis, labels: Sequence[object] | np.ndarray, most: int = 40, **text: Any
) -> None:
    """Label positions 0, 1, ... of an axis, or evenly spaced ones if there are too many."""
    positions = range(0, len(labels), max(math.ceil(len(labels) / most), 1))
    axis.set_ticks(positions, [escape(labels[at]) for at in positions], **text)


def band(ax: Axes, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str) -> None:
    """Shade between two bounds. The uprights show them where a point has no neighbour.

    Examples
    --------
    >>> from probmech import plotting
    >>> figure, ax = plotting.canvas()
    >>> plotting.band(ax, [0, 1], [0.2, 0.4], [0.3, 0.5], plotting.colour(0))
    """
    ax.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
    ax.vlines(x, lower, upper, color=colour, alpha=0.5, linewidth=0.9)
