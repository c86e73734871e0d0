"""Lists the TCP ports at which this machine's loopback answers. Everything blocks."""

import contextlib
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE = 4, 20, 0x301, 3
_LISTEN = 10
_HEADER = struct.Struct("=IHHII")
_LISTED_BY_NETSTAT = re.compile(r"^tcp\S*(?:\s+\d+){2}\s+\S*\.(\d+)\s+\S+\s+LISTEN", re.MULTILINE)

Ports = dict[int, set[str]]
"""By port, the loopback addresses at which it is open."""


def listening_ports() -> Ports:
    if sys.platform != "linux":
        return _from_netstat()
    try:
        found = [*_from_netlink(socket.AF_INET), *_from_netlink(socket.AF_INET6)]
    except OSError:
        found = [*_from_table("tcp"), *_from_table("tcp6")]
    ports: Ports = {}
    for packed, port in found:
        if addresses := _on_loopback(packed):
            ports.setdefault(port, set()).update(addresses)
    return ports


def _on_loopback(packed: bytes) -> list[str]:
    if packed.startswith(bytes(10) + b"\xff\xff"):
        packed = packed[12:]
    if len(packed) == 16:
        return {0: ["127.0.0.1", "::1"], 1: ["::1"]}.get(int.from_bytes(packed), [])
    if not any(packed):
        return ["127.0.0.1"]
    return [socket.inet_ntoa(packed)] if packed[0] == 127 else []


def _from_netlink(family: int) -> Iterator[tuple[bytes, int]]:
    """Ask the kernel for listeners only. Its table in /proc takes many times as long to read."""
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << _LISTEN)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as link:
        link.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        while data := link.recv(65_536):
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                body, data = data[_HEADER.size : length], data[(length + 3) & ~3 :]
                if kind == _DONE and not any(body):
                    return
                if kind != _BY_FAMILY:
                    raise OSError("The kernel does not list its sockets.")
                yield body[8 : 12 if family == socket.AF_INET else 24], int.from_bytes(body[4:6])


def _from_table(name: str) -> Iterator[tuple[bytes, int]]:
    with contextlib.suppress(OSError):
        for line in Path("/proc/net", name).read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            if int(state, 16) == _LISTEN:
                address, port = local.split(":")
                words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
                yield b"".join(struct.pack("=I", word) for word in words), int(port, 16)


def _from_netstat() -> Ports:
    listing = subprocess.run(["/usr/sbin/netstat", "-anp", "tcp"], capture_output=True, text=True)
    return {int(port): {"127.0.0.1"} for port in _LISTED_BY_NETSTAT.findall(listing.stdout)}
