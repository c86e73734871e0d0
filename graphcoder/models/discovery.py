"""Asks an OpenAI-compatible server how large its model's window is."""

import asyncio
import contextlib
import json
from typing import Any

import httpx

from graphcoder.models.connections import address, authorization, http_client

WAIT_SECONDS = 3
_LARGEST_PAGE = 16_000_000
# As llama.cpp, vLLM, OpenRouter, Groq and Mistral name it. `n_ctx_train` is not what is served.
_WINDOW_FIELDS = (
    ("meta", "n_ctx"),
    ("max_model_len",),
    ("context_length",),
    ("context_window",),
    ("max_context_length",),
)


async def served_window(base_url: str, name: str) -> int | None:
    models = address(base_url, "/models")
    root = models.path.removesuffix("/models").removesuffix("/v1")
    # Without `autoload=false`, a llama.cpp router would load the model just to answer.
    props = models.copy_with(path=f"{root}/props")
    props = props.copy_merge_params({"model": name, "autoload": "false"})
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            listed = _listed_window(await _page(models), name)
            return listed or _number(await _page(props), ("default_generation_settings", "n_ctx"))
    return None


async def _page(url: httpx.URL) -> Any:
    client = await http_client()
    data = bytearray()
    try:
        async with client.stream("GET", url, headers=authorization()) as response:
            async for piece in response.aiter_bytes():
                data += piece
                if len(data) > _LARGEST_PAGE:
                    return None
        return json.loads(data) if response.is_success else None
    except (httpx.HTTPError, ValueError, RecursionError):
        return None


def _listed_window(page: Any, name: str) -> int | None:
    listed = page.get("data") if isinstance(page, dict) else page
    if not isinstance(listed, list):
        return None
    models = [model for model in listed if isinstance(model, dict)]
    # A server with one model serves it under any name.
    named = models if len(models) == 1 else [model for model in models if model.get("id") == name]
    windows = (_number(model, path) for model in named for path in _WINDOW_FIELDS)
    return next(filter(None, windows), None)


def _number(data: Any, path: tuple[str, ...]) -> int | None:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, int) and data > 1 else None
