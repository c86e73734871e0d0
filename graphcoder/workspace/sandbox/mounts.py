"""Plans a sandbox's mounts, and turns them into bubblewrap's arguments."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from graphcoder.errors import ActionError, UsageError
from graphcoder.locations import SOURCE_DIR
from graphcoder.workspace import scratch
from graphcoder.workspace.paths import real_path, repository_top
from graphcoder.workspace.sandbox.bubblewrap import ISOLATION, Sandbox, bubblewrap
from graphcoder.workspace.sandbox.guarded import Guarded, find_guarded
from graphcoder.workspace.snapshots.coverage import git_folders

MAX_MOUNTS = 1000
_TMP = Path("/tmp")
_EMPTIED = ("/run", "/var/run", "/var/tmp")
# These tools fail outright if they cannot write to their cache.
_CACHES = {"UV_CACHE_DIR": ".cache/uv", "GOCACHE": ".cache/go-build", "npm_config_cache": ".npm"}
_PACKAGE_CACHES = (".cache", ".vite", ".vite-temp")


class _Kind(Enum):
    SYSTEM = auto()
    PRIVATE = auto()
    READ_ONLY = auto()
    WRITABLE = auto()
    HIDDEN = auto()


@dataclass(frozen=True)
class MountedCopy:
    """A copy of the workspace, which a command sees at the workspace's own path."""

    folder: Path
    shared: tuple[Path, ...]
    """Folders of the workspace that the copy lacks. They show through, read-only."""
    moved: tuple[tuple[Path, Path], ...] = ()
    """More read-only folders: where each is seen, and where it is."""
    is_kept: bool = False
    """Its changes may reach the workspace, so it is guarded as the workspace would be."""

    def behind(self, root: Path, path: Path) -> Path:
        """Return where what a command sees at `path` really is."""
        if not path.is_relative_to(root) or any(map(path.is_relative_to, self.shared)):
            return path
        return self.folder / path.relative_to(root)

    def arguments(self, root: Path) -> list[str]:
        arguments = ["--bind", str(self.folder), str(root)]
        for path in self.shared:
            arguments += ["--ro-bind", str(path), str(path)]
            for cache in filter(Path.is_dir, (path / name for name in _PACKAGE_CACHES)):
                arguments += ["--tmpfs", str(cache)]
        for place, source in self.moved:
            if self.behind(root, place).is_dir():
                arguments += ["--ro-bind", str(source), str(place)]
        return arguments


@contextlib.contextmanager
def confined(
    sandbox: Sandbox, thread: str, cwd: Path, stand_in: MountedCopy | None = None
) -> Iterator[list[str]]:
    """Give the arguments that put a command in the sandbox. They are valid until the block ends.

    Reads the disk, and raises ActionError if the command cannot be confined.
    """
    with contextlib.ExitStack() as held:
        try:
            workspace = sandbox.workspace
            program = bubblewrap((cwd, workspace.root, *workspace.also, *sandbox.writable))
            guarded = find_guarded(sandbox)
            plan = _Plan(sandbox, guarded, scratch.folder_of(thread), stand_in)
            plan.guard(guarded, held)
            mounts = plan.arguments()
        except (UsageError, OSError) as error:
            raise ActionError(f"The command did not run: the sandbox failed. {error}") from error
        network = ["--share-net"] if sandbox.network else []
        yield [program, *ISOLATION, *network, *mounts, *_variables(plan), "--chdir", str(cwd), "--"]


@contextlib.contextmanager
def swapped(root: Path, stand_in: MountedCopy) -> Iterator[list[str]]:
    """Give the arguments that mount a copy over the workspace, and confine nothing."""
    mounts = ["--dev-bind", "/", "/", *stand_in.arguments(root)]
    yield [bubblewrap((root,)), *mounts, "--chdir", str(root), "--"]


