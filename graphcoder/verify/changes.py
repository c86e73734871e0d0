"""The change under judgement: what calls, checks and background commands did to the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from graphcoder.text import storable
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.undo import revert_file, steps_by_path

Source = Literal["call", "check", "background"]
"""`background` is whatever changed between two calls while a background command ran."""


class Effect(TypedDict):
    """Files that changed, and what changed them. Threads store this."""

    turn: int
    workspace: str
    source: Source
    change: Change
    machine: NotRequired[str]
    after_crash: NotRequired[list[str]]
    """Paths that changed after the process running the call was last known to be alive."""


@dataclass(frozen=True)
class ChangeSet:
    """A run of effects in one workspace. The methods read the snapshot store."""

    snapshots: Snapshots
    effects: Sequence[Effect]
    began: float | None = None
    """When the work began, in seconds since the epoch."""
    blind: str = ""
    """Why the effects may lack some of what changed. It is empty if they are complete."""

    def files(self) -> list[FileChange]:
        """Return the net change, without the reports and caches that checks created.

        Where the user edited a file between two calls, their edit is on both sides of the change.
        """
        steps = self._steps()
        by_agent = {file.path for source, file in steps if source != "check"}
        changed = []
        for path, chain in sorted(steps_by_path(file for _, file in steps).items()):
            after = chain[-1].after
            before, _ = revert_file(self.snapshots, chain, after)
            if before != after and (before is not None or path in by_agent):
                changed.append(FileChange(path, before, after))
        return changed

    def touched_by(self, *sources: Source) -> set[str]:
        return {file.path for source, file in self._steps() if source in sources}

    def _steps(self) -> list[tuple[Source, FileChange]]:
        steps = self.snapshots.steps([effect["change"] for effect in self.effects])
        return [
            (effect["source"], file)
            for effect, files in zip(self.effects, steps, strict=True)
            for file in files
            if not is_doubtful(effect, file)
        ]


def is_doubtful(effect: Effect, file: FileChange) -> bool:
    """Return whether the file changed after a crash had ended the call, so maybe by the user."""
    return storable(file.path) in effect.get("after_crash", ())


def diff_for_model(file: FileChange, snapshots: Snapshots, workspace: Workspace) -> str:
    """Return the file's diff, unless the rules deny reading the file."""
    if workspace.hidden(workspace.root / file.path):
        return f"{file.path} changed. Reading it is denied.\n"
    return snapshots.diff([file])
