import pytest

from graphcoder.graph.nodes import checks


@pytest.fixture
def one_round(monkeypatch):
    """A failure is final. Going back to a model that changes nothing would only take time."""
    monkeypatch.setattr(checks, "MAX_ROUNDS", 0)
