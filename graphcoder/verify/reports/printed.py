"""Reads what `go test -v` and `cargo test` print. Each raises `ValueError` if it is cut short."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from graphcoder.verify.reports.results import Outcome, TestResult

_GO_PACKAGE = re.compile(r"^(ok  |FAIL|\?   )\t(\S+)(.*)$", re.MULTILINE)
_GO_ERRORS = re.compile(r"^# (\S+)(?: .*)?\n((?:(?:\S+\.go:|\t).*\n?)+)", re.MULTILINE)
_GO_TURN = re.compile(r"=== (?:RUN|CONT|NAME) +(\S+)")
_GO_END = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(")
_GO_STATUS = re.compile(r"=== |(PASS|FAIL)$|exit status |coverage: ")
_CARGO_TARGET = re.compile(r"^ +(?:Running (?:unittests )?(\S+)|Doc-tests )", re.MULTILINE)
_CARGO_RUN = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
_CARGO_TEST = re.compile(r"^test (.+?) \.\.\. (ok|FAILED|ignored)\b", re.MULTILINE)
_CARGO_NOISE = re.compile(
    r"thread '.*:$|note: run with|stack backtrace|note: Some det| +(\d+:|at) "
)
_LINE_NUMBER = re.compile(r"(?:(?<=\.go)|(?<=\.rs))(:\d+)+| \(line \d+\)")
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(("PASS", "ok"), "passed"),
    **dict.fromkeys(("FAIL", "FAILED"), "failed"),
    **dict.fromkeys(("SKIP", "ignored"), "skipped"),
}


def from_go(output: str) -> list[TestResult]:
    """Return the tests of each package."""
    output = _without_json(output)
    errors = {package.removesuffix("_test"): lines for package, lines in _GO_ERRORS.findall(output)}
    results, start = [], 0
    for end in _GO_PACKAGE.finditer(output):
        status, package, note = end.groups()
        text, start = output[start : end.start()], end.end()
        tests = list(_go_tests(package, text))
        if status == "FAIL" and all(test.outcome != "failed" for test in tests):
            # A package that it imports may be the one that does not compile.
            why = (
                errors.get(package, "".join(sorted(errors.values()))) if "failed]" in note else text
            )
            message = "" if tests else _LINE_NUMBER.sub("", why.partition("\ngoroutine ")[0])
            tests.append(TestResult(package, "", "", "failed" if tests else "unloaded", message))
        results += tests
    if not start or _GO_TURN.search(output, start):
        raise ValueError("go test did not end")
    return results


def _without_json(output: str) -> str:
    """Turn the events of `-json` back into text, one package after another."""
    texts = defaultdict(list)
    for line in output.splitlines(keepends=True):
        event = json.loads(line) if line.startswith(('{"Time":"', '{"ImportPath":"')) else {}
        is_event = "Action" in event
        texts[str(event.get("Package"))].append(str(event.get("Output", "")) if is_event else line)
    rest = texts.pop("None", [])
    return "".join(line for lines in (*texts.values(), rest) for line in lines)


def _go_tests(package: str, text: str) -> Iterator[TestResult]:
    outcomes: dict[str, Outcome] = {}
    logs = defaultdict(list)
    current = ""
    for line in text.partition("\ngoroutine ")[0].splitlines():
        if turn := _GO_TURN.search(line):
            current = turn[1]
            # A test that never ends has crashed or timed out.
            outcomes.setdefault(current, "failed")
        elif end := _GO_END.search(line):
            current = end[2]
            outcomes[current] = _OUTCOMES[end[1]]
        elif not _GO_STATUS.match(line) and not line.startswith("[signal "):
            logs[current].append(_LINE_NUMBER.sub("", line.strip()))
    for name, outcome in outcomes.items():
        message = "\n".join(logs[name]) if outcome == "failed" else ""
        yield TestResult(f"{package}::{name}", "", name.partition("/")[0], outcome, message)


def from_cargo(output: str) -> list[TestResult]:
    """Return the tests of each target, and the crates that did not compile."""
    _, *parts = _CARGO_RUN.split(output)
    targets = _CARGO_TARGET.findall(output)
    if len(targets) != len(parts) // 2:
        targets = [""] * (len(parts) // 2)
    results = []
    for target, count, text in zip(targets, parts[::2], parts[1::2], strict=True):
        tests = list(_cargo_tests(target if target.endswith(".rs") else "", text))
        if len(tests) != int(count):
            raise ValueError("the tests' lines are missing, or mixed with what the tests print")
        results += tests
    errors = re.findall(r"(?m)^error(?:\[E\d+\])?: (?!could not compile).*", output)
    for crate in sorted(set(re.findall(r"(?m)^error: could not compile `(.+?)`", output))):
        results.append(TestResult(crate, "", "", "unloaded", "\n".join(sorted(set(errors)))))
    if not (parts or results):
        raise ValueError("cargo ran no tests")
    return results


def _cargo_tests(target: str, text: str) -> Iterator[TestResult]:
    listing, _, failures = text.partition("\ntest result: ")[0].partition("\nfailures:\n")
    _, *parts = re.split(r"(?m)^---- (.+) stdout ----$", failures.rpartition("\nfailures:\n")[0])
    printed = dict(zip(parts[::2], parts[1::2], strict=True))
    for title, status in sorted(_CARGO_TEST.findall(listing)):
        title = title.removesuffix(" - should panic")
        lines = printed.get(title, "").splitlines()
        panic = next((n for n, line in enumerate(lines) if line.startswith("thread '")), 0)
        why = "\n".join(line for line in lines[panic:] if not _CARGO_NOISE.match(line))
        title = _LINE_NUMBER.sub("", title)
        # Only an integration test's target is the file that it is written in.
        file = "" if target.startswith("src/") else target
        id, name = f"{file}::{title}" if file else title, title.rpartition("::")[2]
        yield TestResult(id, file, name, _OUTCOMES[status], _LINE_NUMBER.sub("", why))
