"""Walks the workspace into a tree. Where nothing has changed, that costs one lstat a file.

A scan covers the project's own files. A wide one also covers spare ones, within a budget of their
own: ignored files, large files and git's.
"""

import contextlib
import itertools
import os
import stat
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from graphcoder.locations import data_dir, settings_dir
from graphcoder.workspace.files import is_temporary
from graphcoder.workspace.snapshots.coverage import (
    LEFT_OUT,
    Scope,
    Tracked,
    is_remade,
    outer_scope,
    repository_at,
)
from graphcoder.workspace.snapshots.objects import (
    IGNORED,
    UNSEEN,
    Entry,
    ignored_file,
    is_unstored,
    unstored,
)
from graphcoder.workspace.snapshots.store import (
    MAX_FILE_BYTES,
    Hashes,
    IsSecret,
    Stamp,
    Store,
    is_settled,
    stamp_of,
    store_path,
    stores_dir,
)

MAX_NAMES = 100_000
MAX_TOTAL_BYTES = 1024**3
MAX_SURVEY_SECONDS = 20.0
MAX_DEPTH = 250
MAX_SPARE_NAMES = 20_000
MAX_SPARE_BYTES = 100 * 1024**2
"""For one spare folder or large file. All of them together may have five times as much."""
RETRY_SECONDS = 60.0
"""The least time before a folder that was too large is looked at again."""

_UNREADABLE = unstored("unreadable")
_ALWAYS_KEPT = 8
_IDLE_SECONDS = 600

_choosing = threading.Lock()
_scanners: dict[tuple[Path, Path, bool], tuple["Scanner", float]] = {}


class _TooLargeError(Exception):
    """The workspace is too large to scan. The message says in what way."""


@dataclass(slots=True)
class _Listing:
    """A folder as it was last read. It holds for as long as `watched` has these `stamps`."""

    inherited: Scope
    scope: Scope
    watched: list[bytes] = field(default_factory=list)
    stamps: list[Stamp] = field(default_factory=list)
    trusted: bool = True
    is_repository: bool = False
    names: int = 0
    size: int = 0
    files: dict[bytes, Stamp] = field(default_factory=dict)
    markers: dict[bytes, Entry] = field(default_factory=dict)
    excluded: list[bytes] = field(default_factory=list)
    tracked: set[bytes] = field(default_factory=set)
    """Those of `excluded` that are covered all the same."""
    spare: set[bytes] = field(default_factory=set)


@dataclass(slots=True)
class _Folder:
    path: bytes
    listing: _Listing | None = None
    """The listing is None if the folder cannot be read."""
    folders: dict[bytes, "_Folder"] = field(default_factory=dict)
    tree: Entry | None = None
    """The tree is None while it is out of date."""
    is_given_up: bool = False
    """It holds too much that is spare, and only its own stamp is watched."""


@dataclass(slots=True)
class _Room:
    names: int
    size: int


class Scanner:
    """All that one process remembers of one workspace."""

    def __init__(self, root: Path, *, wide: bool) -> None:
        self._wide = wide
        self.folder_modes: dict[bytes, int] = {}
        """By each folder's path, with a last slash: its mode when it was last seen."""
        self.limitation: str | None = None
        self._root = root
        self._lock = threading.Lock()
        self._top = _Folder(os.fsencode(root).rstrip(b"/") + b"/")
        self._tracked = Tracked()
        self._hashes: Hashes | None = None
        self._retry_at = 0.0

    def scan(self, store: Store, is_secret: IsSecret) -> Entry:
        """Return the tree of the whole workspace, or a marker if that cannot be had."""
        with self._lock:
            started = time.monotonic()
            if started < self._retry_at:
                return UNSEEN
            # Put back only after a complete scan: half of one must not pass for up to date.
            top, self._top = self._top, _Folder(self._top.path)
            hashes, self._hashes = self._hashes, None
            if hashes is None or hashes.generation != store.generation():
                top, hashes = _Folder(top.path), Hashes(store, "hashes" + "-wide" * self._wide)
            try:
                tree = _Walk(self._tracked, hashes, store, is_secret, self._wide).run(top)
            except _TooLargeError as error:
                self._retry_at = started + max(RETRY_SECONDS, 20 * (time.monotonic() - started))
                self.limitation = (
                    f"{self._root} {error}, so only the files that file tools change are recorded, "
                    "not what commands do. Work in a smaller folder, or add to its .gitignore."
                )
                return UNSEEN
            self._top, self._hashes = top, hashes
            self.folder_modes |= _modes_under(top) if self._wide else {}
            self.limitation = self._describe_gaps()
            return tree

    def release(self, store: Store, *entries: Entry | None) -> None:
        """Store those of the entries that were withheld as secret."""
        withheld = self._hashes.withheld if self._hashes else {}
        for entry in entries:
            if entry and entry.blob in withheld:
                store.objects.write_blob(withheld[entry.blob])

    def _describe_gaps(self) -> str | None:
        if self._top.listing is None:
            return f"{self._root} cannot be read, so what commands do there is not recorded."
        if self._tracked.failed:
            return (
                "git is missing or cannot read the repository, so what commands do to files "
                "that are tracked but ignored is not recorded."
            )
        return None


