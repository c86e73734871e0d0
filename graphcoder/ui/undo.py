"""Says what an undo or a redo did, and what it could not do."""

from collections.abc import Sequence

from graphcoder.threads.undo import Report
from graphcoder.workspace.snapshots.compare import FileChange

_MOST_LINES = 30


def described(report: Report) -> str:
    verb, opposite = ("Undid", "redo") if report.verb == "undo" else ("Redid", "undo")
    what = "" if report.conversation else "the files of "
    lines = [f"{verb} {what}turn {report.turn} of thread {report.thread}: {report.task}"]
    lines += _listed([f"{_done_to(file)} {file.path}" for file in report.files])
    lines += [] if report.files else ["  No file needed changing."]
    sections = {
        f"Other edits were overwritten. `{opposite}` brings them back:": report.overridden,
        "These may have been the only copies. `redo` brings them back, "
        "until the thread goes on:": report.only_copies,
        "These also changed outside the agent's calls, and that was left. "
        "To revert it too: `redo`, then `undo --force`.": report.doubtful,
        "Not covered:": report.gaps,
    }
    for heading, items in sections.items():
        lines += [heading, *_listed(items)] if items else []
    return "\n".join(lines)


def _done_to(file: FileChange) -> str:
    return "removed " if file.after is None else "restored"


def _listed(items: Sequence[str]) -> list[str]:
    lines = ["  " + item.replace("\n", "\\n") for item in items[:_MOST_LINES]]
    return lines + ([f"  and {len(items) - len(lines):,} more"] if len(items) > len(lines) else [])
