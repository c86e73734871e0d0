"""Reads the Test Anything Protocol, as node-tap, tape, node:test and plain scripts print it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graphcoder.verify.reports.results import Outcome, TestResult

_POINT = re.compile(r"(not )?ok(?: \d+)?(?: -)?(?: (.*))?")
_PLAN = re.compile(r"1\.\.(\d{1,9})(?: *#.*)?")
_DIRECTIVE = re.compile(r"(?<!\\)# *(skip|todo|time=)", re.IGNORECASE)
_SCRIPT = re.compile(r"(/.*|\S+)\.[cm]?[jt]sx?")
_REASONS = ("name", "type", "error", "message", "diff", "expected", "actual", "wanted", "found")


@dataclass
class Point:
    """An `ok` or `not ok` line: a subtest, or else an assertion."""

    name: str
    outcome: Outcome
    is_subtest: bool = False
    comment: str = ""
    """The last comment before it, with which tape names a test."""
    yaml: list[str] = field(default_factory=list)
    children: list["Point"] = field(default_factory=list)

    def why(self) -> str:
        """Return the parts of its YAML that hold no place or time."""
        kept, is_reason = [], False
        for line in textwrap.dedent("\n".join(self.yaml)).splitlines():
            if line[:1].strip():
                is_reason = line.partition(":")[0] in _REASONS
            if is_reason and not line.lstrip().startswith("at "):
                kept.append(line)
        return "\n".join(kept)


class _Stream:
    """The points of one run, by their indentation until their parent's line comes."""

    def __init__(self) -> None:
        self.levels: dict[int, list[Point]] = {0: []}
        self.braced: dict[int, Point] = {}
        self.announced: set[int] = set()
        self.comment = ""
        self.planned: int | None = None

    def is_whole(self) -> bool:
        return self.planned == len(self.levels[0])

    def take_children(self, indent: int) -> list[Point]:
        deeper = sorted(level for level in self.levels if level > indent)
        return [point for level in deeper for point in self.levels.pop(level)]

    def add(self, indent: int, text: str) -> Point | None:
        """Take a line, and return its point if it is one."""
        if match := _POINT.fullmatch(text):
            name, *rest = _DIRECTIVE.split(match[2] or "", maxsplit=1)
            outcome: Outcome = "failed" if match[1] else "passed"
            name = re.sub(r"\\([#\\])", r"\1", name.strip())
            point = Point(name, "skipped" if rest and rest[0] != "time=" else outcome)
            point.children, point.comment = self.take_children(indent), self.comment
            point.is_subtest = bool(point.children or rest) or indent in self.announced
            self.announced.discard(indent)
            self.levels.setdefault(indent, []).append(point)
            self.braced[indent] = point
            return point
        if text == "}" and indent in self.braced:
            # A buffered subtest has its children after it, in braces.
            self.braced.pop(indent).children += self.take_children(indent)
        elif text.startswith("# Subtest"):
            self.announced.add(indent)
        elif text.startswith("# ") and not indent:
            self.comment = text[2:].removeprefix("SKIP ").removeprefix("TODO ")
        elif (plan := _PLAN.fullmatch(text)) and not indent:
            self.planned = int(plan[1])
        return None


def streams(output: str) -> Iterator[list[Point]]:
    """Yield the top points of each run. Raise `ValueError` if one began and did not end."""
    for index, part in enumerate(re.split(r"(?m)^TAP version \d+$", output)):
        whole = list(_runs(part))
        if index and not whole:
            raise ValueError("the TAP is cut short")
        is_tape = "\n# tests " in part and "# Subtest" not in part
        for points in whole:
            yield _by_comment(points) if is_tape and all(p.comment for p in points) else points


def _runs(text: str) -> Iterator[list[Point]]:
    stream, point, margin = _Stream(), None, None
    for line in text.split("\n"):
        bare = line.strip()
        indent = len(line) - len(line.lstrip())
        if point and margin is not None and (indent >= margin or not bare):
            if (indent, bare) == (margin, "..."):
                point = margin = None
            else:
                point.yaml.append(line[margin:])
        elif point and bare == "---":
            margin = indent
        elif indent < 200:
            if stream.is_whole() and not indent and (_POINT.fullmatch(bare) or _PLAN.match(bare)):
                yield stream.levels[0]
                stream = _Stream()
            # Go prints "ok", two spaces and a tab before a package.
            point = None if bare.startswith("ok  \t") else stream.add(indent, bare)
            margin = None
    if stream.is_whole():
        yield stream.levels[0]


def _by_comment(points: list[Point]) -> list[Point]:
    """Group tape's assertions into the tests that its comments name."""
    tests: list[Point] = []
    for point in points:
        if not tests or tests[-1].name != point.comment:
            tests.append(Point(point.comment, "skipped", is_subtest=True))
        point.is_subtest = False
        tests[-1].children.append(point)
        if tests[-1].outcome != "failed" and point.outcome != "skipped":
            tests[-1].outcome = point.outcome
    return tests


def results(points: list[Point], folder: Path = Path()) -> Iterator[TestResult]:
    """Yield the tests among the top points of a run in `folder`."""
    for point in points:
        if not (point.is_subtest and _SCRIPT.fullmatch(point.name)):
            yield from _tests(point, "", ())
            continue
        file = str(folder / point.name)
        assertions = [child for child in point.children if not child.is_subtest]
        outcomes = {child.outcome for child in point.children}
        is_crashed = point.outcome == "failed" and "failed" not in outcomes
        if is_crashed and not point.children:
            yield TestResult(file, file, "", "unloaded")
        elif is_crashed or assertions:
            message = _failures(assertions)
            yield TestResult(
                file, file, "", "failed" if is_crashed or message else "passed", message
            )
        for child in point.children:
            if child.is_subtest:
                yield from _tests(child, file, ())


def _failures(assertions: list[Point]) -> str:
    return "\n".join(f"{a.name}\n{a.why()}".strip() for a in assertions if a.outcome == "failed")


def _tests(point: Point, file: str, above: tuple[str, ...]) -> Iterator[TestResult]:
    titles = (*above, point.name)
    subtests = [child for child in point.children if child.is_subtest]
    assertions = [child for child in point.children if not child.is_subtest]
    if "type: 'suite'" not in point.yaml or "failureType: 'hookFailed'" in point.yaml:
        id = "::".join(filter(None, (file, " > ".join(titles)))) or "unnamed"
        message = _failures(assertions) or ("" if subtests else point.why())
        yield TestResult(id, file, point.name, point.outcome, message * (point.outcome == "failed"))
    for child in subtests:
        yield from _tests(child, file, titles)


def without_echoes(
    output: str, known: list[TestResult], has_node: bool
) -> Iterator[list[TestResult]]:
    """Yield the results of each run in `output` that no hook has reported already."""
    names = {result.name for result in known}
    names |= {result.id.partition("::")[2].replace(" > ", " ") for result in known}
    for points in streams(output):
        found = list(results(points))
        is_node = any(line.startswith("duration_ms") for point in points for line in point.yaml)
        is_known = all(result.name.rpartition(" > ")[2] in names for result in found)
        if not ((is_node and has_node) or (known and is_known)):
            yield found
