"""Reads off a test command's output which tests failed, so that two runs can be compared."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from graphcoder.text import storable

MOST_NAMED = 5000
_CUT = re.compile(r"^\[… (about )?[\d,]+ characters cut …\]$", re.MULTILINE)
_STOPPED_EARLY = re.compile(
    r"^!+ .*(Interrupted|stopping after|Exit|KeyboardInterrupt).* !+$"  # pytest
    r"|^ *Bail out!|^Test Suites: .*\d+ of \d+ total$",
    re.MULTILINE,
)


class Failure(TypedDict):
    """How a run failed."""

    exit_code: int
    tests: list[str]
    """Every test that failed; empty if that is not known."""
    digest: str
    """A hash of the output without what varies between runs. It is empty if some was cut."""
    raised: NotRequired[dict[str, str]]
    """The exception that each test failed with, where the runner shows it."""
    stopped_early: NotRequired[bool]
    last_line: NotRequired[str]


Baseline = Failure | Literal["passed", "unknown"]
"""How a detected check went on the files as they were before the turn."""


class _Runner(NamedTuple):
    test: str
    """Its groups, put together, name one failure."""
    totals: str = ""
    """Finds the summary lines, if the runner counts what `test` finds."""
    number: str = r"(\d+) failed"
    """Finds the numbers in such a line."""
    sign: str = ""
    """What else the output must hold, where `test` alone could be another runner's."""


_TIME = r"(?: \(?[\d.]+ ?m?s\)?)?"
_RUNNERS = {
    "pytest": _Runner(
        r"^(FAILED|ERROR|SUBFAILED[(\[].*?[)\]]) ([^\s(][^\[\n]*?(?:\[.*?\])?)(?: - .*)?$",
        totals=r"^(?:=+ )?\d+ \w+(?:, \d+ [\w ]+)* in [\d.]+s.*$",
        number=r"(\d+) (?:failed|error)",
        sign=r"^=+ short test summary info =+$",
    ),
    "unittest": _Runner(
        r"^={70}\n((?:FAIL|ERROR|UNEXPECTED SUCCESS): .+)$",
        totals=r"^FAILED \(.*\)$",
        number=r"(?:\(|, )(?:failures|errors|unexpected successes)=(\d+)",
    ),
    "cargo": _Runner(
        r"^test (.+?)(?: \(line \d+\))?(?: - should panic)? \.\.\. FAILED$",
        totals=r"^test result: FAILED.*$",
    ),
    "go": _Runner(r"^ *--- FAIL: (\S+)|^FAIL\t(\S+)( \[\w+ failed\])?"),
    "tap": _Runner(r"^ *not ok \d+ (?:- )?(.+?)(?: # time=.*)?$"),
    "node": _Runner(rf"^ *✖ (?!failing tests:)(.+?){_TIME}$", sign=r"^\S+ fail \d+$"),
    "jest": _Runner(
        rf"^ ?(FAIL \S+){_TIME}$|^  ● (?!Console$)(.+)$", sign=r"^Test Suites: .*\d+ total$"
    ),
    "vitest": _Runner(r"^ FAIL  (.+)$|^ +(Errors  \d+) errors?$", sign=r"^ +Test Files  "),
    "mocha": _Runner(
        r"^  \d+\) (.+(?:\n {5,}\S.*)*?):$", totals=r"^  \d+ failing$", number=r"(\d+)"
    ),
    "rspec": _Runner(
        r"^rspec '?([^\s:\[]+)\S* # (.+)$",
        totals=r"^\d+ examples?, \d+ failures?.*$",
        number=r"(\d+) (?:failure|error)",
    ),
    "mix": _Runner(
        r"^ +\d+\) ((?:test|doctest|property) .+ \(\S+\))$",
        totals=r"^(?:\d+ (?:(?:doc)?tests?|propert\w+), )+\d+ failures?.*$",
        number=r"(\d+) (?:failure|invalid)",
    ),
    "maven": _Runner(r"^\[ERROR\] (?!Tests run)(.+?)(?: --)? +Time elapsed: .*<<< (\w+)!$"),
    "gradle": _Runner(r"^(\S.* > .+|> Task \S+) FAILED$"),
}
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T _][\d:._]+Z?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"  # dates and times
    r"|\b\d+(?:\.\d+)? ?(?:[nµum]?s|secs?|seconds?)\b|duration_ms:? [\d.]+"
    r"|\b0x[0-9a-f]{6,}"
    r"|(?<=\bline )\d+|(?<=[A-Za-z]:)\d+(?::\d+)?(?=[:)\]]|$)"
    r"|/tmp/tmp[\w.]+|\bpytest-\d+\b|(?<=\bseed )\d+",
    re.MULTILINE,
)


