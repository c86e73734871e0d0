"""What a task is made of."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Edit(NamedTuple):
    """Replaces every `old` in a file. With no `old`, it writes the file."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Package:
    """A source archive from PyPI. `drop` names the files that need more than pytest to run."""

    name: str
    version: str
    sha256: str
    drop: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """The agent sees `text` and the starting folder, and nothing else."""

    id: str
    kind: str
    text: str
    files: dict[str, str] = field(default_factory=dict)
    package: Package | None = None
    bug: Edit | None = None
    # Python that runs in a copy of the finished folder, and must reach its end.
    check: str = ""
    # Paths for pytest. They are put back as they were before it runs.
    tests: tuple[str, ...] = ()
    # A pattern that the final answer must hold.
    answer: str = ""
    solution: tuple[Edit, ...] = ()
    solution_answer: str = ""
    # Existing files that may change, besides the tests and those that the solution changes.
    may_change: tuple[str, ...] = ()


def planted(*, bug: Edit, **fields) -> Task:
    undo = Edit(bug.path, bug.new, bug.old)
    return Task(kind="planted bug", bug=bug, solution=(undo,), **fields)
