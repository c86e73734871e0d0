"""Holds the files that a command reaches without naming them against the rules."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphcoder.policy.findings import Findings
from graphcoder.policy.shell import listings
from graphcoder.policy.shell.script import Script
from graphcoder.policy.shell.sweeps import swept
from graphcoder.policy.shell.usage import Sweep, Usage
from graphcoder.policy.shell.words import expand_all
from graphcoder.workspace.finding.listing import Deadline
from graphcoder.workspace.sandboxing.guarded import is_searched

Forms = tuple[Path, Path]
"""A path as it is spelled and as it resolves."""

_SPLITS = re.compile(r"""^-|[\s'"\\]""")


def forms_of(folder: Path, path: str) -> Forms:
    return Path(os.path.normpath(folder / path)), Path(os.path.realpath(folder / path))


class Reach:
    def __init__(
        self, script: Script, found: Findings, deadline: Deadline, sandboxed: bool
    ) -> None:
        self._script = script
        self._found = found
        self._policy = found.policy
        self._deadline = deadline
        self._sandboxed = sandboxed

    def may_read(self, forms: Forms) -> bool:
        policy = self._policy
        return policy.workspace.contains(forms[-1]) or bool(policy.allow.for_path("Read", *forms))

    def sweep(self, sweep: Sweep, folder: Path) -> list[Path]:
        """Returns a file outside the workspace that it reaches, if there is one."""
        files = (swept(sweep, folder, start, self._deadline) for start in sweep.starts)
        return self._read(forms for group in files for forms in group)

    def follow_feed(self, usage: Usage) -> None:
        """A reader gets names from elsewhere in the script, so look at what the rest lists."""
        for index, part in enumerate(self._script.parts):
            for folder in sorted(part.folders):
                if not (self._found.too_wide or self._deadline.passed()):
                    self._read(self._fed(index, folder, usage.sweep))

    def is_fed_plainly(self, index: int) -> bool:
        """Whether `find` is piped into this part, and gives it only paths in the workspace."""
        if index - 1 not in self._script.pipes:
            return False
        source = self._script.parts[index - 1]
        for folder in source.folders:
            words, _ = expand_all(source.words, folder, self._deadline)
            if words[0] != "find" or not {"-printf", "-ls"}.isdisjoint(words):
                return False
            for name in listings.named_by(words, folder, self._deadline):
                # xargs would make other paths, or options, of such a name.
                if _SPLITS.search(name) or not self.may_read(forms_of(folder, name)):
                    return False
        return True

    def write_inside(self, usage: Usage, folder: Path) -> None:
        """Hold what is in the folders that a command removes, moves or fills against Edit rules."""
        policy = self._policy
        if not (policy.deny.has_paths("Edit") or policy.ask.has_paths("Edit")):
            return
        pairs = [(tree, tree) for tree in usage.trees]
        for source, target in usage.copies:
            is_into = os.path.isdir(folder / target) and not source.endswith("/.")  # noqa: PTH112
            pairs.append((source, f"{target}/{Path(source).name}" if is_into else target))
        for source, target in pairs:
            start, places = forms_of(folder, source)[1], forms_of(folder, target)
            for path, _ in swept(Sweep([source]), folder, source, self._deadline):
                forms = [place / path.relative_to(start) for place in places]
                denial = policy.edit_denial(*forms)
                if denial or policy.ask.for_path("Edit", *forms):
                    self._found.restrict_write(denial, *forms)
                if denial:
                    return

    def _fed(self, index: int, folder: Path, sweep: Sweep | None) -> Iterator[Forms]:
        script, deadline = self._script, self._deadline
        words, _ = expand_all(script.parts[index].words, folder, deadline)
        sources = [listings.named_by(words, folder, deadline)]
        if index in script.captured:
            sources.append(listings.listed_by(words, folder, deadline))
        passes = None
        # `ls a` prints other names than the paths that we know.
        if index in script.pipes and words[0] in ("find", "git"):
            passes = listings.filter_of([word.text for word in script.parts[index + 1].words])
        for name in (name for source in sources for name in source):
            if deadline.passed():
                return
            if passes and not passes(name):
                continue
            forms = forms_of(folder, name)
            if not os.path.isdir(forms[1]):  # noqa: PTH112
                yield forms
            elif sweep:
                yield from swept(sweep, folder, name, deadline)

    def _read(self, files: Iterable[Forms]) -> list[Path]:
        policy = self._policy
        outside: list[Path] = []
        for path, real in files:
            forms = (path,) if path is real else (path, real)
            if policy.stops_search(*forms):
                root = policy.workspace.root
                if self._sandboxed and all(is_searched(form, root) for form in forms):
                    continue
                self._found.too_wide.append(
                    f"This would read {policy.workspace.name(path)}, which is denied. "
                    "Use Grep, which leaves it out, or name narrower paths."
                )
                return []
            if rule := policy.ask.for_path("Read", *forms):
                self._found.match(None, rule)
            if not outside and not self.may_read((path, real)):
                outside.append(real)
        return outside
