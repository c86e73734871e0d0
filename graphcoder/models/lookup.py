"""Finds what a server says of one model, without holding up a turn. Light to import."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from graphcoder.config.settings import ProviderSettings
from graphcoder.errors import GraphcoderError
from graphcoder.models import cache
from graphcoder.models.info import ModelInfo
from graphcoder.models.spec import ModelSpec

WAIT_SECONDS = 3
_WAIT_IF_CACHED = 0.5
_TRUSTED_SECONDS = 60

# By address and model: when it was looked up, and what was found.
_found: dict[tuple[str, str], tuple[float, ModelInfo | None]] = {}
_asking: set[asyncio.Task[None]] = set()


async def find(spec: ModelSpec) -> ModelInfo | None:
    """An answer that comes too late for this call is there for the next."""
    provider = ProviderSettings.model_construct(
        kind=spec.kind, url=spec.base_url or "", api_key_env=spec.key_variable
    )
    key = (provider.url, spec.name)
    if known := _found.get(key):
        return known[1]
    cached = _among(await asyncio.to_thread(cache.read, provider), spec)
    is_fresh = await asyncio.to_thread(cache.is_fresh, provider)
    if not (cached and is_fresh):
        task = asyncio.create_task(_ask(provider, spec, cached))
        _asking.add(task)
        task.add_done_callback(_asking.discard)
        await asyncio.wait([task], timeout=_WAIT_IF_CACHED if cached else WAIT_SECONDS)
    return _found.setdefault(key, (time.monotonic(), cached))[1]


def forget(older_than: float = _TRUSTED_SECONDS) -> None:
    """A server may since have been started, or started again with another window."""
    for key, (when, _) in list(_found.items()):
        if time.monotonic() - when >= older_than:
            _found.pop(key, None)


async def stop_asking() -> None:
    own = [task for task in list(_asking) if task.get_loop() is asyncio.get_running_loop()]
    for task in own:
        task.cancel()
    await asyncio.gather(*own, return_exceptions=True)


async def _ask(provider: ProviderSettings, spec: ModelSpec, cached: ModelInfo | None) -> None:
    from graphcoder.models import discovery

    info = cached
    # If the server is out of reach, the request that follows says so.
    with contextlib.suppress(GraphcoderError):
        models = await discovery.discover(spec.provider, provider)
        await asyncio.to_thread(cache.write, provider, models)
        info = _among(models, spec)
    if provider.kind != "openrouter" and not (info and info.window):
        with contextlib.suppress(GraphcoderError):
            fuller = await discovery.with_props(provider, info or ModelInfo(spec.name))
            info = fuller if fuller.window else info
    _found[provider.url, spec.name] = (time.monotonic(), info)


def _among(models: Sequence[ModelInfo], spec: ModelSpec) -> ModelInfo | None:
    by_id = {model.id: model for model in models}
    if spec.name in by_id:
        return by_id[spec.name]
    if spec.kind == "openrouter":
        # A variant such as `:nitro` is the same model at another price.
        same = by_id.get(spec.name.partition(":")[0])
    else:
        # A server with one model serves it under any name.
        same = models[0] if len(models) == 1 else None
    return same and replace(same, input_price=None, output_price=None, cached_price=None)
