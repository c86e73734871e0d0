"""Finds assertions that cannot fail, because their test catches the error and does nothing.

No run shows these. Such a test even fails without a change, if the old code hangs or crashes.
"""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from graphcoder.verify.edits import Edit
from graphcoder.verify.findings import Weakening
from graphcoder.verify.syntax import Source

_ASSERTS = re.compile(rb"\b(assert\w*|expect)\b")
_ANY_FAILURE = rb".*\b((Base)?Exception|AssertionError)\b"
_CATCHES_ALL = re.compile(rb"except\s*:|catch\b|" + _ANY_FAILURE, re.DOTALL)
_SUPPRESSES = re.compile(rb"suppress\(" + _ANY_FAILURE)
_IDLE = re.compile(
    rb"(pass|\.\.\.|continue|return|(print|console\.\w+)\(.*\));?|(#|//|/\*).*", re.S
)


def swallowing_tests(edits: Sequence[Edit]) -> dict[str, Weakening]:
    """Return the test files that have more such assertions than before."""
    worse = (e for e in edits if _count(e.path, e.new) > _count(e.path, e.old))
    return {edit.path: "swallows" for edit in worse}


def _count(path: str, content: bytes) -> int:
    if not (_ASSERTS.search(content) and (source := Source.parse(path, content))):
        return 0
    bodies = (node.child_by_field_name("body") for node in _swallowing(source))
    return sum(len(_ASSERTS.findall(source.text(body))) for body in bodies if body)


def _swallowing(source: Source) -> Iterator[Node]:
    pending = [source.root]
    while pending:
        pending += (node := pending.pop()).named_children
        if node.type in ("except_clause", "catch_clause") and node.parent:
            block = node.named_children[-1]
            heading = source.content[node.start_byte : block.start_byte]
            is_idle = all(_IDLE.fullmatch(source.text(one)) for one in block.named_children)
            # An `else` that fails is how a test says that it wants the error.
            has_else = any(one.type == "else_clause" for one in node.parent.children)
            if is_idle and not has_else and _CATCHES_ALL.match(heading):
                yield node.parent
        elif node.type == "with_clause" and node.parent and _SUPPRESSES.search(source.text(node)):
            yield node.parent
