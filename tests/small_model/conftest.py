import json

import pytest

from tests.support.agent import SMALL_REVIEWER
from tests.support.catalogs import serve_llama
from tests.support.provider import say


@pytest.fixture
def small(agent, provider):
    """An agent whose model has a small window."""
    agent.defaults["context_window"] = 8192
    provider.when(SMALL_REVIEWER, say("VERDICT: APPROVE"))
    return agent


@pytest.fixture
def llama(agent, provider):
    serve_llama(provider)
    verdict = {"thought": "It does.", "verdict": "VERDICT: APPROVE"}
    provider.when(SMALL_REVIEWER, say(json.dumps(verdict)))
    return agent
