"""Describes one simple command: its options and operands, and what it does with files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from graphcoder.workspace.patterns import translate


@dataclass(frozen=True)
class Grammar:
    """A program's harmless options: those that write nothing, run nothing and name no file."""

    flags: str = ""
    valued: str = ""
    """Letters that take a value."""
    long: str = ""
    """Names with spaces between them. One that ends in `=` may take the next word as its value."""


@dataclass
class Arguments:
    options: list[tuple[str, str]] = field(default_factory=list)
    """Each without its dashes, and its value."""
    operands: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    """For each option that the grammar does not list, the text attached to it."""

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


def split(words: Sequence[str], grammar: Grammar) -> Arguments:
    found = Arguments()
    long = grammar.long.split()
    rest = iter(words)
    for word in rest:
        if word == "--":
            found.operands += rest
        elif word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if f"{name}=" in long:
                value = value if equals else next(rest, "")
            elif name not in long:
                found.unlisted.append(value)
            found.options.append((name, value))
        elif word.startswith("-") and word != "-":
            _letters(word[1:], rest, grammar, found)
        else:
            found.operands.append(word)
    return found


def _letters(letters: str, rest: Iterator[str], grammar: Grammar, found: Arguments) -> None:
    for index, letter in enumerate(letters):
        attached = letters[index + 1 :]
        if letter in grammar.valued:
            found.options.append((letter, attached or next(rest, "")))
            return
        if letter not in grammar.flags:
            found.unlisted.append(attached)
        found.options.append((letter, ""))


@dataclass(frozen=True)
class Traversal:
    """A recursive read of some folders, as by `grep -r`."""

    starts: list[str]
    only: list[str] = field(default_factory=list)
    """If there are any, a file's name must match one of these."""
    skipped_files: list[str] = field(default_factory=list)
    skipped_folders: list[str] = field(default_factory=list)
    skips_dot_files: bool = False
    skips_ignored: bool = False
    follows_links: bool = False

    def takes(self, path: str, is_folder: bool) -> bool:
        """Return whether the globs let `path` through. It begins with one of `starts`."""
        skipped = self.skipped_folders if is_folder else self.skipped_files
        if any(_matches(glob, path) for glob in skipped):
            return False
        return is_folder or not self.only or any(_matches(glob, path) for glob in self.only)


def _matches(glob: str, path: str) -> bool:
    if "/" in glob:
        return _regex(glob).fullmatch(path) is not None
    return fnmatchcase(path.rpartition("/")[2], glob)


@lru_cache
def _regex(glob: str) -> re.Pattern[str]:
    return re.compile(translate(glob.removeprefix("/")), re.DOTALL)


@dataclass(frozen=True)
class Usage:
    plain: bool = False
    """It changes nothing and runs nothing, and touches no paths but those named here."""
    is_reader: bool = False
    reads: list[str] = field(default_factory=list)
    """Paths whose content it may show or copy."""
    looks: list[str] = field(default_factory=list)
    """Paths of which it shows only names, sizes and the like."""
    writes: list[str] = field(default_factory=list)
    trees: list[str] = field(default_factory=list)
    """Folders that it changes along with all that is inside."""
    copies: list[tuple[str, str]] = field(default_factory=list)
    """Each a folder, and the place or folder that gets all of its files."""
    traversal: Traversal | None = None
    shown_by_git: list[str] = field(default_factory=list)
    """Denied files that it would print from a repository."""
    needed_by_git: list[str] = field(default_factory=list)
    """Denied files without which git fails, as it does in the sandbox."""


def reader(given: Arguments, files: list[str], *, plain: bool = True) -> Usage:
    """Describe a command that shows `files`. An unlisted option may name one too, or do harm."""
    reads = [*files, *filter(None, given.unlisted)]
    return Usage(plain=plain and not given.unlisted, is_reader=True, reads=reads)


def searcher(given: Arguments, traversal: Traversal, *, plain: bool = True) -> Usage:
    return replace(reader(given, traversal.starts, plain=plain), traversal=traversal)
