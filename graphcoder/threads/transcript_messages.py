"""Turns a transcript's records into a history in which every call has its result."""

import base64
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.transcript import OWN_KEY, Record
from graphcoder.storage import images
from graphcoder.threads.transcript_records import blocks_of
from graphcoder.tools.base import ToolResult

_OPEN_CALL = ToolResult("The transcript has no result. The call may or may not have run.", False)
_NOT_TYPED = (
    *("<system-reminder>", "<local-command-", "<command-", "[Request interrupted by user"),
    *("<bash-input>", "<bash-stdout>", "<bash-stderr>", "<task-notification>", "<ide_"),
)
"""Text that the other program wrote in the user's name starts with one of these."""
_CAVEATS = ("Caveat:", "<local-command-")
_COMMAND_WORDS = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)


def history_of(records: Sequence[Record], folder: Path) -> list[AnyMessage]:
    """Return the records' messages. Their images are saved in the thread's folder."""
    messages: list[AnyMessage] = []
    for is_foreign, run in groupby(records, lambda record: not own_part(record, "message")):
        if is_foreign:
            messages += _foreign(list(run), folder)
        else:
            messages += (message for record in run for message in _own(record, folder))
    return _paired(messages)


def own_part(record: Record, name: str) -> dict[str, Any]:
    own = record.get(OWN_KEY)
    part = own.get(name) if isinstance(own, dict) else None
    return part if isinstance(part, dict) else {}


def _own(record: Record, folder: Path) -> list[AnyMessage]:
    """Restore the one message that a record of our own export holds."""
    blocks = blocks_of(record["message"]["content"])
    kind: type[AIMessage | HumanMessage | ToolMessage] = HumanMessage
    fields: dict[str, Any] = {}
    if record["type"] == "assistant":
        kind, fields = AIMessage, {"tool_calls": _calls(blocks)}
    elif results := _of_type(blocks, "tool_result"):
        kind, fields = ToolMessage, _result_fields(results[0])
        blocks = blocks_of(results[0].get("content"))
    # The text has their markers already.
    _markers(blocks, folder)
    try:
        return [kind(**{"content": _text(blocks)} | fields | own_part(record, "message"))]
    except (ValueError, TypeError, AttributeError):
        return list(_foreign([record], folder))


def _foreign(records: list[Record], folder: Path) -> Iterator[AnyMessage]:
    """Read another program's records, in which one message may be spread over several."""
    for speaker, run in groupby(records, lambda record: record["type"]):
        blocks = [
            block | {"isMeta": record.get("isMeta")}
            for record in run
            # Claude Code shows a failed request as if the model had said so.
            if not record.get("isApiErrorMessage")
            for block in blocks_of(record["message"]["content"])
        ]
        if speaker == "user":
            yield from _from_user(blocks, folder)
        elif _text(blocks).strip() or _calls(blocks):
            yield AIMessage(_text(blocks), id=history.new_id(), tool_calls=_calls(blocks))


def _from_user(blocks: list[Record], folder: Path) -> Iterator[AnyMessage]:
    yield from (_result(block, folder) for block in _of_type(blocks, "tool_result"))
    rest = [block for block in blocks if block.get("type") != "tool_result"]
    for is_note, group in groupby(_with_commands(rest), _is_note):
        run = list(group)
        parts = [images.inert(_text(run)), *_markers(run, folder), *_left_out(run)]
        if text := "\n".join(filter(None, parts)).strip():
            yield history.note(text) if is_note else history.task_message(text)


def _with_commands(blocks: list[Record]) -> Iterator[Record]:
    """Turn a slash command that was expanded into a prompt into the task that the user typed."""
    for block, following in pairwise([*blocks, {}]):
        text = _text([block]).lstrip()
        is_expanded = following.get("isMeta") and not _text([following]).startswith(_CAVEATS)
        words = _COMMAND_WORDS.findall(text) if is_expanded and text.startswith("<command-") else []
        yield block | {"text": " ".join(word for _, word in words)} if words else block


def _is_note(block: Record) -> bool:
    return bool(block["isMeta"]) or _text([block]).lstrip().startswith(_NOT_TYPED)


def _result(block: Record, folder: Path) -> ToolMessage:
    blocks = blocks_of(block.get("content"))
    markers = _markers(blocks, folder)
    shown = next(filter(images.MARKER.fullmatch, markers), "")
    others = [images.inert(marker, "left out") for marker in markers if marker != shown]
    text = "\n".join(filter(None, [_text(blocks), *others, *_left_out(blocks)]))
    return ToolMessage(
        text or "(no output)",
        id=history.new_id(),
        artifact={"image": shown} if shown else {},
        **_result_fields(block),
    )


def _result_fields(block: Record) -> dict[str, Any]:
    status = "error" if block.get("is_error") else "success"
    return {"tool_call_id": str(block.get("tool_use_id")), "status": status}


def _calls(blocks: list[Record]) -> list[ToolCall]:
    calls = {}
    for block in _of_type(blocks, "tool_use"):
        call_id, given = str(block.get("id") or history.new_id()), block.get("input")
        arguments = given if isinstance(given, dict) else {}
        calls[call_id] = ToolCall(name=str(block.get("name") or ""), args=arguments, id=call_id)
    return list(calls.values())


def _markers(blocks: list[Record], folder: Path) -> list[str]:
    markers = []
    for block in _of_type(blocks, "image"):
        try:
            reference = images.store(folder, base64.b64decode(block["source"]["data"]))
            markers.append(images.marker(reference, "imported"))
        except (ActionError, KeyError, TypeError, ValueError):
            markers.append("[An image was left out.]")
    return markers


def _left_out(blocks: list[Record]) -> list[str]:
    kinds = (block.get("type") for block in blocks)
    return [f"[A {kind} block was left out.]" for kind in kinds if kind not in ("text", "image")]


def _text(blocks: list[Record]) -> str:
    return "\n\n".join(str(block.get("text") or "") for block in _of_type(blocks, "text"))


def _of_type(blocks: list[Record], kind: str) -> list[Record]:
    return [block for block in blocks if block.get("type") == kind]


def _paired(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Move each result up to its call. Close a call without one, so that it never runs."""
    groups: list[list[AnyMessage]] = []
    waiting: dict[str | None, list[AnyMessage]] = {}
    for message in messages:
        if not isinstance(message, ToolMessage):
            groups.append([message])
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            waiting |= {call["id"]: groups[-1] for call in calls}
        elif group := waiting.pop(message.tool_call_id, None):
            group.append(message)
    for group in groups:
        group += [history.result_message(call, _OPEN_CALL) for call in history.unanswered(group)]
    return [message for group in groups for message in group]
