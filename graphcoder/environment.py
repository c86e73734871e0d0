"""The process environment: loads the models' keys, and keeps them and our own out of commands."""

import io
import json
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from graphcoder.locations import read_user_file, settings_dir

_MODEL_VENDORS = (
    "LLM|OPENAI|ANTHROPIC|GEMINI|OPENROUTER|AZURE|AZURE_AI|AZURE_OPENAI|CEREBRAS|CODESTRAL|COHERE"
    "|DASHSCOPE|DEEPINFRA|DEEPSEEK|FIREWORKS|FIREWORKS_AI|GROQ|LITELLM_PROXY|MINIMAX|MISTRAL"
    "|MOONSHOT|NVIDIA_NIM|OLLAMA|PERPLEXITYAI|SAMBANOVA|TOGETHER|TOGETHERAI|TOGETHER_AI|XAI|ZAI"
)
_KEY_NAME = re.compile(
    rf"({_MODEL_VENDORS}|LINKUP|GRAPHCODER\w*)_API_(KEY|TOKEN)"
    r"|ANTHROPIC_AUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK"
)
_AWS_KEYS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# A project may need these for something else, so they are a model's keys only while it is in use.
_SHARED_KEYS = {
    "bedrock": _AWS_KEYS,
    "sagemaker": _AWS_KEYS,
    "azure": ("AZURE_AD_TOKEN",),
    "gemini": ("GOOGLE_API_KEY",),
    "huggingface": ("HF_TOKEN",),
}
_ANY_KEY_NAME = re.compile(r".*_API_(KEY|TOKEN)")
# Anything shorter may be a common word.
_SHORTEST_PASSWORD = 12

OUTER_ENVIRONMENT = "GRAPHCODER_OUTER_ENVIRONMENT"
"""This holds, as JSON, what commands get in a server whose own environment has its settings."""

STORAGE_URL = "GRAPHCODER_STORAGE_URL"


class Password(NamedTuple):
    name: str
    before: str
    text: str
    after: str


_added: set[str] = set()
_passwords: set[Password] = set()
_named_keys: set[str] = set()


def keys_file() -> Path:
    return settings_dir() / ".env"


def load_keys() -> None:
    """Add the variables of the user's `.env` that are not already set."""
    from dotenv import dotenv_values

    text = read_user_file(keys_file())
    for name, value in dotenv_values(stream=io.StringIO(text), interpolate=False).items():
        if value:
            set_for_ourselves(name, value)


def set_for_ourselves(name: str, value: str) -> None:
    """Set a variable, unless the user has, in a way that commands do not inherit."""
    if not os.environ.get(name):
        os.environ[name] = value
        _added.add(name)


def treat_as_keys(names: Iterable[str]) -> None:
    """Count these variables as API keys from now on, whatever they are called."""
    _named_keys.update(filter(None, names))


def treat_as_models(names: Iterable[str]) -> None:
    """Count as API keys the variables that LiteLLM reads for the models of these names."""
    for provider in {name.partition("/")[0] for name in names if name}:
        prefix = re.sub(r"\W", "_", provider).upper()
        treat_as_keys([f"{prefix}_API_KEY", f"{prefix}_API_TOKEN"])
        for start, keys in _SHARED_KEYS.items():
            treat_as_keys(keys if provider.startswith(start) else ())


def treat_as_password(password: str, before: str, after: str, name: str = "storage_url") -> None:
    """Hide the password of the setting `name` from now on.

    A short one may be a common word, so it is hidden only between `before` and `after`.
    """
    _passwords.add(Password(name, before, password, after))


def registered() -> tuple[frozenset[str], frozenset[Password]]:
    return frozenset(_named_keys), frozenset(_passwords)


def is_key(name: str) -> bool:
    """Return whether the variable holds a model's key, or one of graphcoder's own."""
    return name in _named_keys or bool(_KEY_NAME.fullmatch(name))


def command_environment(passed: Collection[str] = ()) -> dict[str, str]:
    """Return the user's environment without our keys, except those named in `passed`."""
    outer = os.environ.get(OUTER_ENVIRONMENT)
    variables = json.loads(outer) if outer else os.environ
    plain = {
        name: value
        for name, value in variables.items()
        if not (name in _added or is_key(name) or _holds_password(name, value))
    }
    return plain | {name: os.environ[name] for name in passed if name in os.environ}


def server_environment() -> dict[str, str]:
    """Return what an MCP server inherits. It is not the project's code, so it gets no API key."""
    shared = {name for names in _SHARED_KEYS.values() for name in names}
    return {
        name: value
        for name, value in command_environment().items()
        if not (name in shared or _ANY_KEY_NAME.fullmatch(name))
    }


def _holds_password(name: str, value: str) -> bool:
    return name == STORAGE_URL or any(
        before + text + after in value
        or (text in value and len(text) >= _SHORTEST_PASSWORD)
        or (text == value and "PASS" in name.upper())
        for _, before, text, after in tuple(_passwords)
    )
