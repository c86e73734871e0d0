"""What every tool is made of."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NotRequired, TypeVar

from pydantic import BaseModel
from typing_extensions import TypedDict

from graphcoder.policy.access import Access
from graphcoder.tools.code_search import CodeSearch
from graphcoder.workspace.copies.working import WorkingCopy
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.sandbox.bubblewrap import Sandbox

ArgumentsT = TypeVar("ArgumentsT", bound=BaseModel)


class Sighting(TypedDict):
    """What a call taught the model about a file. It is stored with the call's result."""

    path: str
    """The file's absolute, resolved path."""
    digest: str
    """The digest of the file's bytes after the call."""
    shown: bool
    """True if the call showed line numbers; false if it changed the file."""
    lines: int
    """If shown, the file's line count. If changed, how many leading lines kept their numbers."""
    span: NotRequired[list[int]]
    """The first and the last line that were shown."""


class FollowUp(TypedDict):
    tool: str
    arguments: dict[str, Any]
    extra: dict[str, Any]
    """For Task: `system` (its prompt) and `tools` (their names; None for all).

    For ExitPlanMode: `on_accept` and `on_reject`, the result's text in each case.
    """


@dataclass(frozen=True)
class Seen:
    """All sightings of one file, added up."""

    digest: str
    numbered_lines: int
    """Lines 1 to this still have the numbers of a Read that is in the request."""

    @classmethod
    def after(cls, sighting: Sighting, before: "Seen | None") -> "Seen":
        lines = sighting["lines"]
        if not sighting["shown"]:
            lines = min(lines, before.numbered_lines) if before else 0
        return cls(sighting["digest"], lines)


@dataclass(frozen=True)
class ToolContext:
    workspace: Workspace
    thread: str
    seen: Mapping[Path, Seen] = field(default_factory=dict)
    """What the model knows of the file that the call changes, by its resolved path."""
    max_chars: int = 50_000
    """The longest result that suits the model's window."""
    passed_variables: tuple[str, ...] = ()
    """API keys that the user lets commands see."""
    sandbox: Sandbox | None = None
    """What confines commands, if anything."""
    takes_images: bool = True
    """False if the model is known not to."""
    search: CodeSearch | None = None
    addresses: dict[str, list[str]] = field(default_factory=dict)
    """By host, the addresses that the gate has judged for this call."""
    copy: WorkingCopy | None = None
    """What the workspace is, in an attempt."""
    owner: str = ""
    """Whose commands these are, if not simply the thread's."""
    folder: Path = field(kw_only=True)
    """The thread's own folder, which holds its images."""


@dataclass(frozen=True)
class ToolResult:
    content: str
    ok: bool = True
    diff: str = ""
    """A unified diff, for people."""
    sighting: Sighting | None = None
    exit_code: int | None = None
    output_chars: int | None = None
    """How much of `content` a command printed. The rest is graphcoder's."""
    streams: tuple[str, str] | None = None
    """A command's stdout and stderr, for hooks."""
    waiting: bool = False
    """The call waited on a background command that still runs, so repeating it is no cycle."""
    refused: bool = False
    """The gate or the user did not let the call run."""
    denied: bool = False
    """It was the user who refused it."""
    image: str = ""
    """The marker of a stored image, which the model is shown after the result."""
    follow_up: FollowUp | None = None
    """Another call that takes this one's place: it passes the gate, and gives the result."""


@dataclass(frozen=True)
class Tool(Generic[ArgumentsT]):
    """What the model can call. `run` and `preview` raise ActionError if it cannot be done."""

    name: str
    description: str
    arguments: type[ArgumentsT]
    access: Callable[[ArgumentsT], Access]
    run: Callable[[ArgumentsT, ToolContext], Awaitable[ToolResult]]
    preview: Callable[[ArgumentsT, ToolContext], Awaitable[str]] | None = None
    """The diff that `run` would make, without making it."""
    parameters: dict[str, Any] | None = field(default=None, compare=False)
    """The arguments' JSON schema, where it does not come from `arguments`."""
    restore: Callable[[dict[str, Any]], dict[str, Any]] | None = field(default=None, compare=False)
    """Gives the arguments as a server will get them, which is how hooks know them."""
