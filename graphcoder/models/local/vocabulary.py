"""Writes a conversation as a model's tokens, by the chat template in its file."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import llama_cpp
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from graphcoder.models.errors import ModelError

Message = dict[str, str]

# A noncharacter. The prompt is tokenized in pieces that end here.
_BREAK = "\ufdd0"
_LONGEST_PIECE = 512


class Vocabulary:
    def __init__(self, model: Any, name: str) -> None:
        self._name = name
        self.handle: Any = llama_cpp.llama_model_get_vocab(model)
        self.size = llama_cpp.llama_vocab_n_tokens(self.handle)
        controls = [n for n in range(self.size) if llama_cpp.llama_vocab_is_control(self.handle, n)]
        words = sorted(word for word in map(self._word, controls) if len(word) > 1)
        self._control = re.compile("|".join(map(re.escape, words)) or "(?!)")
        self._bos = llama_cpp.llama_vocab_bos(self.handle)
        self._template = llama_cpp.llama_model_chat_template(model, None)

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """A control token that a message quotes, such as `<|im_end|>`, stays text."""
        guarded = [each | {"content": self._guarded(each["content"])} for each in messages]
        pieces = self._rendered(guarded).split(_BREAK)
        tokens = [token for piece in pieces for token in self._tokens(piece)]
        lacks_bos = llama_cpp.llama_vocab_get_add_bos(self.handle) and tokens[:1] != [self._bos]
        return [self._bos, *tokens] if lacks_bos else tokens

    def piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(_LONGEST_PIECE)
        size = llama_cpp.llama_token_to_piece(self.handle, token, buffer, len(buffer), 0, True)
        return buffer.raw[: max(size, 0)]

    def is_end(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self.handle, token))

    def _guarded(self, text: str) -> str:
        return self._control.sub(lambda match: match[0][0] + _BREAK + match[0][1:], text)

    def _rendered(self, messages: Any) -> str:
        remedy = "Choose a model that was trained to chat, such as an Instruct one."
        if not self._template:
            raise ModelError(f"{self._name} has no chat template.", remedy)
        bos, eos = map(self._word, (self._bos, llama_cpp.llama_vocab_eos(self.handle)))
        try:
            formatter = Jinja2ChatFormatter(self._template.decode(), eos, bos)
            return formatter(messages=messages, enable_thinking=False).prompt
        except Exception as error:
            # A template is a program, and may raise anything. Some refuse a system message.
            if len(messages) > 1 and messages[0]["role"] == "system":
                joined = f"{messages[0]['content']}\n\n{messages[1]['content']}"
                return self._rendered([{"role": "user", "content": joined}, *messages[2:]])
            raise ModelError(f"The chat template of {self._name} fails: {error}", remedy) from error

    def _tokens(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        tokens = (llama_cpp.llama_token * (len(data) + 2))()
        size = llama_cpp.llama_tokenize(
            self.handle, data, len(data), tokens, len(tokens), False, True
        )
        return list(tokens[:size])

    def _word(self, token: int) -> str:
        return self.piece(token).decode(errors="replace") if token >= 0 else ""