def read_failure(output: str, exit_code: int) -> Failure:
    output = storable(output)
    is_whole = not _CUT.search(output)
    digest = hashlib.sha256(_VARYING.sub("#", output).encode()).hexdigest() if is_whole else ""
    # A long line is no test's name, and would make the patterns slow.
    output = "\n".join(line[:1000] for line in output.split("\n"))
    tests = _failed_tests(output, is_whole)
    by_pytest = [test for test in tests if re.match(r"(ERROR|FAILED) |SUBFAILED", test)]
    return Failure(
        exit_code=exit_code,
        tests=sorted(tests),
        digest=digest,
        raised=_exceptions(output, by_pytest) if tests else {},
        stopped_early=_STOPPED_EARLY.search(output) is not None,
        last_line=output.rstrip().rpartition("\n")[2],
    )


def new_tests(before: Failure, now: Failure) -> list[str]:
    """Return the failing tests that are known not to have failed before, or not in this way."""
    if not before["tests"]:
        return []
    earlier = before.get("raised", {})
    otherwise = [
        f"{test} (now with {name}, before with {earlier[test]})"
        for test, name in now.get("raised", {}).items()
        if earlier.get(test, name) != name
    ]
    return [*(Counter(now["tests"]) - Counter(before["tests"])), *otherwise]


def is_no_worse(before: Failure, now: Failure) -> bool:
    if now.get("stopped_early"):
        return False
    if before["tests"] and now["tests"]:
        # Some runners exit with their number of failures.
        counts = all(run["exit_code"] == len(run["tests"]) for run in (before, now))
        ends_alike = counts or before["exit_code"] == now["exit_code"]
        return ends_alike and not new_tests(before, now)
    is_same = (before["digest"], before["exit_code"]) == (now["digest"], now["exit_code"])
    return is_same and bool(now["digest"])


def _failed_tests(output: str, is_whole: bool) -> list[str]:
    """Return the failed tests, or none unless the list is sure to be complete."""
    tests = []
    for runner in _RUNNERS.values():
        start = re.search(runner.sign, output, re.MULTILINE)
        if start is None:
            continue
        # Before pytest's summary, captured logs have lines that start with ERROR too.
        text = output[start.start() :] if runner.totals else output
        matches = re.finditer(runner.test, text, re.MULTILINE)
        found = [" ".join(" ".join(match.groups("")).split()) for match in matches]
        if runner.totals:
            totals = "\n".join(re.findall(runner.totals, text, re.MULTILINE))
            if len(found) != sum(map(int, re.findall(runner.number, totals))):
                return []
        elif found and not is_whole:
            return []
        tests += found
    return tests if len(tests) <= MOST_NAMED else []


# Which exception made each test fail, in the output of pytest and unittest.
_PART = re.compile(r"^=+ (.+?) =+$", re.MULTILINE)
_PYTEST_HEADING = re.compile(r"^_+ (?![_ ]+$).+ _+$", re.MULTILINE)
_CAPTURED = re.compile(r"^-+ Captured .+ -+$", re.MULTILINE)
_MARKED_LINES = re.compile(r"(?:^E(?: .*)?\n)+", re.MULTILINE)
_UNITTEST_HEADING = re.compile(r"^={70}\n(.+)$", re.MULTILINE)
_AFTER_TRACEBACK = re.compile(r"^Traceback \(most .*\n(?: .*\n)+(.+)", re.MULTILINE)
_EXCEPTION = re.compile(r"(assert) .*|((?:[\w<>]+\.)*[A-Z]\w*)(?::(.*))?")


def _exceptions(output: str, pytest_failures: Sequence[str]) -> dict[str, str]:
    """Return them by test, where known. `pytest_failures` are in the order of the summary."""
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
