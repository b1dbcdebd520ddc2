"""The study that goes from a file of crowd labels to a verdict."""

import numpy as np
import pytest

import probmech as pb
from tests.inference.raters import exact_robustness
from tests.models.references import load_study

STUDY = load_study("crowd_labels")


@pytest.mark.slow
def test_a_file_with_words_and_other_names_gives_the_verdict(tmp_path):
    table = STUDY.simulated_crowd().replace({"label": {0: "no duck", 1: "duck"}})
    table.rename(columns={"item": "Image"}).to_csv(tmp_path / "labels.csv", sep=";", index=False)
    path, labels = str(tmp_path / "labels.csv"), ["No Duck", "Duck"]
    pb.save(STUDY.study(path, item="image", labels=labels, draws=100), tmp_path / "result.nc")
    result = pb.load(tmp_path / "result.nc")
    verdict = result["verdict"]
    for name, truth in {"gamma": 0.2, "prior": 0.3, "accuracy": 0.85}.items():
        assert abs(verdict[name].mean() - truth) < 3 * verdict[name].std()
    truth = exact_robustness(verdict["prior"].values, verdict["accuracy"].values)
    np.testing.assert_array_equal(verdict["safe"], verdict["gamma"] < truth)
    assert "20 subjects" in " ".join(STUDY.summary(result).split())
    assert STUDY.plot(result).axes[0].get_ylabel() == "workers"
