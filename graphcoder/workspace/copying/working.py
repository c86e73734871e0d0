"""A copy that an agent works in. It outlasts the process, so that a killed run can go on."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from typing_extensions import TypedDict

from graphcoder.workspace.commands.process import Wrapper
from graphcoder.workspace.commands.shell import CommandResult
from graphcoder.workspace.copying import trials
from graphcoder.workspace.copying.copies import Budget, Copy, holds_packages, walk
from graphcoder.workspace.copying.repositories import BORROWED, carve_repository, copy_repository
from graphcoder.workspace.sandboxing.confine import StandIn, confined, swapped
from graphcoder.workspace.sandboxing.sandbox import Sandbox

_STRAYED = "[It read the project's own files instead of this copy's, so it counts as failed.]"


class Layout(TypedDict):
    """All that it takes to find a copy again."""

    origin: str
    home: str
    mounted: bool
    shared: list[str]
    objects: dict[str, str]
    """By the path of each repository in the workspace, the objects that its copy borrows."""


def measure(root: Path, budget: Budget, *, mounted: bool) -> None:
    """Raises ActionError, without copying anything, if `root` is too large. Blocks."""

    def enters(folder: Path) -> bool:
        if folder.name == ".git" or _is_closed(folder):
            return False
        return not (mounted and holds_packages(folder))

    for _, status in walk(root, budget, enters):
        budget.spend(1, status.st_size if stat.S_ISREG(status.st_mode) else 0)


def _is_closed(path: Path) -> bool:
    """Such as a container's data, which belongs to root. The agent could not read it either."""
    needed = os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK  # noqa: PTH112
    return not (os.access(path, needed) or path.is_symlink())


class WorkingCopy(Copy):
    """Commands take it for the workspace: by a mount, or else because their paths are rewritten."""

    def __init__(self, root: Path, home: Path, *, mounted: bool) -> None:
        super().__init__(root, home, mounted=mounted)
        self._objects: dict[str, str] = {}

    @classmethod
    def at(cls, layout: Layout) -> "WorkingCopy":
        copy = cls(Path(layout["origin"]), Path(layout["home"]), mounted=layout["mounted"])
        copy.shared, copy._objects = list(map(Path, layout["shared"])), layout["objects"]
        return copy

    def make(self, budget: Budget) -> Layout:
        """Blocks. Raises OSError, or ActionError at a limit."""
        tops: list[Path] = []

        def leaves_out(path: Path) -> bool:
            if path.name == ".git":
                tops.append(path.parent)
            return path.name == ".git" or _is_closed(path)

        self.fill(budget, leaves_out)
        borrowed = {top: copy_repository(top, self._inside(top), budget) for top in tops}
        if not borrowed.get(self.root):
            borrowed[self.root] = carve_repository(self.root, self.folder)
        self._objects = {str(top): str(objects) for top, objects in borrowed.items() if objects}
        for folder in self.shared:
            # For whatever looks into the copy without the mount, as the file tools do.
            for path in folder.iterdir():
                self._inside(path).symlink_to(path)
        if not self.mounted:
            trials.install_redirect(self)
        return Layout(
            origin=str(self.root),
            home=str(self.home),
            mounted=self.mounted,
            shared=list(map(str, self.shared)),
            objects=self._objects,
        )

    def wrapper(self, sandbox: Sandbox | None, owner: str) -> Wrapper | None:
        stand_in = StandIn(self.folder, tuple(self.shared), tuple(self._git_mounts()), is_kept=True)
        if sandbox:
            return confined(sandbox, owner, self.root, stand_in)
        return swapped(self.root, stand_in) if self.mounted else None

    def command(self, text: str) -> str:
        return os.fsdecode(self.relocated(os.fsencode(text)))

    def redirected_json(self, text: str) -> str:
        """Naming the copy wherever it names the workspace, for a program that gets no mount."""
        origin, copy = (json.dumps(str(path))[1:-1] for path in (self.root, self.folder))
        return re.sub(rf"(?<![\w.-]){re.escape(origin)}(?![\w.-])", lambda _: copy, text)

    def environment(self, usual: dict[str, str]) -> dict[str, str]:
        changed = trials.environment(self, usual)
        if not self.mounted:
            return changed | {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}
        # Here an install cannot point the user's environment at the copy.
        del changed["PIP_DRY_RUN"]
        if self.root / ".venv" not in self.shared:
            del changed["UV_NO_SYNC"]
        return changed | {"PWD": str(self.root)}

    def judged(self, result: CommandResult) -> CommandResult:
        """The result as if the command had run in the workspace. Blocks."""
        output = result.output.replace(str(self.folder), str(self.root))
        if self.mounted or not trials.take_strayed(self):
            return replace(result, output=output)
        exit_code = 1 if result.ok else result.exit_code
        return replace(result, output=f"{output}\n{_STRAYED}", exit_code=exit_code)

    def restored(self, content: bytes) -> bytes:
        """A file of the copy, naming the workspace wherever it names the copy."""
        if b"\0" in content:
            return content
        return content.replace(os.fsencode(self.folder), os.fsencode(self.root))

    def _git_mounts(self) -> Iterator[tuple[Path, Path]]:
        for top, objects in self._objects.items():
            yield Path(top, ".git", BORROWED), Path(objects)
            # The copy does not cover a repository that lies outside the workspace.
            git_dir = Path(objects).parent
            if not (git_dir.is_relative_to(self.root) or self.root.is_relative_to(git_dir)):
                yield git_dir, git_dir

    def _inside(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def _copy_file(self, path: Path, target: Path, status: os.stat_result) -> None:
        # An editor's temporary file may be gone by now.
        with contextlib.suppress(FileNotFoundError):
            super()._copy_file(path, target, status)

    def _link(self, link: Path, text: str) -> str:
        end = Path(os.path.normpath(link.parent / text))
        stays_inside = not text.startswith("/") and end.is_relative_to(self.root)
        return text if stays_inside else super()._link(link, text)
