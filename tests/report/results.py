"""Results to report on. Their margins have known means and need no compiler."""

import numpy as np
import xarray as xr

import probmech as pb
from probmech.core.provenance import stamp
from tests.solvers.fakes import Fake, line

LABELS = ["_a/b", "$5 or $6 [x]", r"Zürich γ $\frac{$"]


def said(result, **options):
    """The summary on one line."""
    return " ".join(pb.summary(result, **options).split())


def drawn(figure):
    """Render the figure, and return its text as a reader sees it."""
    assert figure.png(dpi=30).startswith(b"\x89PNG")
    texts = [a.get_text() for a in figure.findobj(lambda a: hasattr(a, "get_text"))]
    return [text.replace(r"\$", "$").replace("\n", " ") for text in texts]


def exact(root):
    return Fake(line(root), small=True)


def curve(constraints=LABELS):
    gamma = np.array([0.0, 0.5, 1.0])
    roots = np.linspace(0.52, 0.9, len(constraints))
    mean = xr.DataArray(roots - gamma[:, None], {"gamma": gamma, "constraint": constraints})
    band = {"margin_mean": mean, "margin_lower": mean - 0.05, "margin_upper": mean + 0.05}
    return stamp(xr.Dataset(band), "curve", options={"delta": 0.1})


def sample():
    coins = xr.DataArray(np.resize([-1.0, 1.0], (2, 50)), dims=("chain", "draw"))
    return stamp(xr.Dataset({"margin": coins + curve().margin_mean}), "sample")
