"""The experiments that show what a change's checks prove.

For each check that passed, or that has only old failures, in a copy:

1. The original tests run on the new code (`originals.py`).
2. The new tests run on the old code, to find those that fail without the change.
3. Those tests run on the new code with probes in it, and then the others if hunks are left.
4. A hunk that probes cannot judge is taken out, to see whether the check notices.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphcoder.errors import ActionError
from graphcoder.events import HunkState
from graphcoder.text import storable
from graphcoder.verify.change import Change, written_tests
from graphcoder.verify.edits import Overlay
from graphcoder.verify.findings import Findings, HunkFinding, Weakening
from graphcoder.verify.hunks import Hunk
from graphcoder.verify.lab import EVERY_TEST, Lab
from graphcoder.verify.originals import weakened_by_tests
from graphcoder.verify.probes import with_probes
from graphcoder.verify.reports import Focus, TestResult
from graphcoder.verify.suite import SuiteRun, focus_on, ids, is_in, lost_tests

MOST_STORED = 1000
_SHORTEST_WAIT = 20
_PATIENCE = 5
"""Code without its fix may hang. A run that takes this many times as long counts as failed."""


async def gather_evidence(
    change: Change, lab: Lab, known: Mapping[str, SuiteRun | None], *, named: bool
) -> Findings:
    """Return what the checks prove. `known` has each usable check's run, unless a crash lost it."""
    prover = _Prover(change, lab, named)
    await asyncio.to_thread(lambda: change.touched)
    lab.start_clock()
    gaps, runs = [], {command: run for command, run in known.items() if run}
    try:
        for command in known.keys() - runs.keys():
            runs[command] = await lab.run(command, change.overlay(code="new", tests="new"), "again")
        for command, now in runs.items():
            await prover.examine(command, now)
        for command, now in runs.items():
            await prover.take_hunks_out(command, now)
    except ActionError as error:
        gaps.append(f"Not everything was judged: {storable(str(error)).rstrip('.')}.")
    counts = [len(run.ran) for run in runs.values() if run.tests is not None]
    old = [test for run in runs.values() if not run.ok for test in run.failures]
    return Findings(
        has_code=change.has_code,
        deletes_code=any(hunk.kind == "deletion" for hunk in change.hunks),
        tests_run=sum(counts) if counts else None,
        fail_without=_stored(prover.fail_without),
        weakened={storable(name): how for name, how in [*prover.weakened.items()][:MOST_STORED]},
        hunks=[prover.finding(hunk, is_complete=not gaps) for hunk in change.hunks],
        old_failures=_stored(test.id for test in old),
        about_the_change=_stored(prover.about_the_change),
        gaps=gaps + prover.gaps,
    )