class _Plan:
    """What is mounted where. The deepest mount over a path decides what a command can do there."""

    def __init__(
        self, sandbox: Sandbox, guarded: Guarded, tmp: Path, stand_in: MountedCopy | None
    ) -> None:
        self._root = sandbox.workspace.origin or sandbox.workspace.root
        self._tmp = tmp
        self._stand_in = stand_in
        self._kept: set[Path] = set()
        self._mounts = {Path("/"): _Kind.READ_ONLY, _TMP: _Kind.PRIVATE}
        self._mounts |= {Path("/dev"): _Kind.SYSTEM, Path("/proc"): _Kind.SYSTEM}
        for folder in filter(Path.is_dir, map(Path, _EMPTIED)):
            self._mounts[folder.resolve()] = _Kind.PRIVATE
        self._mounts[self._root] = _Kind.WRITABLE
        for path in _outermost_first(needed_paths(self._root)):
            if self.kind_at(path) is _Kind.PRIVATE:
                self._mounts.setdefault(path, _Kind.READ_ONLY)
        for path in _outermost_first(_other_places(sandbox, guarded)):
            if self.kind_at(path) is not _Kind.WRITABLE:
                self._mounts[path] = _Kind.WRITABLE

    def kind_at(self, path: Path) -> _Kind:
        return next(self._mounts[at] for at in (path, *path.parents) if at in self._mounts)

    def guard(self, guarded: Guarded, held: contextlib.ExitStack) -> None:
        """Cover what is guarded. `held` undoes what that takes in the user's folders."""
        for path in map(self._real, filter(self._can_change, _outermost_first(guarded.reserved))):
            if _could_be_created_in(path.parent):
                held.enter_context(scratch.placeholder(path))
        for path in filter(self._can_change, guarded.forbidden):
            held.callback(_remove, self._real(path))
        if self._root.is_relative_to(SOURCE_DIR) and not self._stand_in:
            self._mounts[self._root] = _Kind.READ_ONLY
        sockets = {path for path in listening_sockets() if self.kind_at(path) is _Kind.READ_ONLY}
        hidden = guarded.hidden | sockets
        for path in _outermost_first(hidden | guarded.read_only | guarded.reserved):
            if not os.access(self._real(path), os.F_OK):
                continue
            if path in hidden and self.kind_at(path) in (_Kind.READ_ONLY, _Kind.WRITABLE):
                self._mounts[path] = _Kind.HIDDEN
            elif self._can_change(path):
                self._mounts[path] = _Kind.READ_ONLY
            else:
                continue
            self._kept.update(path.parents)

    def arguments(self) -> list[str]:
        for path in list(self._mounts):
            if path.is_relative_to(_TMP) and path != _TMP and self._mounts[_TMP] is _Kind.PRIVATE:
                self._clear_the_way(_TMP / path.relative_to(_TMP).parts[0])
        if len(self._mounts) + len(self._kept) > MAX_MOUNTS:
            raise UsageError(
                f"It would take over {MAX_MOUNTS:,} mounts to protect this workspace's files.",
                "Deny whole folders instead of their files, or work in a smaller folder.",
            )
        arguments = [part for path in _outermost_first(self._mounts) for part in self._mount(path)]
        # Last, because a mount inside one of these needs a folder made for it.
        for path, kind in self._mounts.items():
            if kind is _Kind.HIDDEN and self._real(path).is_dir():
                arguments += ["--remount-ro", str(path)]
        return arguments

    def _can_change(self, path: Path) -> bool:
        """Return whether a change at `path` is possible, and could reach the user's files."""
        is_discarded = self._stand_in is not None and not self._stand_in.is_kept
        if is_discarded and path.is_relative_to(self._root):
            return False
        return self.kind_at(path) is _Kind.WRITABLE

    def _real(self, path: Path) -> Path:
        stand_in = self._stand_in
        return stand_in.behind(self._root, path) if stand_in and stand_in.is_kept else path

    def _clear_the_way(self, top: Path) -> None:
        """Remove any link that a command put at a mount point: bubblewrap would follow it."""
        self._mounts.setdefault(top, _Kind.PRIVATE)
        if (self._tmp / top.name).is_symlink():
            (self._tmp / top.name).unlink()

    def _mount(self, path: Path) -> Sequence[str]:
        name, real = str(path), self._real(path)
        match self._mounts[path]:
            case _Kind.SYSTEM if name == "/dev":
                return ("--dev", name)
            case _Kind.SYSTEM:
                # Root needs no capability to change the kernel's settings.
                return ("--proc", name, "--ro-bind", "/proc/sys", "/proc/sys")
            case _Kind.PRIVATE:
                return ("--bind", str(self._tmp), name) if path == _TMP else ("--tmpfs", name)
            case _Kind.HIDDEN:
                # A device cannot be opened through this mount, so reading it is refused.
                return ("--tmpfs", name) if real.is_dir() else ("--ro-bind", os.devnull, name)
            case _Kind.READ_ONLY:
                return ("--ro-bind", str(real), name)
        if self._stand_in and path == self._root:
            pins = ("--bind", str(real), name, *self._pins(path)) if self._stand_in.is_kept else ()
            return (*pins, *self._stand_in.arguments(path))
        return (*self._pins(path), "--bind", name, name)

    def _pins(self, place: Path) -> Iterator[str]:
        """Stop commands from moving a guarded path away by renaming a folder above it.

        A mount point cannot be renamed, even once another mount covers it. Covering these keeps
        the place one file system, within which other files can be renamed and linked.
        """
        for folder in _outermost_first(self._kept):
            if folder.is_relative_to(place):
                yield from ("--ro-bind", str(self._real(folder)), str(folder))


