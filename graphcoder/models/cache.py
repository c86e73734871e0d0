"""Keeps each server's list of models on disk. Losing a list costs only a request."""

import contextlib
import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from graphcoder.config.settings import ProviderSettings
from graphcoder.locations import data_dir
from graphcoder.models.info import ModelInfo
from graphcoder.storage.private import replace_privately

FRESH_SECONDS = 24 * 3600


def read(provider: ProviderSettings) -> list[ModelInfo]:
    try:
        return TypeAdapter(list[ModelInfo]).validate_json(file_of(provider).read_bytes())
    except (OSError, ValueError):
        return []


def is_fresh(provider: ProviderSettings) -> bool:
    """Only OpenRouter's list holds for a while: a local server changes with every start."""
    try:
        age = time.time() - file_of(provider).stat().st_mtime
    except OSError:
        return False
    return provider.kind == "openrouter" and abs(age) < FRESH_SECONDS


def write(provider: ProviderSettings, models: Sequence[ModelInfo]) -> None:
    with contextlib.suppress(OSError):
        replace_privately(file_of(provider), json.dumps([*map(asdict, models)]).encode())


def file_of(provider: ProviderSettings) -> Path:
    digest = hashlib.sha256(provider.url.encode(errors="replace")).hexdigest()[:24]
    return data_dir() / "catalogs" / f"{provider.kind}-{digest}.json"
