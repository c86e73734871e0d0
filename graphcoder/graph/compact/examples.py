"""Finds a task's example in Python, as in "area(2, 3) gives 5, and it should give 6"."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from graphcoder.graph.compact.imports import parsed
from graphcoder.text import ATTACHMENT

_LONGEST_TASK = 2000
_LONGEST_CODE = 300
_WISH = re.compile(
    r"\b(should|ought to|must|expect(ed)?|instead of|rather than|want(ed)?)\b"
    r"|\bso that\b(?=(?:[^.\n]|\.\S){1,300}?\s(?P<gives>gives|returns|is)\s)",
    re.I,
)
# "It should be 3", and "it should be padded: '003'". Not "it should be less than 3".
_LEAD = re.compile(
    r"(?:[a-z ]{1,60}:|(?:\s+(?:it|to|be|been|have|is|was|get|give|given|return|returned|yield"
    r"|produce|equal|just|still|also|the|result|output|answer|value)\b){0,6})\s+`?",
    re.I,
)
_CLAUSE_END = re.compile(
    r"`?(?:\s*(?:[.;!?](?!\w)|,(?!\s*[-\d'\"\[(])|$|\n)"
    r"|\s+(?:\(|(?:since|because|as|instead|not|rather|but|too|here|there)\b))"
)
_NAME = re.compile(r"(?<![\w.'\"/-])[A-Za-z_]\w*")
_ATTRIBUTE = re.compile(r"\.[A-Za-z_]\w*")
_ASSIGNS = re.compile(r" ?[-+*]?= ?(?!=)")
_SCALAR = re.compile(r"-?\d[\w.+-]*\w|-?\d|(?:True|False|None)\b")
_VALUE_START = re.compile(r"(?<![\w.])(?:-?\d|[\[({'\"]|(?:True|False|None)\b)")
_SUBJECT = re.compile(r"(\w+)`?\s+(?:should|ought to|must)\Z", re.I)
_ANY_SUBJECT = re.compile(r"it|that|this|they|which|and|but|result|output|answer|value", re.I)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "'": "'", '"': '"'}


@dataclass(frozen=True)
class Example:
    setup: tuple[str, ...]
    """Statements to run first."""
    expression: str
    expected: object
    observed: tuple[object, ...] = ()
    """The values that the task names between the two."""


def example_in(task: str) -> Example | None:
    """English only. Of several, the first."""
    text = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    if not (wish := _WISH.search(text)):
        return None
    end = wish.end("gives") if wish["gives"] else wish.end()
    if not (lead := _LEAD.match(text, end)):
        return None
    value = text[lead.end() : _value_end(text, lead.end())]
    if not (value and _CLAUSE_END.match(text, lead.end() + len(value))):
        return None
    found = dict(_code_in(text[:end]))
    statements = _runnable(list(found))
    if not (statements and isinstance(statements[-1], ast.Expr)) or _has_unread(statements):
        return None
    *setup, expression = map(ast.unparse, statements)
    subject = _SUBJECT.search(text[:end])
    if subject and not _ANY_SUBJECT.fullmatch(subject[1]) and subject[1] not in expression:
        return None
    observed = tuple(map(literal, _values_in(text[found[statements[-1]] : end])))
    # A call that is mentioned twice is made once.
    setup = [each for each in setup if each != expression]
    return Example(tuple(setup), expression, literal(value), observed)


def literal(text: str) -> object:
    """What is no literal, such as 3.5.0, stands for itself."""
    tree = parsed(text)
    statement = tree.body[0] if tree and len(tree.body) == 1 else None
    try:
        return ast.literal_eval(statement.value) if isinstance(statement, ast.Expr) else text
    except (ValueError, TypeError):
        return text


def _runnable(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those about the example's variables, and a last call. `area()` is a mere mention."""
    variables: set[str] = set()
    kept: list[ast.stmt] = []
    last: list[ast.stmt] = []
    for statement in statements:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        is_about_variable = len(nodes) > 3 and any(name.id in variables for name in names)
        has_arguments = any(isinstance(n, ast.Call) and (n.args or n.keywords) for n in nodes)
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if assigned or is_about_variable:
            kept, last = [*kept, statement], []
        elif has_arguments:
            last = [statement]
        variables |= assigned
    return kept + last


def _has_unread(statements: list[ast.stmt]) -> bool:
    """As in "with RATE = 3", which means the module's own."""
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return any(name.id not in read for name in names)


def _code_in(text: str) -> Iterator[tuple[ast.stmt, int]]:
    """Each statement, and where it ends."""
    at = 0
    while name := _NAME.search(text, at):
        at = _chain_end(text, name.end())
        if assigns := _ASSIGNS.match(text, at):
            at = _value_end(text, assigns.end())
        if at - name.start() <= _LONGEST_CODE and (tree := parsed(text[name.start() : at])):
            yield from ((statement, at) for statement in tree.body)


def _values_in(text: str) -> Iterator[str]:
    at = 0
    while start := _VALUE_START.search(text, at):
        end = _value_end(text, start.start())
        yield from filter(None, [text[start.start() : end]])
        at = max(end, start.end())


def _value_end(text: str, start: int) -> int:
    if scalar := _SCALAR.match(text, start):
        return scalar.end()
    if name := _NAME.match(text, start):
        end = _chain_end(text, name.end())
        return end if text[end - 1] == ")" else start
    return _closed_end(text, start)


def _chain_end(text: str, at: int) -> int:
    """After the attributes, calls and subscripts that follow."""
    while True:
        if attribute := _ATTRIBUTE.match(text, at):
            at = attribute.end()
        elif text.startswith(("(", "["), at) and (end := _closed_end(text, at)) > at:
            at = end
        else:
            return at


def _closed_end(text: str, start: int) -> int:
    """After the bracket or quote that closes the one at `start`; `start` if there is none."""
    closer = _CLOSERS.get(text[start : start + 1])
    # Keyword arguments and slices need something before their bracket.
    head = "f" if closer in (")", "]") else ""
    for end in range(start + 2, min(start + _LONGEST_CODE, len(text)) + 1):
        if text[end - 1] == closer and any(parsed(each + text[start:end]) for each in ("", head)):
            return end
    return start
