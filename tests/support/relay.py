"""The network between graphcoder and one of the tests' servers, which a test can break."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        # "up" passes bytes on, "silent" swallows them, and "down" hangs up.
        self.state = "up"
        self.passed = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for end in (self._listener, *self._sockets):
            _hang_up(end)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(self._target)]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=pair, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.state != "down":
                if self.state == "up":
                    self.passed.append(data)
                    sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
