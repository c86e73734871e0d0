"""Reads the reports that runners leave as files."""

import json
import os
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

from graphcoder.verify.reports import tap
from graphcoder.verify.reports.results import Outcome, TestResult


def from_hook(text: str, roots: list[str]) -> list[TestResult]:
    """Read the JSON that a file in `hooks/` wrote. Raise `ValueError` if it is damaged."""
    results: list[TestResult] = []
    try:
        report = json.loads(text)
        for stream in tap.streams(report.get("tap", "")):
            folder = _relative(report["cwd"], roots, report["cwd"])
            results += tap.results(stream, Path(folder))
        for test in report["tests"]:
            title, name, outcome, message = (
                test[key] + "" for key in ("title", "name", "outcome", "message")
            )
            if outcome not in get_args(Outcome):
                raise ValueError(f"{outcome} is not an outcome")
            file = _relative(test["file"], roots, report["cwd"])
            id = "::".join(filter(None, (file, title)))
            results.append(TestResult(id, file, name, outcome, message))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("not a report") from error
    return results


def _relative(file: str, roots: list[str], cwd: str) -> str:
    if not Path(file).is_absolute():
        return file
    return os.path.relpath(file, next((r for r in roots if Path(file).is_relative_to(r)), cwd))


def from_junit(text: str) -> list[TestResult]:
    """Read pytest's own XML. Raise `ValueError` if it is damaged."""
    try:
        cases = ElementTree.fromstring(text).iter("testcase")
    except ElementTree.ParseError as error:
        raise ValueError("not a report") from error
    results: dict[str, TestResult] = {}
    for result in (_from_case(case) for case in cases if case.get("name")):
        # A test that fails and then fails to tear down is listed twice.
        if result.id not in results or results[result.id].outcome != "failed":
            results[result.id] = result
    return list(results.values())


def _from_case(case: ElementTree.Element) -> TestResult:
    file, name, scope = (case.get(key, "") for key in ("file", "name", "classname"))
    problems = [part for part in case if part.tag in ("failure", "error")]
    if not scope:
        lines = "".join(part.text or "" for part in problems).splitlines()
        message = "\n".join(line[1:].strip() for line in lines if line.startswith("E  "))
        return TestResult(file or name, file, "", "unloaded" if problems else "skipped", message)
    module = file.removesuffix(".py").replace("/", ".")
    if f"{scope}.".startswith(f"{module}."):
        path = [file, *scope[len(module) :].split(".")[1:]]
    else:
        # The test is inherited, and `file` is that of the base class.
        file, path = "", [scope]
    outcome: Outcome = "passed" if case.find("skipped") is None else "skipped"
    message = "\n".join(part.get("message", "") for part in problems)
    id = "::".join([*path, name])
    return TestResult(id, file, name.partition("[")[0], "failed" if problems else outcome, message)
