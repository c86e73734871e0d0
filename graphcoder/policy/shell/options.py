"""Splits a program's arguments into options and operands, as getopt does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Grammar:
    """Lists only options that neither write nor run anything, nor name a file to read."""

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
