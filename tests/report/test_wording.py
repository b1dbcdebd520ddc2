import inspect
import io
import re
import sys

import pytest
import xarray as xr

import probmech as pb
from probmech.report.shared.wording import ADVICE


@pytest.mark.parametrize("advice", ADVICE.values(), ids=ADVICE)
def test_advice_names_only_options_that_exist(advice):
    functions = pb.robustness, pb.cabs, pb.incentive_margin
    options = {name for function in functions for name in inspect.signature(function).parameters}
    assert set(re.findall(r"(\w+)=", advice)) <= options
    assert set(re.findall(r"pb\.(\w+)", advice)) <= set(pb.__all__)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp932"])
def test_a_summary_prints_in_any_encoding(encoding, monkeypatch):
    margin = pb.model_margin(lambda gamma: 0.5 - gamma, bounds=(-1, 1), labels=["prix ≥ 5 €"])
    results = pb.robustness(margin), xr.Dataset({"γ": ("机制", [1, 22]), "b": ("机制", [3, 4])})
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    for result in results:
        print(pb.summary(result), flush=True)
    lines = stream.buffer.getvalue().decode(encoding).splitlines()
    assert ("gamma = " in "".join(lines)) == (encoding != "cp932")
    assert encoding == "cp932" or len({len(line) for line in lines[-3:]}) == 1
