"""Finds the functions, methods and classes of a source file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node, Parser, QueryCursor

from graphcoder.search.languages import Grammar, load
from graphcoder.text import clip, one_line

_LONGEST_DOC = 300
_LONGEST_NAME = 100
_DEEPEST_MACRO = 3
_WIDEST_ERROR = 20_000
_WRAPPERS = frozenset(
    {
        *("decorated_definition", "export_statement", "expression_statement", "type_declaration"),
        *("lexical_declaration", "variable_declaration", "template_declaration"),
    }
)
_NAME_FIELDS = ("name", "declarator", "left", "key", "type")
_ITEM = re.compile(rb"\b(fn|struct|enum|trait|impl)\b")
_COMMENT_MARKS = re.compile(r"^\s*(?:/[/*]+!?|\*+/?|#+)|\*/\s*$|^[rRuU]?[\"']+|[\"']+$", re.M)


@dataclass(frozen=True)
class Definition:
    name: str
    """With its owner, where the syntax states that beside the name: `Server.Start`."""
    start: int
    """From 0, with the comments and decorators above."""
    end: int
    """Exclusive."""
    doc: str
    is_container: bool
    is_extension: bool
    """It adds to a type that is defined elsewhere, as a Rust `impl` does."""


def definitions(grammar: Grammar, text: str) -> list[Definition]:
    """In order, outer ones first. A function with a syntax error is left out."""
    found = _parse(grammar, text.encode(), first_line=0, depth=0)
    return sorted(found, key=lambda each: (each.start, -each.end))


def _parse(grammar: Grammar, source: bytes, first_line: int, depth: int) -> Iterator[Definition]:
    language, query = load(grammar)
    tree = Parser(language).parse(source)
    if _is_rubble(tree.root_node):
        return
    captures = QueryCursor(query).captures(tree.root_node)
    for kind in ("container", "function"):
        for node in sorted(captures.get(kind, []), key=lambda node: node.start_byte):
            name = _name(node)
            if name and (kind == "container" or not node.has_error):
                start, comments = _lead(node)
                yield Definition(
                    name=name,
                    start=first_line + start,
                    end=first_line + _last_line(node) + 1,
                    doc=_plain(_docstring(node) or comments),
                    is_container=kind == "container",
                    is_extension=node.type == "impl_item",
                )
    for node in captures.get("items", []) if depth < _DEEPEST_MACRO else []:
        body = source[node.start_byte + 1 : node.end_byte - 1]
        if _ITEM.search(body):
            yield from _parse(grammar, body, first_line + node.start_point[0], depth + 1)


def _is_rubble(root: Node) -> bool:
    """A query takes quadratic time over a long run of tokens that fit no rule."""
    broken = [root] if root.has_error else []
    while broken:
        node = broken.pop()
        if node.is_error and node.child_count > _WIDEST_ERROR:
            return True
        broken += [child for child in node.children if child.has_error]
    return False


def _name(node: Node) -> str:
    named = node
    while inner := _naming_part(named):
        named = inner
    if named == node:
        return ""
    name = _text(named).strip("\"'&*() ").replace("::", ".").replace(".prototype.", ".")
    name = re.sub(r"^(module\.)?exports\.|^this\.", "", name)
    if receiver := node.child_by_field_name("receiver"):
        name = f"{_type(receiver)}.{name}"
    return clip(name.partition("\n")[0], _LONGEST_NAME)


def _type(receiver: Node) -> str:
    return re.sub(r"\[.*|[()*]", " ", _text(receiver)).strip().rpartition(" ")[2]


def _naming_part(node: Node) -> Node | None:
    if node.type == "qualified_identifier":
        return None
    if node.type in ("reference_declarator", "parenthesized_declarator"):
        return node.named_children[-1] if node.named_children else None
    return next(filter(None, map(node.child_by_field_name, _NAME_FIELDS)), None)


def _lead(node: Node) -> tuple[int, str]:
    """The line on which the comments and attributes above begin, and those comments."""
    while node.parent and _wraps(node.parent, node):
        node = node.parent
    start = node.start_point[0]
    comments: list[str] = []
    above = node.prev_named_sibling
    if above is None and node.parent and node.parent.type == "body_statement":
        above = node.parent.prev_named_sibling
    while above and _last_line(above) == start - 1 and _is_alone(above):
        if "comment" in above.type:
            comments.append(_text(above))
        elif above.type not in ("attribute_item", "decorator"):
            break
        start = above.start_point[0]
        above = above.prev_named_sibling
    return start, "\n".join(reversed(comments))


def _wraps(outer: Node, node: Node) -> bool:
    is_group = outer.type.endswith("_declaration") and outer.named_child_count > 1
    return outer.type in _WRAPPERS and (outer.type == "template_declaration" or not is_group)


def _is_alone(node: Node) -> bool:
    before = node.prev_named_sibling
    return before is None or _last_line(before) < node.start_point[0]


def _last_line(node: Node) -> int:
    row, column = node.end_point
    return row if column or row == node.start_point[0] else row - 1


def _docstring(node: Node) -> str:
    body = node.child_by_field_name("body")
    first = body.named_child(0) if body and body.type == "block" and body.named_children else None
    if first and first.type == "expression_statement":
        first = first.named_child(0)
    return _text(first) if first and first.type == "string" else ""


def _plain(doc: str) -> str:
    return one_line(_COMMENT_MARKS.sub("", doc[: 3 * _LONGEST_DOC]), _LONGEST_DOC)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
