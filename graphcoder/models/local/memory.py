"""The tokens that the model has evaluated. A request pays only for those that are new."""

import ctypes
import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import llama_cpp

from graphcoder.locations import private_dir
from graphcoder.models.errors import ModelError

_ASIDE = 2
"""How many other conversations are kept, such as the executor's during a review."""
_WORTH_KEEPING = 64


def shared(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of their common start."""
    differing = (at for at, pair in enumerate(zip(first, second, strict=False)) if len({*pair}) > 1)
    return next(differing, min(len(first), len(second)))


class Memory:
    def __init__(self, context: Any) -> None:
        self.tokens: list[int] = []
        self._context = context
        self._aside: deque[tuple[list[int], Any]] = deque(maxlen=_ASIDE)

    def recall(self, prompt: Sequence[int], stored: Path) -> None:
        """Keep the longest start of `prompt` that is known. `stored` may hold one."""
        known = shared(self.tokens, prompt)
        best = max(self._aside, key=lambda each: shared(each[0], prompt), default=None)
        if best and shared(best[0], prompt) > known:
            self._aside.remove(best)
        else:
            best = None
        if len(self.tokens) - known > max(known, _WORTH_KEEPING):
            self._aside.append((self.tokens, self._state()))
        if best:
            self._restore(*best)
        elif known < _WORTH_KEEPING and stored.exists():
            self._load(stored)
        # The last token is evaluated again, for its logits.
        self._keep(shared(self.tokens, prompt[:-1]))

    def add(self, tokens: Sequence[int]) -> None:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        batch = llama_cpp.llama_batch_get_one(array, len(tokens))
        if code := llama_cpp.llama_decode(self._context, batch):
            self._keep(0)
            raise ModelError(f"llama.cpp failed with code {code}.", "Check the free memory.")
        self.tokens = [*self.tokens, *tokens]

    def store(self, path: Path) -> None:
        """For the next process. It is only a cache, so a failure does not matter."""
        part = path.with_suffix(f".{os.getpid()}")
        tokens = (llama_cpp.llama_token * len(self.tokens))(*self.tokens)
        with suppress(OSError):
            private_dir(path.parent)
            name = os.fsencode(part)
            if llama_cpp.llama_state_seq_save_file(self._context, name, 0, tokens, len(tokens)):
                part.replace(path)
            part.unlink(missing_ok=True)

    def _load(self, path: Path) -> None:
        self._keep(0)
        tokens = (llama_cpp.llama_token * llama_cpp.llama_n_ctx(self._context))()
        count = ctypes.c_size_t()
        if llama_cpp.llama_state_seq_load_file(
            self._context, os.fsencode(path), 0, tokens, len(tokens), ctypes.byref(count)
        ):
            self.tokens = list(tokens[: count.value])

    def _state(self) -> Any:
        state = (ctypes.c_uint8 * llama_cpp.llama_state_seq_get_size(self._context, 0))()
        llama_cpp.llama_state_seq_get_data(self._context, state, len(state), 0)
        return state

    def _restore(self, tokens: list[int], state: Any) -> None:
        self._keep(0)
        if llama_cpp.llama_state_seq_set_data(self._context, state, len(state), 0):
            self.tokens = tokens

    def _keep(self, count: int) -> None:
        memory: Any = llama_cpp.llama_get_memory(self._context)
        # A recurrent model cannot forget only its last tokens.
        if not (count and llama_cpp.llama_memory_seq_rm(memory, 0, count, -1)):
            llama_cpp.llama_memory_seq_rm(memory, 0, -1, -1)
            count = 0
        self.tokens = self.tokens[:count]
