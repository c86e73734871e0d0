"""A network that has only a loopback, and that several commands can join. Everything blocks."""

import atexit
import contextlib
import errno
import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from graphcoder.workspace.paths import find_program
from graphcoder.workspace.sandbox.launching import loader_variables, own_script

_ANSWER_SECONDS = 20


def new_namespace() -> "Namespace":
    """Raises OSError where the system allows none."""
    if (nsenter := find_program("nsenter")) is None:
        raise OSError(errno.ENOENT, "nsenter, of util-linux, is not on PATH")
    for holder in holders():
        with contextlib.suppress(OSError, ValueError):
            return Namespace(nsenter, holder)
    raise OSError(errno.EPERM, "this system allows no network namespace")


def holders() -> Iterator[list[str]]:
    """Yield the ways to start a holder. AppArmor may let only bubblewrap make namespaces."""
    yield (script := own_script("holder.py"))
    if bwrap := find_program("bwrap"):
        yield [bwrap, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", *script, "inside"]


class Namespace:
    def __init__(self, nsenter: str, holder: list[str]) -> None:
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_ANSWER_SECONDS)
        with theirs:
            self._holder = subprocess.Popen(
                holder,
                cwd="/",
                env=loader_variables(),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        atexit.register(self.close)
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)
            process = Path("/proc", str(int(self._control.recv(20))))
            self.prefix = [nsenter, "--preserve-credentials", f"--net={process}/ns/net"]
            """The arguments that start a program in it."""
            if not (process / "ns/user").samefile("/proc/self/ns/user"):
                _keep_ids(process)
                self.prefix.append(f"--user={process}/ns/user")
            failing.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._holder.poll() is None

    def new_socket(self, family: int) -> socket.socket:
        """Return a TCP socket that lives in the namespace, whichever process uses it."""
        with self._lock:
            self._control.send(bytes([family]))
            descriptors = socket.recv_fds(self._control, 1, 1)[1]
        if not descriptors:
            raise OSError(errno.EAFNOSUPPORT, os.strerror(errno.EAFNOSUPPORT))
        made = socket.socket(fileno=descriptors[0])
        made.set_inheritable(False)
        return made

    def close(self) -> None:
        atexit.unregister(self.close)
        self._control.close()
        self._holder.kill()
        self._holder.wait()


def _keep_ids(process: Path) -> None:
    """Give the holder's users the numbers that they have here. Only root may keep them all."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
        if (target := process / name).read_text():
            continue
        try:
            target.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
        except PermissionError:
            if name == "gid_map":
                target.with_name("setgroups").write_text("deny")
            target.write_text(f"{own} {own} 1\n")
