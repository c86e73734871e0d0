"""What all editing tools share: the read-first rule, the diff, the write and the report."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from graphcoder.environment import added_marker
from graphcoder.errors import ActionError
from graphcoder.text import clip, count, storable
from graphcoder.tools.base import Sighting, ToolContext, ToolResult
from graphcoder.tools.notebook_file import is_notebook
from graphcoder.tools.syntax import introduced_error
from graphcoder.workspace import files
from graphcoder.workspace.diff import changes, unified
from graphcoder.workspace.text import TextFile, count_lines, each_line, split_lines

MAX_REPORT_CHARS = 4000
_DIFF_LINE_CHARS = 300
_DIFF_CUT = "[The rest of the diff is not shown.]"

# Edits run in threads. Without this, two could pass the last check and one would be lost.
_writing = threading.Lock()


@dataclass(frozen=True)
class Target:
    """A file that may be changed: it is new, or as the model last saw it."""

    path: Path
    name: str
    data: bytes | None = None
    file: TextFile | None = None
    numbered_lines: int = 0


@dataclass(frozen=True)
class Proposal:
    target: Target
    after: TextFile
    kept_lines: int | None = None
    """How many leading lines keep their numbers. If None, the diff decides."""

    def __post_init__(self) -> None:
        # The model has seen a notebook as cells, so it cannot know how their text is stored.
        target = self.target
        was_sound = target.file and is_notebook(target.path, target.file.text)
        if was_sound and not is_notebook(target.path, self.after.text):
            raise ActionError(
                f"That would damage {target.name}, a notebook stored as JSON. Use NotebookEdit."
            )

    def diff(self) -> str:
        before = self.target.file
        old = split_lines(before.text) if before else None
        return unified(self.target.name, old, split_lines(self.after.text))


def open_target(file_path: str, ctx: ToolContext) -> Target:
    path = ctx.workspace.resolve(file_path)
    name = storable(ctx.workspace.name(path))
    if file_path.endswith("/"):
        raise ActionError(f"{file_path} names a folder. Name a file; its folders are made for it.")
    data = _current(path)
    if data is None:
        return Target(path, name)
    file = files.as_text(path, data)
    seen = ctx.seen(path)
    if seen is None:
        raise ActionError(
            f"{name} exists and you have not read it. Call Read on it, then use Edit."
        )
    if seen.digest != files.digest(data):
        raise _stale(name)
    if not os.access(path, os.W_OK):
        raise ActionError(f"{name} is read-only. Leave it, or ask the user to make it writable.")
    return Target(path, name, data, file, seen.numbered_lines)


def apply(proposal: Proposal, max_chars: int) -> ToolResult:
    target = proposal.target
    if marker := added_marker(target.file.text if target.file else "", proposal.after.text):
        raise ActionError(
            f"{marker} stands for a secret that you cannot see, and writing it would destroy the "
            "real one. Use Edit on other lines only."
        )
    data, diff = proposal.after.encode(), proposal.diff()
    sighting = Sighting(
        path=str(target.path), digest=files.digest(data), shown=False, lines=_kept_lines(proposal)
    )
    if data == target.data:
        return ToolResult(f"{target.name} already has that content.", sighting=sighting)
    report = _report(proposal, diff, min(max_chars, MAX_REPORT_CHARS))
    with _writing:
        if _current(target.path) != target.data:
            raise _stale(target.name)
        files.write_bytes(target.path, data)
    return ToolResult(report, diff=diff, sighting=sighting)


def _current(path: Path) -> bytes | None:
    return files.read_bytes(path) if os.path.lexists(path) else None


def _stale(name: str) -> ActionError:
    return ActionError(f"{name} has changed since you read it. Read it again, then try again.")


def _kept_lines(proposal: Proposal) -> int:
    if proposal.kept_lines is not None:
        return proposal.kept_lines
    if proposal.target.file is None:
        return 0
    old, new = split_lines(proposal.target.file.text), split_lines(proposal.after.text)
    moves = (change.old_start for change in changes(old, new) if change.moves_lines)
    return next(moves, len(new))


def _report(proposal: Proposal, diff: str, limit: int) -> str:
    target, after = proposal.target, proposal.after
    if target.file is None:
        # The model has just written every line, so a diff would only repeat them.
        headline, diff = f"Created {target.name} ({count(count_lines(after.text), 'line')}).", ""
    else:
        headline = f"Changed {target.name}."
    rows = [headline]
    if error := introduced_error(target.path, target.file, after):
        rows.append(f"Warning: the file now has a syntax error, {error}.")
    room = limit - len("\n".join([*rows, _DIFF_CUT]))
    for line in each_line(diff):
        row = clip(line, _DIFF_LINE_CHARS)
        room -= len(row) + 1
        if room < 0:
            rows.append(_DIFF_CUT)
            break
        rows.append(row)
    return clip("\n".join(rows), limit)
