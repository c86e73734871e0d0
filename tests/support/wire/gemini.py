"""Gemini's streamGenerateContent, with the thought signatures that Gemini 3 requires."""

import base64
import json
import re

from tests.support.wire.common import (
    AFTER_TEXT,
    Turn,
    event,
    output_tokens,
    pieces,
    require,
    text_of,
)

# What Google tells clients to send with calls that another model made.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def read(request, path):
    body = request.body
    request.model = re.search(r"models/([^:]+):", path)[1]
    request.system = text_of(_field(body, "system_instruction", {}).get("parts"))
    for tool in body.get("tools", []):
        request.tools += [entry["name"] for entry in _field(tool, "function_declarations", [])]
    request.turns = [_read_turn(content) for content in body["contents"]]


def _field(data, name, default=None):
    """The API takes each name in snake case and in camel case."""
    camel = re.sub(r"_(.)", lambda match: match[1].upper(), name)
    return data.get(name, data.get(camel, default))


def _read_turn(content):
    said = [part for part in content["parts"] if not part.get("thought")]
    turn = Turn("assistant" if content.get("role") == "model" else "user", text_of(said))
    for part in content["parts"]:
        signature = _field(part, "thought_signature")
        if signature not in (None, _UNSIGNED):
            turn.signature = signature
        if image := _field(part, "inline_data"):
            turn.images.append((_field(image, "mime_type"), image["data"]))
        if made := _field(part, "function_call"):
            require(signature or turn.calls, "Function call is missing a thought_signature")
            arguments = made.get("args", {})
            turn.calls.append({"id": made.get("id"), "name": made["name"], "arguments": arguments})
        if result := _field(part, "function_response"):
            response = result["response"]
            text = response.get("content", response.get("output"))
            text = text if isinstance(text, str) else json.dumps(response)
            turn.results.append({"id": result.get("id"), "text": text})
    return turn


def stream(request, answer, call_ids, sign):
    def chunk(parts, usage=None, **more):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **more}
        data = {"candidates": [candidate], "modelVersion": request.model, "responseId": "r1"}
        return event({**data, "usageMetadata": usage} if usage else data)

    for piece in pieces(answer.reasoning or ""):
        yield chunk([{"text": piece, "thought": True}])
    yield from (chunk([{"text": piece}]) for piece in pieces(answer.text))
    yield AFTER_TEXT
    reason = _FINISH_REASONS.get(answer.finish, "STOP")
    parts = _call_parts(answer, call_ids)
    if len(parts) < len(answer.calls) and reason == "STOP":
        parts, reason = [], "MALFORMED_FUNCTION_CALL"
    last = {"text": ""}
    if parts or answer.reasoning:
        (parts[0] if parts else last)["thoughtSignature"] = sign()
    yield from (chunk([part]) for part in parts)
    usage = {
        "promptTokenCount": request.tokens,
        "cachedContentTokenCount": answer.cached_tokens,
        "candidatesTokenCount": output_tokens(answer),
        "totalTokenCount": request.tokens + output_tokens(answer),
    }
    yield chunk([last], usage, finishReason=reason)


def _call_parts(answer, call_ids):
    """Gemini parses arguments itself, and sends no call whose arguments are not an object."""
    parts = []
    for made, call_id in zip(answer.calls, call_ids, strict=True):
        try:
            arguments = json.loads(made.arguments or "{}")
        except ValueError:
            continue
        if isinstance(arguments, dict):
            parts.append({"functionCall": {"id": call_id, "name": made.name, "args": arguments}})
    return parts


def error(status, message):
    name = _STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


def overflow(tokens, window):
    return (
        f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
    )
