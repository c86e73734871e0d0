import pytest

from tests.models.asking import ROUTES, route_to


@pytest.fixture(params=ROUTES)
def spec(request, provider):
    """Each way of reaching a model in turn."""
    return route_to(provider, request.param)


@pytest.fixture
def endpoint(provider):
    return route_to(provider, "base_url")