@dataclass
class _Prover:
    change: Change
    lab: Lab
    named: bool
    fail_without: list[str] = field(default_factory=list)
    weakened: dict[str, Weakening] = field(default_factory=dict)
    about_the_change: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    _states: dict[Hunk, HunkState] = field(default_factory=dict)
    _traced: dict[str, set[Hunk]] = field(default_factory=dict)
    """For each check, the hunks on which its probes have had the last word."""

    async def examine(self, command: str, now: SuiteRun) -> None:
        change = self.change
        self.weakened |= await weakened_by_tests(change, self.lab, command, now)
        if not now.ok:
            edited = tuple(edit.path for edit in change.test_edits)
            self.about_the_change += [t.id for t in now.failures if is_in(t, edited)]
        if not change.has_code or not (now.passed or now.tests is None or self.named):
            return
        without = await self._run(
            command, now, change.overlay(code="old", tests="new"), "without the change"
        )
        await self._note_lost_tests(command, now, without)
        if failing := await self._confirmed(command, now, without):
            self.fail_without += [test.id for test in failing]
        await self._trace(command, now, EVERY_TEST, "exercised")
        if not (now.ok or self.fail_without):
            await self._note_failures_that_run_the_change(command, now)

    async def take_hunks_out(self, command: str, now: SuiteRun) -> None:
        final = self.change.overlay(code="new", tests="new")
        for hunk in self._open_hunks():
            if hunk in self._traced.get(command, ()):
                continue
            where = f"without {hunk.edit.path}:{hunk.lines[0] + 1}"
            without = await self._run(
                command, now, {**final, hunk.edit.path: hunk.taken_out()}, where
            )
            if (noticed := self._failing(command, now, without)) and await self._pass(
                command, noticed
            ):
                self._states[hunk] = "proved"

    def finding(self, hunk: Hunk, *, is_complete: bool) -> HunkFinding:
        state: HunkState = "exempt"
        if hunk.kind == "code":
            is_judged = is_complete and not hunk.edit.path.startswith("/")
            state = self._states.get(hunk, "untested" if is_judged else "unjudged")
        path, start, end = storable(hunk.edit.path), hunk.lines[0] + 1, hunk.lines[-1] + 1
        return HunkFinding(file=path, start=start, end=end, state=state)

    def _open_hunks(self) -> list[Hunk]:
        code = (hunk for hunk in self.change.hunks if hunk.kind == "code")
        return [h for h in code if h not in self._states and not h.edit.path.startswith("/")]

    async def _run(self, command: str, now: SuiteRun, files: Overlay, purpose: str) -> SuiteRun:
        patience = max(now.seconds * _PATIENCE, _SHORTEST_WAIT)
        run = await self.lab.run(command, files, purpose, seconds=patience)
        if run.exit_code is None and run.seconds < now.seconds * 2:
            raise ActionError(f"`{command}` timed out {purpose}")
        return run

    async def _note_lost_tests(self, command: str, now: SuiteRun, without: SuiteRun) -> None:
        """Note the tests that the change of the code has removed or skipped."""
        before = without
        old_files = [edit.path for edit in self.change.test_edits if edit.before]
        if now.tests is None:
            return
        if without.tests is None or any(
            is_in(t, old_files) for t in without.with_outcome("unloaded")
        ):
            # The new tests cannot load on the old code, so that run does not show what ran.
            files = self.change.overlay(code="old", tests="old")
            before = await self.lab.run(command, files, "as the project was")
        self.weakened = {
            **lost_tests(before, now, [edit.path for edit in self.change.test_edits]),
            **self.weakened,
        }

    def _failing(self, command: str, now: SuiteRun, without: SuiteRun) -> list[TestResult]:
        """Return what passes now, and not in that run. A whole command is a test of no name."""
        whole = [TestResult(command, "", "", "passed")] if now.ok and not without.ok else []
        if now.tests is None:
            return whole
        failed, seen = ids(without.failures), ids(without.tests or ())
        failing = [test for test in now.passed if test.id in failed]
        is_broken = (
            without.tests is None or without.exit_code is None or without.with_outcome("unloaded")
        )
        if (is_broken and not without.ok) or self.change.adds_tests_within_code:
            absent = [test for test in now.passed if test.id not in seen]
            # When a file cannot load, it is its new tests that speak for the change.
            written = written_tests(self.change.test_edits)
            failing += [test for test in absent if test.name in written] or absent
        return failing or (whole if self.named else [])

    async def _confirmed(self, command: str, now: SuiteRun, without: SuiteRun) -> list[TestResult]:
        """Return the tests that fail without the change, and pass in the same copy with it."""
        if not (failing := self._failing(command, now, without)):
            return []
        traced = await self._trace(command, now, focus_on(failing), "proved")
        passing = _passing(failing, traced) if traced else []
        if not (passing := passing or await self._pass(command, failing)):
            self.gaps.append(f"`{command}` does not pass in a copy, so it proves nothing there.")
        return passing

    async def _pass(self, command: str, tests: Sequence[TestResult]) -> list[TestResult]:
        """Return those of the tests that pass in the copy, as it is now, with the whole change."""
        files = self.change.overlay(code="new", tests="new")
        run = await self.lab.run(command, files, "in a copy", focus_on(tests), again=True)
        return _passing(tests, run)

    async def _trace(
        self, command: str, now: SuiteRun, focus: Focus, state: HunkState
    ) -> SuiteRun | None:
        """Run passing tests with probes, and give this state to the open hunks that they reach."""
        if not any(hunk.is_traceable for hunk in self._open_hunks()):
            return None
        failing = now.with_outcome("failed")
        if focus == EVERY_TEST:
            focus = Focus(without=tuple(sorted({test.name for test in failing})))
        run = await self._with_probes(command, focus)
        if failing := run.with_outcome("failed"):
            # A runner that cannot leave out a test can still leave out its file.
            names = tuple(sorted({*focus.without, *(test.name for test in failing)}))
            files = {test.file for test in run.passed} - {test.file for test in failing}
            for fewer in (replace(focus, without=names), Focus(tuple(sorted(files)), focus.names)):
                if run.with_outcome("failed") and (fewer.files or fewer.without != focus.without):
                    run = await self._with_probes(command, fewer)
        is_clean = run.ok if run.tests is None else not run.with_outcome("failed")
        for number, hunk in enumerate(self.change.hunks):
            if not hunk.is_traceable:
                continue
            is_reached = str(number) in run.reached
            if is_reached and is_clean and (run.passed or run.tests is None):
                self._states.setdefault(hunk, state)
            # A command with no report may judge a file that it never runs, as a linter does.
            was_loaded = self._file_name(hunk.edit.path) in run.reached
            if state == "exercised" and is_clean and (run.tests is not None or was_loaded):
                self._traced.setdefault(command, set()).add(hunk)
        return run

    async def _with_probes(self, command: str, focus: Focus) -> SuiteRun:
        files = await asyncio.to_thread(self._probed_files)
        return await self.lab.run(command, files, "to see what it runs", focus, probed=True)

    def _probed_files(self) -> Overlay:
        files = dict(self.change.overlay(code="new", tests="new"))
        by_file: dict[str, dict[str, Hunk]] = {}
        for number, hunk in enumerate(self.change.hunks):
            if hunk.is_traceable and hunk.edit.path in files:
                by_file.setdefault(hunk.edit.path, {})[str(number)] = hunk
        for path, hunks in by_file.items():
            source, version = next(iter(hunks.values())).source, files[path]
            if source and version:
                content = with_probes(source, hunks, self._file_name(path), self.lab.probes.seen_at)
                files[path] = version._replace(content=content)
        return files

    def _file_name(self, path: str) -> str:
        return f"file-{list(self.change.edits).index(path)}"

    async def _note_failures_that_run_the_change(self, command: str, now: SuiteRun) -> None:
        if failing := now.with_outcome("failed"):
            run = await self._with_probes(command, focus_on(failing))
            if any(name.isdigit() for name in run.reached):
                self.about_the_change += ids(failing)


def _passing(tests: Sequence[TestResult], run: SuiteRun) -> list[TestResult]:
    passed = ids(run.passed)
    return [test for test in tests if (test.id in passed if test.name else run.ok)]


def _stored(names: Iterable[str]) -> list[str]:
    return [storable(name) for name in dict.fromkeys(names)][:MOST_STORED]
