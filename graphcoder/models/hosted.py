"""ChatLiteLLM, for `provider/model` names. Import it only after `load_litellm`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx
import litellm
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_litellm import ChatLiteLLM
from litellm.llms.custom_httpx.async_client_cleanup import close_litellm_async_clients
from pydantic import PrivateAttr

from graphcoder.models import failures, history
from graphcoder.models.connections import CONNECT_SECONDS
from graphcoder.models.draft import Draft, Event
from graphcoder.models.hosted_failures import translate
from graphcoder.models.parameters import is_claude
from graphcoder.models.spec import ModelSpec
from graphcoder.models.streaming import StreamingChatModel

# ChatLiteLLM itself decides where these can go back: they are bound to the history before them.
_BOUND_REASONING = ("thinking_blocks", "reasoning_items")
# Other providers cache without being asked.
_CACHE_POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


class ChatHosted(StreamingChatModel, ChatLiteLLM):
    """ChatLiteLLM with our history and our validation. An instance serves one request at a time."""

    _stream_in_use: Any = PrivateAttr(default=None)
    _raw_events: list[Event] = PrivateAttr(default_factory=list)

    def _create_message_dicts(
        self, messages: list[BaseMessage], stop: list[str] | None
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        _, parameters = super()._create_message_dicts([], stop)
        return history.encode(messages, self.spec), parameters

    async def acompletion_with_retry(self, run_manager: Any = None, **kwargs: Any) -> Any:
        """Open the stream, once, and keep its events as they were before ChatLiteLLM read them."""
        if not kwargs.get("stream_options"):
            kwargs.pop("stream_options", None)
        self._stream_in_use = await self.client.acompletion(**kwargs)
        return self._tapped()

    async def _tapped(self) -> AsyncIterator[Event]:
        async for chunk in self._stream_in_use:
            self._raw_events.append(chunk.model_dump(warnings=False))
            yield self._raw_events[-1]

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        model = history.author(self.spec)
        messages = [_without_foreign_reasoning(message, model) for message in messages]
        draft = Draft(self.spec, messages, kwargs.get("tools"))
        bound: dict[str, list[Any]] = {name: [] for name in _BOUND_REASONING}
        events = self._events(super()._astream(messages, stop, **kwargs), bound)
        async with aclosing(draft.follow(events)) as chunks:
            async for chunk in chunks:
                yield chunk
        yield draft.last_chunk(**bound)

    async def _events(
        self, chunks: AsyncIterator[ChatGenerationChunk], bound: dict[str, list[Any]]
    ) -> AsyncGenerator[Event, None]:
        try:
            async for chunk in chunks:
                for name, kept in bound.items():
                    kept += chunk.message.additional_kwargs.get(name, [])
                while self._raw_events:
                    yield self._raw_events.pop(0)
        except Exception as error:
            raise translate(self.spec, error) from error
        finally:
            if self._stream_in_use is not None:
                await self._stream_in_use.aclose()
        # LiteLLM makes up a "stop" for a stream that simply ends.
        stream = self._stream_in_use
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise failures.dropped(self.spec)


def chat_model(spec: ModelSpec, parameters: dict[str, Any]) -> ChatHosted:
    options = {
        **parameters,
        "timeout": httpx.Timeout(spec.timeout, connect=CONNECT_SECONDS),
        "max_retries": 0,
        "drop_params": True,
    }
    stream_options = options.pop("stream_options", {})
    if is_claude(spec):
        options["cache_control_injection_points"] = _CACHE_POINTS
    return ChatHosted(
        spec=spec, model=spec.name, stream_options=stream_options, model_kwargs=options
    )


async def close_clients() -> None:
    await close_litellm_async_clients()  # type: ignore[no-untyped-call]
    litellm.in_memory_llm_clients_cache.flush_cache()  # type: ignore[no-untyped-call]


def _without_foreign_reasoning(message: BaseMessage, model: str) -> BaseMessage:
    if not message.additional_kwargs or history.is_by(message, model):
        return message
    return message.model_copy(update={"additional_kwargs": {}})
