"""The chat model that runs llama.cpp, on one thread that takes requests in turn."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from graphcoder.models import history
from graphcoder.models.draft import Draft, Event
from graphcoder.models.errors import ModelError
from graphcoder.models.listener import Listener
from graphcoder.models.local import names
from graphcoder.models.local.grammar import grammar_of
from graphcoder.models.local.work import Work
from graphcoder.models.spec import ModelSpec
from graphcoder.models.streaming import StreamingChatModel

if TYPE_CHECKING:
    from graphcoder.models.local.engine import Engine

_thread = ThreadPoolExecutor(1, thread_name_prefix="llama.cpp")
# One at most: two would not fit into a laptop's memory.
_loaded: dict[tuple[Path, int, int | None], "Engine"] = {}


class ChatLocal(StreamingChatModel):
    listener: Listener

    @property
    def _llm_type(self) -> str:
        return "llama.cpp"

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        spec, chosen = self.spec, self.spec.temperature
        schema = kwargs.get("response_format", {}).get("json_schema", {}).get("schema")
        request = {
            "messages": [
                {"role": message["role"], "content": str(message["content"])}
                for message in history.encode(messages, spec)
            ],
            "temperature": spec.default_temperature if chosen is None else chosen,
            "max_tokens": spec.max_tokens,
            "grammar": grammar_of(schema) if schema else "",
            "stop": stop or (),
        }
        draft = Draft(spec, messages, None)
        async with aclosing(draft.follow(self._events(request))) as chunks:
            async for chunk in chunks:
                yield chunk
        yield draft.last_chunk()

    async def _events(self, request: dict[str, Any]) -> AsyncGenerator[Event, None]:
        loop = asyncio.get_running_loop()
        news: asyncio.Queue[Event | Callable[[], None] | None] = asyncio.Queue()

        def send(item: Event | Callable[[], None] | None) -> None:
            # After a cancel, the loop may be closed before the thread has noticed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(news.put_nowait, item)

        work = Work(
            announce=lambda text: send(lambda: self.listener.notice(text)),
            report=lambda *progress: send(lambda: self.listener.progress(*progress)),
        )
        job = _thread.submit(_answer, self.spec, request, work, send)
        job.add_done_callback(lambda _: send(None))
        try:
            while True:
                try:
                    item = await asyncio.wait_for(news.get(), min(self.spec.timeout / 2, 5))
                except TimeoutError:
                    # A download, or a wait behind other requests, is no silence of the model.
                    item = {}
                if item is None:
                    job.result()
                    return
                if callable(item):
                    item()
                yield {} if callable(item) else item
        finally:
            work.stop.set()


def _answer(
    spec: ModelSpec, request: dict[str, Any], work: Work, send: Callable[[Event], None]
) -> None:
    work.check()
    try:
        from graphcoder.models.local.engine import Request
    except (ImportError, OSError, RuntimeError) as error:
        remedy = "Install the `local` extra again, on this machine."
        raise ModelError(f"llama.cpp cannot be loaded: {error}", remedy) from error
    for event in _engine(spec, work).reply(Request(**request), work):
        send(event)


def _engine(spec: ModelSpec, work: Work) -> "Engine":
    from graphcoder.models.local.engine import Engine

    source, folder = names.source_of(spec.name), names.folder_of(spec)
    if isinstance(source, Path):
        path = source
    elif not (path := source.path_in(folder)).exists():
        from graphcoder.models.local.obtain import obtain

        obtain(source, folder, work)
    key = (path, spec.window or names.WINDOW, spec.threads)
    if key not in _loaded:
        while _loaded:
            _loaded.popitem()[1].close()
        _loaded[key] = Engine(*key, caches=folder / "prompts")
    return _loaded[key]
