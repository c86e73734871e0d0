import pytest

from graphcoder.graph import rounds


@pytest.fixture
def one_round(monkeypatch):
    """A failure is final. Going back to a model that changes nothing would only take time."""
    monkeypatch.setattr(rounds, "MAX_ROUNDS", 0)
