"""Which store holds the threads: this machine's files, or the database of `storage_url`.

A command or a run chooses once, so it stays with its store whatever folder it moves on to.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from graphcoder.environment import STORAGE_URL, keys_file, load_keys
from graphcoder.errors import UsageError
from graphcoder.locations import settings_dir
from graphcoder.text import decode_saved

if TYPE_CHECKING:
    from graphcoder.storage.postgres.store import SharedStore

P = ParamSpec("P")
T = TypeVar("T")

_KEY = "storage_url"
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Setting:
    url: str = ""
    flags: tuple[str, ...] = ()
    """What another command needs, to arrive at the same URL."""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choice:
    """It reads the settings when it is first asked. That blocks, and may raise UsageError."""

    root: Path
    config: Path | None

    @cached_property
    def setting(self) -> Setting:
        root = self.root.expanduser()
        return _read(root.resolve(), self.config) if self._may_be_set(root) else Setting()

    @cached_property
    def store(self) -> "SharedStore | None":
        if not self.setting.url:
            return None
        try:
            from graphcoder.storage.postgres.store import store_at
        except ImportError as error:
            raise missing_extra() from error
        return store_at(self.setting.url)

    def _may_be_set(self, root: Path) -> bool:
        """Parsing the settings would take longer than all the rest of `threads list`."""
        files = (settings_dir() / "config.toml", root / ".graphcoder/config.toml", keys_file())
        return bool(self.config or os.environ.get(STORAGE_URL)) or any(map(_mentions_it, files))


_chosen: ContextVar[Choice | None] = ContextVar("store", default=None)


@contextmanager
def choosing(root: str | Path | None = None, config: str | Path | None = None) -> Iterator[Choice]:
    """Use the store that the settings of `root` name, unless a caller has chosen already."""
    choice = _chosen.get() or Choice(Path(root or "."), Path(config) if config else None)
    token = _chosen.set(choice)
    try:
        yield choice
    finally:
        _chosen.reset(token)


def shared() -> "SharedStore | None":
    """The database, if there is one. Where nobody has chosen, the current folder decides."""
    with choosing() as choice:
        return choice.store


def shared_by_run() -> "SharedStore | None":
    """For code in the graph. A server keeps its threads itself, and so chooses no store."""
    choice = _chosen.get()
    return choice.store if choice else None


def flags() -> tuple[str, ...]:
    with choosing() as choice:
        return choice.setting.flags


async def aside(work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
    """Call the catalog from the event loop, which must not wait for a network."""
    choice = _chosen.get()
    if choice and "store" in vars(choice) and choice.store is None:
        return work(*arguments, **named)
    import asyncio

    working = asyncio.ensure_future(asyncio.to_thread(work, *arguments, **named))
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        # It may be taking a lock, which the caller can release only once it is taken.
        await asyncio.gather(working, return_exceptions=True)
        raise


def missing_extra() -> UsageError:
    return UsageError(
        "`storage_url` needs the `postgres` extra, which is not installed.",
        'In a clone: uv tool install ".[postgres]", or pip install ".[postgres]"',
    )


def _mentions_it(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _KEY in decode_saved(file.read(_MOST_BYTES)).lower()
    return False


def _read(root: Path, config: Path | None) -> Setting:
    from graphcoder.config import layers, sources

    load_keys()
    named = sources.from_file(config, required=True) if config else {}
    standing, notices = layers.standing(root, named)
    url = sources.overlay(standing).get(_KEY, "")
    everywhere = sources.from_file(sources.user_file()) | sources.from_variables()
    needed: tuple[str, ...] = ()
    if url != everywhere.get(_KEY, ""):
        if config and _KEY in named:
            needed = ("--config", str(config))
        elif root != Path.cwd():
            needed = ("--output-dir", str(root))
    return Setting(url, needed, tuple(notice for notice in notices if _KEY in notice))
