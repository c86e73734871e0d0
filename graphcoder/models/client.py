"""Asks a model for one reply."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from graphcoder.models import lookup, vision
from graphcoder.models.connections import close_http_client
from graphcoder.models.draft import CALLING, THINKING
from graphcoder.models.endpoint import ChatEndpoint
from graphcoder.models.errors import BadRequestError, ModelError
from graphcoder.models.loader import close_litellm_clients, load_litellm
from graphcoder.models.parameters import parameters_for, refused_in
from graphcoder.models.reply import Reply, Usage
from graphcoder.models.retries import with_retries
from graphcoder.models.spec import ModelSpec

# The parameters that each model's server would not take.
_refused: dict[ModelSpec, frozenset[str]] = {}
_refused_images: dict[ModelSpec, frozenset[int]] = {}


class Listener:
    """Hears a reply as it arrives. Override what is of interest."""

    def text(self, chunk: str) -> None:
        """More of the answer."""

    def reasoning(self, chunk: str) -> None:
        """More of the model's reasoning."""

    def calling(self, tool_name: str) -> None:
        """The model has begun to write a call."""

    def retrying(self, attempt: int, delay: float, cause: str) -> None:
        """Attempt number `attempt` failed, and all that it streamed is void."""

    def images_refused(self, cause: str) -> None:
        """The server would not take the request's images, so it is sent again without them."""


async def complete(
    spec: ModelSpec,
    messages: Sequence[BaseMessage],
    tools: Sequence[dict[str, Any]],
    listener: Listener | None = None,
) -> Reply:
    """Stream one reply, trying again after transient failures. Raises `ModelError`."""
    hearing = listener or Listener()
    refused = _refused.get(spec, frozenset())
    dropped = _refused_images.get(spec, frozenset())

    async def attempt() -> Reply:
        nonlocal refused, dropped
        while True:
            model, sent = await _chat_model(spec, refused)
            request = vision.without(messages, dropped) if dropped else messages
            try:
                return await _stream(model, request, tools, hearing)
            except ModelError as error:
                complaint = error.complaint if isinstance(error, BadRequestError) else ""
                images = vision.fingerprints(request)
                if images and vision.is_about_images(error, spec.name):
                    hearing.images_refused(error.cause)
                    dropped |= images
                elif named := refused_in(complaint, sent):
                    refused |= named
                else:
                    raise

    reply = await with_retries(attempt, hearing.retrying)
    # Only success shows that the parameters or the images were at fault.
    _refused[spec], _refused_images[spec] = refused, dropped
    return reply


async def close_connections() -> None:
    """Close what this event loop has open. A later request opens new connections."""
    await lookup.stop_asking()
    await close_http_client()
    await close_litellm_clients()


async def _chat_model(
    spec: ModelSpec, refused: Collection[str]
) -> tuple[BaseChatModel, Collection[str]]:
    """The chat model for a spec, and the names of the optional parameters that it sends."""
    if spec.base_url:
        parameters = parameters_for(spec, {}, refused)
        return ChatEndpoint(spec=spec, parameters=parameters), parameters
    await load_litellm()
    from graphcoder.models import catalog, hosted

    parameters = parameters_for(spec, catalog.entry(spec.name), refused)
    return hosted.chat_model(spec, parameters), parameters


async def _stream(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    tools: Sequence[dict[str, Any]],
    listener: Listener,
) -> Reply:
    options: dict[str, Any] = {"tools": list(tools)} if tools else {}
    text = []
    async for chunk in model.astream(messages, **options):
        if thought := chunk.additional_kwargs.get(THINKING):
            listener.reasoning(thought)
        if name := chunk.additional_kwargs.get(CALLING):
            listener.calling(name)
        if chunk.content:
            text.append(str(chunk.content))
            listener.text(text[-1])
    return _reply("".join(text), chunk)


def _reply(text: str, last: AIMessageChunk) -> Reply:
    metadata = dict(last.response_metadata)
    cut_off, cost = metadata.pop("cut_off"), metadata.pop("cost_usd")
    counts = last.usage_metadata
    assert counts is not None
    cached = counts["input_token_details"]["cache_read"]
    message = AIMessage(
        content=text,
        id=last.id,
        tool_calls=last.tool_calls,
        additional_kwargs=last.additional_kwargs,
        response_metadata=metadata,
    )
    return Reply(
        message, Usage(counts["input_tokens"], counts["output_tokens"], cached, cost), cut_off
    )
