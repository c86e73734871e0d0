"""Corrects slips of a small model, where only one meaning is possible.

That happens before the gate, so rules, hooks and the user see the call that will really run.
"""

import re
import textwrap
from pathlib import Path

from langchain_core.messages import AIMessage, ToolCall

from graphcoder.graph import history
from graphcoder.graph.compact import additions, imports, renames, trace
from graphcoder.graph.compact.fragments import edit_for, widened
from graphcoder.graph.compact.vetting import may_remove
from graphcoder.graph.state import State
from graphcoder.tools.matching import lines_with
from graphcoder.tools.syntax import introduced_error
from graphcoder.workspace.text import Charset, TextFile


def amend(state: State, reply: AIMessage) -> None:
    """Changes the reply's calls in place. Blocks."""
    for call in reply.tool_calls:
        for key in ("content", "new_string"):
            if isinstance(value := call["args"].get(key), str):
                # It means a pattern's word boundary, and JSON reads a backspace.
                call["args"][key] = value.replace("\b", r"\b")
        name = call["args"].get("file_path")
        text = trace.seen_text(state, name) if isinstance(name, str) else ""
        if text and (edit := _edit_meant(state, call, str(name), text)):
            call["name"] = "Edit"
            call["args"] = {"file_path": name, "old_string": edit[0], "new_string": edit[1]}
    if len(reply.tool_calls) == 1:
        reply.tool_calls[:0] = _add_imports(state, reply.tool_calls[0])


def _add_imports(state: State, call: ToolCall) -> list[ToolCall]:
    """A Write gets them at its top. An Edit needs another before it, which is returned."""
    given, name = call["args"], str(call["args"].get("file_path"))
    text = trace.seen_text(state, name)
    if call["name"] == "Write" and isinstance(content := given.get("content"), str):
        if statements := imports.missing_imports(name, text, content):
            at = imports.place_for_imports(content)
            given["content"] = content[:at] + imports.with_imports(statements, content[at:])
        return []
    old, new = given.get("old_string"), given.get("new_string")
    if call["name"] != "Edit" or not (isinstance(old, str) and isinstance(new, str)):
        return []
    statements = imports.missing_imports(name, text, text.replace(old, new))
    at = imports.place_for_imports(text) if statements else len(text)
    if not (line := text[at:].partition("\n")[0]):
        return []
    edit = widened(text, range(at, at + len(line)), line, imports.with_imports(statements, line))
    if not edit or text.replace(*edit).count(old) != 1:
        return []
    arguments = {"file_path": name, "old_string": edit[0], "new_string": edit[1]}
    return [ToolCall(name="Edit", args=arguments, id=history.new_id()[:9], type="tool_call")]


def _edit_meant(state: State, call: ToolCall, name: str, text: str) -> tuple[str, str] | None:
    given, task = call["args"], trace.words_of_user(state)
    if call["name"] == "Write" and isinstance(content := given.get("content"), str):
        is_whole = may_remove(task) or trace.has_created(state, name) or renames.old_name(task)
        if is_whole and not _is_addition(task, content):
            return None
        return _placed(task, name, text, content)
    old, new = given.get("old_string"), given.get("new_string")
    if call["name"] != "Edit" or not (old and isinstance(old, str) and isinstance(new, str)):
        return None
    if old == renames.old_name(task) and (span := renames.span_of_word(text, old)):
        lines = text[span.start : span.stop]
        return widened(text, span, lines, renames.word(old).sub(lambda _: new, lines))
    if given.get("replace_all"):
        return None
    if text.count(old) > 1:
        shown = trace.shown(state).get(name, [])
        at = _on_line(text, old, given.get("line")) or _where_shown(text, old, shown)
        return widened(text, at, old, new) if at else None
    if old in text and not _breaks(name, text, old, new):
        return None
    # It often writes methods as if they stood alone.
    shifted = _reindented(name, text, old, new) if old in text else _dedented(text, old, new)
    return _placed(task, name, text, new) or shifted


def _placed(task: str, name: str, text: str, fragment: str) -> tuple[str, str] | None:
    addition, owner = additions.asked_for(task), additions.class_for(task, text)
    return edit_for(name, text, fragment, owner, addition.name if addition else "")


def _dedented(text: str, old: str, new: str) -> tuple[str, str] | None:
    """It quotes indented lines as if they stood at the margin."""
    for indent in sorted(set(re.findall(r"^[ \t]+(?=\S)", text, re.M))):
        if f"\n{text}".count(f"\n{textwrap.indent(old, indent)}") == 1:
            real = textwrap.indent(old, indent)
            return (real, textwrap.indent(new, indent)) if text.count(real) == 1 else None
    return None


def _is_addition(task: str, content: str) -> bool:
    addition = additions.asked_for(task)
    return addition is not None and content.lstrip().startswith(f"def {addition.name}(")


def _on_line(text: str, old: str, line: object) -> range | None:
    if not isinstance(line, int) or line not in lines_with(text, old):
        return None
    start = text.index(old, sum(len(each) + 1 for each in text.split("\n")[: line - 1]))
    return range(start, start + len(old))


def _where_shown(text: str, old: str, shown: list[str]) -> range | None:
    """If it occurs only once in the lines that the model was shown."""
    having = [passage for passage in set(shown) if old in passage]
    if len(having) != 1 or having[0].count(old) != 1 or text.count(having[0]) != 1:
        return None
    start = text.index(having[0]) + having[0].index(old)
    return range(start, start + len(old))


def _reindented(name: str, text: str, old: str, new: str) -> tuple[str, str] | None:
    """The new lines are indented as if the old text began its line, which breaks the syntax."""
    indent = text[: text.index(old)].rpartition("\n")[2]
    first, *rest = new.split("\n")
    if not (indent.isspace() and rest):
        return None
    shifted = "\n".join([first, *(indent + line if line else line for line in rest)])
    return None if _breaks(name, text, old, shifted) else (old, shifted)


def _breaks(name: str, text: str, old: str, new: str) -> bool:
    after = TextFile(text.replace(old, new), Charset())
    return bool(introduced_error(Path(name), TextFile(text, Charset()), after))
