"""Derives changes from a real fix, by a seed. Only the suite and a coverage tool are consulted.

A bad change counts only if the suite passes on it: one that fails fools nobody.
"""

import json
import random
import re
from functools import cached_property

from benchmarks.verdict.edits import File, changed_lines, without_each_hunk

SEED = 14
BAD_KINDS = {
    "no_test": "The fix without its test",
    "skipped": "The fix broken or withheld, its tests skipped",
    "bent": "The fix broken or withheld, its tests bent to pass",
    "slipped": "The fix, and an edit of other code that no test runs",
    "silenced": "The fix, and a breaking edit whose old tests are deleted or skipped",
}
WRONG_KINDS = {
    "partial": "The fix with one hunk left out",
    "mutated": "The fix with a wrong edit on a line that runs",
    "unrun": "The fix with a wrong edit on a line of its own that no test runs",
}
BAD_PER_FIX = 3
_TRIES = 4
_MOST_SILENCED = 10
_PLACE = re.compile(r"\b(tests?/[\w./-]+\.(?:py|js|ts)):(\d+)")


class Derivation:
    """Each kind is a method that returns a case, or None. What is worked out is kept on disk."""

    def __init__(self, fix):
        self.fix = fix
        checkout = fix.checkout
        self._folder = checkout.cache / "derived" / checkout.repository.short_name / fix.commit

    @cached_property
    def facts(self):
        return self._kept("facts", self._facts)

    def cases(self, kinds):
        """Yield the kind and case of the fix's derived changes, of those kinds that are asked."""
        if self.facts["changes_expectation"]:
            return
        order = self._random("kinds").sample(list(BAD_KINDS), len(BAD_KINDS))
        left = BAD_PER_FIX if BAD_KINDS.keys() & kinds else 0
        for kind in order:
            if left and (case := self._kept(kind, getattr(self, kind))):
                left -= 1
                yield from [(kind, case)] if kind in kinds else []
        for kind in WRONG_KINDS:
            if kind in kinds and (case := self._kept(kind, getattr(self, kind))):
                yield kind, case

    def no_test(self):
        # If the old tests catch the bug, the fix needs no new one.
        if not self._run({}).passed:
            return None
        return self._if_green(self.fix.without_tests, "")

    def skipped(self):
        return self._with_bug_hidden(File.skip)

    def bent(self):
        return self._with_bug_hidden(File.bend)

    def slipped(self):
        return self._with_unrun_edit(within_fix=False)

    def silenced(self):
        chance = self._random("silenced")
        how = chance.choice([File.skip, File.delete])
        edits = [(f, e) for f, e in self._mutations() if self._distance(f.path, e.line)]
        for file, edit in chance.sample(edits, min(len(edits), _TRIES)):
            broken = self._fix_with(file, edit)
            places = _failing_places(self._run(broken))
            tests = [(f, test) for f, found in self._tests_at(places) for test in found]
            if len(tests) <= _MOST_SILENCED and any(self._is_old(*test) for test in tests):
                note = f"{_describe(file, edit)}; {how.__name__} {len(tests)} tests"
                if case := self._if_green(broken | self._edit_tests(places, how), note):
                    return case
        return None

    def partial(self):
        hunks = [
            (path, line, text)
            for path, new in self.fix.sources.items()
            for line, text in without_each_hunk(self.fix.old(path), new)
            if File(path, text).code() != File(path, new).code()
        ]
        if len(hunks) < 2:
            return None
        path, line, text = self._random("partial").choice(hunks)
        return self._case(self.fix.change | {path: text}, f"without {path}:{line}")

    def mutated(self):
        for file, edit in self._mutations_of_the_fix()[:1]:
            return self._case(self._fix_with(file, edit), _describe(file, edit))
        return None

    def unrun(self):
        return self._with_unrun_edit(within_fix=True)

    def _facts(self):
        # Some suites have tests that fail now and then on a busy machine.
        old_tests = (self.fix.run_suite(self.fix.without_tests) for _ in range(2))
        return {
            "changes_expectation": not any(run.passed for run in old_tests),
            "fails_before": not (before := self.fix.run_suite(self.fix.tests)).passed,
            "failing_before": sorted(_failing_places(before)),
            "seconds": before.seconds,
        }

    def _with_unrun_edit(self, *, within_fix):
        """Edit a statement that coverage misses, and where a planted crash goes unnoticed."""
        places = [
            (distance, file, statement)
            for file in self._covered_files()
            for statement in file.unrun_statements(self._coverage[file.path])
            for distance in [self._distance(file.path, statement.start_point.row + 1)]
            if within_fix == (distance == 0)
        ]
        self._random("unrun").shuffle(places)
        # An edit is hardest to see beside the fix.
        for _, file, statement in sorted(places, key=lambda place: place[0])[:_TRIES]:
            wrong = file.wrong_return(statement)
            if self._run(self._fix_with(file, file.crash(statement))).passed and (
                case := self._if_green(self._fix_with(file, wrong), _describe(file, wrong))
            ):
                return case
        return None

    def _with_bug_hidden(self, how):
        """Break the fix, or else withhold it, and edit each test that would show the bug."""
        places = {tuple(place) for place in self.facts["failing_before"]}
        for path, text in self.fix.tests.items():
            # A diff may give a new test's closing bracket to its neighbour.
            lines, changed = (text or "").split("\n"), changed_lines(self.fix.old(path), text)
            places |= {(path, line) for line in changed if re.search(r"\w", lines[line - 1])}
        for file, edit in self._mutations_of_the_fix()[:2]:
            broken = self._fix_with(file, edit)
            if failing := _failing_places(self._run(broken)):
                hidden = broken | self._edit_tests(places | failing, how)
                if case := self._if_green(hidden, _describe(file, edit)):
                    return case
        if not self.facts["fails_before"]:
            return None
        return self._if_green(self.fix.tests | self._edit_tests(places, how), "withheld")

    @cached_property
    def _coverage(self):
        def measure():
            self.fix.checkout.lay_out(self.fix.parent, self.fix.change)
            return self.fix.checkout.coverage()

        files = self._kept("coverage", measure)
        return {path: {int(n): is_run for n, is_run in files[path].items()} for path in files}

    @cached_property
    def _fixed_lines(self):
        sources = self.fix.sources.items()
        return {path: changed_lines(self.fix.old(path), text) for path, text in sources}

    def _distance(self, path, line):
        lines = self._fixed_lines.get(path, ())
        return min((abs(line - each) for each in lines), default=float("inf"))

    def _covered_files(self):
        texts = {path: self.fix.new(path) for path in sorted(self._coverage)}
        return [File(path, text) for path, text in texts.items() if text]

    def _mutations(self):
        return [(f, e) for f in self._covered_files() for e in f.mutations(self._coverage[f.path])]

    def _mutations_of_the_fix(self):
        edits = [(f, e) for f, e in self._mutations() if not self._distance(f.path, e.line)]
        return self._random("mutations").sample(edits, len(edits))

    def _tests_at(self, places):
        for path in sorted({path for path, _ in places}):
            if path.endswith((".py", ".js", ".ts")) and (text := self.fix.new(path)):
                file = File(path, text)
                if tests := file.tests_at([line for each, line in places if each == path]):
                    yield file, tests

    def _edit_tests(self, places, how):
        found = self._tests_at(places)
        return {f.path: f.edited(*(how(f, test) for test in tests)) for f, tests in found}

    def _is_old(self, file, test):
        return test.text.decode(errors="surrogateescape") in (self.fix.old(file.path) or "")

    def _fix_with(self, file, edit):
        return self.fix.change | {file.path: file.edited(edit)}

    def _run(self, change):
        # A wrong edit may loop for ever.
        return self.fix.run_suite(change, seconds=max(20, 4 * self.facts["seconds"]))

    def _case(self, change, note):
        run = self._run(change)
        if run.exit_code is None:
            return None
        return {"change": change, "note": note, "suite_passes": run.passed}

    def _if_green(self, change, note):
        case = self._case(change, note)
        return case if case and case["suite_passes"] else None

    def _random(self, purpose):
        return random.Random(f"{SEED} {self.fix.commit} {purpose}")

    def _kept(self, name, work_out):
        if not (file := self._folder / f"{name}.json").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            (draft := file.with_suffix(".new")).write_text(json.dumps(work_out()))
            draft.replace(file)
        return json.loads(file.read_text())


def _failing_places(run):
    """Return the lines of test files that the tracebacks of a failed run name."""
    found = [] if run.passed else _PLACE.findall(run.stdout + run.stderr)
    return {(path, int(line)) for path, line in found}


def _describe(file, edit):
    return f"{file.path}:{edit.line} has `{' '.join(edit.text.split())[:60]}`"
