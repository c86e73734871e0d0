"""What the user has typed in earlier sessions."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from prompt_toolkit.history import FileHistory

from graphcoder.environment import redact
from graphcoder.locations import data_dir, private_dir
from graphcoder.text import storable

MOST_ENTRIES = 2000
_LONGEST_ENTRY = 20_000


class PrivateHistory(FileHistory):
    """A history that cannot be read or saved is no reason to stop."""

    def __init__(self) -> None:
        self._path = data_dir() / "history"
        super().__init__(self._path)

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return list(islice(super().load_history_strings(), MOST_ENTRIES))
        return []

    def store_string(self, string: str) -> None:
        if len(string) <= _LONGEST_ENTRY:
            with suppress(OSError):
                private_dir(self._path.parent)
                self._path.touch(mode=0o600)
                super().store_string(redact(storable(string)))
