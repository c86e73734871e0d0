"""Decides where requests go, from settings that come in layers. Light to import."""

import os
from collections.abc import Sequence

from graphcoder.config import sources
from graphcoder.config.settings import RunSettings, Settings
from graphcoder.config.sources import Layer
from graphcoder.errors import UsageError
from graphcoder.models.choice import choose_model
from graphcoder.models.registry import OPENROUTER, provider_named, providers_of


def routed(layers: Sequence[Layer]) -> Layer:
    """Lay the layers over each other, and keep `provider`, `base_url` and `model` consistent.

    The highest layer that names a provider or a base URL decides. A model's name belongs to the
    provider that it was given with, so there may be no model left.
    """
    settings = sources.overlay(layers)
    provider, base_url, model = "", "", None
    plain_model = None
    for layer in layers:
        if layer.get("provider") and layer.get("base_url"):
            cause = "A provider and a base URL each say where requests go."
            raise UsageError(cause, "Give only one of `provider` and `base_url`.")
        if layer.get("base_url"):
            provider = ""
        elif layer.get("provider", provider) != provider:
            provider = layer["provider"]
            model = None if provider else plain_model
        base_url = "" if provider else layer.get("base_url", base_url)
        model = layer.get("model", model)
        if not (provider or base_url):
            plain_model = model
    if "base_url" in settings:
        settings["base_url"] = base_url
    route = {"provider": provider, "model": model}
    rest = {key: value for key, value in settings.items() if key not in route}
    return rest | {key: value for key, value in route.items() if value}


def with_model(settings: Layer) -> tuple[Layer, list[str]]:
    """Fill in the model if none was named. Also returns what the user should be told."""
    if settings.get("model"):
        return settings, []
    if settings.get("base_url"):
        raise UsageError("--base-url needs a model's name.", "Add --model NAME.")
    known = RunSettings.model_validate(settings)
    if known.provider:
        return settings | {"model": default_model(known.provider, known)}, []
    variable = providers_of(known)[OPENROUTER].api_key_env
    if OPENROUTER in known.providers and os.environ.get(variable, "").strip():
        route = {"provider": OPENROUTER, "model": default_model(OPENROUTER, known)}
    else:
        model, variable = choose_model()
        route = {"model": model}
    notice = f"Using {route['model']}, because {variable} is set. --model chooses another."
    return settings | route, [notice]


def default_model(name: str, settings: Settings) -> str:
    if model := provider_named(name, settings).default_model:
        return model
    raise UsageError(
        f"The provider {name} has no default_model.",
        f"Set one, or name a model. `graphcoder models --provider {name}` lists them.",
    )
