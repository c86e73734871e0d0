"""The providers that a user can choose by name, and their models. Light to import."""

import asyncio
import difflib
import os

from graphcoder.config.settings import ProviderSettings, Settings
from graphcoder.environment import treat_as_keys
from graphcoder.errors import UsageError
from graphcoder.models import cache, lookup
from graphcoder.models.info import ModelInfo

__all__ = [
    "OPENROUTER",
    "OPENROUTER_URL",
    "ModelInfo",
    "ProviderSettings",
    "cached_models",
    "hide_keys",
    "list_models",
    "provider_named",
    "providers_of",
]

OPENROUTER = "openrouter"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
_BUILT_IN = ProviderSettings.model_construct(kind="openrouter", default_model="openai/gpt-6.2-sol")


def providers_of(settings: Settings) -> dict[str, ProviderSettings]:
    """Every provider, with the defaults of its kind filled in."""
    entries = dict(settings.providers)
    own = entries.get(OPENROUTER)
    changes = own.model_dump(exclude_unset=True) if own else {}
    entries[OPENROUTER] = _BUILT_IN.model_copy(update=changes)
    hide_keys(settings)
    return {name: _completed(entry) for name, entry in entries.items()}


def hide_keys(settings: Settings) -> None:
    """Keep the providers' keys out of commands and stored text, whatever their variables' names."""
    treat_as_keys(entry.api_key_env for entry in settings.providers.values())


def provider_named(name: str, settings: Settings) -> ProviderSettings:
    """Raises UsageError unless there is such a provider, and it has an address."""
    providers = providers_of(settings)
    if name not in providers:
        close = difflib.get_close_matches(name.lower(), providers, n=1)
        known = f"The providers are: {', '.join(providers)}. Add others under `providers`."
        raise UsageError(
            f"There is no provider {name!r}.", f"Did you mean {close[0]}?" if close else known
        )
    _require_url(name, providers[name])
    return providers[name]


async def list_models(
    name: str, provider: ProviderSettings, *, refresh: bool = False
) -> list[ModelInfo]:
    """From the cache while that is fresh, else from the server. Raises GraphcoderError."""
    _require_url(name, provider)
    is_fresh = not refresh and await asyncio.to_thread(cache.is_fresh, provider)
    if is_fresh and (models := await asyncio.to_thread(cache.read, provider)):
        return models
    from graphcoder.models import discovery

    models = await discovery.discover(name, provider)
    await asyncio.to_thread(cache.write, provider, models)
    lookup.forget(older_than=0)
    return models


def cached_models(provider: ProviderSettings) -> list[ModelInfo]:
    """The last list, however old. It belongs to the address, whatever the provider's name."""
    return cache.read(provider)


def _completed(entry: ProviderSettings) -> ProviderSettings:
    url, variable = "", "LLM_API_KEY"
    if entry.kind == "openrouter":
        url = os.environ.get("OPENROUTER_API_URL", "").strip().rstrip("/") or OPENROUTER_URL
        variable = "OPENROUTER_API_KEY"
    return entry.model_copy(
        update={"url": entry.url or url, "api_key_env": entry.api_key_env or variable}
    )


def _require_url(name: str, provider: ProviderSettings) -> None:
    if not provider.url:
        remedy = f"Set `providers.{name}.url`, such as http://localhost:8080/v1."
        raise UsageError(f"The provider {name} has no address.", remedy)
