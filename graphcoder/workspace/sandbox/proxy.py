"""Carries one connection out of the sandbox, as an HTTP proxy does. Every function blocks.

What passes through a tunnel is not looked at, so TLS stays between the command and its server.
"""

import base64
import contextlib
import select
import socket
from collections.abc import Callable
from urllib.parse import SplitResult, unquote, urlsplit

from graphcoder.workspace.sandbox.bounds import Address
from graphcoder.workspace.sandbox.registries import Sources, address_in

CONNECT_SECONDS = 30
_LONGEST_HEAD = 65_536
_CHUNK = 262_144
_FOR_THIS_HOP = (b"proxy-", b"connection:", b"keep-alive:")


class Refused(Exception):
    """The sandbox does not let a command reach this address."""


Dial = Callable[[Address, bool], socket.socket | None]
"""Raises Refused, or returns a connection. If its flag is off, it only judges the address."""


def serve(client: socket.socket, sources: Sources, dial: Dial) -> None:
    """Answer one request, and then carry bytes both ways until the connection ends."""
    try:
        client.settimeout(CONNECT_SECONDS)
        server, first = _open(client, sources, dial)
    except Refused as refusal:
        _answer(client, "403 Blocked by the sandbox", f"The sandbox blocked {refusal}.")
    except (OSError, ValueError) as error:
        _answer(client, "502 Bad Gateway", f"The sandbox's proxy could not connect: {error}.")
    else:
        with server:
            relay(client, server, first)


def relay(client: socket.socket, server: socket.socket, first: bytes = b"") -> None:
    """Carry bytes both ways. An end that does not read holds up only what is meant for it."""
    other = {client: server, server: client}
    owed = {client: memoryview(b""), server: memoryview(first)}
    sending = set(other)
    with contextlib.suppress(OSError):
        for end in other:
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while sending or any(owed.values()):
            poller = select.poll()
            for end, peer in other.items():
                reads = select.POLLIN if end in sending and not owed[peer] else 0
                if events := reads | (select.POLLOUT if owed[end] else 0):
                    poller.register(end, events)
            poller.poll()
            for end, peer in other.items():
                if end in sending and not owed[peer] and (data := _take(end)) is not None:
                    owed[peer] = memoryview(data)
                    if not data:
                        sending.remove(end)
                        socket.socket.shutdown(peer, socket.SHUT_WR)
                if owed[peer]:
                    owed[peer] = owed[peer][_give(peer, owed[peer]) :]


def _take(end: socket.socket) -> bytes | None:
    try:
        return end.recv(_CHUNK)
    except OSError as error:
        if _must_wait(error):
            return None
        raise


def _give(end: socket.socket, data: memoryview) -> int:
    try:
        return end.send(data)
    except OSError as error:
        if _must_wait(error):
            return 0
        raise


def _must_wait(error: OSError) -> bool:
    # By name, so that only a proxy that speaks TLS costs the import of `ssl`.
    return isinstance(error, BlockingIOError) or type(error).__name__.startswith("SSLWant")


def _open(client: socket.socket, sources: Sources, dial: Dial) -> tuple[socket.socket, bytes]:
    """Connect to where the request leads. Return the connection, and what to send it first."""
    head, rest = _read_head(client)
    request, *headers = head.split(b"\r\n")
    method, target, version = request.decode("latin-1").split(" ")
    is_tunnel = method == "CONNECT"
    address = address_in(f"https://{target}" if is_tunnel else target)
    if address is None or not (is_tunnel or target.startswith("http://")):
        raise ValueError("the request names no host")
    proxy = sources.proxy_for(address, "https" if is_tunnel else "http")
    server = dial(address, proxy is None)
    headers = [line for line in headers if not line.lower().startswith(_FOR_THIS_HOP)]
    url = urlsplit(target)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    if proxy:
        server = _through(*proxy, address, is_tunnel=is_tunnel)
        if proxy[0].scheme in ("http", "https"):
            path, headers = target, [*headers, *_login(proxy[0])]
    assert server is not None
    if is_tunnel:
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        return server, rest
    # A second request on this connection might be meant for another host.
    lines = [f"{method} {path} {version}".encode("latin-1"), *headers, b"Connection: close"]
    return server, b"\r\n".join([*lines, b"", rest])


def _through(url: SplitResult, proxy: Address, to: Address, *, is_tunnel: bool) -> socket.socket:
    """Connect to the user's own proxy, and have it lead on."""
    with contextlib.ExitStack() as opened:
        server = opened.enter_context(socket.create_connection(proxy, CONNECT_SECONDS))
        if url.scheme == "https":
            import ssl

            secured = ssl.create_default_context().wrap_socket(server, server_hostname=proxy.host)
            server = opened.enter_context(secured)
        if url.scheme.startswith("socks"):
            _ask_socks(server, url, to)
        elif is_tunnel:
            place = (f"[{to.host}]" if ":" in to.host else to.host).encode() + b":%d" % to.port
            lines = [b"CONNECT %s HTTP/1.1" % place, b"Host: " + place, *_login(url)]
            server.sendall(b"\r\n".join([*lines, b"", b""]))
            # Byte by byte, since the server beyond may be the first to speak.
            status = _read_head(server, 1)[0].partition(b"\r\n")[0].partition(b" ")[2]
            if not status.startswith(b"2"):
                raise ValueError(f"your proxy answered {status[:80].decode('latin-1')}")
        opened.pop_all()
    return server


def _ask_socks(server: socket.socket, url: SplitResult, to: Address) -> None:
    def counted(text: str) -> bytes:
        return bytes([len(data := text.encode())]) + data

    def read(size: int) -> bytes:
        if len(data := server.recv(size, socket.MSG_WAITALL)) < size:
            raise ValueError("your proxy hung up")
        return data

    server.sendall(b"\5\2\0\2" if url.username else b"\5\1\0")
    if read(2)[1] == 2:
        names = (unquote(text or "") for text in (url.username, url.password))
        server.sendall(b"\1" + b"".join(map(counted, names)))
        read(2)
    server.sendall(b"\5\1\0\3" + counted(to.host) + to.port.to_bytes(2))
    _, failure, _, kind = read(4)
    if failure:
        raise ValueError(f"your proxy answered with error {failure}")
    read(({1: 4, 4: 16}.get(kind) or read(1)[0]) + 2)


def _login(url: SplitResult) -> list[bytes]:
    if not url.username:
        return []
    secret = unquote(f"{url.username}:{url.password or ''}").encode()
    return [b"Proxy-Authorization: Basic " + base64.b64encode(secret)]


def _read_head(source: socket.socket, size: int = _LONGEST_HEAD) -> tuple[bytes, bytes]:
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > _LONGEST_HEAD or not (more := source.recv(size)):
            raise ValueError("that is not HTTP")
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    return head, rest


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode(errors="replace")
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    with contextlib.suppress(OSError):
        client.sendall(head.encode() + body)
