"""Starts the small programs of our own that set a sandbox up, or try one out."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_TRIAL_SECONDS = 20


def own_script(name: str) -> list[str]:
    """Return the command for a script in this folder.

    It names the real Python, since a command may be able to change a virtual environment's link.
    """
    return [os.path.realpath(sys.executable), "-I", "-S", str(Path(__file__).with_name(name))]


def failure_of(prefix: Sequence[str], script: str, *arguments: str) -> str:
    """Run shell code in a sandbox, and return what went wrong, if anything."""
    try:
        done = subprocess.run(
            [*prefix, "/bin/sh", "-c", script, "sh", *arguments],
            env=loader_variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    if done.returncode == 0:
        return ""
    return done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"


def loader_variables() -> dict[str, str]:
    """Return the only variables that our own Python may need in order to start."""
    return {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
