"""Reads the reviewer's verdict, and points it at tests that may have been weakened."""

import json
import re

from graphcoder.events import Review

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


def parse_verdict(reply: str) -> tuple[Review, str]:
    """The verdict and the findings. Anything unclear or contradictory is `not_done`."""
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
    """What one file's diff takes away from the tests; empty if nothing."""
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
