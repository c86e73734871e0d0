"""The fallback for what cannot be watched: scans before and after, whose difference is logged.

A scan cannot tell who made a change. The earlier one is kept in the store, so it outlasts a crash.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphcoder.workspace.recording.log import Line, Step, WriteLog, finished
from graphcoder.workspace.snapshots.compare import differences, is_loss
from graphcoder.workspace.snapshots.objects import FOLDER, Entry, is_folder, is_marker, write_whole
from graphcoder.workspace.snapshots.scan import scanner_for
from graphcoder.workspace.snapshots.store import SCAN_SUFFIX, Store


@dataclass(frozen=True)
class Scans:
    log: WriteLog
    folders: Sequence[Path]
    is_secret: Callable[[Path], bool]

    @property
    def are_on(self) -> bool:
        return os.path.lexists(self._file)

    def begin(self, store: Store) -> None:
        if not self.are_on:
            self.cut(store, is_sure=True, go_on=True)

    def cut(self, store: Store, *, is_sure: bool, go_on: bool) -> None:
        """Log what has changed since the last scan."""
        earlier, trees = self._earlier(), {}
        lines: list[Line] = []
        for folder in self.folders:
            scanner = scanner_for(folder, store.path, wide=True)
            trees[str(folder)] = tree = scanner.scan(store, self.is_secret)
            lines += [{"gap": scanner.limitation}] if scanner.limitation else []
            for name, old, new in differences(store.objects, earlier.get(str(folder), tree), tree):
                if name and (is_loss(old, new) or not (is_marker(old) or is_marker(new))):
                    scanner.release(store, old, new)
                    path = os.fsencode(folder).rstrip(b"/") + b"/" + name
                    known = FOLDER._replace(mode=scanner.folder_modes.get(path + b"/", FOLDER.mode))
                    before, after = (known if is_folder(one) else one for one in (old, new))
                    lines.append(finished(Step(path, before, after, is_sure)))
        self.log.append(lines)
        if go_on:
            write_whole(store.path, self._file, json.dumps(trees).encode())
        else:
            self._file.unlink(missing_ok=True)

    @property
    def _file(self) -> Path:
        return self.log.path.with_suffix(SCAN_SUFFIX)

    def _earlier(self) -> dict[str, Entry]:
        try:
            return {name: Entry(*tree) for name, tree in json.loads(self._file.read_text()).items()}
        except (FileNotFoundError, ValueError):
            return {}
