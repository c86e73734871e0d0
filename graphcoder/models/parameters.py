"""The optional parameters of a request, and which of them a server has refused."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from graphcoder.models.spec import ModelSpec

# Models that must or should run at their own temperature, for where no catalog says so.
_OWN_TEMPERATURE = re.compile(
    r"gemini-([3-9]|\d\d)|gpt-([5-9]|oss)|(^|/)o[1-9]\b|\br1\b|qwq|magistral|reason|thinking",
    re.IGNORECASE,
)


def parameters_for(
    spec: ModelSpec, catalog_entry: Mapping[str, Any], refused: Collection[str]
) -> dict[str, Any]:
    wanted: dict[str, Any] = {
        "temperature": _temperature(spec, catalog_entry),
        "max_tokens": spec.max_tokens,
        "reasoning_effort": spec.reasoning_effort,
        "stream_options": {"include_usage": True},
    }
    if "max_tokens" in refused and "max_completion_tokens" not in refused:
        wanted["max_completion_tokens"] = spec.max_tokens
    if spec.base_url and is_claude(spec):
        # Claude caches only when asked to. OpenRouter passes this on.
        wanted["cache_control"] = {"type": "ephemeral"}
    return {
        name: value for name, value in wanted.items() if value is not None and name not in refused
    }


def refused_in(complaint: str, sent: Collection[str]) -> set[str]:
    """The parameters to leave out after a server's complaint."""
    refused = {name for name in sent if name in complaint.lower()}
    if "stream_options" in sent and "include_usage" in complaint:
        refused.add("stream_options")
    # OpenAI's newer models take the same limit under another name, and say so.
    if "max_tokens" in refused and "max_completion_tokens" not in complaint:
        refused.add("max_completion_tokens")
    return refused


def is_claude(spec: ModelSpec) -> bool:
    return "claude" in spec.name.lower()


def _temperature(spec: ModelSpec, entry: Mapping[str, Any]) -> float | None:
    if spec.temperature is not None:
        return spec.temperature
    # Older Claude models can reason, but do so only when asked.
    reasons = entry.get("thinking_on_by_default" if is_claude(spec) else "supports_reasoning")
    keeps_own = (
        reasons
        or spec.reasoning_effort not in (None, "none")
        or entry.get("supports_sampling_params") is False
        or _OWN_TEMPERATURE.search(spec.name)
    )
    return None if keeps_own else spec.default_temperature
