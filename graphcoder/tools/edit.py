"""The tools that change files: Write, Edit, MultiEdit and ReplaceLines."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import Field, field_validator

from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.text import count, storable
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.change import Proposal, Target, apply, open_target
from graphcoder.tools.lenient import LenientArguments
from graphcoder.tools.matching import AmbiguousError, find_spans
from graphcoder.tools.read import unnumbered
from graphcoder.workspace.text import Charset, Span, TextFile, plain, split_lines
from graphcoder.workspace.walk import not_found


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
        """Some models send the list as JSON text, or one edit without a list."""
        edits = json.loads(given) if isinstance(given, str) else given
        return [edits] if isinstance(edits, dict) else edits


class ReplaceLinesArguments(FileArguments):
    start_line: int
    end_line: int = Field(description="Inclusive")
    content: str


FileArgumentsT = TypeVar("FileArgumentsT", bound=FileArguments)


def _write(arguments: WriteArguments, target: Target, ctx: ToolContext) -> Proposal:
    if target.file is None or not target.data:
        content = storable(arguments.content)
        mark = "\ufeff".encode() if content.startswith("\ufeff") else b""
        return Proposal(target, TextFile(content.removeprefix("\ufeff"), Charset(mark=mark)))
    text = plain(arguments.content).removeprefix("\ufeff")
    if ctx.compact and text and target.file.text.endswith("\n"):
        # Read does not show the last line break, and a small model does not think of it.
        text = text.removesuffix("\n") + "\n"
    return Proposal(target, target.file.edited([Span(0, len(target.file.text), text)]))


def _edit(arguments: EditArguments, target: Target, ctx: ToolContext) -> Proposal:
    return Proposal(target, _replaced(_starting_point([arguments], target, ctx), arguments))


def _multi_edit(arguments: MultiEditArguments, target: Target, ctx: ToolContext) -> Proposal:
    file = _starting_point(arguments.edits, target, ctx)
    for number, edit in enumerate(arguments.edits, 1):
        try:
            file = _replaced(file, edit)
        except ActionError as error:
            state = " With the earlier edits made:" if number > 1 else ""
            failed = f"Edit {number} of {len(arguments.edits)} failed, so none was made."
            raise ActionError(f"{failed}{state} {error}") from error
    return Proposal(target, file)


def _starting_point(edits: Sequence[Replacement], target: Target, ctx: ToolContext) -> TextFile:
    """The file, or an empty one: an empty old_string is how models create a file with Edit."""
    if target.file is None and edits[0].old_string:
        raise not_found(ctx.workspace, target.path)
    return target.file or TextFile("", Charset())


def _replaced(file: TextFile, edit: Replacement) -> TextFile:
    old, new = plain(edit.old_string), plain(edit.new_string)
    return file.edited(find_spans(file.text, old, new, edit.replace_all))


def _replace_lines(arguments: ReplaceLinesArguments, target: Target, ctx: ToolContext) -> Proposal:
    if target.file is None:
        raise not_found(ctx.workspace, target.path)
    first, last = arguments.start_line, arguments.end_line
    lines = split_lines(target.file.text)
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
    after = target.file.edited([_line_span(lines, first, last, new)])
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


def editing_tool(
    name: str,
    description: str,
    arguments: type[FileArgumentsT],
    propose: Callable[[FileArgumentsT, Target, ToolContext], Proposal],
) -> Tool[FileArgumentsT]:
    def proposal(given: FileArgumentsT, ctx: ToolContext) -> Proposal:
        try:
            proposed = propose(given, open_target(given.file_path, ctx), ctx)
        except ActionError as error:
            if not ctx.compact:
                raise
            text = error.as_choice() if isinstance(error, AmbiguousError) else str(error)
            raise ActionError(unnumbered(text)) from None
        proposed.after.encode()  # Nobody should be asked to approve what cannot be written.
        if ctx.vet:
            ctx.vet(proposed)
        return proposed

    async def run(given: FileArgumentsT, ctx: ToolContext) -> ToolResult:
        # In two steps, so that a call that is cancelled during the first writes nothing.
        proposed = await asyncio.to_thread(proposal, given, ctx)
        return await asyncio.to_thread(apply, proposed, ctx.max_chars)

    async def preview(given: FileArgumentsT, ctx: ToolContext) -> str:
        return await asyncio.to_thread(lambda: proposal(given, ctx).diff())

    def access(given: FileArgumentsT) -> Access:
        return Access("write", given.file_path)

    return Tool(name, description, arguments, access, run, preview)


WRITE = editing_tool(
    "Write", "Create a file, or overwrite one that you have read.", WriteArguments, _write
)
EDIT = editing_tool(
    "Edit",
    "Replace exact text in a file that you have read. It must occur once, unless replace_all.",
    EditArguments,
    _edit,
)
MULTI_EDIT = editing_tool(
    "MultiEdit",
    "Make several Edits to one file, in order: all or none.",
    MultiEditArguments,
    _multi_edit,
)
REPLACE_LINES = editing_tool(
    "ReplaceLines",
    "Replace lines by the numbers that Read showed. Empty content deletes them.",
    ReplaceLinesArguments,
    _replace_lines,
)
