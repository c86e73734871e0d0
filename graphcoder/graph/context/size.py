"""Estimates how much of the model's window a request takes."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from graphcoder.graph.acting.toolbox import schemas_for
from graphcoder.graph.context.request import build_request
from graphcoder.graph.history import images_in, text_of
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State
from graphcoder.models.prefix_cache import PrefixCache
from graphcoder.storage import images

UNKNOWN_WINDOW = 128_000
FIRST_CHARS_PER_TOKEN = 3.5
"""Used until the provider has counted a request."""
_FULL = 0.8
_ENVELOPE = 30
"""Characters that stand for a message's role, ID and delimiters."""
_PIXELS_PER_TOKEN = 750
_IMAGE_TOKENS = (250, 1600)
"""The least and the most for one image. Providers scale large ones down."""

_counted: PrefixCache[int] = PrefixCache()


def message_chars(messages: Iterable[AnyMessage]) -> int:
    total = 0
    for message in messages:
        total += _ENVELOPE + len(text_of(message)) + sum(map(_image_chars, images_in(message)))
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            total += _ENVELOPE + sum(len(str(value)) for value in call["args"].values())
    return total


def _image_chars(marker: str) -> int:
    width, height = images.size_of(marker)
    least, most = _IMAGE_TOKENS
    return int(min(max(width * height / _PIXELS_PER_TOKEN, least), most) * FIRST_CHARS_PER_TOKEN)


def request_chars(request: Sequence[AnyMessage], tools: Sequence[dict[str, Any]]) -> int:
    done, chars = _counted.find(request, None) or (0, 0)
    chars += message_chars(request[done:])
    _counted.keep(request, None, chars)
    return chars + len(json.dumps(tools))


def request_tokens(state: State) -> int:
    request = build_request(state["messages"], state["view"])
    return int(request_chars(request, schemas_for(state)) / state["loop"]["chars_per_token"])


def calibrated(chars: int, tokens: int) -> float:
    """Characters per token, kept within what real tokenizers give in case the count is wrong."""
    return round(min(max(chars / tokens, 0.25), 5.0), 3)


def room(state: State) -> int:
    """The most tokens that a request may take. The rest of the window is for the reply."""
    window = state["loop"]["window"]
    reply = settings_of(state).sampler.max_new_tokens or 0
    return max(min(int(window * _FULL), window - reply), window // 2)


def chars_for(state: State, share: float) -> int:
    """How many characters fill this share of the window."""
    return int(state["loop"]["window"] * share * state["loop"]["chars_per_token"])