def _other_places(sandbox: Sandbox, guarded: Guarded) -> Iterator[Path]:
    closed = guarded.hidden | guarded.read_only
    for given in (*sandbox.workspace.also, *sandbox.writable):
        path = real_path(given)
        is_closed = sandbox.workspace.hidden(path) or sandbox.read_only(path)
        if path.exists() and not is_closed and closed.isdisjoint(path.parents):
            yield path


def _variables(plan: _Plan) -> Iterator[str]:
    yield from ("--setenv", "TMPDIR", str(_TMP))
    for name in ("TMP", "TEMP", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"):
        yield from ("--unsetenv", name)
    for name, usual in _CACHES.items():
        cache = real_path(os.environ.get(name) or Path.home() / usual)
        if plan.kind_at(cache) is not _Kind.WRITABLE:
            yield from ("--setenv", name, str(_TMP / usual))


def _could_be_created_in(folder: Path) -> bool:
    if not folder.is_dir() or os.statvfs(folder).f_flag & os.ST_RDONLY:
        return False
    return os.access(folder, os.W_OK) or folder.stat().st_uid == os.getuid()


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _outermost_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: path.parts)


def needed_paths(root: Path) -> set[Path]:
    """Return what commands in `root` must be able to read, even if it lies in /tmp or /run."""
    needed = {SOURCE_DIR, Path(sys.prefix), Path(sys.base_prefix), Path.home()}
    needed |= {Path("/etc/resolv.conf"), *_listed("PYTHONPATH"), *_listed("VIRTUAL_ENV")}
    for folder in _listed("PATH"):
        needed |= {folder, folder.parent} if folder.name == "bin" else {folder}
    for folder in (*_listed("PATH"), root / ".venv/bin", root / "venv/bin"):
        needed |= set(_python_homes(folder))
    needed |= set(_repository(root))
    needed |= {real_path(path) for path in needed}
    return {path for path in needed if os.access(path, os.F_OK)}


def listening_sockets() -> set[Path]:
    """Return the host's Unix sockets. A read-only mount does not stop a connection to one."""
    lines = Path("/proc/net/unix").read_bytes().splitlines()
    sockets = set()
    for name in {os.fsdecode(line.split(maxsplit=7)[-1]) for line in lines}:
        with contextlib.suppress(OSError):
            if name.startswith("/") and Path(name).is_socket():
                sockets.add(real_path(name))
    return sockets


def _listed(variable: str) -> list[Path]:
    entries = os.environ.get(variable, "").split(os.pathsep)
    return [Path(os.path.normpath(entry)) for entry in entries if entry.startswith("/")]


def _python_homes(folder: Path) -> Iterator[Path]:
    """Yield the installations that `folder`'s Python belongs to and links to."""
    if not os.access(folder / "python3", os.X_OK) or not (folder / "python3").is_file():
        return
    for programs in (folder.resolve(), (folder / "python3").resolve().parent):
        if programs.name == "bin":
            yield programs.parent


def _repository(root: Path) -> Iterator[Path]:
    """Yield the repository around the workspace, or the one of which it is a linked worktree."""
    if top := repository_top(root):
        git_dir = Path(os.path.normpath(git_folders(top)[0]))
        shared = git_dir.parent.parent if git_dir.parent.name == "worktrees" else git_dir
        yield top
        if os.access(shared / "HEAD", os.R_OK):
            yield shared
