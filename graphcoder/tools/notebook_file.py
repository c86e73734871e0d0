"""A Jupyter notebook's cells: where each lies in the file, and how the model sees them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphcoder.text import clip_middle, json_object, list_or_empty, storable
from graphcoder.workspace.text import plain

OUTPUT_CHARS = 2000

_BETWEEN = re.compile(r"[\s,:]*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_read_value = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Cell:
    name: str
    """The cell's ID, or `cell-N` in a notebook from before IDs."""
    fields: dict[str, Any]
    start: int
    end: int


@dataclass(frozen=True)
class Notebook:
    text: str
    fields: dict[str, Any]
    cells: list[Cell]
    opening: int
    """The offset just inside the list of cells."""

    @classmethod
    def parse(cls, text: str) -> "Notebook | None":
        """Parse a notebook of format 4. Return None for anything else."""
        fields = json_object(text)
        cells = fields.get("cells")
        if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
            return None
        members = list(_values(text, text.index("{") + 1))
        pairs = zip(members[::2], members[1::2], strict=True)
        opening = {key[0]: value[1] for key, value in pairs}["cells"] + 1
        found = [
            Cell(str(cell.get("id") or f"cell-{index}"), cell, start, end)
            for index, (cell, start, end) in enumerate(_values(text, opening))
        ]
        return cls(text, fields, found, opening)

    def shown(self) -> str:
        rows = [row for cell in self.cells for row in _rows(cell)]
        return plain("\n".join(rows)) or "[The notebook has no cells.]"


def cells_or_none(path: Path, text: str) -> str | None:
    """Return a notebook's cells as the model sees them, or None for a damaged or other file."""
    notebook = Notebook.parse(text) if path.suffix.lower() == ".ipynb" else None
    return notebook.shown() if notebook else None


def is_notebook(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".ipynb" and Notebook.parse(text) is not None


def joined(lines: Any) -> str:
    return storable("".join(map(str, lines)) if isinstance(lines, list) else str(lines or ""))


def _values(text: str, at: int) -> Iterator[tuple[Any, int, int]]:
    """Yield each key and value of valid JSON from `at` to the closing bracket, with its offsets."""
    while (gap := _BETWEEN.match(text, at)) and text[gap.end()] not in "]}":
        value, at = _read_value(text, gap.end())
        yield value, gap.end(), at


def _rows(cell: Cell) -> Iterator[str]:
    yield f"[{cell.fields.get('cell_type')} cell, id {cell.name}]"
    if source := joined(cell.fields.get("source")):
        yield source.removesuffix("\n")
    if outputs := list_or_empty(cell.fields.get("outputs")):
        texts = [_output(output).rstrip("\n") for output in outputs if isinstance(output, dict)]
        yield "[output]"
        yield clip_middle(_COLOUR.sub("", "\n".join(texts)), OUTPUT_CHARS)


def _output(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        trace = list_or_empty(output.get("traceback"))
        return "\n".join(map(str, trace or [f"{output.get('ename')}: {output.get('evalue')}"]))
    data = output.get("data")
    if not isinstance(data, dict):
        return joined(output.get("text"))
    texts = [joined(data[kind]) for kind in ("text/markdown", "text/plain") if kind in data][:1]
    others = [kind for kind in data if not (texts and kind.startswith("text/"))]
    return "\n".join([*texts, *(f"[{kind}, not shown]" for kind in others)])
