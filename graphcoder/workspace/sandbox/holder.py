"""The process that keeps a network namespace open, and makes sockets in it for graphcoder.

It is run as a script without site-packages, with a Unix socket as its input, and ends when that
closes. With an argument, it has been started in a namespace already.
"""

import _socket
import ctypes
import fcntl
import os
import struct
import sys

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def _isolate() -> None:
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    # Root can do without a user namespace, where the system has none.
    if unshare(_NEW_USER | _NEW_NETWORK) and unshare(_NEW_NETWORK):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    fcntl.ioctl(_socket.socket(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _hold() -> None:
    control = _socket.socket(fileno=0)
    control.send(b"%d" % os.getpid())
    while family := control.recv(1):
        try:
            made = _socket.socket(family[0])
        except OSError:
            control.send(b"-")
            continue
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", made.fileno()))
        control.sendmsg([b"+"], [rights])
        made.close()


if __name__ == "__main__":
    if not sys.argv[1:]:
        _isolate()
    _hold()
