import pytest


@pytest.fixture
def always_count(monkeypatch):
    """Count even the games that are so small that enumeration would be chosen."""
    monkeypatch.setattr("probmech.margins.exact.means.TRIVIAL_COST", -1)
    monkeypatch.setattr("probmech.margins.exact.counted.FILLING", -1e9)
