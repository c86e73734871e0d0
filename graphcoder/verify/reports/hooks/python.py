"""Makes pytest and unittest report and keep to the focus.

This file is run as `sitecustomize` by the project's own Python, which may be as old as 3.8. It
imports little until a runner starts, because every Python process of the command pays for it.
"""

# ruff: noqa: PTH100, PTH113, PTH118, PTH120, PTH123
from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
FOLDER = os.path.dirname(HERE)
INSIDE = "GRAPHCODER_INSIDE_RUNNER"


class Focus:
    def __init__(self) -> None:
        import json

        with open(os.path.join(FOLDER, "focus.json")) as file:
            wish = json.load(file)
        self.files = tuple("/" + path for path in wish["files"])
        self.names = set(wish["names"])
        self.without: dict[str, tuple[str, ...]] = {}
        for file, _, title in (test.partition("::") for test in wish["without"]):
            self.without[title] = (*self.without.get(title, ()), "/" + file)
        self.is_narrow = bool(self.files or self.names or self.without)

    def has_file(self, path: str) -> bool:
        return not (self.files and path) or path.endswith(self.files)

    def has(self, path: str, title: str, name: str) -> bool:
        is_named = not self.names or name in self.names
        return self.has_file(path) and is_named and not path.endswith(self.without.get(title, ()))


class Report:
    """A file that stays empty, and so counts as damaged, unless the run comes to its end."""

    def __init__(self) -> None:
        import time

        self.path = os.path.join(FOLDER, "reports", f"{time.time_ns()}-{os.getpid()}.json")
        self.tests: dict[object, dict[str, str]] = {}
        self.cwd = os.path.abspath(".")
        open(self.path, "w").close()
        self.outside = os.environ.get(INSIDE, "")
        os.environ[INSIDE] = self.outside + FOLDER

    @staticmethod
    def begin() -> Report | None:
        """Start a report, unless it is a test that started this runner."""
        try:
            return None if FOLDER in os.environ.get(INSIDE, "") else Report()
        except OSError:
            return None

    def add(self, file: str, title: str, name: str, outcome: str, message: str = "") -> None:
        """Record a test or a part of one, such as a subtest. Any part that fails fails it."""
        new = {"file": file, "title": title, "name": name, "outcome": outcome, "message": ""}
        test = self.tests.setdefault((file, title), new)
        if test["outcome"] != "failed":
            test["outcome"] = outcome
        test["message"] = f"{test['message']}\n{message}".strip()[:4000]

    def end(self, is_whole: bool) -> None:
        import contextlib
        import json

        os.environ[INSIDE] = self.outside
        with contextlib.suppress(OSError), open(self.path, "w") as file:
            if is_whole:
                json.dump({"cwd": self.cwd, "tests": list(self.tests.values())}, file)


def _function(title: str) -> str:
    return title.partition("[")[0].rpartition("::")[2]


class PytestStart:
    def pytest_configure(self, config: Any) -> None:
        if getattr(config, "workerinput", {}).get(FOLDER):
            config.pluginmanager.register(PytestFocus(config))
        elif not (config.option.collectonly or config.option.help or config.option.markers):
            report = Report.begin()
            if report:
                config.pluginmanager.register(PytestFocus(config))
                config.pluginmanager.register(PytestReport(config, report))


class PytestFocus:
    def __init__(self, config: Any) -> None:
        self.focus = Focus()
        config.option.continue_on_collection_errors = True
        config.option.maxfail = 0
        coverage = config.pluginmanager.get_plugin("_cov")
        if coverage and self.focus.is_narrow:
            coverage.options.cov_fail_under = 0

    def pytest_make_collect_report(self, collector: Any) -> Any:
        """Give a file outside the focus no tests, without importing it."""
        import pytest
        from _pytest.reports import CollectReport

        path = str(getattr(collector, "path", None) or collector.fspath)
        is_file = isinstance(collector, pytest.File) and not path.endswith("__init__.py")
        # A file that is asked for a test by name must have it.
        is_asked = any("::" in str(argument) for argument in collector.config.args)
        if is_file and not is_asked and not self.focus.has_file(path):
            return CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        def is_kept(item: Any) -> bool:
            path = str(getattr(item, "path", None) or item.fspath)
            return self.focus.has(path, item.nodeid.partition("::")[2], _function(item.name))

        items[:] = filter(is_kept, items)

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == 5 and self.focus.is_narrow:
            session.exitstatus = 0


