"""Describes a change for a reviewer, and reads the reviewer's verdict."""

import json
import re
from collections.abc import Sequence

from graphcoder.events import Review
from graphcoder.text import clip
from graphcoder.verify.changes import ChangeSet, diff_for_model
from graphcoder.verify.checks import CheckRun
from graphcoder.workspace.paths import Workspace

_DIFF_SHARE = 0.3
_LONGEST_DIFF = 120_000
_MOST_FILES = 200
_VERDICT_LINE = re.compile(r"(?:^|(?<=[.!] ))[ \t#*_`]*verdict[*_`]*:[*_`\s]*(.*)$", re.I | re.M)
_BARE_VERDICT = re.compile(r"[ #*_`]*verdict[*_`]*:[*_`\s]*\w+( changes)?[*_`.]*\s*$", re.I | re.M)
_REJECTION = re.compile(r"request_changes|changes_requested")
_FENCED = re.compile(r"```.*?```", re.DOTALL)
_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(conftest|test_)|[._](test|spec)s?\."
)
_ASSERTION = re.compile(r"\b(assert\w*|expect|raises|require\.\w+|t\.(Error|Fatal)\w*)\b")
_TEST = re.compile(r"\b(def test|func Test|(it|test)\()|#\[test\]|@Test\b")
_SKIP = re.compile(r"\b(skip(if|If|Test)?|Skip|xfail|xit|expectedFailure|Disabled)\b|#\[ignore")


def describe_change(
    changes: ChangeSet,
    checks: Sequence[CheckRun],
    workspace: Workspace,
    window_chars: int,
    tiny_lines: int = 0,
) -> str:
    """Return the checks, any weakened tests and the diff, as text. Reads snapshots.

    It is empty if there is no diff, or if no test and at most `tiny_lines` lines have changed.
    """
    # Tests come first, so that they are among the files shown.
    files = sorted(changes.files(), key=lambda file: not is_test_path(file.path))
    diffs = {f.path: diff_for_model(f, changes.snapshots, workspace) for f in files[:_MOST_FILES]}
    if not files or (not is_test_path(files[0].path) and _is_tiny(diffs, tiny_lines)):
        return ""
    parts = []
    if checks:
        parts.append("Checks:\n" + "\n".join(f"{c['command']}: {c['outcome']}" for c in checks))
    losses = {path: weakened_tests(path, diff) for path, diff in diffs.items()}
    if warnings := [f"{path}: {loss}" for path, loss in losses.items() if loss]:
        parts.append("Look closely at these tests:\n" + clip("\n".join(warnings), 2000))
    limit = min(int(window_chars * _DIFF_SHARE), _LONGEST_DIFF)
    parts.append(f"The diff:\n{_fitted(diffs, limit)}")
    if len(files) > len(diffs):
        parts.append(f"{len(files) - len(diffs):,} more changed files are not shown.")
    return "\n\n".join(parts)


def parse_verdict(reply: str) -> tuple[Review, str]:
    """Return the verdict and the findings. Anything unclear or contradictory is `not_done`."""
    if parsed := _from_json(reply):
        return parsed
    text = _FENCED.sub("", reply).strip()
    lines = list(_VERDICT_LINE.finditer(text))
    verdicts = {_meaning(line[1]) for line in lines}
    review = verdicts.pop() if len(verdicts) == 1 else "not_done"
    # An approval in the middle of a reply may be a quotation, or be taken back after it.
    if review == "approved" and lines[-1].end() < len(text):
        review = "not_done"
    return review, _BARE_VERDICT.sub("", reply).strip()


def is_test_path(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def weakened_tests(path: str, diff: str) -> str:
    """Return what one file's diff takes away from the tests, if anything."""
    if not is_test_path(path):
        return ""
    lines = diff.split("\n")
    added = {line[1:].strip() for line in lines if line[:1] == "+" and line[:4] != "+++ "}
    removed = {line[1:].strip() for line in lines if line[:1] == "-" and line[:4] != "--- "}
    counts = {
        "tests removed or renamed": sum(bool(_TEST.search(line)) for line in removed - added),
        "assertions removed or changed": sum(
            bool(_ASSERTION.search(line)) for line in removed - added
        ),
        "skips added": sum(bool(_SKIP.search(line)) for line in added - removed),
    }
    return ", ".join(f"{what}: {number}" for what, number in counts.items() if number)


def _is_tiny(diffs: dict[str, str], most_lines: int) -> bool:
    hunks = [diff.partition("\n@@")[2] for diff in diffs.values()]
    changed = sum(hunk.count("\n+") + hunk.count("\n-") for hunk in hunks)
    return all(hunks) and 0 < changed <= most_lines


def _fitted(diffs: dict[str, str], limit: int) -> str:
    """Join the diffs. Small ones stay whole, and large ones share the room that is left."""
    fitted = {}
    for number, path in enumerate(sorted(diffs, key=lambda path: len(diffs[path]))):
        share = limit // (len(diffs) - number)
        text = diffs[path]
        fitted[path] = text if len(text) <= share else f"{text[:share]}\n[Cut: read {path}]\n"
        limit = max(limit - len(fitted[path]), 0)
    return "".join(fitted[path] for path in diffs)


def _meaning(word: object) -> Review:
    plain = str(word).strip(" \t\r*_`.!").lower().replace(" ", "_")
    if _REJECTION.match(plain) and "approve" not in plain:
        return "changes_requested"
    return "approved" if plain in ("approve", "approved") else "not_done"


def _from_json(reply: str) -> tuple[Review, str] | None:
    try:
        data = json.loads(reply.strip().removeprefix("```json").strip("`\n "))
    except (ValueError, RecursionError):
        return None
    if not isinstance(data, dict):
        return None
    findings = data.get("findings") or ""
    listed = findings if isinstance(findings, list) else [findings]
    return _meaning(data.get("verdict")), "\n".join(map(str, listed))
