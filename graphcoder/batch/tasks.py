"""Reads a file of tasks. All of it is checked before any task runs."""

import ast
import difflib
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from graphcoder.encoding import decode_lines
from graphcoder.errors import UsageError
from graphcoder.locations import read_named_file
from graphcoder.text import clip, count, storable
from graphcoder.workspace.copies.origins import checked_commit, origin_of

MAX_MEGABYTES = 500
MAX_TASK_CHARS = 1_000_000
MAX_ID_CHARS = 200
_MOST_PROBLEMS = 20
_LONGEST_PYTHON_LIST = 10_000
_NAMES = {
    "id": ("id", "instance_id"),
    "task": ("task", "problem_statement"),
    "repository": ("repository", "repo"),
    "commit": ("commit", "base_commit"),
    "checks": ("checks", "check"),
}
"""No other field is read, so SWE-bench's answers, tests and hints cannot reach a model."""
_KNOWN = [name for names in _NAMES.values() for name in names]
_MEANT = dict.fromkeys(("branch", "ref", "tag", "sha", "rev", "revision"), "commit")
_EXAMPLE = '{"id": "a", "task": "fix the parser", "repository": "../app", "commit": "main"}'


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    task: str
    repository: str
    """An absolute path or a URL."""
    commit: str
    checks: tuple[str, ...]
    digest: str
    """A digest of the line as it was written, so that moving the files changes no task."""


def read_tasks(path: Path) -> tuple[list[Task], list[str]]:
    """Return the tasks, and what the user should be told. Raise UsageError for a bad file."""
    tasks: list[Task] = []
    problems: list[str] = []
    first_lines: dict[str, int] = {}
    fields: dict[str, int] = {}
    folders = (path.absolute().parent, Path.cwd())
    for number, line in _lines(path):
        try:
            record = _record(line)
            fields = dict.fromkeys(record, number) | fields
            task = task_of(record, folders)
            if (first := first_lines.setdefault(task.id, number)) != number:
                raise ValueError(f"the id {task.id!r} is on line {first} too")
            tasks.append(task)
        except ValueError as error:
            problems.append(f"line {number}: {error}.")
            if len(problems) > _MOST_PROBLEMS:
                break
    if problems:
        _refuse(path, problems)
    if not tasks:
        raise UsageError(f"{path} holds no task.", f"A line looks like: {_EXAMPLE}")
    return tasks, list(_misspelled_fields(fields))


def task_of(record: dict[str, Any], folders: tuple[Path, ...] = ()) -> Task:
    """Read one task. Raise a ValueError that says what is wrong with it."""
    name = _field(record, "id", _id)
    text = _field(record, "task", _task)
    # A row of a data set keeps its `repo` when it is given the `repository` of a local copy.
    place = record | {"repo": None} if _is_given(record.get("repository")) else record
    written = _field(place, "repository", _text)
    repository = _field(place, "repository", lambda _: origin_of(written, folders))
    commit = _field(record, "commit", lambda value: checked_commit(_text(value)), "HEAD")
    checks = _field(record, "checks", _checks, ())
    digest = hashlib.sha256(json.dumps([text, written, commit, checks]).encode()).hexdigest()[:16]
    return Task(
        id=name, task=text, repository=repository, commit=commit, checks=checks, digest=digest
    )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    text = "\n".join(decode_lines(read_named_file(path, MAX_MEGABYTES, "Split it.")))
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        raise UsageError(
            f"{path}, line 1: this is a JSON list, and each task needs a line of its own.",
            f"Convert it with: jq -c '.[]' {path.name}",
        )
    if "\0" in text[:1000]:
        raise UsageError(
            f"{path} is not text, or is UTF-16 without a byte-order mark.",
            "Unpack it or export it as JSONL, in UTF-8.",
        )
    if text.lstrip().partition("\n")[0].rstrip() == "{":
        raise UsageError(
            f"{path}, line 1: a task is spread over several lines, and must be on one.",
            f"Convert it with: jq -c . {path.name}",
        )
    # Not `splitlines`: a JSON string may hold U+2028 as it is.
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.strip():
            yield number, line


def _record(line: str) -> dict[str, Any]:
    try:
        # A dict would keep only the last of two equal keys.
        pairs = json.loads(line, strict=False, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at column {error.colno} ({error.msg})") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(pairs, tuple):
        raise ValueError("not a JSON object")
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if fields.setdefault(name, value) != value and name in _KNOWN:
            raise ValueError(f"`{name}` is there twice. Give only one")
    return fields


def _is_given(value: Any) -> bool:
    return value not in (None, []) and not (isinstance(value, str) and not value.strip())


def _field(
    record: dict[str, Any], field: str, read: Callable[[Any], Any], default: Any = None
) -> Any:
    values = []
    for name in _NAMES[field]:
        if _is_given(record.get(name)):
            try:
                values.append(read(record[name]))
            except ValueError as error:
                raise ValueError(f"`{name}` {error}") from None
    if len(set(values)) > 1:
        raise ValueError("`{}` and `{}` differ. Give only one".format(*_NAMES[field]))
    if values:
        return values[0]
    if default is None:
        raise ValueError("`{}` (or `{}`) is missing or empty".format(*_NAMES[field]))
    return default


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text, in quotes")
    return storable(value.strip())


def _id(value: Any) -> str:
    name = str(value) if type(value) is int else _text(value)
    if not name.isprintable() or len(name) > MAX_ID_CHARS:
        raise ValueError(f"must be 1 to {MAX_ID_CHARS} printable characters")
    return name


def _task(value: Any) -> str:
    if len(text := _text(value)) > MAX_TASK_CHARS:
        raise ValueError(f"is over {MAX_TASK_CHARS:,} characters")
    return text


def _checks(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        # Data sets hold lists in a string, as JSON or as Python's. But `[ -f x ]` is a command.
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            if value.strip().startswith("['") and len(value) < _LONGEST_PYTHON_LIST:
                with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                    value = ast.literal_eval(value.strip())
    commands = [value] if isinstance(value, str) else value
    if not isinstance(commands, list) or not all(isinstance(c, str) for c in commands):
        raise ValueError("must be a command, or a list of commands")
    if any("\0" in command for command in commands):
        raise ValueError("holds a NUL, which no command can")
    return tuple(filter(None, map(_text, commands)))


def _misspelled_fields(fields: dict[str, int]) -> Iterator[str]:
    for name, number in fields.items():
        close = difflib.get_close_matches(name[:40], _KNOWN, n=1, cutoff=0.8)
        close = [_MEANT[name]] if name in _MEANT else close
        if close and name not in _KNOWN:
            yield f"Ignoring `{clip(name, 40)}` (line {number}). Did you mean `{close[0]}`?"


def _refuse(path: Path, problems: list[str]) -> NoReturn:
    has_more = len(problems) > _MOST_PROBLEMS
    amount = f"over {_MOST_PROBLEMS} bad lines" if has_more else count(len(problems), "bad line")
    listed = "".join(f"\n  {problem}" for problem in problems[:_MOST_PROBLEMS])
    raise UsageError(
        f"{path} has {amount}, so no task was run:{listed}", f"A line looks like: {_EXAMPLE}"
    )
