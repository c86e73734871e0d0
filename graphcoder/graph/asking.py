"""The one way in which nodes call a model: it reports, counts and can be cancelled."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from graphcoder import events
from graphcoder.config.settings import Role
from graphcoder.graph import spending
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.context.pictures import with_images
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.history import text_of
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State
from graphcoder.models.catalog import model_info
from graphcoder.models.client import complete
from graphcoder.models.prompted.menu import Menu
from graphcoder.models.reply import Listener, Reply
from graphcoder.models.routes import model_for
from graphcoder.storage.images import inert
from graphcoder.text import storable

_BRIEF_ROLES = ("planner", "summarizer", "reviewer")
_SMALL_WINDOW = 16_384


class Progress(Listener):
    """Turns a stream into events, and keeps its text in case the reply is cancelled."""

    def __init__(self, *, aloud: bool) -> None:
        self._aloud = aloud
        self._pieces: list[str] = []

    @property
    def said(self) -> str:
        return "".join(self._pieces)

    def text(self, chunk: str) -> None:
        self._pieces.append(storable(chunk))
        if self._aloud:
            emit(events.TextDelta(text=self._pieces[-1]))

    def reasoning(self, chunk: str) -> None:
        if self._aloud:
            emit(events.ReasoningDelta(text=storable(chunk)))

    def calling(self, tool_name: str) -> None:
        emit(events.ToolComing(tool=storable(tool_name)))

    def retrying(self, attempt: int, delay: float, cause: str) -> None:
        self._pieces.clear()
        emit(events.Retrying(attempt=attempt, delay_seconds=delay, cause=cause))

    def notice(self, text: str) -> None:
        emit(events.Notice(text=text))

    def progress(self, stage: str, done: int, total: int) -> None:
        emit(events.Preparing(stage=stage, done=done, total=total))


async def ask(
    state: State,
    role: Role,
    request: Sequence[AnyMessage],
    tools: Sequence[dict[str, Any]] = (),
    progress: Progress | None = None,
    menu: Menu | None = None,
    temperature: float | None = None,
) -> tuple[Reply, State]:
    """The reply, and the update that counts it. Raises ModelError or Cancelled."""
    spec = model_for(role, settings_of(state))
    window = state["loop"]["window"]
    if role in _BRIEF_ROLES and spec.max_tokens is None and window <= _SMALL_WINDOW:
        # A small model can ramble until its window is full, which takes it many minutes.
        spec = replace(spec, max_tokens=window // 8)
    if temperature is not None:
        spec = replace(spec, default_temperature=temperature)
    shared = control().allowance if control().attempt else None
    with control().cancellable():
        if shared:
            if shared.requests >= shared.most_requests:
                raise Cancelled  # Another attempt took the last one. `limits` will say so.
            shared.requests += 1
        emit(events.Requesting(role=role))
        info = await model_info(spec)
        spec = profile_of(state).model(spec, info, window)
        request = await with_images(request, control().folder)
        reply = await complete(spec, request, tools, progress or Progress(aloud=False), menu)
    usage = spending.priced(events.Usage(requests=1, **asdict(reply.usage)), info)
    if shared:
        shared.cost += usage.cost_usd or 0.0
    text, calls = text_of(reply.message), len(reply.message.tool_calls)
    emit(events.Replied(role=role, model=spec.name, text=text, calls=calls, usage=usage))
    spent = spending.added(state.get("spent", {}), f"{role} {spec.name}", usage)
    return reply, {"loop": {"steps": state["loop"]["steps"] + 1}, "spent": spent}


async def ask_once(state: State, role: Role, system: str, text: str) -> tuple[str, State]:
    """Ask a question that has no history, no tools and no images."""
    reply, counted = await ask(state, role, [SystemMessage(system), HumanMessage(inert(text))])
    return without_thinking(text_of(reply.message)), counted


def without_thinking(text: str) -> str:
    """Some servers leave a model's reasoning in its text."""
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2]
    return text.strip()
