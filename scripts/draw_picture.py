"""Draws the README's picture from a run of the real shell. Only the model's words are scripted."""

import os
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

from tests.support.provider import Provider, call, calls, say
from tests.support.repositories import commit
from tests.support.terminal import Terminals

PICTURE = Path(__file__).parents[1] / "docs" / "shell.svg"
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 84, 8.4, 19, 16
COLOURS = {
    "red": "#f47067",
    "green": "#6bc46d",
    "brown": "#daaa3f",
    "cyan": "#56d4dd",
    "brightblack": "#768390",
}
PROJECT = {
    "stats.py": "def mean(values):\n    return sum(values) / (len(values) + 1)\n",
    "test_stats.py": "import stats\n\ndef test_mean():\n    assert stats.mean([1, 2, 3]) == 2\n",
}


def run_shell(home):
    os.environ.update(HOME=str(home), GRAPHCODER_HOME=str(home / ".graphcoder"))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commit(project := home / "stats", PROJECT)
    edit = {"file_path": "stats.py", "old_string": "(len(values) + 1)", "new_string": "len(values)"}
    with Provider() as provider, Terminals(provider, project) as terminals:
        provider.script(
            calls(call("Grep", pattern="def mean"), call("Read", file_path="stats.py")),
            call("Edit", **edit),
            say("`mean` divided by one more than the number of values. That is fixed."),
        )
        flags = ["--check", "python -m pytest -q", "--permission-mode", "acceptEdits"]
        terminal = terminals.open(*flags, columns=COLUMNS, GRAPHCODER_TINY_DIFF_LINES="0")
        terminal.idle()
        terminal.do("the mean is too low, fix it", "Verified")
        return [terminal.screen.buffer[row] for row in range(terminal.text.count("\n") + 1)]


def spans(row):
    cells = [(column, row[column]) for column in range(COLUMNS)]
    for (colour, bold), group in groupby(cells, lambda pair: (pair[1].fg, pair[1].bold)):
        run = list(group)
        if text := "".join(cell.data for _, cell in run).rstrip():
            weight = ' font-weight="bold"' if bold else ""
            place = f'x="{MARGIN + run[0][0] * CELL_WIDTH:.1f}"'
            fill = COLOURS.get(colour, "#cdd9e5")
            yield f'<tspan {place} fill="{fill}"{weight}>{escape(text)}</tspan>'


def svg(rows):
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    lines = [
        f'<text y="{MARGIN + 14 + number * LINE_HEIGHT}" xml:space="preserve">'
        f"{''.join(spans(row))}</text>"
        for number, row in enumerate(rows)
    ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="Menlo, DejaVu Sans Mono, monospace" font-size="14">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="#1c2128"/>\n'
        + "\n".join(lines)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        PICTURE.write_text(svg(run_shell(Path(folder).resolve())))
