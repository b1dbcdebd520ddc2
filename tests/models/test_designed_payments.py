import json

import pytest

from models import designed_payments as study


@pytest.mark.slow
def test_a_table_is_at_least_as_robust_as_a_mechanism_that_is_one():
    result = study.study(mechanism=["OA", "MRZ-log"])
    assert result.pay.sel(mechanism="OA") == pytest.approx(0.8**2 + 0.2**2)
    assert result.lead.sel(mechanism="OA") == pytest.approx((22 - 16) / 38)
    assert (result.upper >= result.own_lower).all()
    assert (result.lower > result.own_upper + 0.05).values.tolist() == [False, True]
    assert "MRZ-log" in study.summary(result)
    assert study.plot(result).png(30)


@pytest.mark.slow
def test_a_question_is_rescued_only_if_the_grades_say_something_of_each_other(tmp_path):
    (path := tmp_path / "grades.json").write_text(json.dumps([[[4, 8], [8, 80]], [[1, 3], [3, 9]]]))
    result = study.study(path=path)
    assert result.own_upper.values.tolist() == [0, 0]
    assert (result.lower > 0).values.tolist() == [True, False]
    assert "fails at 0" in study.summary(result)
    assert study.plot(result).png(30)
