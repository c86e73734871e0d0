"""Reads what OpenRouter, llama.cpp and other compatible servers say about their models."""

import itertools
from dataclasses import replace
from typing import Any

from graphcoder.models.info import ModelInfo, price
from graphcoder.text import storable

# As llama.cpp, vLLM, OpenRouter, Groq and Mistral name it. `n_ctx_train` is not what is served.
_WINDOW_FIELDS = (
    ("meta", "n_ctx"),
    ("max_model_len",),
    ("context_length",),
    ("top_provider", "context_length"),
    ("context_window",),
    ("max_context_length",),
)
_SIZE_FLAGS = ("--ctx-size", "-c", "-ctx")

Entry = dict[str, Any]


def entries_in(page: Any) -> list[Entry] | None:
    """The page's chat models. None if it is not a list of models."""
    listed = page.get("data") if isinstance(page, dict) else page
    if not isinstance(listed, list):
        return None
    return [entry for entry in listed if isinstance(at(entry, "id"), str) and _is_for_text(entry)]


def info_of(entry: Entry) -> ModelInfo:
    windows = [_size(at(entry, *path)) for path in _WINDOW_FIELDS]
    status = at(entry, "status", "value")
    inputs = at(entry, "architecture", "input_modalities")
    parameters = entry.get("supported_parameters")
    return ModelInfo(
        id=storable(entry["id"]),
        window=next(filter(None, windows), None) or _size_flag(at(entry, "status", "args")),
        input_price=_listed_price(entry, "prompt"),
        output_price=_listed_price(entry, "completion"),
        cached_price=_listed_price(entry, "input_cache_read"),
        loaded=status == "loaded" if isinstance(status, str) else None,
        images="image" in inputs if isinstance(inputs, list) else None,
        takes_tools="tools" in parameters if parameters and isinstance(parameters, list) else None,
        takes_schemas=True if entry.get("owned_by") == "llamacpp" else None,
    )


def with_props(info: ModelInfo, props: Any) -> ModelInfo:
    """Add llama.cpp's `/props`. Its window is one slot's, which may be less than `--ctx-size`."""
    window = _size(at(props, "default_generation_settings", "n_ctx"))
    vision = at(props, "modalities", "vision")
    takes_tools = at(props, "chat_template_caps", "supports_tool_calls")
    is_asleep = at(props, "is_sleeping") is True
    return replace(
        info,
        window=window or info.window,
        loaded=not is_asleep if window and info.loaded is None else info.loaded,
        images=vision if isinstance(vision, bool) else info.images,
        takes_tools=takes_tools if isinstance(takes_tools, bool) else info.takes_tools,
        takes_schemas=True if window else info.takes_schemas,
    )


def at(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _is_for_text(entry: Entry) -> bool:
    sides = (at(entry, "architecture", f"{side}_modalities") for side in ("input", "output"))
    return all("text" in side for side in sides if isinstance(side, list) and side)


def _listed_price(entry: Entry, name: str) -> float | None:
    return price(at(entry, "pricing", name))


def _size_flag(arguments: Any) -> int | None:
    if not isinstance(arguments, list):
        return None
    words = [word for argument in arguments for word in str(argument).split("=", 1)]
    sizes = [size for flag, size in itertools.pairwise(words) if flag in _SIZE_FLAGS]
    return _size(sizes[-1]) if sizes else None


def _size(value: Any) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        value = int(value)
    return value if isinstance(value, int) and 1 < value < 2**32 else None
