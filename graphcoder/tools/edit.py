"""The tools that change files: Write, Edit, MultiEdit, ReplaceLines and NotebookEdit.

Each opens its target, proposes the new text and applies it. They differ only in the proposal.
"""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, field_validator, model_validator

from graphcoder.encoding import Charset
from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.redaction import redact, refuse_markers, restore
from graphcoder.text import clip, count, storable
from graphcoder.tools.base import Sighting, Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments
from graphcoder.tools.matching import find_spans
from graphcoder.tools.notebook import Notebook, cells_or_none, is_notebook
from graphcoder.tools.syntax import introduced_error
from graphcoder.workspace import files
from graphcoder.workspace.diff import changes, unified
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.text import Span, TextFile, count_lines, each_line, plain, split_lines
from graphcoder.workspace.walk import not_found

MAX_REPORT_CHARS = 4000
_DIFF_LINE_CHARS = 300
_TEXTS = ("content", "old_string", "new_string", "new_source")
_DIFF_CUT = "[The rest of the diff is not shown.]"

# Edits run in threads. Without this, two could pass the last check and one would be lost.
_writing = threading.Lock()


class FileArguments(LenientArguments):
    file_path: str


class WriteArguments(FileArguments):
    content: str


class Replacement(LenientArguments):
    old_string: str
    new_string: str
    replace_all: bool = False


class EditArguments(Replacement, FileArguments):
    pass


