"""Decides where requests go, from settings that come in layers. Light to import."""

import os
from collections.abc import Sequence
from dataclasses import replace

from graphcoder.config import sources
from graphcoder.config.settings import Role, RoleSettings, RunSettings, Settings
from graphcoder.config.sources import Layer
from graphcoder.errors import UsageError
from graphcoder.models.choice import choose_model
from graphcoder.models.local import names as local
from graphcoder.models.registry import OPENROUTER, provider_named, providers_of
from graphcoder.models.spec import ModelSpec

_TEMPERATURES: dict[Role, float] = {"planner": 0.5}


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
    if name := settings.get("model"):
        is_served = settings.get("base_url") or settings.get("provider")
        return settings if is_served else settings | {"model": local.anchored(name)}, []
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


def model_for(role: Role, settings: Settings) -> ModelSpec:
    own = settings.roles.get(role, RoleSettings())
    shared = settings.sampler
    spec = ModelSpec(
        name=own.model or settings.model or "",
        base_url=(settings.base_url or None) if own.provider is None else None,
        temperature=shared.temperature if own.temperature is None else own.temperature,
        default_temperature=_TEMPERATURES.get(role, 0.1),
        max_tokens=own.max_new_tokens or shared.max_new_tokens,
        reasoning_effort=own.reasoning_effort or shared.reasoning_effort,
        timeout=settings.request_timeout,
        calling=settings.tool_calls,
    )
    if spec.name.partition("/")[0] == local.LOCAL:
        window, threads = settings.context_window, settings.local_threads
        spec = replace(spec, window=window, threads=threads, folder=settings.local_folder)
    name = settings.provider if own.provider is None else own.provider
    if own.provider == "" and not own.model and (settings.provider or settings.base_url):
        cause = f"`roles.{role}` leaves the provider, and names no model."
        raise UsageError(cause, f"Set `roles.{role}.model` to a LiteLLM name.")
    if not name:
        return spec
    if name != settings.provider and not own.model:
        spec = replace(spec, name=default_model(name, settings))
    entry = provider_named(name, settings)
    return replace(
        spec, base_url=entry.url, provider=name, kind=entry.kind, key_variable=entry.api_key_env
    )


def models_of(settings: Settings) -> list[ModelSpec]:
    """The executor's model, then the other roles'. Raises UsageError if one has none."""
    roles: list[Role] = ["executor", *settings.roles]
    return [model_for(role, settings) for role in roles]
