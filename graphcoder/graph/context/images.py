"""Turns a request's image markers into images, at the last moment before it is sent."""

import asyncio
import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from graphcoder.graph.history import images_in, text_of
from graphcoder.storage import images


async def with_images(request: Sequence[AnyMessage], folder: Path) -> Sequence[AnyMessage]:
    """Fill in every marker on the user's side. Those from elsewhere must be inert by now."""
    if not any(images_in(message) for message in request if message.type == "human"):
        return request
    return await asyncio.to_thread(lambda: [_filled(message, folder) for message in request])


def _filled(message: AnyMessage, folder: Path) -> AnyMessage:
    if not (isinstance(message, HumanMessage) and images_in(message)):
        return message
    text, parts, done = text_of(message), [], 0
    for marker in images.MARKER.finditer(text):
        data = images.load(folder, marker["reference"])
        label = images.inert(marker[0], "" if data else "it is no longer stored")
        parts.append(_text_part(text[done : marker.start()] + label))
        if data:
            kind = marker["reference"].rpartition(".")[2]
            url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        done = marker.end()
    if text[done:].strip():
        parts.append(_text_part(text[done:]))
    return HumanMessage([*parts])


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
