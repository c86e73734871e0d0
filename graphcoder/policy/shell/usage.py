"""What one simple command does with files."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase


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

    def takes(self, name: str, is_folder: bool) -> bool:
        skipped = self.skipped_folders if is_folder else self.skipped_files
        if any(fnmatchcase(name, glob) for glob in skipped):
            return False
        return is_folder or not self.only or any(fnmatchcase(name, glob) for glob in self.only)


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
    sweep: Sweep | None = None
    shown_by_git: list[str] = field(default_factory=list)
    """Denied files that it would print from a repository."""
