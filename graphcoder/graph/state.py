"""What is checkpointed. All of it is JSON-like data or LangChain messages.

These shapes are a stored format: a later release may add keys, and must read old threads.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from typing_extensions import TypedDict

from graphcoder.config.markdown import AgentType
from graphcoder.config.settings import Role
from graphcoder.events import Review, Status
from graphcoder.graph.attempts.record import Attempts
from graphcoder.graph.reducers import REWIND, append, append_messages, merge, merge_all
from graphcoder.policy.gate import Verdict
from graphcoder.tools.base import FollowUp
from graphcoder.tools.mcp.client import Offer
from graphcoder.workspace.checks.failures import Baseline
from graphcoder.workspace.copies.working import Layout
from graphcoder.workspace.skills import Skill
from graphcoder.workspace.snapshots.history import Change


class Setup(TypedDict):
    """What the latest run was set up with."""

    workspace: str
    settings: dict[str, Any]
    flags: NotRequired[dict[str, Any]]
    """The flags that the thread remembers."""
    config: NotRequired[dict[str, Any]]
    """What the `--config` file held."""
    mode: NotRequired[str]
    """`plan` holds across runs, and so does `default` once it has ended. Otherwise empty."""
    agents: NotRequired[dict[str, AgentType]]
    """The subagents that files describe."""
    skills: NotRequired[dict[str, Skill]]
    mcp: NotRequired[dict[str, Offer]]
    """What each MCP server offers. It is written only when it changes."""
    attended: NotRequired[bool]
    """Someone is there to answer a question."""
    grants: NotRequired[list[str]]
    """Allow rules that the user gave for this thread."""
    machine: NotRequired[str]
    folders: NotRequired[dict[str, str]]
    """In a shared store: the machine of that run, and the thread's workspace on each machine."""
    copy: NotRequired[Layout]
    """Only in an attempt, whose workspace is a copy."""


class Fold(TypedDict):
    """Messages `start` to `end` (exclusive), and the text that takes their place."""

    start: int
    end: int
    text: str


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class View(TypedDict, total=False):
    """How a request is derived from the history. Indexes count messages."""

    system: str
    sources: str
    """A digest of what `system` was made from."""
    news: str
    """The date and git state, as the model was last told them."""
    cut: int
    """Messages before this are replaced by `recap`."""
    summary: str
    recap: str
    """The summary, with the task, the plan and the user's last messages."""
    masked: int
    """Long results before this are left out."""
    clipped: int
    """Results before this are shortened to `clip` characters."""
    clip: int
    folds: list[Fold]
    todos: list[Todo]
    todos_told: int
    """Where the model last saw the checklist."""
    mode_told: str
    mode_told_at: int
    compact: bool
    """The prompt and the tools are those for a small model."""
    text_only: bool
    """The model is known not to take images."""


class Subtask(TypedDict, total=False):
    goal: str
    done_when: str
    trace: Fold
    """Set once it is finished."""


class CheckRun(TypedDict):
    command: str
    outcome: Literal["passed", "failed", "failed_before", "not_run"]
    news: NotRequired[str]
    """Which of its failures are new, for the executor."""
    idle: NotRequired[bool]
    """Only in the compact profile: it passed, and may have before, so it verifies nothing."""


class Turn(TypedDict, total=False):
    """The work on one message of the user."""

    number: int
    start: int
    """The index of its task."""
    status: Status | Literal["running"]
    needs_plan: bool
    plan: list[Subtask]
    subtask: int
    subtask_start: int
    scope_start: int
    """The first task that the review covers. It is earlier if a turn before was left unfinished."""
    scope_effects: int
    """The first effect that checks and review cover."""
    blind: str
    """Why the effects may lack some of what the turn changed; empty if they are complete."""
    watch: str
    """The last snapshot, while a background command may be changing files."""
    checking: bool
    """A pass of the checks is under way."""
    commands: list[str]
    chosen: bool
    """The user chose the commands, so they need no approval."""
    skipped: bool
    """The user skipped this pass."""
    checks: list[CheckRun]
    checks_from: int
    """How many effects there were when this pass of the checks began."""
    checks_began: float
    scope_began: float
    """When the work that checks cover began, in seconds since the epoch."""
    baselines: dict[str, Baseline]
    rechecked: bool
    owes_checks: bool
    """The checks must run even if no file has changed: they failed, or an edit did."""
    carried: "Turn"
    """The scope of earlier, unchecked work. A mere question passes it on to the next turn."""
    verified: bool
    verified_files: str
    """The snapshot that `verified` is true of."""
    review: Review
    sent_back: int
    """The index of the note that began the latest round. Only in the compact profile."""
    corrected: list[str]
    """The kinds of objection that the model has been told about."""
    stop_blocks: int
    """How often in a row a Stop hook has sent the agent back."""
    attempts: Attempts
    rounds: int
    """How often failures or findings have gone back to the executor."""


Source = Literal["call", "check", "background"]
"""`background` is whatever changed between two calls while a background command ran."""


class Effect(TypedDict):
    """Files that changed, and what changed them."""

    turn: int
    workspace: str
    source: Source
    change: Change
    machine: NotRequired[str]
    after_crash: NotRequired[list[str]]
    """Paths that changed after the process running the call was last known to be alive."""


class Later(TypedDict):
    """What an undo took out of the thread."""

    messages: list[AnyMessage]
    effects: list[Effect]
    view: View
    turn: Turn


