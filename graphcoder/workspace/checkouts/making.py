"""Makes a checkout. Every function blocks.

The commit is fetched, not cloned: later commits may hold the answer to the task, and the source
must share no file with a folder in which commands run.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.locations import private_dir
from graphcoder.workspace.checkouts.git import Git, GitError
from graphcoder.workspace.checkouts.origins import is_local
from graphcoder.workspace.editable import note_imports
from graphcoder.workspace.janitor import remove_tree

HISTORY = 50
"""How many commits deep a checkout's history goes."""
_SHA256_DIGITS = 64
_REMEDY = "Check the repository and the commit, and that `git fetch` reads it without asking."


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / "work"

    @property
    def base(self) -> Path:
        """A copy of the first `.git`. Commands may commit in the real one, or plant settings."""
        return self.folder / "base.git"

    def commit(self) -> str:
        return (self.base / "HEAD").read_text().strip()


def check_out(git: Git, origin: str, commit: str, checkout: Checkout) -> None:
    """Replaces whatever is in the checkout's place."""
    spare = checkout.folder / "spare.git"
    for folder in (checkout.root, checkout.base, spare):
        remove_tree(folder)
    private_dir(checkout.root)
    try:
        if is_local(origin) and not Path(origin).is_file():
            _fetch(git, origin, _resolved(git, Path(origin), commit), checkout.root)
        else:
            _fetch_remote(git, origin, commit, checkout.root, spare)
        git.run(checkout.root, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    except GitError as error:
        cause = f"Cannot check out {commit} of {origin}: {error.cause}"
        raise GraphcoderError(cause, _REMEDY) from None
    (checkout.root / ".git" / "FETCH_HEAD").unlink()
    shutil.copytree(checkout.root / ".git", checkout.base)
    if is_local(origin):
        note_imports(Path(origin), checkout.root)


def _fetch_remote(git: Git, origin: str, commit: str, root: Path, spare: Path) -> None:
    try:
        if is_local(origin):
            raise GitError("A bundle cannot be fetched in part.")
        _fetch(git, origin, commit, root)
    except GitError:
        # Only a whole copy can resolve a short hash or `main~2`, or come from a plain web server.
        remove_tree(root / ".git")
        try:
            options = ("--quiet", "--bare", "--no-local", "--template=")
            git.run(root, "clone", *options, "--", origin, str(spare), as_user=True)
            _fetch(git, str(spare), _resolved(git, spare, commit), root)
        finally:
            remove_tree(spare)


def _fetch(git: Git, origin: str, name: str, root: Path) -> None:
    hashing = ["--object-format=sha256"] if len(name) == _SHA256_DIGITS and name.isalnum() else []
    git.run(root, "init", "--quiet", "--template=", "--initial-branch=main", *hashing)
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", f"--depth={HISTORY}")
    git.run(root, "fetch", *options, "--", origin, name, as_user=True)


def _resolved(git: Git, repository: Path, commit: str) -> str:
    if not repository.is_dir():
        raise GitError("there is no such folder.")
    # Otherwise a folder inside some repository would pass for that repository.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(repository.parent)}
    question = ("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    try:
        return git.run(repository, *question, as_user=True, variables=ceiling).decode().strip()
    except GitError as error:
        if "single revision" in error.cause:
            raise GitError("it has no such commit.") from None
        if "not a git repository" in error.cause:
            raise GitError("it is not the top folder of a git repository.") from None
        raise
