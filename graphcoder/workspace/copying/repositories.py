"""Gives a copy a git repository of its own, which only reads the user's objects. All of it blocks.

What git does there, to the index, branches or stash, goes when the copy does.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from graphcoder.workspace.copying.copies import Budget
from graphcoder.workspace.git import read_git
from graphcoder.workspace.snapshots.coverage import outer_scope, repository_at

BORROWED = "borrowed"
"""In a git folder: where the user's objects are mounted while the copy covers their own place."""

# Bulk, and what leads to the user's other checkouts.
_LEFT_OUT = {"objects", "modules", "worktrees", "lfs", "annex", "commondir", "gitdir"}
_COMMON = {"config", "hooks", "info", "logs", "packed-refs", "refs", "shallow"}
_WORK_TREE = re.compile(rb"^[ \t]*(worktree|bare)[ \t]*=.*\n?", re.IGNORECASE | re.MULTILINE)
_AUTHOR = ("-c", "user.name=graphcoder", "-c", "user.email=graphcoder@localhost")


def copy_repository(top: Path, target: Path, budget: Budget) -> Path | None:
    """Make `target`/.git like the repository at `top`, be that a worktree or a submodule.

    Returns the objects that it borrows; None if there is no repository.
    """
    own, common = _git_folders(top)
    if not (own / "HEAD").is_file() or not (common / "objects").is_dir():
        return None
    git_dir = target / ".git"
    if own != common:
        of_main_checkout = {path.name for path in common.iterdir()} - _COMMON
        _copy_metadata(common, git_dir, of_main_checkout, budget)
    _copy_metadata(own, git_dir, _LEFT_OUT, budget)
    for settings in filter(Path.is_file, (git_dir / "config", git_dir / "config.worktree")):
        settings.write_bytes(_WORK_TREE.sub(b"", settings.read_bytes()))
    (git_dir / "refs").mkdir(exist_ok=True)
    return _borrow(common, git_dir)


def carve_repository(root: Path, target: Path) -> Path | None:
    """For a folder inside a larger repository: one whose only commit is that folder at HEAD.

    Git would otherwise find the user's own, and could change files outside the folder.
    """
    top = next((folder for folder in root.parents if os.path.lexists(folder / ".git")), None)
    if top is None:
        return None
    _, common = _git_folders(top)
    hashes = _word(read_git(root, "rev-parse", "--show-object-format")) or "sha1"
    if read_git(target, "init", "--quiet", "--template=", f"--object-format={hashes}") is None:
        return None
    git_dir = target / ".git"
    (git_dir / "info").mkdir(exist_ok=True)
    (git_dir / "info/exclude").write_bytes(b"\n".join(_inherited_ignores(root)) + b"\n")
    if not (common / "objects").is_dir():
        return None
    objects = _borrow(common, git_dir)
    if tree := _word(read_git(root, "rev-parse", "--verify", "--quiet", "HEAD:./")):
        making = ("commit-tree", "--no-gpg-sign", "-m", "This folder at HEAD", tree)
        read_git(target, "update-ref", "HEAD", _word(read_git(target, *_AUTHOR, *making)))
        read_git(target, "read-tree", tree)
    return objects


def _git_folders(top: Path) -> tuple[Path, Path]:
    """The checkout's own git folder, and the one that it shares with other worktrees."""
    index = repository_at(os.fsencode(top).rstrip(b"/") + b"/").index_file
    own = Path(os.fsdecode(index)).parent.resolve()
    pointer = own / "commondir"
    common = own / os.fsdecode(pointer.read_bytes()).strip() if pointer.is_file() else own
    return own, common.resolve()


def _copy_metadata(source: Path, target: Path, but: Collection[str], budget: Budget) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        budget.spend(len(names))
        named = but if Path(folder) == source else ()
        paths = (Path(folder, name) for name in names)
        return [
            path.name
            for path in paths
            if path.name in named or path.suffix == ".lock" or not (path.is_file() or path.is_dir())
        ]

    # Links are followed, so that none leads back.
    shutil.copytree(source, target, ignore=left_out, dirs_exist_ok=True)


def _borrow(common: Path, git_dir: Path) -> Path:
    objects = (common / "objects").resolve()
    for name in ("objects/info", BORROWED):
        (git_dir / name).mkdir(parents=True, exist_ok=True)
    places = f"../{BORROWED}\n{objects}\n"
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(places))
    return objects


def _inherited_ignores(root: Path) -> Iterator[bytes]:
    """The patterns of the folders above, as they would be written in `root`."""
    here = os.fsencode(root) + b"/"
    for base, text in reversed(outer_scope(here).layers):
        way = here[len(base) :]
        for line in text.splitlines():
            sign, pattern = (b"!", line[1:]) if line.startswith(b"!") else (b"", line)
            if b"/" not in pattern.rstrip(b"/") or pattern.startswith(b"**/"):
                yield line
            elif (anchored := pattern.lstrip(b"/")).startswith(way):
                yield sign + b"/" + anchored[len(way) :]


def _word(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace").strip()
