"""Holds every part of a shell command against the rules."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from graphcoder.policy.findings import Findings
from graphcoder.policy.reach import Reach, forms_of
from graphcoder.policy.shell import git, programs
from graphcoder.policy.shell.script import Part, Redirect, Script, parse
from graphcoder.policy.shell.usage import Usage
from graphcoder.policy.shell.words import Word, expand, expand_all
from graphcoder.policy.shell.wrappers import program_of
from graphcoder.text import storable
from graphcoder.workspace.finding.listing import Deadline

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
_HARMLESS_WORD = re.compile(r"""(?:\$\?|\$PWD\b|\$\{PWD\}|[^$`*?[{}<>\\])*""")


def examine(command: str, found: Findings, *, sandboxed: bool) -> None:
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
        self._sandboxed = sandboxed
        self._found = found
        self._policy = found.policy
        self._deadline = Deadline(LOOK_SECONDS)
        self._reach = Reach(script, found, self._deadline, sandboxed)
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
            is_plain = self._reach.is_fed_plainly(index)
        else:
            is_plain = part.bare == len(part.layers) - 1 and not part.is_fed
        is_plain = is_plain and part.words[0].text == program_of(part.words)
        outside: list[Path] = []
        for folder in sorted(part.folders):
            arguments, is_certain = expand_all(part.words, folder, self._deadline)
            usage = self._usage(arguments, folder)
            self._restrict(usage, folder)
            # Even `echo ../*` shows what is in a folder.
            written = {value for word in part.words for value in word.values}
            listed = [argument for argument in arguments if argument not in written]
            paths = _files([*usage.reads, *usage.looks, *listed])
            touched = [forms_of(folder, path) for path in dict.fromkeys(paths)]
            outside += [forms[-1] for forms in touched if not self._reach.may_read(forms)]
            outside += self._reach.sweep(usage.sweep, folder) if usage.sweep else []
            shows_content = usage.is_reader and program_of(part.words) != "wc"
            if shows_content and (part.is_fed or not is_certain):
                self._reach.follow_feed(usage)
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
                    found.read(*forms_of(folder, path))
                    # Bash opens a connection for a path under /dev/tcp.
                    found.changes |= path.startswith("/dev/")
                    continue
                found.write(*forms_of(folder, path))
                found.match(self._policy.deny.for_tool("Edit"), self._policy.ask.for_tool("Edit"))

    def _usage(self, arguments: list[str], folder: Path) -> Usage:
        program = arguments[0].rpartition("/")[2]
        if program != "git":
            return programs.usage_of(program, arguments[1:])
        setting = git.Setting(self._policy.stops_search, self._sandboxed, self._has_changed)
        return git.usage_of(arguments[1:], folder, setting)

    def _restrict(self, usage: Usage, folder: Path) -> None:
        for path in _files(usage.reads):
            self._found.restrict_read(*forms_of(folder, path))
        for path in _files(usage.writes):
            forms = forms_of(folder, path)
            self._found.restrict_write(self._policy.edit_denial(*forms), *forms)
        self._reach.write_inside(usage, folder)
        for path in usage.needed_by_git[:1]:
            self._found.too_wide.append(_GIT_NEEDS.format(path=path))
        for path in usage.shown_by_git[:1]:
            self._found.too_wide.append(
                f"This could print {path}, which may not be read. Name the paths that you need."
            )


def _only_counts(part: Part) -> bool:
    """Whether it is a `wc` that gets its files from a plain `xargs`."""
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
    """For rules that restrict, `/bin/rm` is `rm` and `git -C . push` is `git push`."""
    yield from _spellings(words)
    program, *arguments = [value for word in words for value in word.values]
    program = program.rpartition("/")[2]
    yield " ".join([program, *arguments])
    if program == "git":
        yield " ".join([program, *arguments[git.after_globals(arguments) :]])
