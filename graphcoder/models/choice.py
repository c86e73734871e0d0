"""Picks a model, and says what is known of it before the first request. Light to import."""

import asyncio
import os
from collections.abc import Sequence

from graphcoder.environment import keys_file
from graphcoder.errors import UsageError
from graphcoder.models import lookup
from graphcoder.models.info import ModelInfo
from graphcoder.models.loader import load_litellm
from graphcoder.models.local import names as local
from graphcoder.models.registry import OPENROUTER_URL
from graphcoder.models.spec import ModelSpec

# The first key that is set decides.
DEFAULT_MODELS = {
    "GEMINI_API_KEY": "gemini/gemini-3-flash-preview",
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai/gpt-5.5",
    "OPENROUTER_API_KEY": "openrouter/openai/gpt-6.2-sol",
    # Last, because it is often set for other Google services.
    "GOOGLE_API_KEY": "gemini/gemini-3-flash-preview",
}


class NoModelError(UsageError):
    """The shell offers the embedded model instead."""


def choose_model() -> tuple[str, str]:
    """A model's name, and the variable whose key chose it."""
    for variable, name in DEFAULT_MODELS.items():
        if os.environ.get(variable, "").strip():
            return name, variable
    raise NoModelError(
        "No model was named and no API key is set.",
        f"With no key, run {local.ABOUT}, on this machine: {local.command()}\n"
        "Or export GEMINI_API_KEY, ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENROUTER_API_KEY, "
        f"or put a line such as GEMINI_API_KEY=... in {keys_file()}; "
        "for a server of your own, pass --provider NAME, or --base-url URL --model NAME.",
    )


async def check_model(spec: ModelSpec) -> None:
    """Raise `UsageError` if no request to this model could succeed. Makes no request."""
    if spec.base_url:
        from graphcoder.models import connections

        connections.address(spec.base_url, "")
        variable = spec.key_variable
        if not connections.authorization(variable) and spec.base_url == OPENROUTER_URL:
            remedy = f"Export it, or add the line {variable}=... to {keys_file()}."
            raise UsageError(f"OpenRouter needs {variable}, which is not set.", remedy)
        return
    if local.is_local(spec):
        await asyncio.to_thread(local.check, spec)
        return
    await load_litellm()
    from graphcoder.models import catalog

    await asyncio.to_thread(catalog.check, spec.name)


async def model_info(spec: ModelSpec) -> ModelInfo | None:
    """None if nothing is known. A server is asked once, and given three seconds at most."""
    if spec.base_url:
        return await lookup.find(spec)
    if local.is_local(spec):
        return local.info(spec)
    await load_litellm()
    from graphcoder.models import catalog

    return catalog.info(spec.name)


async def survey(specs: Sequence[ModelSpec]) -> dict[ModelSpec, ModelInfo]:
    """Look up a run's models afresh and together, so that their waits do not add up."""
    lookup.forget()
    distinct = {(spec.base_url, spec.name): spec for spec in specs}.values()
    infos = await asyncio.gather(*map(model_info, distinct))
    return {spec: info or ModelInfo(spec.name) for spec, info in zip(distinct, infos, strict=True)}


async def context_window(spec: ModelSpec) -> int | None:
    """How many tokens a request may hold, or None if that is unknown."""
    info = await model_info(spec)
    return info.window if info else None
