"""Which paths a tool may touch."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from graphcoder.errors import ActionError


def _nothing_hidden(path: Path) -> bool:
    return False


@dataclass(frozen=True)
class Workspace:
    root: Path
    """Absolute, with symlinks resolved."""
    also: tuple[Path, ...] = ()
    """Resolved files and folders outside `root` that the gate has admitted."""
    hidden: Callable[[Path], bool] = _nothing_hidden
    """True for an absolute path that listings and searches must leave out."""

    def locate(self, path: str) -> Path:
        """The absolute path that `path` leads to, with symlinks resolved. It need not exist."""
        try:
            return Path(os.path.realpath(self.root / Path(path).expanduser()))
        except (OSError, ValueError, RuntimeError) as error:
            raise ActionError(f"{path!r} is not a usable path: {error}.") from error

    def spelled(self, path: str) -> Path:
        """The absolute path as it is written, with symlinks left in."""
        return Path(os.path.normpath(self.root / Path(path).expanduser()))

    def admitting(self, resolved: Path) -> "Workspace":
        return replace(self, also=(*self.also, resolved))

    def contains(self, resolved: Path) -> bool:
        return any(resolved.is_relative_to(place) for place in (self.root, *self.also))

    def resolve(self, path: str) -> Path:
        """Like `locate`, but refuses a path that leads out of the workspace."""
        resolved = self.locate(path)
        if not self.contains(resolved):
            raise ActionError(
                f"{path} is outside the workspace, {self.root}. Use a path relative to it."
            )
        return resolved

    def name(self, path: Path) -> str:
        """How to show an absolute path: relative to the workspace if it lies there."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)
