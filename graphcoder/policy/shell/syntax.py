"""Reads tree-sitter's nodes, and notices where bash would read the text differently.

The grammar is made for editors: on odd input it gives a tidy tree that is wrong.
"""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

from graphcoder.policy.shell.words import HOLE, UNKNOWN, Word, quoted, read_word, variable_values
from graphcoder.text import storable

if TYPE_CHECKING:
    from tree_sitter import Language, Node

SUBSTITUTIONS = ("command_substitution", "process_substitution")
REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_EXPANSIONS = (
    *SUBSTITUTIONS,
    *("simple_expansion", "expansion", "arithmetic_expansion", "ansi_c_string"),
)
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d?#@*$!-])|\$\{(\w+)(?::?-[\w./-]*)?\}", re.ASCII)
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_LOST_DASH = re.compile(r"(?<=[ \t])-(?=[ \t]+<<)")
_DELIMITER = re.compile(r"""(['"]?)([\w.-]+)\1|\\([\w.-]+)""")


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class Source:
    def __init__(self, text: str) -> None:
        from tree_sitter import Parser

        # The grammar drops the dash of `python - <<END`, unless it is quoted.
        self._data = _LOST_DASH.sub('"-"', text).encode(errors="replace")
        self.root = Parser(_bash()).parse(self._data).root_node
        self.sound = not (self.root.has_error or _CONTROL.search(self._data))
        """False once anything shows that the tree cannot be relied on."""
        self.evaluates = False
        """True once an expansion is seen that may run code which is held in a variable."""
        self._check_gap(0, self.root.start_byte)
        self._check_gap(self.root.end_byte, len(self._data))

    def text(self, node: "Node") -> str:
        return self._between(node.start_byte, node.end_byte)

    def word(self, node: "Node", assigned: Mapping[str, Sequence[str]]) -> Word:
        holed, position, values = "", node.start_byte, []
        for expansion in outermost(node, _EXPANSIONS):
            text = self.text(expansion)
            # In quotes, the node takes in the blanks before it.
            blanks = text[: len(text) - len(text.lstrip())]
            holed += self._between(position, expansion.start_byte) + blanks + HOLE
            position = expansion.end_byte
            values.append(self._values(expansion.type, text.lstrip(), assigned))
        holed += self._between(position, node.end_byte)
        if word := read_word(self.text(node), holed, values):
            return word
        self.sound = False
        return Word(self.text(node), (UNKNOWN,), certain=False)

    def check_words(self, nodes: Sequence["Node"]) -> None:
        """Mark the tree unsound unless only blanks lie between a command's words and redirects."""
        for left, right in pairwise(sorted(nodes, key=lambda node: node.start_byte)):
            gap = self._between(left.end_byte, right.start_byte).replace("\\\n", "")
            may_touch = right.type in REDIRECTS and self.text(right)[0] in "<>&"
            if gap.strip(" \t") or not (gap or may_touch or not left.is_named):
                self.sound = False

    def check_statements(self, node: "Node") -> None:
        for left, right in pairwise(node.children):
            self._check_gap(left.end_byte, right.start_byte)
        for comment in (child for child in node.children if child.type == "comment"):
            before = self._between(max(comment.start_byte - 2, 0), comment.start_byte)
            if before and (before[-1] not in " \t\n;" or before[0] == "\\"):
                self.sound = False

    def here_document(self, redirect: "Node") -> str:
        """Return a here document's text, and check that bash would end it at the same line."""
        parts = {child.type: child for child in redirect.children}
        start, body, end = (parts.get(f"heredoc_{name}") for name in ("start", "body", "end"))
        named = _DELIMITER.fullmatch(self.text(start)) if start else None
        if not (start and named and end):
            self.sound = False
            return ""
        # The shell ends the document at the first line that is the delimiter and nothing else.
        indent = r"\t*" if "<<-" in parts else ""
        closing = re.compile(f"\n{indent}{re.escape(named[2] or named[3])}(?=\n|\\Z)".encode())
        found = closing.search(self._data, start.end_byte)
        text = self.text(body) if body else ""
        if found is None or found.end() != end.end_byte:
            self.sound = False
        elif named[0] == named[2]:
            whole = self._between(start.end_byte, end.start_byte).partition("\n")[2]
            self.evaluates |= "$" in whole
            self.sound &= not re.search(r"`|\$\(|\\\n", whole)
        return text

    def _values(self, kind: str, text: str, assigned: Mapping[str, Sequence[str]]) -> Sequence[str]:
        if variable := _VARIABLE.fullmatch(text):
            return variable_values(variable[1] or variable[2], assigned)
        if kind == "ansi_c_string":
            self.sound &= "\\'" not in text
            return [quoted(_decoded(text[2:-1]))]
        if kind not in SUBSTITUTIONS:
            self.evaluates = True
            self.sound &= not re.search(r"`|[$<>]\(", text[2:])
        elif text.startswith("`") and re.search(r"[`\\#]", text[1:-1]):
            self.sound = False
        return ["." if text in ("$(pwd)", "`pwd`") else UNKNOWN]

    def _check_gap(self, start: int, end: int) -> None:
        if self._between(start, end).replace("\\\n", "").strip(" \t\n"):
            self.sound = False

    def _between(self, start: int, end: int) -> str:
        return self._data[start:end].decode(errors="replace")


def outermost(node: "Node", kinds: Sequence[str]) -> Iterator["Node"]:
    if node.type in kinds:
        yield node
    else:
        for child in node.children:
            yield from outermost(child, kinds)


def _decoded(escapes: str) -> str:
    if re.search(r"\\[^\\abfnrtvxu0-7]", escapes):
        return UNKNOWN
    try:
        return storable(codecs.decode(escapes, "unicode_escape")).replace(HOLE, "")
    except UnicodeError:
        return UNKNOWN