class Undo(TypedDict):
    order: int
    """Redo takes the highest first."""
    change: Change | None
    """What the undo did to the files."""
    folders: dict[str, bool]
    later: Later | None
    """None if the conversation was kept."""
    machine: NotRequired[str]


class Mark(TypedDict):
    """Where a turn began, and what has been undone of it."""

    workspace: str
    messages: int
    effects: int
    view: View
    previous: Turn
    undos: list[Undo]
    forced: NotRequired[Change]
    """What a forced redo overwrote, which the next undo brings back."""


class Stop(TypedDict):
    status: Status
    cause: str
    remedy: str


class Ticket(TypedDict):
    """The gate's decision on one call of the last reply."""

    call_id: str
    verdict: Verdict
    reason: str
    """Why it asks or is refused; for an approved call, what the user said with the approval."""
    preview: NotRequired[str]
    inner: NotRequired[dict[str, Any]]
    """For a Task: the call of its subagent that asks."""
    answer: NotRequired[dict[str, Any]]
    """For a Task: the answer to that."""
    outside: NotRequired[str]
    """The resolved path outside the workspace that the call may use."""
    addresses: NotRequired[dict[str, list[str]]]
    """By host, where the call may connect."""
    arguments: NotRequired[dict[str, Any]]
    """What the user or a hook made of the model's arguments."""


class Ruling(TypedDict):
    """What the PreToolUse hooks said of a call. It is kept, so that they run only once."""

    verdict: Verdict | None
    reason: str
    context: str
    arguments: NotRequired[dict[str, Any]]
    stops: NotRequired[bool]


class Redirect(FollowUp):
    hops: int


class Loop(TypedDict, total=False):
    """The counters of one agent loop."""

    role: Role
    steps: int
    """Model calls in this run."""
    last_step: int
    window: int
    learned_window: int
    """The window that the provider's errors revealed, or 0."""
    chars_per_token: float
    last_tokens: int
    """The size of the latest request and its reply, as the provider counted it."""
    peak_tokens: int
    batch: list[Ticket]
    trail: list[str]
    """Fingerprints of the latest replies' calls and results."""
    faults: int
    """Unusable replies in a row."""
    overflows: int
    """Requests in a row that the provider found too long."""
    stop: Stop | None
    rulings: dict[str, Ruling]
    """By call key, for the open calls."""
    follow_ups: dict[str, Redirect]
    """By the call's place in its reply: what runs instead of it."""
    stints: dict[str, str]
    """For each open Task, the last stint whose effects and spending have been taken over."""

    # Only in a subagent.
    agent: str
    task: str
    stint: str
    tools: list[str] | None
    spent_elsewhere: float


Spending = dict[str, dict[str, Any]]
"""From "ROLE MODEL" to the fields of a Usage."""


# A delta channel stores each write once, where a plain one is copied into every checkpoint.
# LangGraph still takes a full copy every 5,000 graph steps. To read a thread it binds a variable
# for each channel and step since then, and SQLite allows 32,766: so six channels at most.
_RARELY = 1_000_000
History = Annotated[list[AnyMessage], DeltaChannel(append_messages, snapshot_frequency=_RARELY)]


class Demand(TypedDict):
    name: Literal["compact", "review"]
    text: str
    """For a compaction: what the summary should keep."""


class Input(TypedDict, total=False):
    """Give a task, or a user message. With neither, the unfinished turn carries on."""

    task: str
    messages: History
    demand: Demand | None


class State(Input, total=False):
    effects: Annotated[list[Effect], DeltaChannel(append, snapshot_frequency=_RARELY)]
    setup: Annotated[Setup, DeltaChannel(merge_all, snapshot_frequency=_RARELY)]
    view: Annotated[View, DeltaChannel(merge_all, snapshot_frequency=_RARELY)]
    turn: Annotated[Turn, DeltaChannel(merge_all, snapshot_frequency=_RARELY)]
    marks: Annotated[dict[str, Mark], DeltaChannel(merge_all, snapshot_frequency=_RARELY)]
    """By turn number."""
    loop: Annotated[Loop, merge]
    spent: Spending


def fresh_loop(role: Role, last_step: int, window: int, chars_per_token: float) -> Loop:
    return {
        "role": role,
        "steps": 0,
        "last_step": last_step,
        "window": window,
        "chars_per_token": chars_per_token,
        "batch": [],
        "trail": [],
        "faults": 0,
        "overflows": 0,
        "stop": None,
    }


def stopped(status: Status, cause: str, remedy: str = "") -> Loop:
    return {"stop": {"status": status, "cause": cause, "remedy": remedy}}


def rewind(length: int) -> Any:
    """A write to `messages` or `effects` that keeps only the first `length`. Only undo does so."""
    return {REWIND: length}


def replacing(old: Mapping[str, Any], new: Mapping[str, Any]) -> Any:
    """A write to `view`, `turn` or `marks` after which it holds `new` and nothing of `old`."""
    return dict.fromkeys(old) | dict(new)


def applied(state: State, update: State) -> State:
    """The state as it will be after a node's `update`."""
    result: dict[str, Any] = dict(state)
    for key, value in update.items():
        if key in ("messages", "effects"):
            result[key] = result.get(key, []) + value
        elif key in ("setup", "view", "turn", "marks", "loop"):
            result[key] = merge(result.get(key, {}), value)
        else:
            result[key] = value
    return result  # type: ignore[return-value]


def combined(*updates: State) -> State:
    """One update that does what all of `updates` do, in order."""
    result: State = {}
    for update in updates:
        result = applied(result, update)
    return result
