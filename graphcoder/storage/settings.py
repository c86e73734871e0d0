"""Chooses the store from the `storage_url` setting.

A command or a run chooses once, so it stays with its store whatever folder it moves on to.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graphcoder.encoding import decode_saved
from graphcoder.environment import STORAGE_URL, keys_file, load_keys
from graphcoder.locations import settings_dir
from graphcoder.storage.sqlite import SqliteStore
from graphcoder.storage.store import ThreadStore, missing_postgres_extra

_KEY = "storage_url"
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class StoreSetting:
    url: str = ""
    flags: tuple[str, ...] = ()
    """The options that another command needs to arrive at the same URL."""
    notices: tuple[str, ...] = ()

    def store(self) -> ThreadStore:
        if not self.url:
            return SqliteStore()
        try:
            from graphcoder.storage.postgres.store import store_at
        except ImportError as error:
            raise missing_postgres_extra() from error
        return store_at(self.url)


def choose_store(root: str | Path | None = None, config: str | Path | None = None) -> ThreadStore:
    """Return the store that the settings of `root` name. Reads the disk, but does not connect."""
    return read_store_setting(root, config).store()


def read_store_setting(root: str | Path | None, config: str | Path | None) -> StoreSetting:
    root = Path(root or ".").expanduser()
    files = (settings_dir() / "config.toml", root / ".graphcoder/config.toml", keys_file())
    # Parsing the settings would take longer than all the rest of `threads list`.
    if config or os.environ.get(STORAGE_URL) or any(map(_mentions_key, files)):
        return _parse(root.resolve(), Path(config) if config else None)
    return StoreSetting()


def _mentions_key(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _KEY in decode_saved(file.read(_MOST_BYTES)).lower()
    return False


def _parse(root: Path, config: Path | None) -> StoreSetting:
    from graphcoder.config import layers, sources

    load_keys()
    named = sources.from_file(config, required=True) if config else {}
    standing, notices = layers.folder_layers(root, named)
    url = sources.overlay(standing).get(_KEY, "")
    everywhere = sources.from_file(sources.user_file()) | sources.from_variables()
    needed: tuple[str, ...] = ()
    if url != everywhere.get(_KEY, ""):
        if config and _KEY in named:
            needed = ("--config", str(config))
        elif root != Path.cwd():
            needed = ("--output-dir", str(root))
    return StoreSetting(url, needed, tuple(notice for notice in notices if _KEY in notice))
