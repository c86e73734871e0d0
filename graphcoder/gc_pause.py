"""Makes the large imports cheaper. They take most of the time before the first request."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc(*, freeze: bool = False) -> Iterator[None]:
    """Collect no garbage among the million objects that imports make, which live for ever.

    `freeze` keeps later collections away from them too. It is only for a process that is
    graphcoder's own, and not for a program that imports us.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze or gc.get_freeze_count():
            gc.freeze()
        if was_enabled:
            gc.enable()
