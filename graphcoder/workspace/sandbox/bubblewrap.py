"""What a sandboxed command may touch, and whether this system can enforce that."""

import functools
import subprocess
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from graphcoder.errors import UsageError
from graphcoder.text import one_line
from graphcoder.workspace.paths import Workspace, distrust, find_program

ISOLATION = ("--unshare-all", "--cap-drop", "ALL")
_TRIAL_SECONDS = 20
_OR_WITHOUT = "or run with --no-sandbox."


@dataclass(frozen=True)
class Sandbox:
    workspace: Workspace
    network: bool
    writable: tuple[Path, ...]
    """Places besides the workspace that commands may change."""
    read_only: Callable[[Path], bool]
    """True for an absolute path that stays as it is, even in a writable place."""


def bubblewrap(distrusted: Collection[Path] = ()) -> str:
    """Return the path of a bwrap that works. Raises UsageError if there is none.

    No program is ever again taken from the `distrusted` places, where a command could have put it.
    """
    if sys.platform != "linux":
        raise UsageError(
            "The sandbox needs bubblewrap, which only Linux has.",
            f"Use a Linux container or virtual machine, {_OR_WITHOUT}",
        )
    distrust(distrusted)
    if (program := find_program("bwrap")) is None:
        raise UsageError(
            "The sandbox needs bubblewrap, and bwrap is not on PATH.",
            f"Install it (on Debian: apt install bubblewrap), {_OR_WITHOUT}",
        )
    if problem := _trial(program):
        raise UsageError(
            f"Bubblewrap cannot make a sandbox here: {one_line(problem, 300)}",
            f"Allow user namespaces on this system or in this container, {_OR_WITHOUT}",
        )
    return program


@functools.cache
def _trial(program: str) -> str:
    """Try to make a sandbox, and return what went wrong, if anything."""
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    try:
        done = subprocess.run(
            [program, *ISOLATION, *mounts, "/bin/sh", "-c", ":"],
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    if done.returncode == 0:
        return ""
    return done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