class PytestReport:
    def __init__(self, config: Any, report: Report) -> None:
        self.root = str(getattr(config, "rootpath", None) or config.rootdir)
        self.report = report
        self.is_whole = False

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[FOLDER] = True

    # What `pytest.hookimpl(optionalhook=True)` sets: the hook exists only with xdist.
    vars(pytest_configure_node).update(pytest_impl={"optionalhook": True})

    def add(self, event: Any, outcome: str) -> None:
        file, _, title = event.nodeid.partition("::")
        message = self.why(event) if event.failed else ""
        self.report.add(os.path.join(self.root, file), title, _function(title), outcome, message)

    def why(self, event: Any) -> str:
        crash = getattr(event.longrepr, "reprcrash", None)
        lines = str(crash.message if crash else event.longrepr).splitlines()
        marked = [line[1:].strip() for line in lines if line.startswith("E  ") and not crash]
        if not crash and hasattr(event.longrepr, "reprlocation_lines"):
            # A doctest's report begins with numbered source lines.
            marked = [line for line in lines[:-1] if not line[:3].isdigit()]
        subtest = event.head_line.partition(" ")[2] + " " if hasattr(event, "context") else ""
        return subtest + "\n".join(marked or lines)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.add(report, "unloaded" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome in ("failed", "skipped") or (report.passed and report.when == "call"):
            self.add(report, "skipped" if hasattr(report, "wasxfail") else report.outcome)

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        is_unloaded = any(test["outcome"] == "unloaded" for test in self.report.tests.values())
        self.is_whole = exitstatus in (0, 1, 5) or (exitstatus == 4 and is_unloaded)

    def pytest_unconfigure(self) -> None:
        self.report.end(self.is_whole)


def _hook_pytest(module: Any) -> None:
    # These options are for a pytest that this file does not reach.
    fallback = os.environ.get("GRAPHCODER_PYTEST_FALLBACK", "")
    if FOLDER in fallback.replace("'\"'\"'", "'") and "PYTEST_ADDOPTS" in os.environ:
        os.environ["PYTEST_ADDOPTS"] = os.environ["PYTEST_ADDOPTS"].replace(fallback, "")
    usual = module.get_config

    def get_config(*arguments: Any, **options: Any) -> Any:
        config = usual(*arguments, **options)
        config.pluginmanager.register(PytestStart())
        return config

    module.get_config = get_config


def _place(test: Any) -> tuple[str, str, str]:
    """Return the file, title and name of a unittest test. One that did not load has only a file."""
    kind, name = type(test), getattr(test, "_testMethodName", "")
    if kind.__module__ == "unittest.loader":
        stems = [os.path.join(folder, *name.split(".")) for folder in sys.path]
        paths = (stem + end for stem in stems for end in (".py", "/__init__.py"))
        return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), name), "", ""
    if kind.__module__ in ("doctest", "unittest.case", "unittest.suite") or not name:
        return "", str(test.id()), str(test.id())
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return os.path.abspath(file) if file else "", f"{kind.__name__}::{name}", name


def _narrow(suite: Any, focus: Focus) -> Iterator[Any]:
    """Drop the tests outside the focus from `suite`, and yield the others."""
    for test in list(getattr(suite, "_tests", ())):
        if hasattr(test, "_tests"):
            yield from _narrow(test, focus)
        elif hasattr(test, "id"):
            file, title, name = _place(test)
            is_kept = (
                focus.has(file, title, name) if title else file[:1] != "/" or focus.has_file(file)
            )
            if is_kept or file.endswith("__init__.py"):
                yield test
            else:
                suite._tests.remove(test)


