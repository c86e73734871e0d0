"""Works out which uses of git only read, and which files they would print or open."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from string import digits

from graphcoder.policy.shell.usage import Arguments, Grammar, Traversal, Usage, split
from graphcoder.workspace.git import read_git

_Hidden = Callable[[Path], bool]

_SUMMARIES = ("stat", "numstat", "shortstat", "name-only", "name-status", "no-patch", "quiet", "s")
_PATCHES = ("p", "u", "U", "patch", "unified", "word-diff", "check", "L", "c", "cc")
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
_KINDS = {"cached": "c", "others": "o", "modified": "m", "ignored": "i", "exclude-standard": ""}
_COMPARING = ("diff", "show", "log")
_READERS = ("diff", "log", "show", "blame", "annotate", "grep", "cat-file", "archive")
_SELECTING = (
    *("cached", "staged", "all", "follow", "no-merges", "merges", "first-parent", "i"),
    *("n", "max-count", "author", "grep", "since", "until", "S", "G", "diff-filter"),
)
_ONLY_NAMES = ("--name-only", "-z", "--no-relative", "--no-textconv", "--ignore-submodules")
# `git diff` would write to the index.
_LEAVE_THE_INDEX = ("-c", "diff.autoRefreshIndex=false")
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

    @property
    def paths(self) -> list[str]:
        return [word for word in self.operands if self._is_path(word)]

    @property
    def revisions(self) -> list[str]:
        return [word for word in self.operands if not self._is_path(word)]

    def _is_path(self, word: str) -> bool:
        if "--" in self.words:
            return word in self.words[self.words.index("--") + 1 :]
        return word[:1] == ":" or "*" in word or os.path.lexists(self.folder / word)


def after_globals(words: Sequence[str]) -> int:
    """Return the index of the subcommand among git's arguments."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _VALUED_GLOBALS else 1
    return index


def usage_of(
    words: Sequence[str], folder: Path, hidden: _Hidden, *, sandboxed: bool, is_stale: bool
) -> Usage:
    """If `is_stale`, an earlier part of the command line may have staged or committed something."""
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
    needed = _denied(_opened(command), command, hidden) if sandboxed else None
    if name not in _READERS:
        changed = paths if name in ("rm", "mv") and not given.has("cached") else []
        looks = [str(place), *paths]
        return Usage(
            is_plain, looks=looks, writes=changed, trees=changed, needed_by_git=needed or []
        )
    if from_top := [word.partition(":")[2] for word in operands if ":" in word]:
        root = _top(command.folder) or place
        paths += [str(root / path) for path in from_top if path[:1] not in ("", "!", "^", "(", "/")]
    shown: list[str] | None = []
    traversal = None
    if given.has("no-index") and (name == "diff" or _top(command.folder) is None):
        traversal = Traversal(paths or [str(place)])
    elif _prints_files(name, given):
        shown = _denied(_printed(command, is_stale), command, hidden)
    return Usage(
        plain=is_plain and shown is not None,
        reads=paths,
        looks=[str(place)],
        traversal=traversal,
        shown_by_git=shown or [],
        needed_by_git=needed or [],
    )


def listed_by(words: Sequence[str], folder: Path) -> list[str]:
    """Return the files whose names git would print, relative to `folder`."""
    command = _Command(words, folder)
    given, found = command.given, None
    if command.name == "ls-files":
        kinds = [f"--{kind}" for kind, short in _KINDS.items() if given.has(kind, short)]
        found = _indexed_files(command.folder, command.operands or ["."], *kinds)
    elif command.name == "ls-tree":
        found = _searched_files(command)
    elif command.name in _COMPARING and given.has("name-only") and _runs_no_program(command.folder):
        found = _compared_files(command)
    root = _top(command.folder) if found else None
    return [os.path.relpath(root / path, folder) for path in found or ()] if root else []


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


def _top(folder: Path) -> Path | None:
    top = read_git(folder, "rev-parse", "--show-toplevel")
    return None if top is None else Path(os.fsdecode(top).removesuffix("\n"))


