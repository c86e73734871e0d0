"""Picks the next token, within a grammar if there is one."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from graphcoder.models.errors import ModelError

_LIKELIEST = 40
_CANDIDATE = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)], align=True)


class Sampler:
    def __init__(self, vocabulary: Any, temperature: float, grammar: str) -> None:
        self._temperature = temperature
        self._random = np.random.default_rng()
        self._grammar: Any = None
        if grammar:
            text = grammar.encode()
            self._grammar = llama_cpp.llama_sampler_init_grammar(vocabulary, text, b"root")
            if not self._grammar:
                cause = "llama.cpp cannot follow the tools' schemas."
                raise ModelError(cause, 'Set tool_calls = "text".')

    def pick(self, logits: NDArray[np.single]) -> int:
        # Holding the whole vocabulary against a grammar takes as long as the model's own step.
        likeliest = np.argpartition(logits, -_LIKELIEST)[-_LIKELIEST:]
        allowed = self._allowed(likeliest, logits)
        if not len(allowed):
            allowed = self._allowed(np.arange(len(logits)), logits)
        scores = logits[allowed]
        if self._temperature:
            scores = scores / self._temperature + self._random.gumbel(size=len(allowed))
        token = int(allowed[scores.argmax()])
        if self._grammar:
            llama_cpp.llama_sampler_accept(self._grammar, token)
        return token

    def close(self) -> None:
        if self._grammar:
            llama_cpp.llama_sampler_free(self._grammar)

    def _allowed(self, tokens: NDArray[Any], logits: NDArray[np.single]) -> NDArray[Any]:
        if not self._grammar:
            return tokens
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"], candidates["logit"] = tokens, logits[tokens]
        data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(data=data, size=len(tokens), selected=-1)
        pointer: Any = ctypes.byref(array)
        llama_cpp.llama_sampler_apply(self._grammar, pointer)
        return tokens[candidates["logit"] > -np.inf]
