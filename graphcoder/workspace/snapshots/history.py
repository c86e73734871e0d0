"""One thread's snapshots of one workspace. Other packages start here."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from graphcoder.text import clip, storable
from graphcoder.workspace.snapshots.compare import (
    FileChange,
    Snapshot,
    changed_folders,
    compare,
    lost_from_view,
    render_diff,
    unstored_ends,
)
from graphcoder.workspace.snapshots.objects import UNSEEN, Entry, is_marker
from graphcoder.workspace.snapshots.scan import scanner_for
from graphcoder.workspace.snapshots.store import Store, capture, open_store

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
        self._limitation: str | None = None

    @property
    def limitation(self) -> str | None:
        """Why the last scan covered less than it should, or None if it covered all."""
        return self._limitation

    def take(self, include: Sequence[Path] = (), *, only: Sequence[Path] = ()) -> str:
        """Return a token for the present state, which lives as long as the thread.

        Files in `include` are covered even if ignored, from now on. So are those in `only`, and
        then nothing else is looked at, which costs the same in a workspace of any size.
        """
        with open_store(self._root) as store:
            named = self._names([*include, *only])
            store.include(self._thread, named)
            if only:
                singles = self._look_at(store, [*named, *self._missing_parents(named)])
                return self._keep(store, Snapshot(UNSEEN, singles))
            return self._keep(store, self._complete(store, self._scan(store), named))

    def change_since(self, before: str, only: Sequence[Path] = ()) -> tuple[str, Change | None]:
        """Take a snapshot. Return its token, and what changed since `before`: all, or in `only`."""
        with open_store(self._root) as store:
            old = Snapshot.load(store.objects, before)
            if only:
                new = Snapshot(old.tree, {**old.singles, **self._look_at(store, self._names(only))})
            else:
                tree = self._scan(store)
                hidden = lost_from_view(store.objects, old.tree, tree)
                new = self._complete(store, tree, [*old.singles, *hidden])
            store.pin(self._thread, before)
            after = self._keep(store, new)
            files, unstored = compare(store.objects, old, new)
            if not (files or unstored or changed_folders(store.objects, old, new)):
                return after, None
        paths = _to_show([file.path for file in files])
        return after, Change(
            before=before, after=after, count=len(files), paths=paths, unstored=_to_show(unstored)
        )

    def has(self, change: Change) -> bool:
        with open_store(self._root) as store:
            return all(store.has(self._thread, change[end]) for end in ("before", "after"))

    def files(self, change: Change) -> list[FileChange]:
        return self.net([change])

    def net(self, changes: Sequence[Change]) -> list[FileChange]:
        """Return each path's first and last state over `changes`, unless the two are the same."""
        first: dict[str, Entry | None] = {}
        last: dict[str, Entry | None] = {}
        for files, _ in self._compare(changes):
            for file in files:
                first.setdefault(file.path, file.before)
                last[file.path] = file.after
        changed = sorted(path for path in first if first[path] != last[path])
        return [FileChange(path, first[path], last[path]) for path in changed]

    def unstored(self, changes: Sequence[Change]) -> list[str]:
        """Return the changed paths that are not stored: large, unreadable or ignored ones."""
        return sorted({path for _, paths in self._compare(changes) for path in paths})

    def unstored_steps(self, change: Change) -> list[FileChange]:
        """Return the paths that `unstored` names, with their markers before and after."""
        if not change["unstored"]:
            return []
        with open_store(self._root) as store:
            return unstored_ends(store.objects, *_ends(store, change))

    def steps(self, changes: Sequence[Change]) -> list[list[FileChange]]:
        """Return the files of each change."""
        return [files for files, _ in self._compare(changes)]

    def folders(self, changes: Sequence[Change]) -> dict[str, bool]:
        """Return the folders that `changes` made (True) or removed (False), all in all."""
        net: dict[str, bool] = {}
        with open_store(self._root) as store:
            for change in changes:
                for path, made in changed_folders(store.objects, *_ends(store, change)).items():
                    if net.setdefault(path, made) != made:
                        del net[path]
        return net

    def uncovered(self, paths: Iterable[Path]) -> list[Path]:
        """Take a snapshot, and return those of the relative `paths` that it does not store."""
        token = self.take()
        with open_store(self._root) as store:
            now = Snapshot.load(store.objects, token)
            return [path for path in paths if is_marker(now.find(store.objects, os.fsencode(path)))]

    def look(self, paths: Sequence[str]) -> dict[str, Entry | None]:
        """Store these files as they are now, without following links. Nothing is pinned."""
        with open_store(self._root) as store:
            found = self._look_at(store, map(os.fsencode, paths))
        return {os.fsdecode(path): entry for path, entry in found.items()}

    def add(self, mode: int, content: bytes) -> Entry:
        """Store content that no snapshot holds. It is not pinned."""
        with open_store(self._root) as store:
            return Entry(mode, store.objects.write_blob(content))

    def pin(
        self, files: Mapping[str, Entry | None], folders: Mapping[str, bool] | None = None
    ) -> str:
        """Return a token for a state in which `files` are as given, and nothing else is known.

        `folders` says which of those exist.
        """
        with open_store(self._root) as store:
            entries = {
                path: store.objects.write_tree({}) if exists else None
                for path, exists in (folders or {}).items()
            }
            singles = {os.fsencode(path): entry for path, entry in {**entries, **files}.items()}
            return self._keep(store, Snapshot(UNSEEN, singles))

    def diff(self, files: Sequence[FileChange]) -> str:
        if not files:
            return ""
        with open_store(self._root) as store:
            return render_diff(files, store.objects.read)

    def read(self, entry: Entry) -> bytes:
        with open_store(self._root) as store:
            return store.objects.read(entry.blob)

    @functools.cached_property
    def _root(self) -> Path:
        return Path(os.path.realpath(self._given_root))

    def _scan(self, store: Store) -> Entry:
        scanner = scanner_for(self._root, store.path)
        tree = scanner.scan(store)
        self._limitation = scanner.limitation
        return tree

    def _compare(self, changes: Sequence[Change]) -> list[tuple[list[FileChange], list[str]]]:
        if not changes:
            return []
        with open_store(self._root) as store:
            return [compare(store.objects, *_ends(store, change)) for change in changes]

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
            real += [Path(itself), Path(os.path.realpath(path))]
        return [
            os.fsencode(path.relative_to(self._root) if path.is_relative_to(self._root) else path)
            for path in dict.fromkeys(real)
        ]


def _ends(store: Store, change: Change) -> tuple[Snapshot, Snapshot]:
    objects = store.objects
    return Snapshot.load(objects, change["before"]), Snapshot.load(objects, change["after"])


def _to_show(paths: Sequence[str]) -> list[str]:
    return [clip(storable(path), _PATH_CHARS) for path in paths[:MAX_NAMED]]
