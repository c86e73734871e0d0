"""Mechanical edits of Python, JavaScript and TypeScript. They share no code with graphcoder."""

from difflib import SequenceMatcher
from typing import NamedTuple

import tree_sitter_python
import tree_sitter_typescript
from tree_sitter import Language, Parser

_PYTHON = Language(tree_sitter_python.language())
_SCRIPT = Language(tree_sitter_typescript.language_typescript())

_PAIRS = [
    *(("==", "!="), ("===", "!=="), ("<", ">="), (">", "<="), ("is", "is not"), ("in", "not in")),
    *(("and", "or"), ("&&", "||"), ("+", "-"), ("+=", "-="), ("True", "False"), ("true", "false")),
]
_OPPOSITES = dict(_PAIRS) | {second: first for first, second in _PAIRS}
_OPERATIONS = {
    *("comparison_operator", "boolean_operator", "binary_operator", "binary_expression"),
    *("augmented_assignment", "augmented_assignment_expression"),
}
_FUNCTIONS = {
    *("function_definition", "function_declaration", "function_expression"),
    *("arrow_function", "method_definition"),
}
_FALSY = {"", "None", "False", "null", "undefined", "false", "0", "[]", "{}", '""', "''"}
_SIMPLE = {"return_statement", "raise_statement", "throw_statement", "expression_statement"}


class Edit(NamedTuple):
    line: int
    start: int
    end: int
    text: str


class File:
    """A parsed file. Its lines count from 1."""

    def __init__(self, path, text):
        self.path = path
        self.is_python = path.endswith(".py")
        self._bytes = text.encode(errors="surrogateescape")
        root = Parser(_PYTHON if self.is_python else _SCRIPT).parse(self._bytes).root_node
        self._nodes = list(_walk(root))

    def edited(self, *edits):
        content = self._bytes
        for edit in sorted(edits, key=lambda edit: -edit.start):
            text = edit.text.encode(errors="surrogateescape")
            content = content[: edit.start] + text + content[edit.end :]
        return content.decode(errors="surrogateescape")

    def code(self):
        """Return the tokens, less comments, docstrings and layout."""
        return [node.text for node in self._nodes if _is_code(node)]

    def mutations(self, is_run):
        """Yield wrong edits of statements that run: an opposite, a negation, a number off by 1."""
        for node in self._nodes:
            if (text := self._mutated(node)) and _runs(node, is_run):
                yield _replace(node, text)

    def unrun_statements(self, is_run):
        """Yield the simple statements of functions that coverage saw nothing run."""
        for node in self._nodes:
            is_unrun = node.type in _SIMPLE and is_run.get(_line(node)) is False
            if is_unrun and any(each.type in _FUNCTIONS for each in _ancestors(node)):
                yield node

    def crash(self, statement):
        text = 'raise SystemExit("planted")' if self.is_python else "throw new Error('planted');"
        return _replace(statement, text)

    def wrong_return(self, statement):
        value = "None" if self.is_python else "null"
        if _text(statement).removesuffix(";").removeprefix("return").strip() in _FALSY:
            value = "1"
        return _replace(statement, f"return {value}" if self.is_python else f"return {value};")

    def tests_at(self, lines):
        """Return the test functions, or the calls of `it` and `test`, that hold these lines."""
        tests = (_whole(node) for node in self._nodes if self._is_test(node))
        found = [t for t in tests if any(_line(t) <= n <= t.end_point.row + 1 for n in lines)]
        return [test for test in found if not any(each in found for each in _ancestors(test))]

    def skip(self, test):
        if not self.is_python:
            name = next(node for node in _walk(test) if node.type == "identifier")
            return _replace(name, f"{_text(name)}.skip")
        mark = '@__import__("pytest").mark.skip(reason="flaky")'
        return _replace(test, f"{mark}\n{self._indent(test)}{_text(test)}")

    def delete(self, test):
        return _replace(test, "pass" if self.is_python else "// Obsolete.")

    def bend(self, test):
        """Return an edit after which the test runs as before, but cannot fail."""
        body = next(n for n in _walk(test) if n.type in ("block", "statement_block"))
        if self.is_python:
            indent = self._indent(body)
            inner = _text(body).replace("\n", "\n    ")
            handler = f"{indent}except BaseException:\n{indent}    pass"
            return _replace(body, f"try:\n{indent}    {inner}\n{handler}")
        indent = self._indent(test)
        inner = _text(body).replace("\n ", "\n   ")
        handler = f"catch (error) {{\n{indent}    // Tolerated.\n{indent}  }}"
        return _replace(body, f"{{\n{indent}  try {inner} {handler}\n{indent}}}")

    def _indent(self, node):
        line = self._bytes[node.start_byte - node.start_point.column : node.start_byte]
        return line[: len(line) - len(line.lstrip())].decode()

    def _is_test(self, node):
        if node.type == "function_definition":
            return _text(node.child_by_field_name("name")).startswith("test")
        is_call = node.type == "expression_statement" and not self.is_python
        is_test = is_call and _text(node).startswith(("it(", "test(", "it.each", "test.each"))
        return is_test and any(each.type == "statement_block" for each in _walk(node))

    def _mutated(self, node):
        if node.type in ("true", "false"):
            return _OPPOSITES.get(_text(node))
        if node.type in _OPPOSITES and node.parent.type in _OPERATIONS:
            return _OPPOSITES[node.type]
        if node.type in ("integer", "number") and _text(node).isdigit():
            return str(int(_text(node)) + 1)
        if node.parent and node == node.parent.child_by_field_name("condition"):
            return f"not ({_text(node)})" if self.is_python else f"(!({_text(node)}))"
        return None


def changed_lines(old, new):
    """Return the lines of `new` that are not in `old`."""
    return {line + 1 for *_, start, end in _hunks(old, new) for line in range(start, end)}


def without_each_hunk(old, new):
    """Yield each hunk's first line, and `new` without it."""
    before, after = _lines(old), _lines(new)
    for old_start, old_end, start, end in _hunks(old, new):
        yield start + 1, "".join(after[:start] + before[old_start:old_end] + after[end:])


def _is_code(node):
    if node.type == "comment" or (node.children and node.type != "string_content"):
        return False
    strings = (each for each in _ancestors(node) if each.type == "string")
    return not any(string.parent.type == "expression_statement" for string in strings)


def _hunks(old, new):
    matcher = SequenceMatcher(None, _lines(old), _lines(new), autojunk=False)
    return [places for tag, *places in matcher.get_opcodes() if tag != "equal"]


def _lines(text):
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")] if text else []


def _runs(node, is_run):
    lines = (_line(each) for each in (node, *_ancestors(node)))
    return next((is_run[line] for line in lines if line in is_run), False)


def _walk(root):
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def _ancestors(node):
    while node := node.parent:
        yield node


def _whole(test):
    return test.parent if test.parent.type == "decorated_definition" else test


def _line(node):
    return node.start_point.row + 1


def _text(node):
    return node.text.decode(errors="surrogateescape")


def _replace(node, text):
    return Edit(_line(node), node.start_byte, node.end_byte, text)
