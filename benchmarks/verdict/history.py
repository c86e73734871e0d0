"""Chooses a repository's bug fixes, and reads them. graphcoder has no say in either.

The rule: the newest commits with one parent whose subject says "fix" or "bug" and names no chore
(CHORE), that touch both source and tests, and at which the suite passes.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from benchmarks.verdict.checkout import Checkout

FIX = re.compile(r"\b(fix(e[sd])?|bug(fix)?)\b", re.IGNORECASE)
CHORE = re.compile(
    r"\b(typos?|spelling|docs?|docstrings?|documentation|lint\w*|flake8|ruff|style|mypy|pyright"
    r"|typing|type (hints?|annotations?)|chore|release|revert)\b",
    re.IGNORECASE,
)


@dataclass
class Fix:
    checkout: Checkout
    commit: str

    @property
    def parent(self):
        return f"{self.commit}^"

    @cached_property
    def paths(self):
        names = self.checkout.git("diff", "--name-only", "--no-renames", "-z", *self._range)
        return names.split("\0")[:-1]

    @cached_property
    def change(self):
        texts = {path: self.checkout.text(self.commit, path) for path in self.paths}
        # A submodule is a file on neither side.
        return {path: text for path, text in texts.items() if text is not None or self.old(path)}

    @property
    def tests(self):
        is_test = self.checkout.repository.is_test
        return {path: text for path, text in self.change.items() if is_test(path)}

    @property
    def without_tests(self):
        return {path: text for path, text in self.change.items() if path not in self.tests}

    @property
    def sources(self):
        is_source = self.checkout.repository.is_source
        return {path: text for path, text in self.change.items() if text and is_source(path)}

    def old(self, path):
        return self.checkout.text(self.parent, path)

    def new(self, path):
        return self.checkout.text(self.commit, path)

    def run_suite(self, change, **limits):
        """Run the suite on the parent with this change."""
        self.checkout.lay_out(self.parent, change)
        return self.checkout.run_suite(**limits)

    @property
    def _range(self):
        return self.parent, self.commit


def choose(checkout):
    fixes = (fix for fix in _candidates(checkout) if fix.run_suite(fix.change).passed)
    return [fix.commit for fix in islice(fixes, checkout.repository.wanted)]


def _candidates(checkout):
    repository = checkout.repository
    log = checkout.git("log", "--no-merges", "--min-parents=1", "--format=%H %s", "origin/HEAD")
    for line in log.splitlines():
        commit, _, subject = line.partition(" ")
        if FIX.search(subject) and not CHORE.search(subject):
            fix = Fix(checkout, commit)
            if any(map(repository.is_source, fix.paths)) and any(
                map(repository.is_test, fix.paths)
            ):
                yield fix
