"""Holds every part of a shell command against the rules."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from graphcoder.policy.findings import Findings
from graphcoder.policy.shell import git, programs
from graphcoder.policy.shell.script import Part, Redirect, Script, parse
from graphcoder.policy.shell.sweeps import swept
from graphcoder.policy.shell.usage import Sweep, Usage
from graphcoder.policy.shell.words import Word, expand
from graphcoder.policy.shell.wrappers import program_of
from graphcoder.text import storable
from graphcoder.workspace.listing import Deadline

LOOK_SECONDS = 2
"""For expanding globs and looking through folders. A command that needs more is not read-only."""
_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_RUNS = "It runs a command."


def examine(command: str, found: Findings) -> None:
    policy = found.policy
    script = parse(storable(command), policy.workspace.root)
    whole = [command.strip()]
    found.match(policy.deny.for_command(whole), policy.ask.for_command(whole))
    examiner = _Examiner(script, found)
    for part in script.parts:
        examiner.match_rules(part)
    for part in script.parts:
        if not found.denied:
            examiner.part(part)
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
    def __init__(self, script: Script, found: Findings) -> None:
        self._script = script
        self._found = found
        self._policy = found.policy
        self._deadline = Deadline(LOOK_SECONDS)
        self._has_followed_feed = False

    def match_rules(self, part: Part) -> None:
        spellings = [text for layer in part.layers for text in _every_spelling(layer)]
        policy = self._policy
        self._found.match(policy.deny.for_command(spellings), policy.ask.for_command(spellings))
        names = [word.text.rpartition("/")[2] for word in part.words]
        if any(a == "graphcoder" and b == "trust" for a, b in pairwise(names)):
            self._found.powerful.append("It would trust a project's settings in your name.")

    def part(self, part: Part) -> None:
        is_plain = part.bare == len(part.layers) - 1 and not part.is_fed
        is_plain = is_plain and part.words[0].text == program_of(part.words)
        outside: list[Path] = []
        for folder in sorted(part.folders):
            arguments, is_certain = self._expand(part.words, folder)
            usage = self._usage(arguments, folder)
            self._restrict(usage, folder)
            # Even `echo ../*` shows what is in a folder.
            written = {value for word in part.words for value in word.values}
            listed = [argument for argument in arguments if argument not in written]
            paths = _files([*usage.reads, *usage.looks, *listed])
            touched = [_forms(folder, path) for path in dict.fromkeys(paths)]
            outside += [forms[-1] for forms in touched if not self._may_read(forms)]
            outside += self._sweep(usage.sweep, folder) if usage.sweep else []
            if usage.is_reader and (part.is_fed or not is_certain):
                self._follow_feed()
            is_plain = is_plain and usage.plain and is_certain and not self._deadline.reached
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
        found = self._found
        for folder in sorted(redirect.folders):
            paths, is_certain = expand(redirect.target, folder, self._deadline)
            if not is_certain:
                found.changes = True
                found.doubts.append(
                    f"It redirects to {redirect.target.source}, which is not known."
                )
            for path in paths:
                if path in _STREAMS:
                    continue
                if not redirect.writes:
                    found.read(*_forms(folder, path))
                    # Bash opens a connection for a path under /dev/tcp.
                    found.changes |= path.startswith("/dev/")
                    continue
                found.write(*_forms(folder, path))
                found.match(self._policy.deny.for_tool("Edit"), self._policy.ask.for_tool("Edit"))

    def _usage(self, arguments: list[str], folder: Path) -> Usage:
        program = arguments[0].rpartition("/")[2]
        if program == "git":
            return git.usage_of(arguments[1:], folder, self._policy.hidden)
        return programs.usage_of(program, arguments[1:])

    def _restrict(self, usage: Usage, folder: Path) -> None:
        for path in _files(usage.reads):
            self._found.restrict_read(*_forms(folder, path))
        for path in _files(usage.writes):
            forms = _forms(folder, path)
            self._found.restrict_write(self._policy.edit_denial(*forms), *forms)
        for path in usage.shown_by_git[:1]:
            self._found.denied.append(
                f"This could print {path}, which may not be read. Name the paths that you need."
            )

    def _may_read(self, forms: tuple[Path, Path]) -> bool:
        policy = self._policy
        return policy.workspace.contains(forms[-1]) or bool(policy.allow.for_path("Read", *forms))

    def _sweep(self, sweep: Sweep, folder: Path) -> list[Path]:
        """Returns a file outside the workspace that it reaches, if there is one."""
        outside: list[Path] = []
        for start in sweep.starts:
            for path, real in swept(sweep, folder / start, self._deadline):
                forms = (path,) if path is real else (path, real)
                if self._policy.read_denial(*forms):
                    self._found.denied.append(
                        f"This would read {self._policy.workspace.name(path)}, which is denied. "
                        "Use Grep, which leaves it out, or name narrower paths."
                    )
                    return []
                if rule := self._policy.ask.for_path("Read", *forms):
                    self._found.match(None, rule)
                if not outside and not self._may_read((path, real)):
                    outside.append(real)
        return outside

    def _follow_feed(self) -> None:
        """A reader gets names from elsewhere in the script, so look at what the rest names."""
        if self._has_followed_feed:
            return
        self._has_followed_feed = True
        for part in self._script.parts:
            for folder in sorted(part.folders):
                program, *arguments = self._expand(part.words, folder)[0]
                if program == "find":
                    self._sweep(programs.found_by(arguments), folder)
                elif program in ("echo", "printf", "ls"):
                    named = [path for path in arguments if os.path.lexists(folder / path)]
                    self._restrict(Usage(reads=named), folder)

    def _expand(self, words: Sequence[Word], folder: Path) -> tuple[list[str], bool]:
        expanded = [expand(word, folder, self._deadline) for word in words]
        arguments = [argument for arguments, _ in expanded for argument in arguments]
        return arguments, all(is_certain for _, is_certain in expanded)


def _files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if path not in ("", "-", *_STREAMS)]


def _forms(folder: Path, path: str) -> tuple[Path, Path]:
    return Path(os.path.normpath(folder / path)), Path(os.path.realpath(folder / path))


def _spellings(words: Sequence[Word]) -> Iterator[str]:
    yield " ".join(word.source for word in words)
    if " " not in words[0].text:
        yield " ".join(word.text for word in words)


def _every_spelling(words: Sequence[Word]) -> Iterator[str]:
    """For rules that restrict, `/bin/rm` is `rm` and `git -C . push` is `git push`."""
    yield from _spellings(words)
    program, *arguments = [value for word in words for value in word.values]
    program = program.rpartition("/")[2]
    yield " ".join([program, *arguments])
    if program == "git":
        yield " ".join([program, *arguments[git.after_globals(arguments) :]])
