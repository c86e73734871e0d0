"""Notices when an edit breaks the syntax of a Python, JSON or TOML file."""

import json
import re
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path

from graphcoder.text import one_line
from graphcoder.workspace.text import TextFile

MAX_CHECKED_CHARS = 1_000_000

_SOURCE_NAME = "<edited file>"
_JSON_WITH_COMMENTS = re.compile(
    r"/([jt]sconfig[^/]*|\.?devcontainer|\.eslintrc|\.vscode/[^/]*)\.json$"
)


def introduced_error(path: Path, before: TextFile | None, after: TextFile) -> str:
    """Return the syntax error in `after`, or "" if it has none or `before` had one too."""
    check = _CHECKS.get(path.suffix.lower())
    if not check or len(after.raw) > MAX_CHECKED_CHARS or _JSON_WITH_COMMENTS.search(str(path)):
        return ""
    try:
        error = check(after)
        if not error or (before and before.text.strip() and check(before)):
            return ""
    except (RecursionError, MemoryError):
        return ""
    return one_line(error, 200)


def _python(file: TextFile) -> str:
    # The compiler would print its warnings. `catch_warnings` is not safe in a thread.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    source = file.text if file.charset.wide else file.encode()
    try:
        compile(source, _SOURCE_NAME, "exec", dont_inherit=True)
    except SyntaxError as error:
        version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        return f"line {error.lineno or 1}: {error.msg} (as {version} reads it)"
    except ValueError as error:
        return str(error)
    return ""


def _json(file: TextFile) -> str:
    try:
        json.loads(file.text, parse_int=str)
    except json.JSONDecodeError as error:
        return f"line {error.lineno}: {error.msg}"
    return ""


def _toml(file: TextFile) -> str:
    try:
        tomllib.loads(file.text)
    except ValueError as error:
        return str(error)
    return ""


_CHECKS: dict[str, Callable[[TextFile], str]] = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".toml": _toml,
}
