"""What LiteLLM knows of a model, with no request. Import it only after `load_litellm`."""

import difflib
import os
from typing import Any

import litellm
from litellm.types.utils import LlmProviders

from graphcoder.environment import keys_file
from graphcoder.errors import UsageError
from graphcoder.models.info import ModelInfo, price

_PROVIDERS = sorted(provider.value for provider in LlmProviders)
# Asking LiteLLM about these would start a login.
_WITH_LOGIN = ("github_copilot", "chatgpt")
# These find their credentials in files and services too, or need none.
_WITHOUT_KEY = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama", "ollama_chat")
_OTHER_KEY = {"GEMINI_API_KEY": "GOOGLE_API_KEY", "ANTHROPIC_API_KEY": "ANTHROPIC_AUTH_TOKEN"}


def provider_of(name: str) -> str:
    prefix, slash, _ = name.partition("/")
    if slash and prefix in _PROVIDERS:
        return prefix
    try:
        return str(litellm.get_llm_provider(name)[1])
    except Exception as error:
        # LiteLLM raises anything from its own BadRequestError to a bare Exception.
        close = difflib.get_close_matches(prefix, _PROVIDERS, n=1, cutoff=0.75) if slash else []
        guess = f"Did you mean {close[0]}{name.removeprefix(prefix)}? " if close else ""
        remedy = f"{guess}Name it as provider/model, or give its server with --base-url."
        raise UsageError(f"No known provider serves the model {name!r}.", remedy) from error


def check(name: str) -> None:
    provider = provider_of(name)
    if name == f"{provider}/":
        raise UsageError(f"{name!r} names no model.", "Name it as provider/model.")
    if provider in _WITH_LOGIN + _WITHOUT_KEY:
        return
    if missing := _missing_keys(name, provider):
        needed = (" or " if provider == "gemini" else " and ").join(missing)
        remedy = f"Export it, or add the line {missing[0]}=... to {keys_file()}."
        raise UsageError(f"{name} needs {needed}, which is not set.", remedy)


def entry(name: str) -> dict[str, Any]:
    """The model's row in the catalog; empty if it has none."""
    key = _key(name)
    return dict(litellm.model_cost[key]) if key else {}


def info(name: str) -> ModelInfo | None:
    if not (row := entry(name)):
        return None
    return ModelInfo(
        id=name,
        window=row.get("max_input_tokens"),
        input_price=price(row.get("input_cost_per_token")),
        output_price=price(row.get("output_cost_per_token")),
        cached_price=price(row.get("cache_read_input_token_cost")),
        images=row.get("supports_vision"),
        takes_tools=row.get("supports_function_calling"),
    )


def _missing_keys(name: str, provider: str) -> list[str]:
    usual = f"{provider.upper()}_API_KEY"
    # LiteLLM would count a variable that is set to nothing.
    blank = usual in os.environ and not os.environ[usual].strip()
    if blank and not os.environ.get(_OTHER_KEY.get(usual, usual), "").strip():
        return [usual]
    found = litellm.validate_environment(name)
    return [] if found["keys_in_environment"] else sorted(found["missing_keys"])


def _key(name: str) -> str | None:
    if name in litellm.model_cost:
        return name
    provider, _, bare = name.partition("/")
    # The same bare name may cost something else at another provider.
    listed_under = litellm.model_cost.get(bare, {}).get("litellm_provider", "")
    return bare if provider and listed_under.startswith(provider) else None
