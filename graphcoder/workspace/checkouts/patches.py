"""The patch from a checkout's commit to its files as they are now. Every function blocks."""

import os
import re
import shutil
from collections.abc import Callable, Collection
from functools import cache, partial
from pathlib import Path

from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.workspace.checkouts.git import Git
from graphcoder.workspace.checkouts.making import Checkout
from graphcoder.workspace.files import TEMPORARY_PREFIX, TEMPORARY_SUFFIX
from graphcoder.workspace.snapshots.coverage import LEFT_OUT

MAX_BYTES = 20_000_000
_BY_PRODUCT = re.compile(r"\.py[co]$|\.egg-info/")
_NEXT_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_DIFF = ("diff-index", "--cached", "--patch", "--binary", "--no-renames", "HEAD")
_EXCLUDES = [
    *(f"--exclude={os.fsdecode(name)}" for name in LEFT_OUT),
    f"--exclude={TEMPORARY_PREFIX}*{TEMPORARY_SUFFIX}",
]


def patch_of(
    git: Git, checkout: Checkout, wanted: Collection[str], unwanted: Collection[str]
) -> str:
    """New files are in it unless ignored or `unwanted`. Those `wanted` are, even if ignored."""
    index = checkout.base / "index.patch"
    Path(f"{index}.lock").unlink(missing_ok=True)
    shutil.copy2(checkout.base / "index", index)
    places = {"GIT_DIR": checkout.base, "GIT_WORK_TREE": checkout.root, "GIT_INDEX_FILE": index}
    variables = {name: str(path) for name, path in places.items()}
    run = partial(git.run, checkout.root, variables=variables)

    touched = _names(run("diff-files", "--name-only", "-z", "--ignore-submodules=all"))
    others = _names(run("ls-files", "--others", "-z", "--exclude-standard", *_EXCLUDES))
    new = _without_by_products(checkout.root, others.difference(unwanted).union(wanted))
    present = {name for name in touched | new if _is_file(checkout.root, name)}
    if gone := touched - present:
        run("update-index", "--force-remove", "-z", "--stdin", feed=_listing(gone))
    if present:
        _check_sizes(checkout.root, present - touched)
        run("update-index", "--add", "--replace", "-z", "--stdin", feed=_listing(present))
    patch = run(*_DIFF)
    if len(patch) > MAX_BYTES:
        raise _too_large(checkout.root)
    if not _is_text(patch):
        patch = _as_text(patch, checkout, run)
    return _without_keys(patch.decode(errors="replace"))


def _as_text(patch: bytes, checkout: Checkout, run: Callable[..., bytes]) -> bytes:
    """JSON holds no other encoding than UTF-8, so such files take git's form for binary ones."""
    attributes = checkout.base / "info" / "attributes"
    attributes.parent.mkdir(exist_ok=True)
    attributes.write_text("* -diff\n")
    try:
        pairs = zip(_NEXT_FILE.split(patch), _NEXT_FILE.split(run(*_DIFF)), strict=True)
    finally:
        attributes.unlink()
    return b"".join(plain if _is_text(plain) else binary for plain, binary in pairs)


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="replace").encode() == data


def _without_keys(patch: str) -> str:
    """Only added lines can change, or the patch would no longer apply."""
    if redact(patch) == patch:
        return patch
    return "\n".join(redact(line) if line[:1] == "+" else line for line in patch.split("\n"))


def _without_by_products(root: Path, names: set[str]) -> set[str]:
    @cache
    def is_virtualenv(folder: Path) -> bool:
        return folder != Path() and (root / folder / "pyvenv.cfg").is_file()

    return {
        name
        for name in names
        if not (_BY_PRODUCT.search(name) or any(map(is_virtualenv, Path(name).parents)))
    }


def _is_file(root: Path, name: str) -> bool:
    """Or a link. What lies outside the checkout or behind a link is no file of the repository."""
    path = root / name
    is_inside = not Path(name).is_absolute() and path.parent.resolve() == path.parent
    return is_inside and (path.is_symlink() or path.is_file())


def _check_sizes(root: Path, names: set[str]) -> None:
    if sum((root / name).lstat().st_size for name in names) > 10 * MAX_BYTES:
        raise _too_large(root)


def _too_large(root: Path) -> GraphcoderError:
    return GraphcoderError(
        f"The patch is over {MAX_BYTES // 1_000_000} MB.",
        f"Remove the large files from {root}, or have the repository ignore them.",
    )


def _names(listing: bytes) -> set[str]:
    return {os.fsdecode(name) for name in listing.split(b"\0") if name}


def _listing(names: Collection[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in sorted(names))
