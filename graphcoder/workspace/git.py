"""Reads the user's repository without writing to it or running anything that it configures."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graphcoder.environment import command_environment, redact
from graphcoder.errors import GraphcoderError
from graphcoder.text import clip, count, one_line
from graphcoder.workspace.commands import process, reaper
from graphcoder.workspace.copies.origins import SCHEMES
from graphcoder.workspace.programs import find_program

TIMEOUT_SECONDS = 5.0
MAX_CHANGED_FILES = 20
MAX_COMMITS = 5
_LINE_CHARS = 160

_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A partial clone would fetch missing objects, through a program that its config names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
_SETTINGS = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.quotePath=false",
    "color.status=false",
    "status.relativePaths=true",
    "log.showSignature=false",
)


def git_state(root: Path) -> str:
    """The branch, changed files and last commits in a few lines; empty outside a repository."""
    if read_git(root, "rev-parse", "--is-inside-work-tree") != b"true\n":
        return ""
    branch = _lines(read_git(root, "symbolic-ref", "--short", "--quiet", "HEAD"))
    lines = [f"Branch: {branch[0] if branch else 'none (detached HEAD)'}", *_changed_files(root)]
    log = read_git(root, "log", f"-{MAX_COMMITS}", "--format=%h %s", "--encoding=UTF-8")
    if commits := _lines(log):
        lines += ["Last commits:", *commits]
    return "\n".join(lines)


def read_git(folder: Path, *arguments: str, emptied: Sequence[str] = ()) -> bytes | None:
    """What a git command prints; None if git is missing, fails or takes too long.

    The settings named in `emptied` are read as empty.
    """
    if (program := find_program("git")) is None:
        return None
    inherited = command_environment()
    environment = {name: inherited[name] for name in inherited if not name.startswith("GIT_")}
    options = [part for setting in _SETTINGS for part in ("-c", setting)]
    # Unlike -c, this option takes a name with "=" in it.
    options += [f"--config-env={name}=GRAPHCODER_EMPTY" for name in emptied]
    try:
        return subprocess.run(
            [program, *options, *arguments],
            cwd=folder,
            env=environment | _ENVIRONMENT | {"GRAPHCODER_EMPTY": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def _changed_files(root: Path) -> list[str]:
    status = _status(root)
    if status is None:
        return [f"Changed files: unknown (git status failed or took over {TIMEOUT_SECONDS:g} s)"]
    if not status:
        return ["Changed files: none"]
    lines = ["Changed files:", *_lines(status, MAX_CHANGED_FILES)]
    if (more := status.count(b"\n") - MAX_CHANGED_FILES) > 0:
        lines.append(f"… and {count(more, 'more file')}")
    return lines


def _status(root: Path) -> bytes | None:
    settings = read_git(root, "config", "--list", "--name-only", "-z")
    if settings is None:
        return None
    # To compare a touched file git would run its filter, and in a submodule that one's filters.
    filters = [name for name in os.fsdecode(settings).split("\0") if name.startswith("filter.")]
    options = ("--short", "--no-branch", "--no-renames", "-unormal", "--ignore-submodules=dirty")
    return read_git(root, "status", *options, "--", ".", emptied=filters)


def _lines(output: bytes | None, limit: int = MAX_COMMITS) -> list[str]:
    lines = (output or b"").split(b"\n", limit)[:limit]
    return [clip(_printable(line), _LINE_CHARS) for line in lines if line]


def _printable(line: bytes) -> str:
    text = line[: 4 * _LINE_CHARS + 4].decode(errors="replace")
    return "".join(character if character.isprintable() else " " for character in text)


SLOW_SECONDS = 1800
_TICK_SECONDS = 0.2
_USERS_OWN = ("GIT_SSH", "GIT_SSL", "GIT_CONFIG_", "GIT_PROXY", "GIT_HTTP", "GIT_EXEC_PATH")
_ALWAYS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": ":".join([*SCHEMES, "file"]),
    # A partial clone would be changed by fetching what it lacks.
    "GIT_NO_LAZY_FETCH": "1",
    "LC_ALL": "C",
}
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
_SETTINGS2 = (
    f"core.hooksPath={os.devnull}",
    f"core.excludesFile={os.devnull}",
    f"core.attributesFile={os.devnull}",
    "core.fsmonitor=",
    "core.safecrlf=false",
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.version=2",
)


class GitError(GraphcoderError):
    """git ran, and failed."""


class Git:
    def __init__(self) -> None:
        self._is_stopped = threading.Event()

    def stop(self) -> None:
        """From any thread: end the command that is running, and refuse later ones."""
        self._is_stopped.set()

    def run(
        self,
        folder: Path,
        *arguments: str,
        as_user: bool = False,
        feed: bytes = b"",
        variables: Mapping[str, str] | None = None,
    ) -> bytes:
        """What it prints. `as_user` brings in the user's settings, for credentials and proxies."""
        options = [part for setting in _SETTINGS2 for part in ("-c", setting)]
        # In a session of its own, ssh finds no terminal to ask at.
        with subprocess.Popen(
            [git_program(), *options, *arguments],
            cwd=folder,
            env=_environment(as_user) | dict(variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as child:
            process.adopt(child.pid)
            try:
                output, errors = self._communicate(child, feed)
            finally:
                process.release(child.pid)
        if child.returncode:
            raise GitError(_complaint(errors) or f"git exited with {child.returncode}.")
        return output

    def _communicate(self, child: subprocess.Popen[bytes], feed: bytes) -> tuple[bytes, bytes]:
        deadline = time.monotonic() + SLOW_SECONDS
        if feed:
            # After a timeout, `communicate` would not send the rest.
            return child.communicate(feed)
        while not self._is_stopped.is_set() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return child.communicate(timeout=_TICK_SECONDS)
        reaper.end({child.pid})
        cause = f"git was stopped, or took over {SLOW_SECONDS // 60} minutes."
        raise GraphcoderError(cause, "Try again, or clone the repository and name its folder.")


def git_program() -> str:
    if (program := find_program("git")) is None:
        raise GraphcoderError("git is not on PATH, and checkouts need it.", "Install git.")
    return program


def _environment(as_user: bool) -> dict[str, str]:
    kept = {
        name: value
        for name, value in command_environment().items()
        if not name.startswith("GIT_") or (as_user and name.startswith(_USERS_OWN))
    }
    return kept | _ALWAYS | ({} if as_user else _NO_SETTINGS)


def _complaint(errors: bytes) -> str:
    lines = errors.decode(errors="replace").strip().splitlines()
    last = next((index for index, line in enumerate(lines) if line.startswith("fatal:")), None)
    telling = lines[-2:] if last is None else lines[max(last - 1, 0) : last + 1]
    text = " ".join(line.removeprefix("fatal: ") for line in telling)
    # The user's settings may have put a token in the address.
    return one_line(redact(re.sub(r"://[^/\s]*@", "://", text)), 400)
