"""The chat model that runs llama.cpp, on one thread that takes requests in turn."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from graphcoder.models import encode
from graphcoder.models.errors import ModelError
from graphcoder.models.local import names
from graphcoder.models.local.grammar import grammar_of
from graphcoder.models.local.job import Job
from graphcoder.models.reply import Listener
from graphcoder.models.spec import ModelSpec
from graphcoder.models.stream import ReplyBuilder, StreamEvent, StreamingChatModel

if TYPE_CHECKING:
    from graphcoder.models.local.engine import Engine

_thread = ThreadPoolExecutor(1, thread_name_prefix="llama.cpp")
# One at most: two would not fit into a laptop's memory.
_loaded: dict[tuple[Path, int, int | None], "Engine"] = {}


class LocalChat(StreamingChatModel):
    listener: Listener

    @property
    def _llm_type(self) -> str:
        return "llama.cpp"

    def _astream(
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
                for message in encode.encode(messages, spec)
            ],
            "temperature": spec.default_temperature if chosen is None else chosen,
            "max_tokens": spec.max_tokens,
            "grammar": grammar_of(schema) if schema else "",
            "stop": stop or (),
        }
        return ReplyBuilder(spec, messages, None).chunks(self._events(request))

    async def _events(self, request: dict[str, Any]) -> AsyncGenerator[StreamEvent, None]:
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[StreamEvent | Callable[[], None] | None] = asyncio.Queue()

        def send(item: StreamEvent | Callable[[], None] | None) -> None:
            # After a cancel, the loop may be closed before the thread has noticed.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(inbox.put_nowait, item)

        job = Job(
            announce=lambda text: send(lambda: self.listener.notice(text)),
            report=lambda *progress: send(lambda: self.listener.progress(*progress)),
        )
        future = _thread.submit(_answer, self.spec, request, job, send)
        future.add_done_callback(lambda _: send(None))
        try:
            while True:
                try:
                    item = await asyncio.wait_for(inbox.get(), min(self.spec.timeout / 2, 5))
                except TimeoutError:
                    # A download, or a wait behind other requests, is no silence of the model.
                    item = {}
                if item is None:
                    future.result()
                    return
                if callable(item):
                    item()
                yield {} if callable(item) else item
        finally:
            job.stop.set()


def _answer(
    spec: ModelSpec, request: dict[str, Any], job: Job, send: Callable[[StreamEvent], None]
) -> None:
    job.check()
    try:
        from graphcoder.models.local.engine import Request
    except (ImportError, OSError, RuntimeError) as error:
        remedy = "Install the `local` extra again, on this machine."
        raise ModelError(f"llama.cpp cannot be loaded: {error}", remedy) from error
    for event in _engine(spec, job).reply(Request(**request), job):
        send(event)


def _engine(spec: ModelSpec, job: Job) -> "Engine":
    from graphcoder.models.local.engine import Engine

    source, folder = names.source_of(spec.name), names.folder_of(spec)
    if isinstance(source, Path):
        path = source
    elif not (path := source.path_in(folder)).exists():
        from graphcoder.models.local.download import download_model

        download_model(source, folder, job)
    key = (path, spec.window or names.WINDOW, spec.threads)
    if key not in _loaded:
        while _loaded:
            _loaded.popitem()[1].close()
        _loaded[key] = Engine(*key, caches=folder / "prompts")
    return _loaded[key]
