"""Splits a command line into its simple commands and redirects, and finds where each runs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphcoder.policy.shell import wrappers
from graphcoder.policy.shell.syntax import REDIRECTS, SUBSTITUTIONS, Source, outermost
from graphcoder.policy.shell.words import Word, literal
from graphcoder.text import storable
from graphcoder.workspace.paths import real_path
from graphcoder.workspace.patterns import is_fixed

if TYPE_CHECKING:
    from tree_sitter import Node

Folders = frozenset[Path]

LONGEST_COMMAND = 200_000
_MOST_FOLDERS = 8
_MOST_LAYERS = 16
_DEEPEST_SCRIPT = 5
_LOOPS = ("for_statement", "while_statement")
_SEQUENCES = ("program", "compound_statement", "subshell", "command_substitution", "do_group")
_GROUPS = (
    *(*_LOOPS, *_SEQUENCES, "process_substitution", "pipeline", "negated_command"),
    *("if_statement", "elif_clause", "else_clause", "variable_assignments"),
)
_OWN_PROCESS = ("subshell", "command_substitution", "process_substitution")


@dataclass(frozen=True)
class Part:
    """One simple command."""

    layers: tuple[Sequence[Word], ...]
    """The words as written, then with one wrapper after another taken off."""
    bare: int
    """The last layer that an allow rule may match."""
    folders: Folders
    """Where it may run, after any `cd`."""

    @property
    def words(self) -> Sequence[Word]:
        return self.layers[-1]

    @property
    def is_fed(self) -> bool:
        """Whether it is given more arguments than are written."""
        return any(wrappers.program_of(layer) in ("xargs", "find") for layer in self.layers[:-1])


@dataclass(frozen=True)
class Redirect:
    target: Word
    writes: bool
    folders: Folders


@dataclass
class Script:
    parts: list[Part] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    parsed: bool = True
    """If false, the parts are guesses: good enough to refuse the command, never to allow it."""
    opaque: bool = False
    """It may do more than its parts show."""
    assigned: dict[str, list[str]] = field(default_factory=dict)
    captured: set[int] = field(default_factory=set)
    """The parts, by index, whose output another command gets."""
    pipes: set[int] = field(default_factory=set)
    """The parts whose output is all that the next part reads."""


class _After(NamedTuple):
    """Where the shell may be after a statement."""

    success: Folders
    anyhow: Folders


def programs_of(command: str) -> set[str]:
    """Return the programs that a command line runs, and the wrappers around them."""
    parts = parse(storable(command), Path()).parts
    return {layer[0].text for part in parts for layer in part.layers if layer}


def parse(command: str, folder: Path) -> Script:
    script = Script()
    _add(script, command, frozenset([folder]), 0)
    return script


def _add(script: Script, text: str, here: Folders, depth: int) -> None:
    if len(text) <= LONGEST_COMMAND and depth <= _DEEPEST_SCRIPT:
        source = Source(text)
        try:
            _Walk(script, source, depth).statement(source.root, here)
        except RecursionError:
            source.sound = False
        script.opaque |= source.evaluates
        if source.sound:
            return
    script.parsed = False
    _guess(script, text[:LONGEST_COMMAND], here)


def _guess(script: Script, text: str, here: Folders) -> None:
    text = re.sub(r"""\\\n|['"\\\0]""", "", text)
    for arrow, target in re.findall(r"(>\|?|<(?<!<<)(?!<))[ \t]*([^\s;&|<>()`]+)", text):
        script.redirects.append(Redirect(literal(target), arrow != "<", here))
    for piece in dict.fromkeys(re.split(r"[;&|\n()`{}]", text)):
        if words := re.sub(r"^\s*(then|do|else|if|while|!)\s|,", " ", piece).split():
            script.parts.append(_part([literal(word) for word in words], here))


def _part(words: Sequence[Word], here: Folders, outer: Sequence[Sequence[Word]] = ()) -> Part:
    layers, bare = [*outer, words], 0
    while len(layers) < _MOST_LAYERS:
        inner, is_harmless = wrappers.unwrap(layers[-1])
        if not inner:
            break
        if is_harmless and bare == len(layers) - 1:
            bare += 1
        layers.append(inner)
    return Part(tuple(layers), bare, here)


class _Walk:
    def __init__(self, script: Script, source: Source, depth: int) -> None:
        self._script = script
        self._source = source
        self._depth = depth

    def statement(self, node: "Node", here: Folders, redirects: Sequence["Node"] = ()) -> _After:
        """Walk a statement.

        The grammar hangs `redirects` on a list, but they are its last command's.
        """
        if node.type == "redirected_statement":
            self._source.check_words(node.children)
            own = [child for child in node.children if child.type in REDIRECTS]
            if body := node.child_by_field_name("body"):
                return self.statement(body, here, [*own, *redirects])
            return self._command([], [*own, *redirects], here)
        if node.type == "command":
            self._source.check_words(node.children)
            own = [child for child in node.children if child.type in REDIRECTS]
            words = [child for child in node.children if child.type not in REDIRECTS]
            return self._command(words, [*own, *redirects], here)
        if node.type == "list":
            return self._list(node, here, redirects)
        if node.type in ("pipeline", "negated_command"):
            return self._group(node, here, redirects)
        self._command([], redirects, here)
        if node.type in _GROUPS and not self._source.text(node).startswith("(("):
            return self._group(node, here, ())
        return self._other(node, here)

    def _list(self, node: "Node", here: Folders, redirects: Sequence["Node"]) -> _After:
        self._source.check_statements(node)
        left = self.statement(node.children[0], here)
        if node.children[1].type == "&&":
            right = self.statement(node.children[-1], left.success, redirects)
            return _After(right.success, left.anyhow | right.anyhow)
        right = self.statement(node.children[-1], left.anyhow, redirects)
        return _After(left.success | right.success, left.anyhow | right.anyhow)

    def _group(self, node: "Node", start: Folders, redirects: Sequence["Node"]) -> _After:
        self._source.check_statements(node)
        children = [child for child in node.named_children if child.type != "comment"]
        if variable := node.child_by_field_name("variable"):
            values = node.children_by_field_name("value")
            self._source.check_words(values)
            words = [self._word(value, start) for value in values]
            self._assign(self._source.text(variable), [p for w in words for p in w.patterns])
            children = children[-1:]
        here = start
        stages = []
        for child in children:
            first = len(self._script.parts)
            after = self.statement(child, here, redirects if child == children[-1] else ())
            stages.append(range(first, len(self._script.parts)))
            is_detached = child.next_sibling is not None and child.next_sibling.type == "&"
            is_sure = node.type in _SEQUENCES and not is_detached
            here = after.anyhow if is_sure else here | after.anyhow
        self._note_flow(node, stages)
        if node.type in _LOOPS and here != start:
            self._script.opaque = True
        here = start if node.type in _OWN_PROCESS else here
        return _After(here, here)

    def _note_flow(self, node: "Node", stages: Sequence[range]) -> None:
        if node.type in SUBSTITUTIONS:
            self._script.captured.update(*stages)
        elif node.type == "pipeline":
            self._script.captured.update(*stages[:-1])
            single = (pair[0] for pair in pairwise(stages) if len(pair[0]) == len(pair[1]) == 1)
            self._script.pipes.update(*single)

    def _other(self, node: "Node", here: Folders) -> _After:
        text = self._source.text(node)
        if node.type in REDIRECTS:
            return self._command([], [node], here)
        if node.type == "variable_assignment":
            self._assignment(node, here)
        elif node.type == "test_command" and not text.startswith("[["):
            # `[` is a program like any other, so a `>` in its arguments is a redirect.
            _add(self._script, f"test {text[1:-1]}", here, self._depth + 1)
        elif node.type in ("declaration_command", "unset_command"):
            self._script.opaque = True
            for child in node.named_children:
                self.statement(child, here)
            self._script.parts.append(_part([literal(word) for word in text.split()], here))
        else:
            self._script.opaque = True
            if node.type != "raw_string" and not node.children and re.search(r"`|\$\(", text):
                self._source.sound = False
            for child in node.named_children:
                here |= self.statement(child, here).anyhow
        return _After(here, here)

    def _assignment(self, node: "Node", here: Folders) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name is None or name.type != "variable_name" or (value and value.type == "array"):
            self._script.opaque = True
            self._substitute(node, here)
        else:
            self._assign(self._source.text(name), self._word(value, here).patterns if value else ())

    def _assign(self, name: str, patterns: Sequence[str]) -> None:
        self._script.opaque |= not wrappers.is_own_variable(name)
        if patterns:
            self._script.assigned.setdefault(name, []).extend(patterns)

    def _command(self, nodes: list["Node"], redirects: Sequence["Node"], here: Folders) -> _After:
        given_input: list[str] = []
        following: list[Node] = []
        for redirect in redirects:
            nodes = nodes + self._redirect(redirect, here, given_input, following)
        words = [self._word(node, here) for node in nodes]
        after = self._run(_part(words, here), given_input) if words else _After(here, here)
        if redirects:
            # A command whose redirect fails does not run.
            after = _After(after.success, after.anyhow | here)
        for node in following:
            anywhere = after.anyhow | self.statement(node, after.anyhow).anyhow
            after = _After(anywhere, anywhere)
        return after

    def _run(self, part: Part, given_input: Sequence[str]) -> _After:
        self._script.parts.append(part)
        self._script.opaque |= not part.words[0].certain
        for words in wrappers.run_by_find(part.words):
            if words:
                self._run(_part(words, part.folders, part.layers), ())
        for text in wrappers.scripts_in(part.words, given_input):
            _add(self._script, text, part.folders, self._depth + 1)
        if part.words[0].text in ("cd", "pushd", "popd"):
            return self._move(part)
        return _After(part.folders, part.folders)

    def _move(self, part: Part) -> _After:
        here = part.folders
        name, *arguments = part.words
        target = arguments[-1] if arguments else literal(str(Path.home()))
        moved = frozenset(Path(os.path.normpath(folder / target.guess)) for folder in here)
        is_known = (
            name.text == "cd"
            and len(arguments) <= 1
            and len(part.layers) == 1
            and target.certain
            and [is_fixed(pattern) for pattern in target.patterns] == [True]
            and not target.text.startswith("-")
            and not os.environ.get("CDPATH")
        )
        if len(here | moved) > _MOST_FOLDERS:
            self._script.parsed = False
            return _After(here, here)
        if not is_known:
            self._script.opaque = True
            return _After(here | moved, here | moved)
        if all(os.access(f"{folder}/{target.text}/.", os.X_OK) for folder in here):
            # Where `..` follows a link and leads nowhere, bash goes by the link's target.
            real = frozenset(real_path(folder / target.text) for folder in here)
            return _After(moved | real, moved | real)
        return _After(moved, here | moved)

    def _redirect(
        self, node: "Node", here: Folders, given_input: list[str], following: list["Node"]
    ) -> list["Node"]:
        """Note a redirect. Return the command's arguments that the grammar took for part of it."""
        if node.type == "heredoc_redirect":
            return self._here_document(node, here, given_input, following)
        self._source.check_words([c for c in node.children if c.type != "file_descriptor"])
        words = [child for child in node.named_children if child.type != "file_descriptor"]
        arrow = next((child.type for child in node.children if not child.is_named), "")
        if not words or arrow.endswith("-"):
            return words
        target = self._word(words[0], here)
        if node.type == "herestring_redirect":
            self._script.opaque |= not target.certain
            given_input.append(target.guess)
        elif not (arrow.endswith("&") and re.fullmatch(r"\d+-?|-", target.source)):
            self._script.redirects.append(Redirect(target, ">" in arrow, here))
        return words[1:]

    def _here_document(
        self, node: "Node", here: Folders, given_input: list[str], following: list["Node"]
    ) -> list["Node"]:
        given_input.append(self._source.here_document(node))
        arguments = node.children_by_field_name("argument")
        for child in node.named_children:
            if child.type in REDIRECTS:
                arguments += self._redirect(child, here, given_input, following)
            elif child.type == "heredoc_body":
                self._substitute(child, here)
            elif child not in arguments and not child.type.startswith(("heredoc_", "file_desc")):
                following.append(child)
        return arguments

    def _word(self, node: "Node", here: Folders) -> Word:
        self._substitute(node, here)
        return self._source.word(node, self._script.assigned)

    def _substitute(self, node: "Node", here: Folders) -> None:
        for inner in outermost(node, SUBSTITUTIONS):
            self.statement(inner, here)
