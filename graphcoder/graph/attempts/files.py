"""Brings an attempt's changes from its copy into the workspace's snapshot store. It blocks."""

from collections.abc import Mapping, Sequence

from graphcoder.graph.attempts.record import Attempt
from graphcoder.graph.checking.changes import changed_files
from graphcoder.graph.state import State
from graphcoder.text import storable
from graphcoder.workspace.copies.working import WorkingCopy
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.snapshots.objects import Entry

_MOST_UNSTORED = 20


def taken_in(attempt: Attempt, child: State, snapshots: Snapshots, thread: str) -> Attempt:
    """From here on its diff can be shown, and applied, without its copy."""
    copy = WorkingCopy.at(child["setup"]["copy"])
    if not copy.folder.is_dir():
        return attempt | {"is_over": False}
    own, effects = Snapshots(copy.folder, thread), child.get("effects", [])

    def moved(entry: Entry | None) -> Entry | None:
        return entry and snapshots.add(entry.mode, copy.restored(own.read(entry)))

    inside = (file for file in changed_files(own, effects) if not file.path.startswith("/"))
    files = [FileChange(file.path, moved(file.before), moved(file.after)) for file in inside]
    changes = [effect["change"] for effect in effects if effect["source"] != "check"]
    return attempt | {
        "change": pinned(snapshots, files, {}) if files else None,
        "files": [storable(file.path) for file in files],
        "folders": {
            name: made
            for name, made in own.folders(changes).items()
            if name == storable(name) and not name.startswith("/")
        },
        "unstored": list(map(storable, own.unstored(changes)[:_MOST_UNSTORED])),
    }


def pinned(
    snapshots: Snapshots, files: Sequence[FileChange], folders: Mapping[str, bool]
) -> Change:
    """`folders` are those that the change makes (True) or removes (False)."""
    were = {name: not made for name, made in folders.items()}
    before = snapshots.pin({file.path: file.before for file in files}, were)
    after = snapshots.pin({file.path: file.after for file in files}, folders)
    return Change(before=before, after=after, count=len(files), paths=[], unstored=[])
