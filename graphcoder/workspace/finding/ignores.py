"""The .gitignore rules that hold in a folder, in a git repository or not.

Each rule is matched against one entry, as git does while it walks. A matcher for whole paths
would let `!folder/` bring back everything that is ignored inside that folder.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.workspace.contents.textfile import each_line
from graphcoder.workspace.files import read_text
from graphcoder.workspace.finding.globs import translate

_MAX_RULE_BYTES = 200_000


class _RuleFile:
    def __init__(self, folder: Path, text: str) -> None:
        self._prefix_length = len(str(folder).rstrip("/")) + 1
        self._ignores: list[bool] = []
        for_names, for_paths = [], []
        # The last rule that matches decides, so it is tried first.
        for rule in reversed(list(filter(None, map(_rule, each_line(text))))):
            glob = rule.removeprefix("!")
            ending = "/" if glob.endswith("/") else "/?"
            glob = glob.removesuffix("/")
            regex = f"{translate(glob.removeprefix('/'))}{ending}(?P<r{len(self._ignores)}>)"
            if "/" in glob:
                for_paths.append(regex)
            else:
                for_names.append(regex)
            self._ignores.append(not rule.startswith("!"))
        self._names = re.compile("|".join(for_names))
        self._paths = re.compile("|".join(for_paths))

    def verdict(self, path: str, name: str) -> bool | None:
        matches = self._names.fullmatch(name), self._paths.fullmatch(path[self._prefix_length :])
        rules = [int(match.lastgroup[1:]) for match in matches if match and match.lastgroup]
        return self._ignores[min(rules)] if rules else None


@dataclass(frozen=True)
class Ignores:
    files: tuple[_RuleFile, ...] = ()
    """Innermost first."""

    @classmethod
    def at(cls, folder: Path, root: Path) -> "Ignores":
        """The rules for the entries of `folder`, in the workspace at `root`.

        Whoever names an ignored folder wants to see into it, so the rules above it are dropped.
        """
        lineage = [folder, *folder.parents]
        outermost = root if root in lineage else folder
        top = next((place for place in lineage if os.path.lexists(place / ".git")), outermost)
        rules = cls()
        for place in reversed(lineage[: lineage.index(top) + 1]):
            if rules.covers(place, is_folder=True):
                rules = cls()
            rules = rules.inside(place)
        return rules

    def inside(self, folder: Path) -> "Ignores":
        """The rules one level down, in `folder`. A repository starts afresh."""
        files = self.files
        if os.path.lexists(folder / ".git"):
            files = _load(folder, folder / ".git" / "info" / "exclude")
        return Ignores(_load(folder, folder / ".gitignore") + files)

    def covers(self, path: Path, is_folder: bool) -> bool:
        return self.verdict(path, is_folder) is True

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """False if a `!` rule brings it back, and None if no rule matches."""
        ending = "/" if is_folder else ""
        for file in self.files:
            verdict = file.verdict(f"{path}{ending}", path.name + ending)
            if verdict is not None:
                return verdict
        return None


def _load(folder: Path, source: Path) -> tuple[_RuleFile, ...]:
    try:
        if source.is_symlink():
            return ()
        return (_RuleFile(folder, read_text(source, _MAX_RULE_BYTES)),)
    except (ActionError, OSError):
        return ()


def _rule(line: str) -> str:
    """The line without trailing spaces that are not escaped; nothing for a comment."""
    rule = line.rstrip(" ")
    if rule.endswith("\\") and rule != line:
        rule += " "
    return "" if rule.startswith("#") else rule
