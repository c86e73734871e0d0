"""A light chat model for OpenAI-compatible endpoints. It imports neither litellm nor openai."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk

from graphcoder.models import failures, history
from graphcoder.models.connections import CONNECT_SECONDS, address, authorization, http_client
from graphcoder.models.draft import Draft, Event
from graphcoder.models.sse import read_events
from graphcoder.models.streaming import StreamingChatModel

_LONGEST_ERROR = 64_000


class ChatEndpoint(StreamingChatModel):
    # Further fields of the request body.
    parameters: dict[str, Any]

    @property
    def _llm_type(self) -> str:
        return "openai-compatible"

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        fields = {
            "model": self.spec.name,
            "stream": True,
            **({"stop": stop} if stop else {}),
            **self.parameters,
            **kwargs,
        }
        rest = json.dumps(fields, separators=(",", ":")).encode()
        body = b"".join([b'{"messages":', history.as_json(messages, self.spec), b",", rest[1:]])
        draft = Draft(self.spec, messages, kwargs.get("tools"))
        async with aclosing(draft.follow(self._events(body, draft))) as chunks:
            async for chunk in chunks:
                yield chunk
        yield draft.last_chunk()

    async def _events(self, body: bytes, draft: Draft) -> AsyncGenerator[Event, None]:
        spec = self.spec
        client = await http_client()
        try:
            async with client.stream(
                "POST",
                address(spec.base_url or "", "/chat/completions"),
                content=body,
                headers={"Content-Type": "application/json", **authorization(spec.key_variable)},
                # The draft bounds the silence, which keep-alive comments must not reset.
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            ) as response:
                if not response.is_success:
                    text = await _error_text(response)
                    raise failures.from_response(spec, response.status_code, text, response.headers)
                async for event in read_events(spec, response.aiter_bytes()):
                    yield event
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise failures.unreachable(spec, error) from error
        except httpx.RequestError as error:
            # After the finish reason, only the usage can be missing.
            if draft.finish is None:
                raise failures.dropped(spec) from error


async def _error_text(response: httpx.Response) -> str:
    data = b""
    try:
        async for piece in response.aiter_bytes():
            data += piece
            if len(data) > _LONGEST_ERROR:
                break
    except httpx.RequestError:
        # The status alone decides whether to try again.
        pass
    return data.decode(errors="replace")
