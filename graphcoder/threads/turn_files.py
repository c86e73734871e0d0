"""What one turn did to the files, as undo and diff need it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from langchain_core.messages import AIMessage

from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.graph.checking.changes import changed_files, is_doubtful
from graphcoder.graph.state import Effect, State, Turn
from graphcoder.threads.elsewhere import machines_of, not_shown, other_machine
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.store import store_path
from graphcoder.workspace.undo import losses_of, moved_in_files

_CHANGES_GIT = re.compile(
    r"\bgit\s+(add|am|branch -|checkout|cherry-pick|commit|merge|mv|pull|push|rebase|reset|revert"
    r"|rm|stash|switch|tag)"
)
_MOVES = re.compile(r"\b(mv|gunzip|(?:g|b|bun)zip2?|(?:un)?(?:xz|zstd)|remove-source-files)\b")
_UNSTORED = "ignored, or over 10 MB"


@dataclass
class TurnFiles:
    steps: list[FileChange] = field(default_factory=list)
    folders: dict[str, bool] = field(default_factory=dict)
    """Made (True) or removed (False)."""
    doubtful: set[str] = field(default_factory=set)
    """Paths with a change that may as well be the user's."""
    gaps: list[str] = field(default_factory=list)
    """What is known not to be covered."""
    only_copies: dict[str, str] = field(default_factory=dict)
    """Why a path may hold all that is left of something that undo cannot bring back."""


def effects_of(state: State, number: int) -> list[Effect]:
    """Without those in another folder: a thread can be moved in the middle of a turn."""
    workspace = workspace_of(state, number)
    return [effect for effect in _made_here(state, number) if effect["workspace"] == workspace]


def workspace_of(state: State, number: int) -> str:
    """Where the turn began; or, if that was on another machine, where it went on here."""
    first, here = state["marks"][str(number)]["workspace"], _made_here(state, number)
    is_shared = bool(here) and "machine" in here[0]
    return here[0]["workspace"] if is_shared else first


def _made_here(state: State, number: int) -> list[Effect]:
    return [e for e in state.get("effects", []) if e["turn"] == number and not other_machine(e)]


def snapshots_for(state: State, number: int, thread: str) -> Snapshots:
    return Snapshots(Path(workspace_of(state, number)), thread)


def require_snapshots(root: Path) -> None:
    if not (root.is_dir() or store_path(root).is_dir()):
        raise GraphcoderError(
            f"The folder {root} has been removed, and its snapshots with it.",
            "A batch does that when a task is finished, unless it has --output-dir. "
            "The task's changes are `model_patch` in the batch's output.",
        )


def turn_files(state: State, number: int, snapshots: Snapshots, *, doubtful_too: bool) -> TurnFiles:
    effects = effects_of(state, number)
    if effects:
        require_snapshots(Path(workspace_of(state, number)))
    changes = [effect["change"] for effect in effects]
    found = TurnFiles()
    for effect, files in zip(effects, snapshots.steps(changes), strict=True):
        for file in files:
            is_unsure = effect["source"] == "background" or is_doubtful(effect, file)
            if is_unsure and not doubtful_too:
                found.doubtful.add(file.path)
            else:
                found.steps.append(file)
    sure = [e["change"] for e in effects if doubtful_too or e["source"] != "background"]
    found.folders = snapshots.folders(sure)
    forced = state["marks"][str(number)].get("forced")
    if forced and (not machines_of(state, [number]) or snapshots.has(forced)):
        overwritten = {file.path: file for file in snapshots.files(forced)}
        found.steps = [step for step in found.steps if step.path not in overwritten]
        found.steps += overwritten.values()
    losses = losses_of(snapshots, changes)
    for path in snapshots.unstored(changes):
        if path in losses.moved:
            found.gaps.append(f"{path} ({_UNSTORED}; it is now at {losses.moved[path]})")
        elif path not in losses.moved.values():
            found.gaps.append(f"{path} ({_UNSTORED})")
    found.only_copies = _only_copies(state, number, found.steps, losses.gone)
    return found


def _only_copies(
    state: State, number: int, steps: list[FileChange], gone: list[str]
) -> dict[str, str]:
    found = {}
    # Snapshots do not see a file leave an ignored folder, or a place outside the workspace.
    if any(map(_MOVES.search, _commands(state, number))):
        root = Path(workspace_of(state, number))
        moved_in = moved_in_files(root, steps, turn_of(state, number).get("scope_began") or 0)
        found = dict.fromkeys(moved_in, "it may have been moved here from a place with no backup")
    if gone:
        names = ", ".join(gone[:3]) + (" and more" if gone[3:] else "")
        why = f"it may be all that is left of {names}, which undo cannot bring back"
        # Any new file counts: one call can make the copy, and a later one remove the original.
        found |= {step.path: why for step in steps if step.before is None}
    return found


def turn_of(state: State, number: int) -> Turn:
    is_last = number == state["turn"]["number"]
    return state["turn"] if is_last else state["marks"][str(number + 1)]["previous"]


def _commands(state: State, number: int) -> list[str]:
    marks = state["marks"]
    end = None if number == state["turn"]["number"] else marks[str(number + 1)]["messages"]
    messages = state["messages"][marks[str(number)]["messages"] : end]
    calls = [call for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
    return [str(call["args"].get("command", "")) for call in calls]


def other_gaps(state: State, number: int) -> list[str]:
    turn = turn_of(state, number)
    gaps = [turn["blind"]] if turn["blind"] else []
    if any(map(_CHANGES_GIT.search, _commands(state, number))):
        gaps.append("what git commands did to commits, branches, the index and the stash")
    if machines := machines_of(state, [number]):
        gaps.append(f"what the turn did on {machines}")
    folders = {effect["workspace"] for effect in _made_here(state, number)}
    elsewhere = folders - {workspace_of(state, number)}
    return gaps + [f"what the turn did after it moved to {folder}" for folder in sorted(elsewhere)]


def checked_turn(state: State, wanted: int | None) -> int:
    """`wanted`, or without it the latest turn."""
    latest = state.get("turn", {}).get("number", 0)
    if not latest:
        raise UsageError("Every turn of this thread is undone.", "`redo` brings the first back.")
    if wanted is not None and not 1 <= wanted <= latest:
        raise UsageError(f"There is no turn {wanted}.", f"This thread's last turn is {latest}.")
    return wanted or latest


def diff_of(state: State, thread: str, numbers: Iterable[int]) -> str:
    """What these turns changed, as one unified diff. Turns whose files are undone are left out."""
    standing = [number for number in numbers if not state["marks"][str(number)]["undos"]]
    parts = []
    for _, group in groupby(standing, lambda number: workspace_of(state, number)):
        together = list(group)
        snapshots = snapshots_for(state, together[0], thread)
        effects = [effect for number in together for effect in effects_of(state, number)]
        if effects:
            require_snapshots(Path(workspace_of(state, together[0])))
        parts.append(snapshots.diff(changed_files(snapshots, effects)))
    if not any(parts) and (cause := not_shown(state, standing)):
        raise GraphcoderError(cause, "Run `graphcoder diff` there.")
    return "".join(parts)
