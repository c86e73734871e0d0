"""What one simple command does with files."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from graphcoder.policy.shell.options import Arguments
from graphcoder.workspace.finding.globs import translate


@dataclass(frozen=True)
class Sweep:
    """A reading of everything under some folders."""

    starts: list[str]
    only: list[str] = field(default_factory=list)
    """If there are any, a file's name must match one of these."""
    skipped_files: list[str] = field(default_factory=list)
    skipped_folders: list[str] = field(default_factory=list)
    skips_dot_files: bool = False
    skips_ignored: bool = False
    follows_links: bool = False

    def takes(self, path: str, is_folder: bool) -> bool:
        """`path` begins with its start. Only a glob with a slash looks at more than the name."""
        skipped = self.skipped_folders if is_folder else self.skipped_files
        if any(_matches(glob, path) for glob in skipped):
            return False
        return is_folder or not self.only or any(_matches(glob, path) for glob in self.only)


def _matches(glob: str, path: str) -> bool:
    if "/" in glob:
        return _regex(glob).fullmatch(path) is not None
    return fnmatchcase(path.rpartition("/")[2], glob)


@lru_cache
def _regex(glob: str) -> re.Pattern[str]:
    return re.compile(translate(glob.removeprefix("/")), re.DOTALL)


@dataclass(frozen=True)
class Usage:
    plain: bool = False
    """It changes nothing and runs nothing, and touches no paths but those named here."""
    is_reader: bool = False
    reads: list[str] = field(default_factory=list)
    """Paths whose content it may show or copy."""
    looks: list[str] = field(default_factory=list)
    """Paths of which it shows only names, sizes and the like."""
    writes: list[str] = field(default_factory=list)
    trees: list[str] = field(default_factory=list)
    """Folders that it changes along with all that is inside."""
    copies: list[tuple[str, str]] = field(default_factory=list)
    """Each a folder, and the place or folder that gets all of its files."""
    sweep: Sweep | None = None
    shown_by_git: list[str] = field(default_factory=list)
    """Denied files that it would print from a repository."""
    needed_by_git: list[str] = field(default_factory=list)
    """Denied files without which git fails, as it does in the sandbox."""


def reader(given: Arguments, files: list[str], sweep: Sweep | None = None) -> Usage:
    reads = [*files, *filter(None, given.unlisted)]
    return Usage(plain=not given.unlisted, is_reader=True, reads=reads, sweep=sweep)
