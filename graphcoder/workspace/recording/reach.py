"""Which of a command's writes are kept: all but those to caches, packages and tools' scratch files.

Paths are absolute bytes, without symlinks.
"""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from graphcoder.workspace.git import read_git
from graphcoder.workspace.snapshots.coverage import is_remade

_SYSTEM = (b"/dev", b"/proc", b"/sys", b"/run", b"/var/cache")
_SCRATCH = re.compile(
    rb"tmp.*|\..*|.*cache.*|cc\w{6}(\.\w+)*|sh-thd.*|rustc\w+|go-(build|link).*|hsperfdata_.*|jest.*"
    rb"|(graphcoder|pytest|pip|uv|npm|yarn|vitest|playwright|cargo|build-env|xfs|v8)[-_].*"
)
"""The names under which tools work in a temporary folder."""
_CACHES_AT_HOME = re.compile(
    rb"\.(cache|npm|pnpm-store|node-gyp|rustup/(downloads|tmp)|cargo/(registry|git|\.[\w-]+)"
    rb"|yarn/berry/cache|bun/install/cache|m2/repository|gradle/(caches|daemon|wrapper)"
    rb"|local/share/pnpm/store|config/go/telemetry)|go/pkg|Library/Caches"
)


@dataclass
class Reach:
    root: bytes
    """The workspace."""
    elsewhere: bool
    """Whether writes outside it count too."""
    also: tuple[bytes, ...] = ()
    """Folders that count even if they lie in a cache."""
    home: bytes = b""
    never: tuple[bytes, ...] = ()
    """Our own folders."""
    temporary: tuple[bytes, ...] = ()
    _exempt: dict[bytes, bytes] = field(default_factory=dict)

    def exemption(self, path: bytes) -> bytes:
        """Return the path, or the folder above it, that is not kept. It is empty if none is."""
        below = []
        while (found := self._exempt.get(path)) is None:
            if (found := self._settled(path)) is not None:
                break
            below.append(path)
            path = path.rpartition(b"/")[0]
        for inner in reversed(below):
            found = found or (inner if self._is_remade(inner) else b"")
            if inner is not below[0]:
                self._exempt[inner] = found
        return found

    def look_again(self) -> None:
        """Forget which folders count: one of them may have been marked as a cache since."""
        self._exempt = {folder: found for folder, found in self._exempt.items() if found}

    def _settled(self, path: bytes) -> bytes | None:
        if path == self.root:
            return b""
        if path in self.never:
            return path
        if path in (*self.also, *self.temporary, self.home, b"/run/media", b""):
            return b"" if self.elsewhere else b"/"
        return path if path in _SYSTEM else None

    def _is_remade(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        if path.startswith(self.root + b"/"):
            return is_remade(folder + b"/", name) and not self._is_tracked(path)
        if folder in self.temporary and _SCRATCH.fullmatch(name):
            return True
        if self.home and _CACHES_AT_HOME.fullmatch(path.removeprefix(self.home + b"/")):
            return True
        # These hold settings too when they lie in the home folder.
        return name != b".gradle" and is_remade(folder + b"/", name)

    def _is_tracked(self, path: bytes) -> bool:
        if not os.path.lexists(path):
            return False
        name = b"\0" + path[len(self.root) + 1 :]
        return name + b"/" in self._tracked or name + b"\0" in self._tracked

    @cached_property
    def _tracked(self) -> bytes:
        listing = read_git(Path(os.fsdecode(self.root)), "ls-files", "-z", "--recurse-submodules")
        return b"\0" + (listing or b"")
