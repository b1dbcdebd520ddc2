import pytest

from probmech.sweeps import runner


@pytest.fixture
def solves(monkeypatch):
    """The options of each call that sweeps in this process make to the solver."""
    calls, solver = [], runner.robustness

    def spy(*margins, **options):
        calls.append(options)
        return solver(*margins, **options)

    monkeypatch.setattr(runner, "robustness", spy)
    return calls
