"""Which uses of git only read, and which files they would print."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from graphcoder.policy.shell.options import Arguments, Grammar, split
from graphcoder.policy.shell.usage import Usage
from graphcoder.workspace.git import read_git

_DIGITS = "0123456789"
_SUMMARIES = ("stat", "numstat", "shortstat", "name-only", "name-status", "no-patch", "quiet", "s")
_PATCHES = ("p", "u", "U", "patch", "unified", "word-diff", "check", "L", "c", "cc")
_HISTORY = Grammar(
    f"bpsuwzMUi{_DIGITS}",
    "nSG",
    "stat numstat shortstat name-only name-status no-patch quiet patch unified word-diff check "
    "cached staged color no-color no-ext-diff exit-code diff-filter oneline graph decorate all "
    "format pretty abbrev-commit date author grep since until max-count follow reverse "
    "no-merges merges first-parent summary ignore-all-space",
)
_COMMANDS = {
    "status": Grammar("sbuzno", "", "short branch porcelain untracked-files ignored"),
    "diff": _HISTORY,
    "log": _HISTORY,
    "show": _HISTORY,
    "blame": Grammar("wsel", "L", "porcelain date"),
    "grep": Grammar(f"cEFhHiIlLnoPvw{_DIGITS}", "eABC", "line-number ignore-case count cached"),
    "ls-files": Grammar("cdmosz", "", "cached deleted modified others stage exclude-standard"),
    "ls-tree": Grammar("rdtlz", "", "name-only"),
    "rev-parse": Grammar("q", "", "abbrev-ref short verify show-toplevel is-inside-work-tree"),
    "rev-list": Grammar("", "n", "count all max-count"),
    "merge-base": Grammar("", "", "is-ancestor"),
    "describe": Grammar("", "", "tags always abbrev"),
    "branch": Grammar("arv", "", "all remotes list show-current verbose"),
    "tag": Grammar("l", "", "list"),
    "remote": Grammar("v", "", "verbose"),
}
_LIST_UNLESS_NAMED = ("branch", "tag", "remote")
_READERS = ("diff", "log", "show", "blame", "annotate", "grep", "cat-file", "archive")
_VALUED_GLOBALS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_NAMES_A_PROGRAM = re.compile(
    r"(local|worktree)\t(core\.(fsmonitor|worktree)|diff\.external|diff\..*\.(command|textconv)"
    r"|filter\..*|gpg\..*program|extensions\.partialclone|remote\..*\.promisor)"
)


def after_globals(words: Sequence[str]) -> int:
    """The index of the subcommand among git's arguments."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _VALUED_GLOBALS else 1
    return index


def usage_of(words: Sequence[str], folder: Path, hidden: Callable[[Path], bool]) -> Usage:
    index = after_globals(words)
    if index >= len(words):
        return Usage(plain=list(words) == ["--version"])
    place, is_usual = _place(words[:index])
    name, rest = words[index], words[index + 1 :]
    given = split(rest, _COMMANDS.get(name, Grammar()))
    operands = given.operands[1:] if name == "grep" and not given.has("e") else given.operands
    # `HEAD:path` names a file too, and `:!path` excludes one.
    named = [
        word.rpartition(":")[2] for word in operands if not word.startswith((":!", ":^", ":("))
    ]
    paths = [str(place / path) for path in named if path]
    is_plain = is_usual and name in _COMMANDS and not given.unlisted
    if name in _LIST_UNLESS_NAMED and operands and not given.has("l", "list"):
        is_plain = False
    is_plain = is_plain and _runs_no_program(folder / place)
    if name not in _READERS:
        return Usage(plain=is_plain, looks=[str(place), *paths])
    if from_top := [word.partition(":")[2] for word in operands if ":" in word]:
        root = _top(folder / place) or place
        paths += [str(root / path) for path in from_top if path[:1] not in ("", "!", "^", "(", "/")]
    shown: list[str] | None = []
    if _prints_files(name, given):
        shown = _denied_files(name, operands, folder / place, hidden, is_plain)
    return Usage(
        plain=is_plain and shown is not None,
        reads=paths,
        looks=[str(place)],
        shown_by_git=shown or [],
    )


def _place(options: Sequence[str]) -> tuple[Path, bool]:
    """The folder that git works in, and whether its other options are harmless."""
    place, is_usual = Path(), True
    rest = iter(options)
    for option in rest:
        if option == "-C":
            place /= next(rest, "")
        elif option not in ("--no-pager", "-P", "--no-optional-locks"):
            is_usual = False
    return place, is_usual


def _runs_no_program(folder: Path) -> bool:
    """A repository that came in an archive, or inside another, brings its own settings."""
    names = read_git(folder, "config", "--list", "--name-only", "--show-scope")
    if names is None:
        return False
    return not any(map(_NAMES_A_PROGRAM.fullmatch, os.fsdecode(names).splitlines()))


def _top(folder: Path) -> Path | None:
    top = read_git(folder, "rev-parse", "--show-toplevel")
    return None if top is None else Path(os.fsdecode(top).removesuffix("\n"))


def _prints_files(name: str, given: Arguments) -> bool:
    if name == "grep" or (name in ("diff", "show", "log") and given.has(*_PATCHES)):
        return True
    if name == "show" and given.operands and all(":" in word[1:] for word in given.operands):
        return False
    return name in ("diff", "show") and not given.has(*_SUMMARIES)


def _denied_files(
    name: str, operands: list[str], folder: Path, hidden: Callable[[Path], bool], is_plain: bool
) -> list[str] | None:
    """The tracked files that are denied and within the command's reach. None if unknown."""
    if (root := _top(folder)) is None:
        return None
    paths = [word for word in operands if word[:1] == ":" or os.path.lexists(folder / word)]
    paths += [word for word in operands if "*" in word]
    scope = paths or ["." if name == "grep" else ":/"]
    listing = ["ls-files", "--full-name", "-z"]
    if name == "diff" and is_plain and set(operands) <= {*paths, "HEAD"}:
        changed = ["diff-index", "--name-only", "--ignore-submodules", "-z", "HEAD"]
        listing = changed if read_git(folder, "rev-parse", "--verify", "HEAD") else listing
    found = read_git(folder, *listing, "--", *scope)
    if found is None:
        return None
    return [path for path in os.fsdecode(found).split("\0") if path and hidden(root / path)]
