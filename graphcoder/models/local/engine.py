"""One loaded model. Every method blocks, and all are called from one thread."""

import codecs
import hashlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from graphcoder.models.draft import Event
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.models.local.grammar import as_json
from graphcoder.models.local.memory import Memory, shared
from graphcoder.models.local.sampling import Sampler
from graphcoder.models.local.vocabulary import Message, Vocabulary
from graphcoder.models.local.work import Work

# A cancel is noticed between batches, and on a CPU larger ones are hardly faster.
_BATCH = 32
_GPU_BATCH = 512
_MOST_THREADS = 8
_ERROR_LEVEL = 4
_SHORTEST_REPLY = 16
_LOOP_CHARS = 600
_LOOP_CHECKS = 16
_errors: deque[str] = deque(maxlen=3)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: Any) -> None:
    """llama.cpp would write over the terminal."""
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    temperature: float
    max_tokens: int | None = None
    grammar: str = ""
    stop: Sequence[str] = ()


class Engine:
    def __init__(self, path: Path, window: int, threads: int | None, caches: Path) -> None:
        llama_cpp.llama_log_set(_log, None)
        llama_cpp.llama_backend_init()
        _errors.clear()
        options = llama_cpp.llama_model_default_params()
        self._model: Any = llama_cpp.llama_model_load_from_file(os.fsencode(path), options)
        if not self._model:
            raise _failed(f"Cannot load {path}", "If it is damaged, delete it and try again.")
        self._window = min(window, llama_cpp.llama_model_n_ctx_train(self._model) or window)
        self._batch = _GPU_BATCH if llama_cpp.llama_supports_gpu_offload() else _BATCH
        own = llama_cpp.llama_context_default_params()
        own.n_ctx, own.n_batch, own.n_ubatch = self._window, self._batch, self._batch
        own.n_threads = own.n_threads_batch = threads or _usual_threads()
        self._context: Any = llama_cpp.llama_init_from_model(self._model, own)
        if not self._context:
            llama_cpp.llama_model_free(self._model)
            raise _failed(f"Cannot start {path.name}", "Give a smaller --context-window.")
        self._vocabulary = Vocabulary(self._model, path.name)
        self._memory = Memory(self._context)
        status = path.stat()
        self._identity = f"{path} {status.st_size} {status.st_mtime_ns} {llama_cpp.__version__}"
        self._caches = caches

    def close(self) -> None:
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)

    def reply(self, request: Request, work: Work) -> Iterator[Event]:
        """As the events of an OpenAI-style stream."""
        prompt = self._vocabulary.prompt(request.messages)
        if len(prompt) + _SHORTEST_REPLY > self._window:
            cause = f"The request has {len(prompt):,} tokens, and the window {self._window:,}."
            raise ContextOverflowError(cause, "Raise --context-window.", self._window)
        known = self._evaluate(prompt, request.messages[0], work)
        limit = min(request.max_tokens or self._window, self._window - len(prompt))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        raw, text, finish, written = "", "", "length", 0
        with closing(Sampler(self._vocabulary.handle, request.temperature, request.grammar)) as own:
            while written < limit:
                token = own.pick(self._logits())
                written += 1
                if self._vocabulary.is_end(token):
                    finish = "stop"
                    break
                raw += decoder.decode(self._vocabulary.piece(token))
                text += (piece := (as_json(raw) if request.grammar else raw)[len(text) :])
                yield {"choices": [{"delta": {"content": piece}}]}
                if any(word in text[-len(word) - len(piece) :] for word in request.stop):
                    finish = "stop"
                    break
                if written % _LOOP_CHECKS == 0 and _is_looping(text):
                    break
                work.check()
                self._memory.add([token])
        usage = {"prompt_tokens": len(prompt), "completion_tokens": written}
        details = {"prompt_tokens_details": {"cached_tokens": known}}
        yield {"choices": [{"finish_reason": finish}], "usage": usage | details}

    def _evaluate(self, prompt: list[int], system: Message, work: Work) -> int:
        """Returns how many of the tokens were known. The system prompt's are kept on disk."""
        # One file for each role, whose prompts differ from their first words on.
        key = f"{self._identity} {system['content'][:40]}".encode(errors="replace")
        stored = self._caches / hashlib.sha256(key).hexdigest()[:16]
        self._memory.recall(prompt, stored)
        known = len(self._memory.tokens)
        alone = self._vocabulary.prompt([system, {"role": "user", "content": ""}])
        opening = shared(alone, prompt[:-1]) if system["role"] == "system" else 0
        for end in (opening, len(prompt)):
            while (done := len(self._memory.tokens)) < end:
                work.progress("Reading", done - known, len(prompt) - known)
                self._memory.add(prompt[done : min(done + self._batch, end)])
            if end == opening and opening - known > _BATCH:
                self._memory.store(stored)
        work.progress("Reading", len(prompt) - known, len(prompt) - known)
        return known

    def _logits(self) -> Any:
        row: Any = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(row, (self._vocabulary.size,))


def _is_looping(text: str) -> bool:
    """True if it has long been writing the same few words, which it would do until the limit."""
    end = text[-_LOOP_CHARS:]
    return len(end) == _LOOP_CHARS and end.find(end[: _LOOP_CHARS * 3 // 4], 1) > 0


def _usual_threads() -> int:
    """More threads than free cores slow llama.cpp down badly."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores if cores <= 4 else cores // 2, _MOST_THREADS)


def _failed(what: str, remedy: str) -> ModelError:
    return ModelError(f"{what}: {_errors[0] if _errors else 'llama.cpp gives no reason'}", remedy)
