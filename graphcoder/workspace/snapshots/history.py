"""One thread's snapshots of one workspace. Other packages start here."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from graphcoder.text import clip, storable
from graphcoder.workspace.paths import real_path
from graphcoder.workspace.snapshots.compare import (
    Comparison,
    FileChange,
    Snapshot,
    compare,
    lost_from_view,
    render_diff,
)
from graphcoder.workspace.snapshots.objects import UNSEEN, Entry, is_marker
from graphcoder.workspace.snapshots.scan import scanner_for
from graphcoder.workspace.snapshots.store import Store, capture, open_store, store_path

MAX_NAMED = 20
_PATH_CHARS = 200


class Change(TypedDict):
    """A summary of what changed between two snapshots. `Snapshots.files` gives it in full."""

    before: str
    after: str
    count: int
    """How many stored files changed. It is 0 if only unstored ones or folders did."""
    paths: list[str]
    """The first few stored files that changed, to show."""
    unstored: list[str]
    """The first few paths that changed and cannot be brought back."""


class Snapshots:
    """A thread's snapshots. Every method blocks, and raises GraphcoderError if the store fails."""

    def __init__(self, root: Path, thread: str) -> None:
        self._given_root = root
        self._thread = thread
        self.limitation: str | None = None
        """Why the last scan covered less than it should, or None if it covered all."""

    def take(self, *, only: Sequence[Path] = ()) -> str:
        """Return a token for the present state, which lives as long as the thread.

        With `only`, nothing else is looked at, which costs the same in a workspace of any size.
        From then on, those files are covered even if they are ignored.
        """
        with open_store(self._store) as store:
            if not only:
                return self._keep(store, self._complete(store, self._scan(store), []))
            named = self._names(only)
            store.include(self._thread, named)
            singles = self._look_at(store, [*named, *self._missing_parents(named)])
            return self._keep(store, Snapshot(UNSEEN, singles))

    def change_since(self, before: str, only: Sequence[Path] = ()) -> tuple[str, Change | None]:
        """Take a snapshot. Return its token, and what changed since `before`: all, or in `only`."""
        with open_store(self._store) as store:
            old = Snapshot.load(store.objects, before)
            if only:
                new = Snapshot(old.tree, {**old.singles, **self._look_at(store, self._names(only))})
            else:
                tree = self._scan(store)
                hidden = lost_from_view(store.objects, old.tree, tree)
                new = self._complete(store, tree, [*old.singles, *hidden])
            store.pin(self._thread, before)
            if new == old:
                return before, None
            after = self._keep(store, new)
            found = compare(store.objects, old, new)
        if not (found.files or found.unstored or found.folders):
            return after, None
        paths, unstored = _to_show(found.files), _to_show(found.unstored)
        return after, Change(
            before=before, after=after, count=len(found.files), paths=paths, unstored=unstored
        )

    def compare(self, changes: Sequence[Change]) -> list[Comparison]:
        """Return each change in full."""
        if not changes:
            return []
        with open_store(self._store) as store:
            load = functools.partial(Snapshot.load, store.objects)
            return [
                compare(store.objects, load(change["before"]), load(change["after"]))
                for change in changes
            ]

    def has(self, change: Change) -> bool:
        with open_store(self._store) as store:
            return all(store.has(self._thread, change[end]) for end in ("before", "after"))

    def files(self, change: Change) -> list[FileChange]:
        return self.net([change])

    def net(self, changes: Sequence[Change]) -> list[FileChange]:
        """Return each path's first and last state over `changes`, unless the two are the same."""
        first: dict[str, Entry | None] = {}
        last: dict[str, Entry | None] = {}
        for files in self.steps(changes):
            for file in files:
                first.setdefault(file.path, file.before)
                last[file.path] = file.after
        changed = sorted(path for path in first if first[path] != last[path])
        return [FileChange(path, first[path], last[path]) for path in changed]

    def unstored(self, changes: Sequence[Change]) -> list[str]:
        """Return the changed paths that are not stored: large, unreadable or ignored ones."""
        return sorted({file.path for found in self.compare(changes) for file in found.unstored})

    def steps(self, changes: Sequence[Change]) -> list[list[FileChange]]:
        """Return the files of each change."""
        return [found.files for found in self.compare(changes)]

    def folders(self, changes: Sequence[Change]) -> dict[str, bool]:
        """Return the folders that `changes` made (True) or removed (False), all in all."""
        net: dict[str, bool] = {}
        for found in self.compare(changes):
            for path, made in found.folders.items():
                if net.setdefault(path, made) != made:
                    del net[path]
        return net

    def uncovered(self, paths: Iterable[Path]) -> list[Path]:
        """Take a snapshot, and return those of the relative `paths` that it does not store."""
        token = self.take()
        with open_store(self._store) as store:
            now = Snapshot.load(store.objects, token)
            return [path for path in paths if is_marker(now.find(store.objects, os.fsencode(path)))]

    def look(self, paths: Sequence[str]) -> dict[str, Entry | None]:
        """Store these files as they are now, without following links. Nothing is pinned."""
        with open_store(self._store) as store:
            found = self._look_at(store, map(os.fsencode, paths))
        return {os.fsdecode(path): entry for path, entry in found.items()}

    def add(self, mode: int, content: bytes) -> Entry:
        """Store content that no snapshot holds. It is not pinned."""
        with open_store(self._store) as store:
            return Entry(mode, store.objects.write_blob(content))

    def pin(self, files: Sequence[FileChange], folders: Mapping[str, bool]) -> Change:
        """Store a change. `folders` are those that it makes (True) or removes (False)."""
        were = {name: not made for name, made in folders.items()}
        before = self._pin_state({file.path: file.before for file in files}, were)
        after = self._pin_state({file.path: file.after for file in files}, folders)
        return Change(before=before, after=after, count=len(files), paths=[], unstored=[])

    def diff(self, files: Sequence[FileChange]) -> str:
        if not files:
            return ""
        with open_store(self._store) as store:
            return render_diff(files, store.objects.read)

    def read(self, entry: Entry) -> bytes:
        with open_store(self._store) as store:
            return store.objects.read(entry.blob)

    @functools.cached_property
    def _root(self) -> Path:
        return real_path(self._given_root)

    @functools.cached_property
    def _store(self) -> Path:
        return store_path(self._root)

    def _scan(self, store: Store) -> Entry:
        scanner = scanner_for(self._root, store.path)
        tree = scanner.scan(store)
        self.limitation = scanner.limitation
        return tree

    def _pin_state(self, files: Mapping[str, Entry | None], folders: Mapping[str, bool]) -> str:
        """Return a token for a state of which only `files` and `folders` are known."""
        with open_store(self._store) as store:
            entries = {
                path: store.objects.write_tree({}) if exists else None
                for path, exists in folders.items()
            }
            singles = {os.fsencode(path): entry for path, entry in {**entries, **files}.items()}
            return self._keep(store, Snapshot(UNSEEN, singles))

    def _keep(self, store: Store, snapshot: Snapshot) -> str:
        token = snapshot.save(store.objects)
        store.pin(self._thread, token)
        return token

    def _complete(self, store: Store, tree: Entry, named: Sequence[bytes]) -> Snapshot:
        """Add to a scan the `named` files, and those once included that it does not cover."""
        scanned = Snapshot(tree, {})
        included = store.included(self._thread)
        missed = [path for path in included if is_marker(scanned.find(store.objects, path))]
        return Snapshot(tree, self._look_at(store, {*named, *missed}))

    def _look_at(self, store: Store, names: Iterable[bytes]) -> dict[bytes, Entry | None]:
        root = os.fsencode(self._root).rstrip(b"/")
        is_real = functools.cache(lambda folder: os.path.realpath(folder) == folder)
        found = {}
        for name in names:
            path = name if name.startswith(b"/") else root + b"/" + name
            # Once a folder has become a symlink, what lies behind it is some other file.
            reachable = is_real(path.rpartition(b"/")[0] or b"/")
            found[name] = capture(store.objects, path) if reachable else None
        return found

    def _missing_parents(self, names: Iterable[bytes]) -> list[bytes]:
        parents = {parent for name in names for parent in Path(os.fsdecode(name)).parents}
        return [os.fsencode(path) for path in parents if not os.path.lexists(self._root / path)]

    def _names(self, paths: Sequence[Path]) -> list[bytes]:
        """Return the names that snapshots use. A symlink stands for itself and for its target."""
        real: list[Path] = []
        for given in paths:
            path = self._root / given
            itself = os.path.normpath(Path(os.path.realpath(path.parent), path.name))
            real += [Path(itself), real_path(path)]
        return [
            os.fsencode(path.relative_to(self._root) if path.is_relative_to(self._root) else path)
            for path in dict.fromkeys(real)
        ]


def _to_show(files: Sequence[FileChange]) -> list[str]:
    return [clip(storable(file.path), _PATH_CHARS) for file in files[:MAX_NAMED]]
