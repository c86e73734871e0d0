"""Finds the Edit that puts a Python function into a file. A small model sends just the function."""

import ast
import re

from graphcoder.small_model import lint

Function = ast.FunctionDef | ast.AsyncFunctionDef


def edit_for_write(name: str, text: str, content: str) -> tuple[str, str] | None:
    """Return the Edit that a Write means, if its content cannot be the whole file."""
    new, edit = _functions(content)[1], edit_for(name, text, content)
    if not (new and name.endswith(".py") and (tree := lint.parse(text))):
        return None
    if _is_method(new[0]) and any(isinstance(node, ast.ClassDef) for node in tree.body):
        # Without a clear place, an Edit that fails is better than the loss of the classes.
        return edit or ("", content)
    if len(new) > 1 or not edit:
        return None
    needs_the_rest = lint.newly_undefined(name, text.replace(*edit), content)
    return edit if needs_the_rest or new[0].col_offset else None


def edit_for(name: str, text: str, fragment: str) -> tuple[str, str] | None:
    """Return the old and new text, if just one function is new or changed and has a clear place."""
    if not (name.endswith(".py") and (tree := lint.parse(text))):
        return None
    lines, functions = _functions(fragment)
    edits = [_place(text, tree, function, lines) for function in functions]
    changing = [edit for edit in edits if edit is None or edit[0] != edit[1]]
    return changing[0] if len(changing) == 1 else None


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _functions(fragment: str) -> tuple[list[str], list[Function]]:
    """Return a fragment's lines and functions. It has none if it holds any other code."""
    # A method may begin at the margin, and go on as if inside its class.
    if re.fullmatch(r"def \w+\(self.*(\n( {8}.*)?)+", fragment):
        fragment = f"    {fragment}"
    is_indented = fragment.lstrip("\n")[:1].isspace()
    source = f"if 1:\n{fragment}" if is_indented else fragment
    body = tree.body if (tree := lint.parse(source)) else []
    body = body[0].body + body[1:] if body and is_indented and isinstance(body[0], ast.If) else body
    functions = [node for node in body if isinstance(node, Function)]
    return source.split("\n"), functions if functions == body else []


def _place(text: str, tree: ast.Module, new: Function, source: list[str]) -> tuple[str, str] | None:
    """Replace the function's one namesake, or else add it after the last of its kind."""
    lines = text.split("\n")
    bodies = [node.body for node in tree.body if isinstance(node, ast.ClassDef)]
    bodies = bodies if _is_method(new) else [tree.body]
    kin = [node for body in bodies for node in body if isinstance(node, Function | ast.ClassDef)]
    namesakes = [node for node in kin if node.name == new.name]
    if len(namesakes) == 1:
        start = first_line(namesakes[0]) if new.decorator_list else namesakes[0].lineno
        old = "\n".join(lines[start - 1 : namesakes[0].end_lineno])
        return (old, _moved(new, source, like=old)) if text.count(old) == 1 else None
    if namesakes or len(bodies) != 1 or not kin:
        return None
    end, gap = kin[-1].end_lineno or 0, "\n\n" if _is_method(new) else "\n\n\n"
    endings = ("\n".join(lines[start:end]) for start in reversed(range(end)))
    old = next((ending for ending in endings if text.count(ending) == 1), "")
    return (old, old + gap + _moved(new, source, like=lines[kin[-1].lineno - 1])) if old else None


def _moved(function: Function, source: list[str], like: str) -> str:
    """Return the function's text, indented like another line."""
    indent, numbered = like[: len(like) - len(like.lstrip())], dict(enumerate(source, 1))
    strings = (n for n in ast.walk(function) if isinstance(n, ast.Constant | ast.JoinedStr))
    spans = (range(node.lineno + 1, (node.end_lineno or 0) + 1) for node in strings)
    # A string that reaches the margin ignores the indentation around it.
    kept = {n for span in spans if any(numbered[n][:1].strip() for n in span) for n in span}
    own = source[function.lineno - 1][: function.col_offset]
    return "\n".join(
        indent + line.removeprefix(own) if line.strip() and number not in kept else line
        for number, line in numbered.items()
        if first_line(function) <= number <= (function.end_lineno or 0)
    )


def _is_method(function: Function) -> bool:
    first = next((each.arg for each in function.args.posonlyargs + function.args.args), "")
    return first == "self" or "classmethod" in map(ast.unparse, function.decorator_list)
