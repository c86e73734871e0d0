"""Reads off the output of pytest and unittest which exception made each test fail."""

import re
from collections.abc import Sequence

_PART = re.compile(r"^=+ (.+?) =+$", re.MULTILINE)
_PYTEST_HEADING = re.compile(r"^_+ (?![_ ]+$).+ _+$", re.MULTILINE)
_CAPTURED = re.compile(r"^-+ Captured .+ -+$", re.MULTILINE)
_MARKED_LINES = re.compile(r"(?:^E(?: .*)?\n)+", re.MULTILINE)
_UNITTEST_HEADING = re.compile(r"^={70}\n(.+)$", re.MULTILINE)
_AFTER_TRACEBACK = re.compile(r"^Traceback \(most .*\n(?: .*\n)+(.+)", re.MULTILINE)
_EXCEPTION = re.compile(r"(assert) .*|((?:[\w<>]+\.)*[A-Z]\w*)(?::(.*))?")


def exceptions(output: str, pytest_failures: Sequence[str]) -> dict[str, str]:
    """By test, where it is known. `pytest_failures` are in the order of pytest's summary."""
    found = _of_pytest(output, pytest_failures) | _of_unittest(output)
    return {test: name for test, name in found.items() if name}


def _of_pytest(output: str, failures: Sequence[str]) -> dict[str, str]:
    _, *pieces = _PART.split(output)
    parts = dict(zip(pieces[::2], pieces[1::2], strict=True))
    found: dict[str, str] = {}
    # A heading does not name the test's file, so only the order ties it to the summary.
    for title, is_error in (("ERRORS", True), ("FAILURES", False)):
        tests = [test for test in failures if test.startswith("ERROR") == is_error]
        reports = _PYTEST_HEADING.split(parts.get(title, ""))[1:]
        if len(tests) == len(reports):
            found |= zip(tests, map(_last_marked, reports), strict=True)
    return found


def _last_marked(report: str) -> str:
    blocks = _MARKED_LINES.findall(_CAPTURED.split(report)[0])
    lines = [line[1:] for line in blocks[-1].splitlines()] if blocks else []
    # A syntax error first quotes the code, further indented.
    lines.sort(key=lambda line: len(line) - len(line.lstrip()) if line.strip() else len(report))
    return _name(lines[0].strip()) if lines else ""


def _of_unittest(output: str) -> dict[str, str]:
    _, *pieces = _UNITTEST_HEADING.split(output)
    return {
        " ".join(test.split()): _name(lines[-1])
        for test, report in zip(pieces[::2], pieces[1::2], strict=True)
        if (lines := _AFTER_TRACEBACK.findall(report))
    }


def _name(line: str) -> str:
    if (match := _EXCEPTION.fullmatch(line)) is None:
        return ""
    if match[1]:
        return "AssertionError"
    # One missing module must not excuse another.
    missing = re.search(r"'[\w.]+'", match[3] or "")
    is_import = match[2] in ("ImportError", "ModuleNotFoundError")
    return f"{match[2]} {missing[0]}" if is_import and missing else match[2]
