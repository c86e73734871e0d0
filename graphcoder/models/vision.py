"""Takes out of a request the images that a server has refused, which would else end the thread."""

import re
from collections.abc import Container, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from graphcoder.models.errors import BadRequestError, ContextOverflowError, ModelError

# The status tells nothing: llama.cpp answers 500, OpenRouter 404, and others 400.
_ABOUT_IMAGES = re.compile(
    r"image|\bvision|multi-?modal|mmproj|content\W+must be a string", re.IGNORECASE
)
_REFUSED = {"type": "text", "text": "(The model's server did not accept this image.)"}


def fingerprints(messages: Sequence[BaseMessage]) -> set[int]:
    """One for each image."""
    lists = (message.content for message in messages if isinstance(message.content, list))
    return {found for parts in lists for part in parts if (found := _fingerprint(part))}


def is_about_images(error: ModelError, model: str) -> bool:
    if isinstance(error, ContextOverflowError):
        return False
    said = error.complaint if isinstance(error, BadRequestError) else error.cause
    return bool(_ABOUT_IMAGES.search(said.replace(model, "")))


def without(messages: Sequence[BaseMessage], refused: Container[int]) -> list[BaseMessage]:
    return [_without(message, refused) for message in messages]


def _without(message: BaseMessage, refused: Container[int]) -> BaseMessage:
    if isinstance(message.content, str):
        return message
    parts: list[Any] = [
        _REFUSED if _fingerprint(part) in refused else part for part in message.content
    ]
    # A server without vision may take nothing but a string.
    is_text = all(isinstance(part, dict) and part.get("type") == "text" for part in parts)
    content = " ".join(part["text"] for part in parts) if is_text else parts
    return message.model_copy(update={"content": content})


def _fingerprint(part: Any) -> int:
    is_image = isinstance(part, dict) and part.get("type") == "image_url"
    return hash(part["image_url"]["url"]) if is_image else 0
