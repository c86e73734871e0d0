"""Files of results, one task a line, and the table that sums them up."""

import json
import sys
from pathlib import Path

from benchmarks.evaluation.halves import HALVES

_COLUMNS = (
    "half",
    "agent",
    "model",
    "passed",
    "false claims",
    "failed but verified",
    "input tokens (cached)",
    "output tokens",
    "wall minutes",
    "CPU minutes",
)
_NEEDED = {"task", "half", "settings", "passed"}


def read(path: Path) -> list[dict]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        sys.exit(f"Cannot read results from {path}: {error}")
    return [_row(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()]


def write(path: Path, rows: list[dict]) -> None:
    """Replaces the file whole, so that a kill never leaves half a line."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
    partial.replace(path)


def table(paths: list[Path]) -> str:
    files = [read(path) for path in paths]
    lines = [_COLUMNS, ["---"] * len(_COLUMNS)]
    for half in HALVES:
        for rows in files:
            if of_half := [row for row in rows if row["half"] == half]:
                lines.append(_summary(half, of_half))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _row(line: str, place: str) -> dict:
    try:
        row = json.loads(line)
    except ValueError:
        row = None
    if not isinstance(row, dict) or not row.keys() >= _NEEDED:
        sys.exit(f"{place} is not a result of this evaluation. Remove it, or name another file.")
    return row


def _summary(half: str, rows: list[dict]) -> list[str]:
    failed = [row for row in rows if not row["passed"]]
    not_run = len(HALVES[half]) - len(rows)
    cpu = ["agent_cpu_seconds"]
    if any(row["server_cpu_seconds"] is not None for row in rows):
        cpu.append("server_cpu_seconds")
    return [
        half,
        rows[0]["settings"]["agent"],
        rows[0]["settings"]["model"],
        f"{len(rows) - len(failed)} of {len(rows)}" + (f" ({not_run} not run)" if not_run else ""),
        str(sum(row["claimed"] for row in failed)),
        str(sum(row["verified"] for row in failed)),
        f"{_total(rows, 'input_tokens')} ({_total(rows, 'cached_tokens')})",
        _total(rows, "output_tokens"),
        _total(rows, "wall_seconds", minutes=True),
        _total(rows, *cpu, minutes=True),
    ]


def _total(rows: list[dict], *names: str, minutes: bool = False) -> str:
    values = [row[name] for row in rows for name in names]
    total = sum(value or 0 for value in values)
    text = f"{total / 60:,.1f}" if minutes else f"{total:,}"
    return f"at least {text}" if None in values else text
