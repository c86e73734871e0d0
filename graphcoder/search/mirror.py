"""Keeps the store equal to the files that a run may see."""

from collections.abc import Collection, Sequence

from graphcoder.errors import ActionError, UsageError
from graphcoder.search.kinds import kind_of
from graphcoder.search.results import Report
from graphcoder.search.scanning import UNSETTLED, Scanner, read_source
from graphcoder.search.store import Store
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline

_FILES_PER_COMMIT = 500


class Mirror:
    def __init__(self, patterns: Sequence[str]) -> None:
        try:
            self._scanner = Scanner(patterns)
        except ActionError as error:
            raise UsageError(f"In `rag_index_pattern`: {error}", "Correct it.") from error
        self._revision = ""
        self._stamps: dict[str, str] = {}
        self.is_complete = False

    def is_as_left(self, store: Store) -> bool:
        return store.revision("files") == self._revision

    def refresh(
        self, store: Store, workspace: Workspace, deadline: Deadline, report: Report | None = None
    ) -> Collection[str]:
        """Returns the visible paths. At the deadline, files may be missing but none is stale."""
        stored = self._stamps if self.is_as_left(store) else store.stamps()
        self._revision = ""
        current = self._scanner.scan(workspace, deadline, report)
        for path in stored.keys() - current.keys():
            store.remove(path)
        changed = [
            path for path, now in current.items() if now == UNSETTLED or now != stored.get(path)
        ]
        changed.sort(key=lambda path: kind_of(path) != "code")
        self._stamps, self.is_complete = dict(current), True
        for done, path in enumerate(changed, 1):
            if deadline.passed():
                store.remove(path)
                del self._stamps[path]
                self.is_complete = False
                continue
            store.put(path, current[path], read_source(workspace.root / path))
            if done % _FILES_PER_COMMIT == 0:
                store.commit("files")
            if report:
                report("Reading", done, len(changed))
        store.commit("files")
        self._revision = store.revision("files")
        return current.keys()
