"""The process environment: loads API keys, and keeps them out of commands and stored text."""

import io
import json
import os
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from graphcoder.locations import read_user_file, settings_dir

_KEY_NAME = re.compile(
    r".*_API_(KEY|TOKEN)|ANTHROPIC_AUTH_TOKEN|AZURE_AD_TOKEN|HF_TOKEN"
    r"|AWS_(BEARER_TOKEN_BEDROCK|SECRET_ACCESS_KEY|SESSION_TOKEN)"
)
# Anything shorter is a placeholder such as "none", and hiding it would mangle ordinary text.
_SHORTEST_KEY = 12
_LONG_PIECE = 20
_MARKER = re.compile(r"\[(\w+) hidden\]")

OUTER_ENVIRONMENT = "GRAPHCODER_OUTER_ENVIRONMENT"
"""This holds, as JSON, what commands get in a server whose own environment has its settings."""

STORAGE_URL = "GRAPHCODER_STORAGE_URL"

_added: set[str] = set()
_passwords: set[tuple[str, str, str, str]] = set()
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


def treat_as_password(password: str, before: str, after: str, name: str = "storage_url") -> None:
    """Hide the password of the setting `name` from now on.

    A short one may be a common word, so it is hidden only between `before` and `after`.
    """
    _passwords.add((name, before, password, after))


def is_key(name: str) -> bool:
    return name in _named_keys or bool(_KEY_NAME.fullmatch(name))


def command_environment(passed: Collection[str] = ()) -> dict[str, str]:
    """Return the user's environment without API keys, except those named in `passed`."""
    outer = os.environ.get(OUTER_ENVIRONMENT)
    variables = json.loads(outer) if outer else os.environ
    plain = {
        name: value
        for name, value in variables.items()
        if not (name in _added or is_key(name) or _holds_password(name, value))
    }
    return plain | {name: os.environ[name] for name in passed if name in os.environ}


def redact(text: str) -> str:
    """Replace the value of every API key in the environment by its name."""
    for name in _keys_among(tuple(os.environb), frozenset(_named_keys)):
        value = os.environ.get(name, "").strip()
        if len(value) >= _SHORTEST_KEY:
            text = _without(value, text, f"[{name} hidden]")
    return _without_passwords(text)


def added_marker(old: str, new: str) -> str | None:
    """Return a stand-in for a key that `new` has more of than `old`, if there is one."""
    names = {*os.environ, *(name for name, *_ in tuple(_passwords))}
    markers = (match[0] for match in _MARKER.finditer(new) if match[1] in names)
    return next((marker for marker in markers if new.count(marker) > old.count(marker)), None)


@lru_cache(maxsize=4)
def _keys_among(names: tuple[bytes, ...], named: frozenset[str]) -> list[str]:
    """Return the names of API keys. It is cached, because each step redacts many texts."""
    return [name for name in map(os.fsdecode, names) if name in named or _KEY_NAME.fullmatch(name)]


def _holds_password(name: str, value: str) -> bool:
    is_bare = "PASS" in name.upper() and any(value == known for *_, known, _ in tuple(_passwords))
    return name == STORAGE_URL or is_bare or _without_passwords(value) != value


def _without_passwords(text: str) -> str:
    for name, before, password, after in sorted(_passwords):
        marker = f"[{name} hidden]"
        if len(password) >= _SHORTEST_KEY:
            text = _without(password, text, marker)
        else:
            text = text.replace(before + password + after, before + marker + after)
    return text


def _without(key: str, text: str, marker: str) -> str:
    text = text.replace(key, marker)
    # A key may have been cut in two, where a long line or output was shortened.
    if key[:_LONG_PIECE] in text or key[-_LONG_PIECE:] in text:
        for length in range(len(key) - 1, _LONG_PIECE - 1, -1):
            text = text.replace(key[:length], marker).replace(key[-length:], marker)
    return text
