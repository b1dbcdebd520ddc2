"""Expected values from independent implementations, and the studies that they check."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / "models"


def reference(name):
    return pd.read_csv(HERE / "reference" / f"{name}.csv")


def load_study(name):
    return SimpleNamespace(**runpy.run_path(str(MODELS / f"{name}.py")))
