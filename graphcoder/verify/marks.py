"""Writes the evidence into a diff, after each hunk's heading, where `git apply` passes over it."""

import re
from collections.abc import Sequence

from graphcoder.verify.findings import HunkFinding

_HEADING = re.compile(r"^@@ -[\d,]+ \+(\d+)(?:,(\d+))? @@$", re.MULTILINE)


def marked(diff: str, hunks: Sequence[HunkFinding]) -> str:
    """Return one file's diff, with the states of the hunks that each of its parts shows."""

    def mark(heading: re.Match[str]) -> str:
        start, length = int(heading[1]), int(heading[2] or 1)
        inside = [one for one in hunks if one["end"] >= start and one["start"] <= start + length]
        judged = [one for one in inside if one["state"] != "exempt"] or inside
        if len({one["state"] for one in judged}) > 1:
            return f"{heading[0]} {', '.join(map(_with_lines, judged))}"
        return f"{heading[0]} {judged[0]['state']}" if judged else heading[0]

    return _HEADING.sub(mark, diff)


def _with_lines(hunk: HunkFinding) -> str:
    end = f"-{hunk['end']}" if hunk["end"] > hunk["start"] else ""
    return f"{hunk['start']}{end} {hunk['state']}"
