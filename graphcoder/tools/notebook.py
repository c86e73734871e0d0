"""The NotebookEdit tool. It rewrites one cell, and leaves every other byte of the file alone."""

import json
import re
import secrets
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from graphcoder.errors import ActionError
from graphcoder.text import clip
from graphcoder.tools.base import ToolContext
from graphcoder.tools.edit import FileArguments, Proposal, Target, editing_tool
from graphcoder.tools.notebook_file import Cell, Notebook, joined
from graphcoder.workspace.text import Span, plain, split_lines
from graphcoder.workspace.walk import not_found

_FIRST_MINOR_WITH_IDS = 5
_NOT_RUN: dict[str, Any] = {"execution_count": None, "outputs": []}
_ESCAPED_LETTER = re.compile(r"(?<!\\)\\u(?!00[0-7])[0-9a-f]{4}")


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


def _propose(arguments: NotebookArguments, target: Target, ctx: ToolContext) -> Proposal:
    if target.file is None:
        raise not_found(ctx.workspace, target.path)
    if (notebook := Notebook.parse(target.file.text)) is None:
        raise ActionError(f"{target.name} is not a Jupyter notebook of format 4. Use Edit.")
    if arguments.edit_mode == "delete":
        span = _deleted(notebook, _index(notebook, arguments.cell_id))
    elif arguments.edit_mode == "insert":
        span = _inserted(notebook, arguments)
    else:
        span = _replaced(notebook, notebook.cells[_index(notebook, arguments.cell_id)], arguments)
    return Proposal(target, target.file.edited([span]), kept_lines=0)


def _index(notebook: Notebook, wanted: str) -> int:
    names = [cell.name for cell in notebook.cells]
    if names.count(wanted) == 1:
        return names.index(wanted)
    if wanted in names:
        raise ActionError(f"Several cells have the id {wanted}. Use cell-N, counting from 0.")
    if (place := re.fullmatch(r"cell-(\d{1,9})", wanted)) and int(place[1]) < len(names):
        return int(place[1])
    listing = clip(", ".join(names), 1000) or "none"
    raise ActionError(f"There is no cell with the id {clip(wanted, 80)!r}. The ids: {listing}.")


def _deleted(notebook: Notebook, index: int) -> Span:
    cells = notebook.cells
    if index:
        return Span(cells[index - 1].end, cells[index].end, "")
    if len(cells) > 1:
        return Span(cells[0].start, cells[1].start, "")
    return Span(notebook.opening, notebook.text.index("]", cells[0].end), "")


def _inserted(notebook: Notebook, arguments: NotebookArguments) -> Span:
    kind, minor = arguments.cell_type or "code", notebook.fields.get("nbformat_minor")
    fields: dict[str, Any] = {"cell_type": kind, "metadata": {}, "source": _source(arguments)}
    if kind == "code":
        fields |= _NOT_RUN
    if isinstance(minor, int) and minor >= _FIRST_MINOR_WITH_IDS:
        fields["id"] = secrets.token_hex(4)
    text, gap = _written(notebook, dict(sorted(fields.items()))), _line_break(notebook, 2)
    if arguments.cell_id:
        end = notebook.cells[_index(notebook, arguments.cell_id)].end
        return Span(end, end, f",{gap}{text}")
    ending = "," if notebook.cells else _line_break(notebook, 1)
    return Span(notebook.opening, notebook.opening, f"{gap}{text}{ending}")


def _replaced(notebook: Notebook, cell: Cell, arguments: NotebookArguments) -> Span:
    fields, source = dict(cell.fields), _source(arguments)
    kind = arguments.cell_type or fields.get("cell_type")
    if kind == fields.get("cell_type") and joined(source) == joined(fields.get("source")):
        return Span(cell.start, cell.start, "")
    fields |= {"cell_type": kind, "source": source}
    if kind == "code":
        # The outputs belong to the old source.
        fields |= _NOT_RUN
        fields.pop("attachments", None)
    else:
        fields = {key: fields[key] for key in fields if key not in _NOT_RUN}
    if list(cell.fields) == sorted(cell.fields):
        fields = dict(sorted(fields.items()))
    return Span(cell.start, cell.end, _written(notebook, fields))


def _source(arguments: NotebookArguments) -> list[str]:
    if arguments.new_source is None:
        raise ActionError("Give new_source, the cell's whole text.")
    return split_lines(plain(arguments.new_source))


def _indent(notebook: Notebook) -> str | None:
    """Return the file's indentation, or None if it is on one line."""
    first = re.match(r"\s*\{[ \t]*\n([ \t]*)", notebook.text)
    return first[1] if first else None


def _line_break(notebook: Notebook, depth: int) -> str:
    indent = _indent(notebook)
    return "" if indent is None else "\n" + indent * depth


def _written(notebook: Notebook, fields: dict[str, Any]) -> str:
    """Return a cell's JSON in the file's own style."""
    escapes = notebook.text.isascii() and _ESCAPED_LETTER.search(notebook.text) is not None
    text = json.dumps(fields, indent=_indent(notebook), ensure_ascii=escapes)
    return plain(text.replace("\n", _line_break(notebook, 2)))


NOTEBOOK_EDIT = editing_tool(
    "NotebookEdit",
    "Change a cell of a .ipynb file that you have read. insert goes after cell_id, or first.",
    NotebookArguments,
    _propose,
)
