"""The rules for taking back what was done inside `.git`.

No object is deleted, a ref or the index goes back only if it is unchanged since, and a checkout
that the user has moved on stays whole.
"""

import io
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.objects import Entry

_PATH = re.compile(
    r"(?P<folder>(?:.*?/)?\.git/(?:modules/.+?/|worktrees/[^/]+/)*?)"
    r"(?P<name>[A-Z_]*HEAD|index|packed-refs|config|(?:refs|logs|objects|lfs)/.+)",
    re.DOTALL,
)
_CHANGED = "it has changed since"
_MOVED_ON = "the checkout has moved on since"


def is_in_git(path: str) -> bool:
    return "/.git/" in f"/{path}"


def is_telling(path: str) -> bool:
    """Return whether a person would care about this file of git's, as opposed to its logs."""
    name = _split(path)[1]
    is_state = name in ("HEAD", "index", "packed-refs", "config", "logs/refs/stash")
    return is_state or name.startswith("refs/") or "/.git/hooks/" in f"/{path}"


def _split(path: str) -> tuple[str, str]:
    """Return the git folder that a path of git's state lies in, and its name there."""
    match = _PATH.fullmatch(path)
    return (match["folder"], match["name"]) if match else ("", "")


@dataclass(frozen=True)
class Repositories:
    snapshots: Snapshots
    root: Path
    chains: Mapping[str, Sequence[FileChange]]

    def revert(self, path: str, now: Entry | None) -> tuple[Entry | None, str] | None:
        """Do what `revert_file` does, for a file that must not be merged. Else return None."""
        (folder, name), chain = _split(path), self.chains[path]
        if not name or name in ("config", "packed-refs"):
            return None
        state, last = now, chain[-1].after
        if now is None and last and self._is_packed(folder, name, last):
            # `git gc` has moved it. Only a ref that had a file of its own can be put back.
            return (chain[0].before, "") if chain[0].before else (None, "it has been packed since")
        if self._is_same(name, now, chain[0].before) and not self._is_same(name, now, last):
            return now, ""
        for step in reversed(chain):
            if self._is_same(name, step.before, step.after):
                continue
            if not (self._is_same(name, state, step.after) or state == step.before):
                return chain[0].before, _CHANGED
            state = step.before
        return state, ""

    def keep_coherent(
        self, files: list[FileChange], folders: list[FileChange], left: dict[str, str]
    ) -> None:
        """Take out of a plan's `files` and `folders` what would damage a repository."""
        born, staying = [], []
        for folder in {_split(path)[0] for path in self.chains} - {""}:
            if (head := self.chains.get(f"{folder}HEAD")) and head[0].before is None:
                if self._has_been_used(folder, left):
                    left[f"{folder}HEAD"] = "the new repository has been used since"
                    staying.append(folder)
                else:
                    born.append(folder)
            else:
                left |= dict.fromkeys(self._moved_checkout(folder, files, left), _MOVED_ON)
        logs = {f"{folder}logs/{name}" for folder, name in map(_split, left) if name}

        def stays(step: FileChange) -> bool:
            is_object = _split(step.path)[1].startswith(("objects/", "lfs/"))
            if is_object and step.after is None:
                return not step.path.startswith(tuple(born))
            return step.path in logs or f"{step.path}/".startswith(tuple(staying))

        files[:] = [file for file in files if not stays(file)]
        folders[:] = [folder for folder in folders if not stays(folder)]

    def _moved_checkout(
        self, folder: str, files: Sequence[FileChange], left: Mapping[str, str]
    ) -> list[str]:
        """Return the checkout's files in the plan, if the user has committed or switched since."""
        head, log, branch = f"{folder}HEAD", f"{folder}logs/HEAD", self._branch(folder)
        planned = {file.path: file for file in files}
        would_vanish = branch in planned and planned[branch].after is None
        was_switched_to = would_vanish and not (head in self.chains or log in self.chains)
        if not was_switched_to and left.keys().isdisjoint((head, log, branch)):
            return []
        return [path for path in (head, log, branch, f"{folder}index") if path in planned]

    def _branch(self, folder: str) -> str:
        shared = re.sub(r"worktrees/[^/]+/$", "", folder)
        return shared + os.fsdecode(self._read(f"{folder}HEAD")).removeprefix("ref: ").strip()

    def _has_been_used(self, folder: str, left: Mapping[str, str]) -> bool:
        inside = (path for path in (self.root / folder).rglob("*") if not path.is_dir())
        names = (folder + str(path.relative_to(self.root / folder)) for path in inside)
        is_added_to = any(name not in self.chains and is_telling(name) for name in names)
        return is_added_to or any(path.startswith(folder) for path in left)

    def _is_packed(self, folder: str, name: str, value: Entry) -> bool:
        if not name.startswith("refs/") or self.snapshots.lacks([value]):
            return False
        line = self.snapshots.read(value).strip() + b" " + os.fsencode(name)
        return line in self._read(f"{folder}packed-refs").splitlines()

    def _is_same(self, name: str, one: Entry | None, other: Entry | None) -> bool:
        if one == other or name != "index" or one is None or other is None:
            return one == other
        # Any `git status` may rewrite the index, with new times and the same content.
        from dulwich.index import read_index

        with suppress(Exception):  # Dulwich raises many kinds of error for what it cannot read.
            first, second = (
                [(e.name, e.sha, e.mode, e.flags, e.extended_flags) for e in read_index(data)]
                for data in (io.BytesIO(self.snapshots.read(end)) for end in (one, other))
            )
            return first == second
        return False

    def _read(self, path: str) -> bytes:
        try:
            return (self.root / path).read_bytes()
        except OSError:
            return b""
