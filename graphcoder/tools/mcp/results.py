"""Turns a server's content blocks into a result that a model can be sent."""

import base64
import json
from typing import Any

from graphcoder.errors import ActionError
from graphcoder.storage import images
from graphcoder.text import clip_middle
from graphcoder.tools.base import ToolContext, ToolResult


def result_of(reply: dict[str, Any], name: str, ctx: ToolContext) -> ToolResult:
    """Blocks."""
    texts, marker = [], ""
    for block in reply.get("content", []):
        if block["type"] != "image":
            texts.append(_text(block))
        elif marker or not ctx.takes_images:
            why = "only the first is shown" if marker else "this model cannot see images"
            texts.append(f"[An image is left out: {why}.]")
        else:
            try:
                reference = images.store(ctx.folder, base64.b64decode(block["data"]))
            except (ActionError, ValueError) as error:
                texts.append(f"[An image is left out. {error}]")
            else:
                marker = images.marker(reference, name)
                texts.append("[An image. It follows.]")
    if not any(texts) and "structuredContent" in reply:
        texts = [json.dumps(reply["structuredContent"], ensure_ascii=False)]
    content = clip_middle("\n".join(texts), ctx.max_chars)
    return ToolResult(content, ok=not reply.get("isError"), image=marker)


def text_in(resource: dict[str, Any]) -> str | None:
    """None for a blob that is not UTF-8."""
    if "text" in resource:
        return str(resource["text"])
    try:
        return base64.b64decode(resource.get("blob", "")).decode()
    except ValueError:
        return None


def _text(block: dict[str, Any]) -> str:
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] == "resource_link":
        return f"[Resource {block['uri']}] {block.get('description') or block['name']}"
    if block["type"] == "resource":
        text = text_in(block["resource"])
        shown = "[Binary data is left out.]" if text is None else text
        return f"[Resource {block['resource']['uri']}]\n{shown}"
    return f"[Content of the type {block['type']} is left out.]"
