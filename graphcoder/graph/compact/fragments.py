"""Finds the Edit that puts a function into a file. A small model writes just that one function."""

import ast
import re
import textwrap
from collections.abc import Sequence

from graphcoder.search.definitions import Definition, definitions
from graphcoder.search.languages import Grammar, grammar_for

_MOST_CONTEXT = 12
_COMMENT = re.compile(r"\s*(#|//|$)")
_DECORATOR = re.compile(r"\s*@")
_DEF = re.compile(r"\s*(async )?def ")
_METHOD = re.compile(r"\s*(async )?def \w+\(\s*(self|cls)\b")


def edit_for(
    name: str, text: str, fragment: str, owner: str = "", added: str = ""
) -> tuple[str, str] | None:
    """The old and the new text. `owner` is the class that a new method is for.

    `added` is a name that the task asks for. It replaces no namesake in another class or function.
    None unless the fragment is only functions, and one is new or changed and has a clear place.
    """
    if not (text and (grammar := grammar_for(name, text))):
        return None
    lines, present = text.split("\n"), definitions(grammar, text)
    edits = []
    for own_name, new in _functions(grammar, textwrap.dedent(fragment).strip("\n")):
        new = _evenly_indented(new)
        siblings = _siblings(lines, present, new, owner)
        rivals = siblings if own_name == added else present
        namesakes = [each for each in rivals if each.name == own_name]
        edit = _replacing(lines, namesakes, new) if namesakes else _adding(lines, siblings, new)
        if edit is None or text.count(edit[0]) != 1:
            return None
        edits += [edit] if edit[0] != edit[1] else []
    return edits[0] if len(edits) == 1 else None


def widened(text: str, at: range, old: str, new: str) -> tuple[str, str] | None:
    """With as many neighbouring lines as single the place out."""
    before, after = text[: at.start].split("\n"), text[at.stop :].split("\n")
    for lines in range(1, _MOST_CONTEXT):
        start, end = "\n".join(before[-lines:]), "\n".join(after[:lines])
        if text.count(start + old + end) == 1:
            return start + old + end, start + new + end
    return None


def _functions(grammar: Grammar, fragment: str) -> list[tuple[str, list[str]]]:
    """Each one's name and lines. Nothing if there is any other code."""
    lines, functions, done = fragment.split("\n"), [], 0
    for each in definitions(grammar, fragment):
        if each.start < done:
            continue
        if each.is_container or not all(map(_COMMENT.match, lines[done : each.start])):
            return []
        functions.append((each.name, _from_code(lines[each.start : each.end], _COMMENT)))
        done = each.end
    return functions if all(map(_COMMENT.match, lines[done:])) else []


def _replacing(
    lines: list[str], namesakes: Sequence[Definition], new: list[str]
) -> tuple[str, str] | None:
    if len(namesakes) > 1:
        return None
    old = _from_code(lines[namesakes[0].start : namesakes[0].end], _COMMENT)
    if _is_method(old) != _is_method(new):
        return None
    old = old if _DECORATOR.match(new[0]) else _from_code(old, _DECORATOR)
    return "\n".join(old), _indented(new, like=old[0])


def _siblings(
    lines: list[str], present: Sequence[Definition], new: list[str], owner: str
) -> list[Definition]:
    """What a new function would stand beside: the file's own definitions, or those of its class."""
    outer = [each for each in present if not lines[each.start][:1].isspace()]
    if not _is_method(new):
        return outer
    classes = [each for each in outer if each.is_container and owner in ("", each.name)]
    if len(classes) != 1:
        return []
    inside = [each for each in present if classes[0].start < each.start < classes[0].end]
    depths = [_indent(lines[each.start]) for each in inside]
    return [each for each, depth in zip(inside, depths, strict=True) if depth == depths[0]]


def _adding(
    lines: list[str], siblings: Sequence[Definition], new: list[str]
) -> tuple[str, str] | None:
    if not siblings:
        return None
    last = max(siblings, key=lambda each: (each.end, -each.start))
    # Its last lines will do, if they occur only there.
    text, starts = "\n".join(lines), range(last.end - 1, -1, -1)
    endings = ("\n".join(lines[start : last.end]) for start in starts)
    old = next(ending for ending in endings if text.count(ending) == 1 or text.startswith(ending))
    gap = "\n\n" if _is_method(new) else "\n\n\n"
    return old, old + gap + _indented(new, like=lines[last.start])


def _evenly_indented(lines: list[str]) -> list[str]:
    """It may begin a method at the margin, and go on as if inside the class."""
    head, *body = lines
    if _METHOD.match(head) and all(line.startswith(" " * 8) for line in body if line.strip()):
        return [head, *(line[4:] for line in body)]
    return lines


def _is_method(lines: list[str]) -> bool:
    """In Python. The signature may take several lines."""
    first = next((n for n, line in enumerate(lines) if _DEF.match(line)), len(lines))
    return _METHOD.match("\n".join(lines[first:])) is not None


def _from_code(lines: list[str], lead: re.Pattern[str]) -> list[str]:
    return lines[next((n for n, line in enumerate(lines) if not lead.match(line)), 0) :]


def _indented(lines: list[str], like: str) -> str:
    shift, kept = _indent(like).removeprefix(_indent(lines[0])), _strings_at_margin(lines)
    return "\n".join(
        shift + line if line.strip() and n not in kept else line for n, line in enumerate(lines)
    )


def _strings_at_margin(lines: list[str]) -> set[int]:
    """The later lines of each Python string that reaches the margin, and so ignores indentation."""
    lead = "if 1:" if _indent(lines[0]) else ""
    try:
        tree = ast.parse("\n".join([lead, *lines]))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    spans = (range(node.lineno - 1, (node.end_lineno or 0) - 1) for node in strings)
    return {n for span in spans if any(lines[n][:1].strip() for n in span) for n in span}


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