def _prints_files(name: str, given: Arguments) -> bool:
    if name == "grep" or (name in _COMPARING and given.has(*_PATCHES)):
        return True
    if name == "show" and given.operands and all(":" in word[1:] for word in given.operands):
        return False
    return name in ("diff", "show") and not given.has(*_SUMMARIES)


def _printed(command: _Command, is_stale: bool) -> list[str] | None:
    if command.name == "grep":
        return _searched_files(command)
    found = _compared_files(command) if _runs_no_program(command.folder) else None
    if found is None or command.given.unlisted or not command.is_usual:
        more = _indexed_files(command.folder, command.paths)
    else:
        more = _uncommitted_files(command) if is_stale else []
    return None if more is None else [*(found or []), *more]


def _opened(command: _Command) -> list[str] | None:
    """Return the files of the work tree that git insists on reading, once they look changed."""
    name, given, paths = command.name, command.given, command.paths
    if name == "add" and (paths or given.has("A", "all", "u", "update")):
        new = [] if given.has("u", "update") else ["--others", "--exclude-standard"]
        return _indexed_files(command.folder, paths, "--cached", *new)
    is_of_commits = len(command.revisions) > 1 or ".." in "".join(command.revisions)
    skips_files = given.has("cached", "staged", "name-only", "name-status", "no-index")
    opens = (
        (name == "diff" and not is_of_commits and not skips_files)
        or (name == "commit" and given.has("a", "all"))
        or (name == "stash" and command.operands[:1] in ([], ["push"], ["save"]))
        or (name == "reset" and given.has("hard"))
    )
    return _indexed_files(command.folder, paths) if opens else []


def _denied(paths: list[str] | None, command: _Command, hidden: _Hidden) -> list[str] | None:
    if not paths:
        return paths
    if (root := _top(command.folder)) is None:
        return None
    return [path for path in dict.fromkeys(paths) if hidden(root / path)]


def _indexed_files(folder: Path, paths: Sequence[str], *options: str) -> list[str] | None:
    """Return the files in the index. Like the functions below, return None if git fails."""
    return _names(folder, "ls-files", "--full-name", "-z", *options, "--", *paths or [":/"])


def _uncommitted_files(command: _Command) -> list[str] | None:
    listing = ("diff-index", *_ONLY_NAMES, "HEAD", "--", *command.paths)
    changed = _names(command.folder, *listing)
    return _indexed_files(command.folder, command.paths) if changed is None else changed


def _searched_files(command: _Command) -> list[str] | None:
    """Return the files that `git grep` would search."""
    given, options = command.given, ["--cached"]
    if given.has("no-index", "untracked"):
        skips = given.has("exclude-standard") or not given.has("no-index", "no-exclude-standard")
        options += ["--others", *(["--exclude-standard"] if skips else [])]
    paths = command.paths or ["."]
    found = _indexed_files(command.folder, paths, *options)
    if found is None:
        return None
    for revision in command.revisions:
        found += _indexed_files(command.folder, paths, f"--with-tree={revision}") or []
    return found


def _compared_files(command: _Command) -> list[str] | None:
    """Return the files of `git diff`, `show` or `log`. The settings must name no program."""
    given = command.given
    options = [_spelled(name, value) for name, value in given.options if name in _SELECTING]
    # A rename is listed under its new name only.
    options += [] if given.has("diff-filter", "follow") else ["--no-renames"]
    options += [] if command.name == "diff" else ["--format="]
    revisions = [word for word in command.revisions if command.name == "diff" or ":" not in word]
    arguments = (*_ONLY_NAMES, *options, *revisions, "--", *command.paths)
    return _names(command.folder, *_LEAVE_THE_INDEX, command.name, *arguments)


def _spelled(name: str, value: str) -> str:
    if len(name) == 1:
        return f"-{name}{value}"
    return f"--{name}={value}" if value else f"--{name}"


def _names(folder: Path, *arguments: str) -> list[str] | None:
    listing = read_git(folder, *arguments)
    return None if listing is None else re.findall(r"[^\0\n]+", os.fsdecode(listing))
