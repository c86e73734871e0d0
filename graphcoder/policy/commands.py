"""Checks every part of a shell command, and the files that it reaches, against the rules."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from graphcoder.policy.policy import Findings
from graphcoder.policy.shell import git, listings, programs
from graphcoder.policy.shell.listings import traverse
from graphcoder.policy.shell.script import Part, Redirect, Script, parse
from graphcoder.policy.shell.usage import Traversal, Usage
from graphcoder.policy.shell.words import Word, expand
from graphcoder.policy.shell.wrappers import program_of
from graphcoder.text import storable
from graphcoder.workspace.paths import real_path
from graphcoder.workspace.sandbox.guarded import is_searched
from graphcoder.workspace.walk import Deadline

LOOK_SECONDS = 2
"""For expanding globs and looking through folders. A command that needs more is not read-only."""
_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_RUNS = "It runs a command."
_GIT_NEEDS = (
    "In the sandbox, git fails on {path}, which may not be read. `git status` may show it as "
    "changed when it is not. Name the files that you mean, as in `git add FILE` and then "
    "`git commit` without -a. If it holds no secret, tell the user that they can add "
    'unreadable = ["!{path}"] under [permissions] in their settings.'
)
_SPLITS = re.compile(r"""^-|[\s'"\\]""")
_HARMLESS_WORD = re.compile(r"""(?:\$\?|\$PWD\b|\$\{PWD\}|[^$`*?[{}<>\\])*""")

Forms = tuple[Path, Path]
"""A path as it is spelled and as it resolves."""


def examine(command: str, found: Findings, *, sandboxed: bool) -> None:
    """Note what the rules say of each part, and of each file that the command would open."""
    policy = found.policy
    script = parse(storable(command), policy.workspace.root)
    whole = [command.strip()]
    found.match(policy.deny.for_command(whole), policy.ask.for_command(whole))
    examiner = _Examiner(script, found, sandboxed)
    for part in script.parts:
        examiner.match_rules(part)
    for index, part in enumerate(script.parts):
        if not found.denied:
            examiner.part(index, part)
    for redirect in script.redirects:
        examiner.redirect(redirect)
    if script.opaque or not script.parsed:
        found.changes, found.by_rule = True, False
        found.commands.append(_RUNS)
    if not script.parsed:
        found.doubts.insert(0, "It runs a command that cannot be parsed with certainty.")
    if policy.allow.names_exactly(command):
        found.doubts, found.edits, found.commands, found.by_rule = [], [], [], True


class _Examiner:
    def __init__(self, script: Script, found: Findings, sandboxed: bool) -> None:
        self._script = script
        self._sandboxed = sandboxed
        self._found = found
        self._policy = found.policy
        self._deadline = Deadline(LOOK_SECONDS)
        self._has_changed = False

    def match_rules(self, part: Part) -> None:
        spellings = [text for layer in part.layers for text in _every_spelling(layer)]
        policy = self._policy
        self._found.match(policy.deny.for_command(spellings), policy.ask.for_command(spellings))
        names = [word.text.rpartition("/")[2] for word in part.words]
        if any(a == "graphcoder" and b == "trust" for a, b in pairwise(names)):
            self._found.powerful.append("It would trust a project's settings in your name.")

    def part(self, index: int, part: Part) -> None:
        if _only_counts(part):
            is_plain = self._is_fed_plainly(index)
        else:
            is_plain = part.bare == len(part.layers) - 1 and not part.is_fed
        is_plain = is_plain and part.words[0].text == program_of(part.words)
        outside: list[Path] = []
        for folder in sorted(part.folders):
            arguments, is_certain = expand(part.words, folder, self._deadline)
            usage = self._usage(arguments, folder)
            self._note_opened(usage, folder)
            # Even `echo ../*` shows what is in a folder.
            written = {value for word in part.words for value in word.values}
            listed = [argument for argument in arguments if argument not in written]
            paths = _files([*usage.reads, *usage.looks, *listed])
            touched = [_forms_of(folder, path) for path in dict.fromkeys(paths)]
            outside += [forms[-1] for forms in touched if not self._may_read(forms)]
            if usage.traversal:
                outside += self._read(traverse(usage.traversal, folder, self._deadline))
            shows_content = usage.is_reader and program_of(part.words) != "wc"
            if shows_content and (part.is_fed or not is_certain):
                self._follow_feed(usage)
            if not all(word.certain for word in part.words):
                is_certain = _echoes_nothing_secret(part) and not listed
            is_plain = is_plain and usage.plain and is_certain and not self._deadline.reached
        self._has_changed |= not is_plain
        self._found.changes |= not is_plain
        allowed = (text for layer in part.layers[: part.bare + 1] for text in _spellings(layer))
        if self._policy.allow.for_command(allowed):
            return
        self._found.by_rule = False
        if not is_plain:
            self._found.commands.append(_RUNS)
        elif outside:
            self._found.commands.append(f"It reads {outside[0]}, outside the workspace.")

    def redirect(self, redirect: Redirect) -> None:
        found, policy = self._found, self._policy
        for folder in sorted(redirect.folders):
            paths, is_certain = expand([redirect.target], folder, self._deadline)
            if not is_certain:
                found.changes = True
                found.doubts.append(
                    f"It redirects to {redirect.target.source}, which is not known."
                )
            for path in paths:
                if path in _STREAMS:
                    continue
                if redirect.writes:
                    found.note_write(_forms_of(folder, path))
                    found.match(policy.deny.for_tool("Edit"), policy.ask.for_tool("Edit"))
                else:
                    found.note_read(_forms_of(folder, path))
                    # Bash opens a connection for a path under /dev/tcp.
                    found.changes |= path.startswith("/dev/")

    def _usage(self, arguments: list[str], folder: Path) -> Usage:
        program, words = arguments[0].rpartition("/")[2], arguments[1:]
        if program != "git":
            return programs.usage_of(program, words)
        hidden, is_stale = self._policy.stops_search, self._has_changed
        return git.usage_of(words, folder, hidden, sandboxed=self._sandboxed, is_stale=is_stale)

    def _note_opened(self, usage: Usage, folder: Path) -> None:
        for path in _files(usage.reads):
            self._found.note_read(_forms_of(folder, path), by_program=True)
        for path in _files(usage.writes):
            self._found.note_write(_forms_of(folder, path), by_program=True)
        self._note_written_inside(usage, folder)
        for path in usage.needed_by_git[:1]:
            self._found.too_wide.append(_GIT_NEEDS.format(path=path))
        for path in usage.shown_by_git[:1]:
            self._found.too_wide.append(
                f"This could print {path}, which may not be read. Name the paths that you need."
            )

    def _may_read(self, forms: Forms) -> bool:
        policy = self._policy
        return policy.workspace.contains(forms[-1]) or bool(policy.allow.for_path("Read", *forms))

    def _follow_feed(self, usage: Usage) -> None:
        """Check the files that other parts list, since a reader gets its names from them."""
        for index, part in enumerate(self._script.parts):
            for folder in sorted(part.folders):
                if not (self._found.too_wide or self._deadline.passed()):
                    self._read(self._fed(index, folder, usage.traversal))

    def _is_fed_plainly(self, index: int) -> bool:
        """Return whether `find` is piped into this part, and gives only paths in the workspace."""
        if index - 1 not in self._script.pipes:
            return False
        source = self._script.parts[index - 1]
        for folder in source.folders:
            words, _ = expand(source.words, folder, self._deadline)
            if words[0] != "find" or not {"-printf", "-ls"}.isdisjoint(words):
                return False
            for name in listings.named_by(words, folder, self._deadline):
                # xargs would make other paths, or options, of such a name.
                if _SPLITS.search(name) or not self._may_read(_forms_of(folder, name)):
                    return False
        return True

    def _note_written_inside(self, usage: Usage, folder: Path) -> None:
        """Note the files that Edit rules restrict in the folders that a command changes."""
        policy = self._policy
        if not (policy.deny.has_paths("Edit") or policy.ask.has_paths("Edit")):
            return
        pairs = [(tree, tree) for tree in usage.trees]
        for source, target in usage.copies:
            is_into = os.path.isdir(folder / target) and not source.endswith("/.")  # noqa: PTH112
            pairs.append((source, f"{target}/{Path(source).name}" if is_into else target))
        for source, target in pairs:
            start, places = _forms_of(folder, source)[1], _forms_of(folder, target)
            for path, _ in traverse(Traversal([source]), folder, self._deadline):
                forms = [place / path.relative_to(start) for place in places]
                denial = policy.edit_denial(*forms)
                if denial or policy.ask.for_path("Edit", *forms):
                    self._found.note_write(forms, by_program=True)
                if denial:
                    return

    def _fed(self, index: int, folder: Path, traversal: Traversal | None) -> Iterator[Forms]:
        script, deadline = self._script, self._deadline
        words, _ = expand(script.parts[index].words, folder, deadline)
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
            forms = _forms_of(folder, name)
            if not os.path.isdir(forms[1]):  # noqa: PTH112
                yield forms
            elif traversal:
                yield from traverse(replace(traversal, starts=[name]), folder, deadline)

    def _read(self, files: Iterable[Forms]) -> list[Path]:
        """Check the files that a reader comes upon. Return one outside the workspace, if any."""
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
            if not outside and not self._may_read((path, real)):
                outside.append(real)
        return outside


def _only_counts(part: Part) -> bool:
    """Return whether it is a `wc` that gets its files from a plain `xargs`."""
    if len(part.layers) != 2 or part.words[0].text != "wc":
        return False
    program, *options = (word.text for word in part.layers[0][: -len(part.words)])
    return program == "xargs" and set(options) <= {"-0", "-r"}


def _echoes_nothing_secret(part: Part) -> bool:
    unsure = (word.source for word in part.words if not word.certain)
    return part.words[0].text == "echo" and all(map(_HARMLESS_WORD.fullmatch, unsure))


def _files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if path not in ("", "-", *_STREAMS)]


def _spellings(words: Sequence[Word]) -> Iterator[str]:
    yield " ".join(word.source for word in words)
    if " " not in words[0].text:
        yield " ".join(word.text for word in words)


def _every_spelling(words: Sequence[Word]) -> Iterator[str]:
    """Yield the spellings that deny and ask rules see: `/bin/rm` is also `rm`."""
    yield from _spellings(words)
    program, *arguments = [value for word in words for value in word.values]
    program = program.rpartition("/")[2]
    yield " ".join([program, *arguments])
    if program == "git":
        yield " ".join([program, *arguments[git.after_globals(arguments) :]])


def _forms_of(folder: Path, path: str) -> Forms:
    return Path(os.path.normpath(folder / path)), real_path(folder / path)