class MultiEditArguments(FileArguments):
    edits: list[Replacement] = Field(min_length=1)

    @field_validator("edits", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        """Accept the list as JSON text, or one edit without a list, as some models send them."""
        edits = json.loads(given) if isinstance(given, str) else given
        return [edits] if isinstance(edits, dict) else edits


class ReplaceLinesArguments(FileArguments):
    start_line: int
    end_line: int = Field(description="Inclusive")
    content: str


class NotebookArguments(FileArguments):
    file_path: str = Field(alias="notebook_path")
    cell_id: str = ""
    new_source: str | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None
    edit_mode: Literal["replace", "insert", "delete"] = "replace"

    @model_validator(mode="wrap")
    @classmethod
    def _keep_empty_source(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Keep an empty `new_source`, which empties the cell. Other blanks mean "not given"."""
        arguments = validate(given)
        if isinstance(given, dict) and given.get("new_source") == "":
            arguments.new_source = ""
        return arguments


@dataclass(frozen=True)
class Target:
    """A file that may be changed: it is new, or as the model last saw it."""

    workspace: Workspace
    path: Path
    name: str
    data: bytes | None = None
    file: TextFile | None = None
    numbered_lines: int = 0

    def existing(self) -> TextFile:
        if self.file is None:
            raise not_found(self.workspace, self.path)
        return self.file


@dataclass(frozen=True)
class Proposal:
    target: Target
    after: TextFile
    kept_lines: int | None = None
    """This many leading lines keep their numbers. If it is None, the diff decides."""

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
        return redact(unified(self.target.name, old, split_lines(self.after.text)))


FileArgumentsT = TypeVar("FileArgumentsT", bound=FileArguments)
ArgumentsT = TypeVar("ArgumentsT", bound=BaseModel)
Propose = Callable[[FileArgumentsT, Target], Proposal]


def editing_tool(
    name: str,
    description: str,
    arguments: type[FileArgumentsT],
    propose: Propose[FileArgumentsT],
) -> Tool[FileArgumentsT]:
    """Make a tool that opens a file, has `propose` work out its new text, and writes that."""

    def proposal(given: FileArgumentsT, ctx: ToolContext) -> Proposal:
        target = _open_target(given.file_path, ctx)
        before = target.file.text if target.file else ""
        proposed = propose(_with_secrets(given, target), target)
        # Nobody should be asked to approve what cannot be written.
        refuse_markers(before, proposed.after.text)
        proposed.after.encode()
        return proposed

    async def run(given: FileArgumentsT, ctx: ToolContext) -> ToolResult:
        # In two steps, so that a call that is cancelled during the first writes nothing.
        proposed = await asyncio.to_thread(proposal, given, ctx)
        return await asyncio.to_thread(_apply, proposed, ctx.max_chars)

    async def preview(given: FileArgumentsT, ctx: ToolContext) -> str:
        return await asyncio.to_thread(lambda: proposal(given, ctx).diff())

    def access(given: FileArgumentsT) -> Access:
        return Access("write", given.file_path)

    return Tool(name, description, arguments, access, run, preview)


def _with_secrets(given: ArgumentsT, target: Target) -> ArgumentsT:
    """Return the arguments with the file's own secrets in place of the markers that Read showed."""
    if target.file is None:
        return given
    text = target.file.text
    if isinstance(given, NotebookArguments):
        text = cells_or_none(target.path, text) or text
    changes: dict[str, Any] = {
        name: restore(value, text) for name, value in given if name in _TEXTS and value
    }
    if isinstance(given, MultiEditArguments):
        changes["edits"] = [_with_secrets(edit, target) for edit in given.edits]
    return given.model_copy(update=changes)


def _open_target(file_path: str, ctx: ToolContext) -> Target:
    """Read the file to be changed. One that exists must be as the model last saw it."""
    path = ctx.workspace.resolve(file_path)
    name = storable(ctx.workspace.name(path))
    if file_path.endswith("/"):
        raise ActionError(f"{file_path} names a folder. Name a file; its folders are made for it.")
    data = _current(path)
    if data is None:
        return Target(ctx.workspace, path, name)
    file = files.as_text(path, data)
    seen = ctx.seen.get(path)
    if seen is None:
        raise ActionError(
            f"{name} exists and you have not read it. Call Read on it, then use Edit."
        )
    if seen.digest != files.digest(data):
        raise _stale(name)
    if not os.access(path, os.W_OK):
        raise ActionError(f"{name} is read-only. Leave it, or ask the user to make it writable.")
    return Target(ctx.workspace, path, name, data, file, seen.numbered_lines)


def _apply(proposal: Proposal, max_chars: int) -> ToolResult:
    """Write the proposal, unless the file has changed meanwhile, and report the change."""
    target = proposal.target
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


def propose_write(arguments: WriteArguments, target: Target) -> Proposal:
    if target.file is None or not target.data:
        content = storable(arguments.content)
        mark = "\ufeff".encode() if content.startswith("\ufeff") else b""
        return Proposal(target, TextFile(content.removeprefix("\ufeff"), Charset(mark=mark)))
    text = plain(arguments.content).removeprefix("\ufeff")
    return Proposal(target, target.file.edited([Span(0, len(target.file.text), text)]))


def propose_edit(arguments: EditArguments, target: Target) -> Proposal:
    return Proposal(target, _replaced(_starting_point(arguments, target), arguments))


def _propose_multi_edit(arguments: MultiEditArguments, target: Target) -> Proposal:
    file = _starting_point(arguments.edits[0], target)
    for number, edit in enumerate(arguments.edits, 1):
        try:
            file = _replaced(file, edit)
        except ActionError as error:
            state = " With the earlier edits made:" if number > 1 else ""
            failed = f"Edit {number} of {len(arguments.edits)} failed, so none was made."
            raise ActionError(f"{failed}{state} {error}") from error
    return Proposal(target, file)


def _starting_point(first: Replacement, target: Target) -> TextFile:
    """Return the file, or an empty one: models create a file by an Edit with no old_string."""
    return target.existing() if first.old_string else target.file or TextFile("", Charset())


def _replaced(file: TextFile, edit: Replacement) -> TextFile:
    old, new = plain(edit.old_string), plain(edit.new_string)
    return file.edited(find_spans(file.text, old, new, edit.replace_all))


def _propose_lines(arguments: ReplaceLinesArguments, target: Target) -> Proposal:
    first, last = arguments.start_line, arguments.end_line
    lines = split_lines(target.existing().text)
    if not lines:
        raise ActionError(f"{target.name} is empty. Use Write.")
    if not 1 <= first <= last <= len(lines):
        raise ActionError(
            f"{target.name} has {count(len(lines), 'line')}, so it must hold that "
            f"1 <= start_line <= end_line <= {len(lines)}."
        )
    if last > target.numbered_lines:
        raise ActionError(
            f"Your line numbers for {target.name} are out of date from line "
            f"{target.numbered_lines + 1} on. Read it again, or use Edit."
        )
    new = split_lines(plain(arguments.content))
    after = target.existing().edited([_line_span(lines, first, last, new)])
    return Proposal(target, after, len(lines) if len(new) == last - first + 1 else first - 1)


def _line_span(lines: list[str], first: int, last: int, new: list[str]) -> Span:
    start = sum(map(len, lines[: first - 1]))
    end = start + sum(map(len, lines[first - 1 : last]))
    text = "".join(new).removesuffix("\n") + "\n" if new else ""
    if lines[last - 1].endswith("\n"):
        return Span(start, end, text)
    # The file has no final newline and gains none, unless its last line is now a blank one.
    if new:
        return Span(start, end, text if new[-1] == "\n" else text[:-1])
    follows_text = first > 1 and lines[first - 2] != "\n"
    return Span(start - 1 if follows_text else start, end, "")


def _propose_cell(arguments: NotebookArguments, target: Target) -> Proposal:
    if (notebook := Notebook.parse(target.existing().text)) is None:
        raise ActionError(f"{target.name} is not a Jupyter notebook of format 4. Use Edit.")
    cell_id, kind = arguments.cell_id, arguments.cell_type
    if arguments.edit_mode == "delete":
        span = notebook.deleting(cell_id)
    elif arguments.new_source is None:
        raise ActionError("Give new_source, the cell's whole text.")
    elif arguments.edit_mode == "insert":
        span = notebook.inserting(cell_id, kind or "code", plain(arguments.new_source))
    else:
        span = notebook.replacing(cell_id, kind, plain(arguments.new_source))
    return Proposal(target, target.existing().edited([span]), kept_lines=0)


WRITE = editing_tool(
    "Write", "Create a file, or overwrite one that you have read.", WriteArguments, propose_write
)
EDIT = editing_tool(
    "Edit",
    "Replace exact text in a file that you have read. It must occur once, unless replace_all.",
    EditArguments,
    propose_edit,
)
MULTI_EDIT = editing_tool(
    "MultiEdit",
    "Make several Edits to one file, in order: all or none.",
    MultiEditArguments,
    _propose_multi_edit,
)
REPLACE_LINES = editing_tool(
    "ReplaceLines",
    "Replace lines by the numbers that Read showed. Empty content deletes them.",
    ReplaceLinesArguments,
    _propose_lines,
)
NOTEBOOK_EDIT = editing_tool(
    "NotebookEdit",
    "Change a cell of a .ipynb file that you have read. insert goes after cell_id, or first.",
    NotebookArguments,
    _propose_cell,
)
