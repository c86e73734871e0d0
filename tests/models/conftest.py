import os

import pytest

from graphcoder.models import choice, client
from tests.models.asking import ROUTES, route_to
from tests.support.provider import Provider


@pytest.fixture
def provider(home):
    os.environ["GRAPHCODER_RETRY_DELAY"] = "0.001"
    # A later server may be given the same port.
    client._refused.clear()
    choice._windows.clear()
    with Provider() as provider:
        yield provider


@pytest.fixture(params=ROUTES)
def spec(request, provider):
    """Each way of reaching a model in turn."""
    return route_to(provider, request.param)


@pytest.fixture
def endpoint(provider):
    return route_to(provider, "base_url")
