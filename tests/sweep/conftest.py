import pytest

from probmech.analysis import points


@pytest.fixture
def solves(monkeypatch):
    """The options of each call that sweeps in this process make to the solver."""
    calls, solver = [], points.robustness

    def spy(*margins, **options):
        calls.append(options)
        return solver(*margins, **options)

    monkeypatch.setattr(points, "robustness", spy)
    return calls
