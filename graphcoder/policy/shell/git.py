"""Works out which uses of git only read, and which paths they name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from string import digits

from graphcoder.policy.shell.usage import Grammar, Usage, split
from graphcoder.workspace.git import read_git
from graphcoder.workspace.paths import repository_top

_HISTORY = Grammar(
    f"bpsuwzMUi{digits}",
    "nSG",
    "stat numstat shortstat name-only name-status no-patch quiet patch unified word-diff check "
    "cached staged color no-color no-ext-diff exit-code diff-filter= oneline graph decorate all "
    "format pretty abbrev-commit date= author= grep= since= until= max-count= follow reverse "
    "no-merges merges first-parent summary ignore-all-space no-renames find-renames color-words",
)
_REFS = "list contains= no-contains= merged= no-merged= points-at="
_COMMANDS = {
    "status": Grammar("sbuzno", "", "short branch porcelain untracked-files ignored"),
    "diff": _HISTORY,
    "log": _HISTORY,
    "show": _HISTORY,
    "blame": Grammar("wsel", "L", "porcelain date"),
    "grep": Grammar(f"cEFhHiIlLnoPvw{digits}", "eABC", "line-number ignore-case count cached"),
    "ls-files": Grammar("cdmosz", "", "cached deleted modified others stage exclude-standard"),
    "ls-tree": Grammar("rdtlz", "", "name-only"),
    "rev-parse": Grammar("q", "", "abbrev-ref short verify show-toplevel is-inside-work-tree"),
    "rev-list": Grammar("", "n", "count all max-count"),
    "merge-base": Grammar("", "", "is-ancestor"),
    "describe": Grammar("", "", "tags always abbrev"),
    "branch": Grammar("arv", "", f"all remotes show-current verbose sort= {_REFS}"),
    "tag": Grammar("l", "", f"sort= {_REFS}"),
    "remote": Grammar("v", "", "verbose push all"),
    "stash": Grammar("", "nm", "oneline date="),
    "reflog": Grammar("", "n", "oneline all date= format"),
    "shortlog": Grammar(f"sne{digits}", "", "summary numbered email all no-merges since= until="),
    "check-ignore": Grammar("nqv", "", "verbose quiet"),
    "config": Grammar("", "", "get get-all local global show-origin"),
}
_SECRET_SETTING = re.compile(r"credential|token|pass|secret|header|auth|key", re.IGNORECASE)
_WRITING = {"commit": Grammar("", "mFCc", "message= file= author=")}
_COMPARING = ("diff", "show", "log")
_READERS = ("diff", "log", "show", "blame", "annotate", "grep", "cat-file", "archive")
_UNLABELLED = ("word-diff", "color-words")
_VALUED_GLOBALS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_NAMES_A_PROGRAM = re.compile(
    r"(local|worktree)\t(core\.(fsmonitor|worktree)|diff\.external|diff\..*\.(command|textconv)"
    r"|filter\..*|gpg\..*program|extensions\.partialclone|remote\..*\.promisor)"
)


class _Command:
    """Git's arguments, taken apart."""

    def __init__(self, words: Sequence[str], cwd: Path) -> None:
        index = after_globals(words)
        self.place, self.is_usual = _place(words[:index])
        self.folder = cwd / self.place
        self.name, *self.words = words[index:] or [""]
        rest = self.words
        if self.name in (*_COMPARING, "reflog", "stash"):
            rest = [re.sub(r"^-(?=\d+$)", "-n", word) for word in rest]
        self.given = split(rest, _COMMANDS.get(self.name) or _WRITING.get(self.name, Grammar()))
        has_pattern = self.name == "grep" and not self.given.has("e")
        self.operands = self.given.operands[1:] if has_pattern else self.given.operands
        """Revisions and paths."""


def after_globals(words: Sequence[str]) -> int:
    """Return the index of the subcommand among git's arguments."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _VALUED_GLOBALS else 1
    return index


def usage_of(words: Sequence[str], folder: Path) -> Usage:
    if after_globals(words) >= len(words):
        return Usage(plain=list(words) == ["--version"])
    command = _Command(words, folder)
    name, given, operands, place = command.name, command.given, command.operands, command.place
    # `HEAD:path` names a file too, and `:!path` excludes one.
    named = [
        word.rpartition(":")[2] for word in operands if not word.startswith((":!", ":^", ":("))
    ]
    paths = [str(place / path) for path in named if path]
    is_plain = command.is_usual and not given.unlisted and _only_reads(command)
    is_plain = is_plain and _runs_no_program(command.folder)
    if name not in _READERS:
        changed = paths if name in ("rm", "mv") and not given.has("cached") else []
        return Usage(is_plain, looks=[str(place), *paths], writes=changed, trees=changed)
    if from_top := [word.partition(":")[2] for word in operands if ":" in word]:
        root = repository_top(Path(os.path.normpath(command.folder))) or place
        paths += [str(root / path) for path in from_top if path[:1] not in ("", "!", "^", "(", "/")]
    is_unlabelled = given.has("h", "z") if name == "grep" else given.has(*_UNLABELLED)
    return Usage(is_plain, reads=paths, looks=[str(place)], is_unlabelled=is_unlabelled)


def _only_reads(command: _Command) -> bool:
    operands = command.operands
    match command.name:
        case "branch" | "tag":
            return not operands or command.given.has("l", "list")
        case "remote":
            return operands[:1] in ([], ["get-url"])
        case "stash":
            return command.words[:1] == ["list"]
        case "reflog":
            return operands[:1] in ([], ["show"], ["HEAD"])
        case "config":
            is_one_name = len(operands) == 1 and "." in operands[0]
            return is_one_name and not _SECRET_SETTING.search(operands[0])
    return command.name in _COMMANDS


def _place(options: Sequence[str]) -> tuple[Path, bool]:
    """Return the folder that git works in, and whether its other options are harmless."""
    place, is_usual = Path(), True
    rest = iter(options)
    for option in rest:
        if option == "-C":
            place /= next(rest, "")
        elif option not in ("--no-pager", "-P", "--no-optional-locks"):
            is_usual = False
    return place, is_usual


def _runs_no_program(folder: Path) -> bool:
    """Return whether the repository's own settings name no program. An archive may bring some."""
    names = read_git(folder, "config", "--list", "--name-only", "--show-scope")
    if names is None:
        return False
    return not any(map(_NAMES_A_PROGRAM.fullmatch, os.fsdecode(names).splitlines()))
