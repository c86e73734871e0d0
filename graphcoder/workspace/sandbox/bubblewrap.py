"""Finds a bubblewrap that works."""

import functools
import sys
from collections.abc import Collection
from pathlib import Path

from graphcoder.errors import UsageError
from graphcoder.text import one_line
from graphcoder.workspace.paths import distrust, find_program
from graphcoder.workspace.sandbox.launching import failure_of

ISOLATION = ("--unshare-all", "--cap-drop", "ALL")
_OR_WITHOUT = "or run with --no-sandbox."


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
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    return failure_of([program, *ISOLATION, *mounts], ":")