def scanner_for(root: Path, store_path: Path, *, wide: bool = False) -> Scanner:
    """Return the process's scanner for a workspace. What it remembers holds for one store only."""
    now = time.monotonic()
    with _choosing:
        scanner, _ = _scanners.pop((root, store_path, wide), (Scanner(root, wide=wide), now))
        # A count alone would not do: with more tasks at work than that, every scan would be cold.
        for key, (_, used) in list(_scanners.items())[:-_ALWAYS_KEPT]:
            if now - used > _IDLE_SECONDS or not key[0].exists():
                del _scanners[key]
        _scanners[root, store_path, wide] = (scanner, now)
    return scanner


def forget_scanner(root: Path) -> None:
    with _choosing:
        for wide in (False, True):
            _scanners.pop((root, store_path(root), wide), None)


class _Walk:
    """One scan. It surveys first and stores second, so a huge folder is found out cheaply."""

    def __init__(
        self, tracked: Tracked, hashes: Hashes, store: Store, is_secret: IsSecret, wide: bool
    ) -> None:
        self._tracked = tracked
        self._hashes = hashes
        self._into = store
        self._is_secret = is_secret
        self._wide = wide
        self._now_ns = time.time_ns()
        self._deadline = time.monotonic() + MAX_SURVEY_SECONDS
        self._spare = _Room(5 * MAX_SPARE_NAMES, 5 * MAX_SPARE_BYTES)

    @cached_property
    def _ours(self) -> set[bytes]:
        ours = (data_dir(), settings_dir(), stores_dir())
        return {os.fsencode(os.path.realpath(folder)) for folder in ours}

    def run(self, top: _Folder) -> Entry:
        self._tracked.start_scan()
        self._survey(top, outer_scope(top.path), 0, _Room(MAX_NAMES, MAX_TOTAL_BYTES))
        with self._into.objects.batch():
            tree = self._store(top)
        self._hashes.save_if_worthwhile(_files_under(top))
        return tree

    def _survey(self, folder: _Folder, inherited: Scope, depth: int, room: _Room) -> None:
        if not (folder.is_given_up or self._is_current(folder, inherited)):
            folder.tree = None
            try:
                folder.listing = self._list(folder, inherited, depth)
            except OSError:
                folder.listing = None
        listing = folder.listing
        if listing is None:
            folder.folders, folder.tree = {}, None
            return
        self._charge(room, listing.names, listing.size)
        for name, child in folder.folders.items():
            scope = listing.scope
            if name in listing.tracked:
                scope = scope._replace(all_ignored=True)
            survey = self._survey_spare if name in listing.spare else self._survey
            survey(child, scope, depth + 1, room)
            if child.tree is None:
                folder.tree = None

    def _survey_spare(self, folder: _Folder, inherited: Scope, depth: int, room: _Room) -> None:
        """Survey a folder that may be given up, and so never costs the rest its cover."""
        names, size = (
            min(self._spare.names, MAX_SPARE_NAMES),
            min(self._spare.size, MAX_SPARE_BYTES),
        )
        try:
            self._survey(folder, Scope(), depth, own := _Room(names, size))
        except _TooLargeError:
            folder.is_given_up, folder.listing, folder.folders, folder.tree = True, None, {}, None
        else:
            self._spare.names -= names - own.names
            self._spare.size -= size - own.size

    def _is_current(self, folder: _Folder, inherited: Scope) -> bool:
        listing = folder.listing
        if listing is None or not listing.trusted or listing.inherited != inherited:
            return False
        try:
            if list(map(stamp_of, map(os.lstat, listing.watched))) != listing.stamps:
                return False
        except OSError:
            return False
        if listing.is_repository and repository_at(folder.path) != listing.scope.repository:
            return False
        if not listing.excluded:
            return True
        return self._tracked.among(listing.scope, folder.path, listing.excluded) == listing.tracked

    def _list(self, folder: _Folder, inherited: Scope, depth: int) -> _Listing | None:
        path = folder.path
        own_stamp = stamp_of(os.lstat(path))
        with os.scandir(path) as found:
            kinds = {
                item.name: item.is_dir(follow_symlinks=False)
                for item in itertools.islice(found, MAX_NAMES + 1)
                if not is_temporary(os.fsdecode(item.name))
            }
        listing = _Listing(inherited, inherited.inside(path, kinds), [path], [own_stamp])
        listing.is_repository = b".git" in kinds
        sample = itertools.islice(kinds.items(), 100) if len(kinds) > MAX_SPARE_NAMES else ()
        is_crowded = sum(listing.scope.ignores(path, *each) for each in sample) > 50
        if depth > MAX_DEPTH or (depth and is_crowded):
            folder.is_given_up = True
            return None
        self._charge(_Room(MAX_NAMES, 0), len(kinds), 0)
        self._exclude(listing, path, kinds)
        listing.names = len(kinds) - len(listing.markers)
        previous, folder.folders = folder.folders, {}
        for name, is_folder in kinds.items():
            if name in listing.markers:
                continue
            if is_folder:
                folder.folders[name] = previous.get(name) or _Folder(path + name + b"/")
            else:
                _add_file(listing, path, name)
        if b".gitignore" in listing.markers:
            with contextlib.suppress(OSError):
                _watch(listing, path + b".gitignore")
        listing.trusted &= all(is_settled(stamp, self._now_ns) for stamp in listing.stamps)
        return listing

    def _exclude(self, listing: _Listing, path: bytes, kinds: dict[bytes, bool]) -> None:
        for name, is_folder in kinds.items():
            if name == b".git":
                listing.markers[name] = IGNORED
            elif path + name in self._ours:
                listing.markers[name] = UNSEEN
            elif marker := listing.scope.marker(path, name, is_folder):
                listing.markers[name] = marker
                listing.excluded.append(name)
        listing.tracked = self._tracked.among(listing.scope, path, listing.excluded)
        for name in listing.tracked:
            del listing.markers[name]
        if self._wide:
            self._take_in_spare(listing, path)
        for name in listing.excluded:
            if listing.markers.get(name) == IGNORED and not kinds[name]:
                with contextlib.suppress(OSError):
                    status = _watch(listing, path + name)
                    listing.markers[name] = ignored_file((status.st_mtime_ns, status.st_size))

    def _take_in_spare(self, listing: _Listing, path: bytes) -> None:
        # Git's objects apart, so that a long history does not cost its branches their cover.
        listing.spare = {b"objects"} if path.endswith(b"/.git/") else set()
        for name in [name for name, marker in listing.markers.items() if marker == IGNORED]:
            if not is_remade(path, name):
                del listing.markers[name]
                listing.spare.add(name)
            elif name not in LEFT_OUT:
                listing.markers[name] = UNSEEN

    def _charge(self, room: _Room, names: int, size: int) -> None:
        room.names -= names
        room.size -= size
        if room.names < 0:
            raise _TooLargeError(f"holds more than {MAX_NAMES:,} files and folders")
        if room.size < 0:
            raise _TooLargeError(f"holds more than {MAX_TOTAL_BYTES // 1024**2:,} MB of files")
        if time.monotonic() > self._deadline:
            raise _TooLargeError(f"takes more than {MAX_SURVEY_SECONDS:g} s to list")

    def _store(self, folder: _Folder) -> Entry:
        listing = folder.listing
        if listing is None:
            with contextlib.suppress(OSError):
                return (
                    unstored(stamp_of(os.lstat(folder.path))) if folder.is_given_up else _UNREADABLE
                )
            return _UNREADABLE
        if folder.tree is None:
            entries = dict(listing.markers)
            for name, stamp in listing.files.items():
                if entry := self._store_file(folder.path + name, stamp):
                    entries[name] = entry
                if entry in (None, _UNREADABLE):
                    listing.trusted = False
            for name, child in folder.folders.items():
                entries[name] = self._store(child)
            folder.tree = self._into.objects.write_tree(entries)
        return folder.tree

    def _store_file(self, path: bytes, stamp: Stamp) -> Entry | None:
        entry = self._hashes.entry(self._into.objects, path, stamp, self._now_ns, self._is_secret)
        is_large = self._wide and is_unstored(entry) and entry != _UNREADABLE
        if entry and is_large and stamp[2] <= min(self._spare.size, MAX_SPARE_BYTES):
            self._spare.size -= stamp[2]
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._into.keep_whole(path, entry)
        return entry


def _add_file(listing: _Listing, path: bytes, name: bytes) -> None:
    try:
        status = _watch(listing, path + name)
    except OSError as error:
        listing.trusted = False
        if not isinstance(error, FileNotFoundError):
            listing.markers[name] = _UNREADABLE
        return
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        listing.files[name] = stamp_of(status)
        listing.size += status.st_size if status.st_size <= MAX_FILE_BYTES else 0
    else:
        listing.markers[name] = UNSEEN


def _watch(listing: _Listing, path: bytes) -> os.stat_result:
    status = os.lstat(path)
    listing.watched.append(path)
    listing.stamps.append(stamp_of(status))
    return status


def _files_under(folder: _Folder) -> Iterator[bytes]:
    if folder.listing:
        yield from folder.listing.watched
    for child in folder.folders.values():
        yield from _files_under(child)


def _modes_under(top: _Folder) -> dict[bytes, int]:
    modes, pending = {}, [top]
    while pending:
        folder = pending.pop()
        pending += folder.folders.values()
        if folder.listing:
            modes[folder.path] = folder.listing.stamps[0][-1]
    return modes
