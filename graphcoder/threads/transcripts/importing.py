"""Makes a new thread of a transcript. It needs no model, and nothing in it runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from langchain_core.messages import AnyMessage
from pydantic import ValidationError

from graphcoder.environment import load_keys
from graphcoder.errors import UsageError
from graphcoder.graph import history
from graphcoder.graph.context.size import FIRST_CHARS_PER_TOKEN, UNKNOWN_WINDOW
from graphcoder.graph.starting.arriving import stamped
from graphcoder.graph.starting.turns import new_turn
from graphcoder.graph.state import Mark, State, Turn, View, fresh_loop
from graphcoder.text import count
from graphcoder.threads.opening import hold, require_unused
from graphcoder.threads.transcripts import reading
from graphcoder.threads.transcripts.messages import history_of, own_part
from graphcoder.threads.transcripts.outline import Outline, TurnStart


@dataclass(frozen=True)
class Imported:
    thread: str
    messages: int
    turns: int
    broken: int

    def __str__(self) -> str:
        skipped = f" Skipped {count(self.broken, 'broken line')}." if self.broken else ""
        size = f"{count(self.messages, 'message')} in {count(self.turns, 'turn')}"
        return f"Imported {size} as thread {self.thread}.{skipped}"


async def import_file(path: Path, thread: str, workspace: Path) -> Imported:
    await require_unused(thread)
    # A key can be hidden only once it is known.
    await asyncio.to_thread(load_keys)
    transcript = await asyncio.to_thread(reading.read, path.expanduser())
    async with hold(thread) as held:
        messages = await asyncio.to_thread(history_of, transcript.records, thread)
        if not any(map(history.is_from_user, messages)):
            broken = f" and {count(transcript.broken, 'broken line')}" if transcript.broken else ""
            raise UsageError(
                f"{path} holds no message of a user{broken}.",
                "Name a JSONL transcript of graphcoder, Claude Code or Mini-Agent.",
            )
        outline = _stored_outline(transcript, messages) or _plain_outline(messages)
        await held.write(_state(messages, outline, str(workspace)))
    return Imported(thread, len(messages), len(outline.turns), transcript.broken)


def _stored_outline(
    transcript: reading.Transcript, messages: Sequence[AnyMessage]
) -> Outline | None:
    """Its indexes are worthless once a line has been lost or added."""
    try:
        outline = Outline.model_validate(own_part(transcript.records[-1], "outline"))
    except ValidationError:
        return None
    return outline if not transcript.broken and outline.fits(messages) else None


def _plain_outline(messages: Sequence[AnyMessage]) -> Outline:
    tasks = [index for index, message in enumerate(messages) if history.is_from_user(message)]
    turns = [TurnStart(first=0 if task == tasks[0] else task, task=task) for task in tasks]
    return Outline(messages=len(messages), turns=turns)


def _state(messages: list[AnyMessage], outline: Outline, workspace: str) -> State:
    marks: dict[str, Mark] = {}
    turn: Turn = {}
    for number, start in enumerate(outline.turns, 1):
        marks[str(number)] = Mark(
            workspace=workspace,
            messages=start.first,
            effects=0,
            view=start.view.as_view(),
            previous=turn,
            undos=[],
        )
        turn = new_turn(number, start.task, effects=0) | Turn(status="done")
    spoken = [m for m in messages if history.kind_of(m) != "note"]
    if not (history.ends_with_answer(spoken) or history.ends_with_check(spoken)):
        turn["status"] = "cancelled"
    return {
        "messages": messages,
        "setup": stamped({"workspace": workspace, "settings": {}}, None),
        "view": outline.view.as_view() | View(system="", sources="", news=""),
        "turn": turn,
        "marks": marks,
        "loop": fresh_loop("executor", 0, UNKNOWN_WINDOW, FIRST_CHARS_PER_TOKEN),
        "spent": {},
    }
