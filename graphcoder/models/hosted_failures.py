"""Finds what really happened behind an exception of LiteLLM's, which calls most things a 500."""

import re

import httpx

from graphcoder.models import failures
from graphcoder.models.errors import ModelError
from graphcoder.models.spec import ModelSpec

_CLASS_NAMES = re.compile(r"^(litellm\.\w+: |\w+(Error|Exception)(: | - ))+")


def translate(spec: ModelSpec, error: Exception) -> ModelError:
    links = failures.chain(error)
    for link in links:
        if isinstance(link, httpx.HTTPStatusError):
            response = link.response
            body = _body(response) or _message(error)
            return failures.from_response(spec, response.status_code, body, response.headers)
        if isinstance(link, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return failures.unreachable(spec, link)
        if isinstance(link, httpx.TimeoutException):
            return failures.silent(spec)
        if isinstance(link, httpx.NetworkError | httpx.RemoteProtocolError | ConnectionError):
            return failures.dropped(spec)
    return _without_response(spec, links)


def _without_response(spec: ModelSpec, links: list[BaseException]) -> ModelError:
    """An error object within the stream, or a fault that LiteLLM found by itself."""
    root = links[-1]
    if isinstance(body := getattr(root, "body", None), dict):
        return failures.from_error_object(spec, body)
    if isinstance(status := getattr(root, "status_code", None), int):
        return failures.from_response(spec, status, _message(root))
    if any(hasattr(link, "generated_content") for link in links):
        # LiteLLM could not read the stream.
        return failures.dropped(spec)
    remedy = "Check the model's name and its provider's settings."
    return ModelError(f"LiteLLM could not call {spec.name}: {_message(root)}", remedy)


def _body(response: httpx.Response) -> str:
    try:
        return response.text
    except httpx.ResponseNotRead:
        return ""


def _message(error: BaseException) -> str:
    return _CLASS_NAMES.sub("", str(error))