def _listen(result: Any, report: Report, planned: list[tuple[str, tuple[str, str, str]]]) -> Any:
    import contextlib
    import traceback

    def record(outcome: str, test: Any, *details: Any) -> None:
        error = details[-1] if details and outcome == "failed" else None
        message = "".join(traceback.format_exception_only(*error[:2])) if error else ""
        if len(details) == 2:
            if not error:
                return
            message = f"{details[0]._subDescription()} {message}"
        test = getattr(test, "test_case", test)
        # A failure in `setUpClass (module.Class)` is that of each test that it kept from running.
        step, _, scope = test.id().rstrip(")").partition(" (")
        is_setup = step in ("setUpClass", "setUpModule")
        held = [place for id, place in planned if id.startswith(scope + ".")] if is_setup else []
        for file, title, name in held or [_place(test)]:
            if outcome == "failed" and not title:
                report.add(file, "", "", "unloaded", message.strip().rpartition("\n")[2])
            else:
                report.add(file, title, name, outcome, message)

    def wrap(method: str, outcome: str) -> None:
        usual = getattr(result, method)

        def add(*arguments: Any, **options: Any) -> Any:
            # A kind of test that cannot be recorded must still get its own result.
            with contextlib.suppress(Exception):
                record(outcome, *arguments, *options.values())
            return usual(*arguments, **options)

        setattr(result, method, add)

    wrap("addSuccess", "passed")
    for method in ("addSkip", "addExpectedFailure"):
        wrap(method, "skipped")
    for method in ("addError", "addFailure", "addSubTest", "addUnexpectedSuccess"):
        wrap(method, "failed")
    return result


def _hook_unittest(module: Any) -> None:
    usual = module.TextTestRunner.run

    def run(runner: Any, test: Any) -> Any:
        report = Report.begin()
        if not report:
            return usual(runner, test)
        focus, make, result = Focus(), runner._makeResult, None
        planned = [(each.id(), _place(each)) for each in _narrow(test, focus)]
        runner._makeResult = lambda: _listen(make(), report, planned)
        runner.failfast = False
        try:
            result = usual(runner, test)
        finally:
            runner._makeResult = make
            report.end(is_whole=result is not None)
        if focus.is_narrow:
            # Since Python 3.12, a run of no tests fails.
            result.testsRun = result.testsRun or 1
        return result

    module.TextTestRunner.run = run


class AfterImport:
    """A finder that hooks each runner once the program itself has imported it."""

    def __init__(self) -> None:
        self.hooks = {"_pytest.config": _hook_pytest, "unittest.runner": _hook_unittest}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        hook = self.hooks.pop(name, None)
        if not hook:
            return None
        import importlib.util

        spec: Any = importlib.util.find_spec(name)
        if spec and getattr(spec.loader, "name", None) == name:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), hook(module))
        return spec


def _start() -> None:
    """Hook the runners, and run the `sitecustomize` that this one hides.

    That one may do the same, and so run this file again. Each time, the next one is run.
    """
    done = vars(sys).setdefault("_graphcoder_customized", {}).setdefault(HERE, [])
    if not done:
        sys.meta_path.insert(0, AfterImport())
        done.append(HERE)
    folders = [os.path.abspath(folder) for folder in sys.path]
    for folder in folders[folders.index(HERE) :] if HERE in folders else []:
        spec = None if folder in done else PathFinder.find_spec("sitecustomize", [folder])
        if spec and spec.loader:
            from importlib.util import module_from_spec

            done.append(folder)
            spec.loader.exec_module(module_from_spec(spec))
            return


if __name__ == "sitecustomize":
    _start()
