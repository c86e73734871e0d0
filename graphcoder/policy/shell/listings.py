"""Works out the paths that a command comes upon: those `find` prints, or `grep -r` opens."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import dropwhile
from pathlib import Path

from graphcoder.policy.shell import git
from graphcoder.policy.shell.programs import listed_by_rg, starts_in
from graphcoder.policy.shell.usage import Grammar, Traversal, split
from graphcoder.policy.shell.words import UNKNOWN, entries_of
from graphcoder.policy.shell.wrappers import FIND_COMMANDS
from graphcoder.workspace.paths import real_path, repository_top
from graphcoder.workspace.walk import Deadline, Ignores

_OWN_IGNORE_FILES = {".ignore", ".rgignore"}
_PRINTS = ("-print", "-print0", "-printf", "-ls", "-fprint")
_ENDS_OF_TERMS = (")", "-o", "-or", ",")
_MOST_WORDS = 200
# Without repetition, grep and Python agree on these, and matching is quick.
_SIMPLE = r"\^?(?:[\w/.-]|\\\.)+\$?"
_SIMPLE_EXTENDED = r"(?:[\w/.^$|-]|\\\.|\([\w/|-]+\)){1,100}"


def named_by(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    """Yield the paths that a command spells out or finds, relative to `folder`."""
    program, *arguments = words
    if program == "find":
        yield from _found_by(arguments, folder, deadline)
    elif program in ("echo", "printf", "ls"):
        yield from (path for path in arguments if os.path.lexists(folder / path))


def listed_by(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    """Yield the paths that a command comes upon by itself, relative to `folder`."""
    program, *arguments = words
    if program == "ls":
        yield from _ls(arguments, folder, deadline)
    elif program == "git":
        yield from git.listed_by(arguments, folder)
    elif program == "rg" and (traversal := listed_by_rg(arguments)):
        for path, _ in traverse(traversal, folder, deadline):
            yield os.path.relpath(path, folder)


def filter_of(words: Sequence[str]) -> Callable[[str], bool] | None:
    """Return a test of the lines that a command lets through, if it is a simple `grep`."""
    given = split(words[1:], Grammar("Ev"))
    if words[0] != "grep" or given.unlisted or len(given.operands) != 1:
        return None
    pattern = given.operands[0]
    if not re.fullmatch(_SIMPLE_EXTENDED if given.has("E") else _SIMPLE, pattern):
        return None
    if pattern.count("(") > 3:
        return None
    return lambda line: bool(re.search(pattern, line)) != given.has("v")


def traverse(traversal: Traversal, cwd: Path, deadline: Deadline) -> Iterator[tuple[Path, Path]]:
    """Yield each file as it is spelled and as it resolves. Shallow ones come first."""
    for start in traversal.starts:
        yield from _files_under(start, traversal, cwd, deadline)


def _files_under(
    given: str, traversal: Traversal, cwd: Path, deadline: Deadline
) -> Iterator[tuple[Path, Path]]:
    start = real_path(cwd / given)
    prefix = "".join(f"{name}/" for name in Path(given).parts)
    heeds_rules = traversal.skips_ignored and repository_top(start)
    ignores = Ignores.at(start, start) if heeds_rules else None
    skips = not any(os.path.lexists(p / name) for p in start.parents for name in _OWN_IGNORE_FILES)
    pending = deque([(start, prefix, ignores, skips)])
    entered = {start}
    while pending and not deadline.passed():
        folder, prefix, ignores, skips = pending.popleft()
        entries = entries_of(folder)
        # These files can bring back anything that would be skipped.
        skips = skips and _OWN_IGNORE_FILES.isdisjoint(entry.name for entry in entries)
        for entry in entries:
            is_link = entry.is_symlink()
            if is_link and not traversal.follows_links:
                continue
            path = folder / entry.name
            real = real_path(path) if is_link else path
            is_folder = os.path.isdir(real) if is_link else entry.is_dir()  # noqa: PTH112
            if not traversal.takes(prefix + entry.name, is_folder):
                continue
            if skips and _is_skipped(traversal, path, is_folder, ignores):
                continue
            if not is_folder:
                yield path, real
            elif real not in entered:
                entered.add(real)
                inner = ignores and ignores.inside(real)
                pending.append((real, f"{prefix}{entry.name}/", inner, skips))


def _is_skipped(traversal: Traversal, path: Path, is_folder: bool, ignores: Ignores | None) -> bool:
    # A `!name` line brings back even a dot file.
    if ignores and (verdict := ignores.verdict(path, is_folder)) is not None:
        return verdict
    return traversal.skips_dot_files and path.name.startswith(".")


def _ls(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    given = split(words, Grammar())
    shows_dots = given.has("a", "A", "f", "all", "almost-all")
    pending = [] if given.has("d", "directory") else list(given.operands or [""])
    while pending and not deadline.passed():
        place = pending.pop()
        for entry in entries_of(folder / place):
            if shows_dots or not entry.name.startswith("."):
                yield (name := str(Path(place, entry.name)))
                if given.has("R", "recursive") and entry.is_dir(follow_symlinks=False):
                    pending.append(name)


@dataclass
class _Visit:
    name: str
    """The path as find prints it."""
    kind: str
    is_given: bool = False
    is_pruned: bool = False


_Test = Callable[[_Visit, bool], bool | None]
"""A test is told whether find is sure to reach it, and gives None for an unknown outcome."""


def _found_by(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    """Yield the paths that `find` may give, shallow ones first. A doubtful path is included."""
    rest = list(dropwhile(lambda word: word in ("-H", "-L", "-P"), words))
    starts = starts_in(rest)
    tests = rest[len(starts) :]
    expression = _Expression(tests if len(tests) <= _MOST_WORDS else [])
    follows = not {"-L", "-follow"}.isdisjoint(words)
    pending = deque((start, _kind(folder / start), 0) for start in starts or ["."])
    while pending and not deadline.passed():
        name, kind, depth = pending.popleft()
        if kind == "l" and (follows or not depth):
            kind = _kind(real_path(folder / name))
        visit = _Visit(name, kind)
        if expression.gives(visit):
            yield name
        if kind == "d" and not visit.is_pruned and depth != expression.deepest:
            prefix = name.removesuffix("/")
            entries = entries_of(folder / name)
            pending += [(f"{prefix}/{entry.name}", _kind(entry), depth + 1) for entry in entries]


def _kind(entry: Path | os.DirEntry[str]) -> str:
    try:
        return "l" if entry.is_symlink() else "d" if entry.is_dir() else "f"
    except OSError:
        return "f"


class _Expression:
    def __init__(self, words: Sequence[str]) -> None:
        self.deepest: int | None = None
        self._words = deque(words)
        self._has_action = False
        self._prunes = "-depth" not in words
        self._test = self._alternatives()

    def gives(self, visit: _Visit) -> bool:
        if self._words:
            return True
        outcome = self._test(visit, True)
        return visit.is_given if self._has_action else outcome is not False

    def _alternatives(self) -> _Test:
        tests = [self._terms()]
        while self._takes("-o", "-or"):
            tests.append(self._terms())
        return partial(_until, True, tests)

    def _terms(self) -> _Test:
        tests = []
        while self._words and self._words[0] not in _ENDS_OF_TERMS:
            if not self._takes("-a", "-and"):
                tests.append(self._term())
        return partial(_until, False, tests)

    def _term(self) -> _Test:
        word = self._next()
        if word in ("!", "-not"):
            return partial(_negated, self._term())
        if word == "(":
            test = self._alternatives()
            self._takes(")")
            return test
        if word in (*FIND_COMMANDS, *_PRINTS):
            self._has_action = True
            while word in FIND_COMMANDS and self._words and self._next() not in (";", "+"):
                continue
            return partial(_give, word)
        if word == "-prune" and self._prunes:
            return _prune
        has_value = self._words and not self._words[0].startswith(("-", "(", ")", "!", ","))
        value = self._next() if has_value else ""
        if word == "-maxdepth" and value.isdecimal():
            self.deepest = int(value[:9])
            return lambda visit, is_sure: True
        return lambda visit, is_sure: _holds(word, value, visit)

    def _takes(self, *words: str) -> bool:
        return bool(self._words and self._words[0] in words and self._words.popleft())

    def _next(self) -> str:
        return self._words.popleft() if self._words else ""


def _until(decisive: bool, tests: Sequence[_Test], visit: _Visit, is_sure: bool) -> bool | None:
    is_known = True
    for test in tests:
        outcome = test(visit, is_sure and is_known)
        if outcome is decisive:
            return decisive
        is_known = is_known and outcome is not None
    return not decisive if is_known else None


def _negated(test: _Test, visit: _Visit, is_sure: bool) -> bool | None:
    outcome = test(visit, is_sure)
    return None if outcome is None else not outcome


def _give(action: str, visit: _Visit, is_sure: bool) -> bool | None:
    visit.is_given = True
    return None if action in FIND_COMMANDS else True


def _prune(visit: _Visit, is_sure: bool) -> bool:
    visit.is_pruned |= is_sure
    return True


def _holds(test: str, value: str, visit: _Visit) -> bool | None:
    if test == "-type" and value in ("f", "d", "l"):
        return visit.kind == value
    is_clear = value and not any(sign in value for sign in ("[", "\\", UNKNOWN))
    if not is_clear or test not in ("-name", "-iname", "-path", "-ipath"):
        return None
    text = visit.name.rstrip("/").rpartition("/")[2] if test.endswith("name") else visit.name
    if test.startswith("-i"):
        text, value = text.lower(), value.lower()
    return fnmatchcase(text, value)
