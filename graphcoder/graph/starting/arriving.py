"""A thread of a shared store that goes on where it did not last run.

The database holds its conversation. Its files, snapshots and images stay where they were made.
"""

from pathlib import Path

from graphcoder.errors import UsageError
from graphcoder.graph import history
from graphcoder.graph.state import Setup, State
from graphcoder.storage import images
from graphcoder.storage.machine import this_machine
from graphcoder.text import count

_OTHER_FILES = (
    "This thread has moved to another machine, and its folder is now {}. The files here may lack "
    "earlier changes, and no earlier command is running. Read files again before you rely on them."
)


def stamped(setup: Setup, earlier: Setup | None, shared: bool) -> Setup:
    """With this machine's name and folder, if the thread is shared."""
    # A copy in Studio is in no store, but must not arrive anew with every run.
    if not (shared or last_machine(earlier)):
        return setup
    setup = setup.copy()
    setup["machine"] = this_machine()
    known = earlier.get("folders", {}) if earlier else {}
    setup["folders"] = known | {this_machine(): setup["workspace"]}
    return setup


def last_machine(earlier: Setup | None) -> str:
    """Where the thread last ran, unless that was here."""
    name = earlier.get("machine", "") if earlier else ""
    return name if name and name != this_machine() else ""


def folder_here(earlier: Setup) -> Path:
    """For a thread that last ran elsewhere: the folder that it had here, or else the same path."""
    root = Path(earlier.get("folders", {}).get(this_machine(), earlier["workspace"]))
    if not root.is_dir():
        raise UsageError(
            f"This thread last ran on {last_machine(earlier)}, and its folder, {root}, "
            "is not on this machine.",
            "Name a checkout of the project here with --output-dir.",
        )
    return root


def notices(state: State, workspace: str, folder: Path) -> list[str]:
    """What the user should know is not here. Blocks."""
    if not (machine := last_machine(state.get("setup"))):
        return []
    text = f"This thread last ran on {machine}, and goes on here in {workspace}."
    if any(effect.get("machine") == machine for effect in state.get("effects", [])):
        text += (
            " Its file changes and their snapshots stayed there: bring the changes over, "
            "with git for example. `diff` and `undo` of them work only there."
        )
    return [text, *missing_images(state, folder)]


def missing_images(state: State, folder: Path) -> list[str]:
    """A notice, if there are any. Blocks."""
    if not state["setup"].get("machine"):
        return []
    markers = (marker for message in state["messages"] for marker in history.images_in(message))
    matches = filter(None, map(images.MARKER.fullmatch, markers))
    references = {match["reference"] for match in matches}
    if not (lost := sum(images.load(folder, reference) is None for reference in references)):
        return []
    return [
        f"This machine lacks {count(lost, 'image')} of this thread, so only the name stands for "
        "each. Attach again what is needed."
    ]


def briefing(before: State, state: State, is_new_turn: bool) -> State:
    """Tells the model, unless a note would come between a call and its result, or reopen a turn."""
    if not last_machine(before.get("setup")):
        return {}
    messages = state["messages"]
    is_at_end = history.ends_with_answer(messages) or history.ends_with_check(messages)
    if not is_new_turn and (is_at_end or history.unanswered(messages)):
        return {}
    return {"messages": [history.note(_OTHER_FILES.format(state["setup"]["workspace"]))]}
