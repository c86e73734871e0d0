"""Describes one simple command: its options and operands, and what it does with files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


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
class Usage:
    plain: bool = False
    """It changes nothing and runs nothing, and touches no paths but those named here."""
    reads: list[str] = field(default_factory=list)
    """Paths whose content it may show or copy."""
    loads: list[str] = field(default_factory=list)
    """Paths that the shell runs, as a `.env` is run for its variables. It shows nothing of them."""
    looks: list[str] = field(default_factory=list)
    """Paths of which it shows only names, sizes and the like."""
    writes: list[str] = field(default_factory=list)
    trees: list[str] = field(default_factory=list)
    """Folders that it changes along with all that is inside."""
    copies: list[tuple[str, str]] = field(default_factory=list)
    """Each a folder, and the place or folder that gets all of its files."""
    searched: list[str] = field(default_factory=list)
    """Folders in which it reads every file."""
    follows_links: bool = False
    is_unlabelled: bool = False
    """It prints from files that it does not name, and not in the usual form of a search or diff."""


def reader(given: Arguments, files: list[str], *, plain: bool = True) -> Usage:
    """Describe a command that shows `files`. An unlisted option may name one too, or do harm."""
    reads = [*files, *filter(None, given.unlisted)]
    return Usage(plain=plain and not given.unlisted, reads=reads)
