import pytest

from tests.support.agent import SMALL_REVIEWER
from tests.support.provider import say


@pytest.fixture
def small(agent, provider):
    """An agent whose model has a small window."""
    agent.defaults["context_window"] = 8192
    provider.when(SMALL_REVIEWER, say("VERDICT: APPROVE"))
    return agent
