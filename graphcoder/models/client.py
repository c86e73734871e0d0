"""Asks a model for one reply."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage

from graphcoder.config.options import Calling
from graphcoder.models.capabilities import Refusals, parameters_for
from graphcoder.models.catalog import cancel_lookups, server_cache
from graphcoder.models.connections import close_http_client
from graphcoder.models.errors import ModelError
from graphcoder.models.litellm_loader import close_litellm_clients, load_litellm
from graphcoder.models.local.chat import LocalChat
from graphcoder.models.local.names import is_local
from graphcoder.models.openai_chat import OpenAIChat
from graphcoder.models.prompted.menu import Menu, schema_of
from graphcoder.models.prompted.parse import StepReader, TextReader
from graphcoder.models.prompted.render import RESULT, plain_messages
from graphcoder.models.reply import Listener, Reply, Usage
from graphcoder.models.retries import with_retries
from graphcoder.models.spec import ModelSpec
from graphcoder.models.stream import CALLING, THINKING


async def complete(
    spec: ModelSpec,
    messages: Sequence[BaseMessage],
    tools: Sequence[dict[str, Any]],
    listener: Listener | None = None,
    menu: Menu | None = None,
) -> Reply:
    """Stream one reply, trying again after transient failures. Raises `ModelError`.

    The `menu` holds only where a schema constrains the reply.
    """
    listener, menu = listener or Listener(), menu or Menu()
    refusals = server_cache.refusals.get(spec, Refusals())

    async def attempt() -> Reply:
        nonlocal refusals
        while True:
            model, sent = await _chat_model(spec, refusals.parameters, listener)
            request = refusals.messages(messages)
            try:
                return await _ask(model, refusals.calling(spec), request, tools, listener, menu)
            except ModelError as error:
                has_tools = bool(tools or menu.verdicts)
                refusals = refusals.after(
                    error, spec, request, sent, has_tools=has_tools, notice=listener.notice
                )

    reply = await with_retries(attempt, listener.retrying)
    # Only success shows that the parameters or the images were at fault.
    server_cache.refusals[spec] = refusals
    return reply


async def close_connections() -> None:
    """Close what this event loop has open. A later request opens new connections."""
    await cancel_lookups()
    await close_http_client()
    await close_litellm_clients()


async def _chat_model(
    spec: ModelSpec, refused: Collection[str], listener: Listener
) -> tuple[BaseChatModel, Collection[str]]:
    """Return the chat model for a spec, and the names of the optional parameters it sends."""
    if is_local(spec):
        return LocalChat(spec=spec, listener=listener), ()
    if spec.base_url:
        parameters = parameters_for(spec, {}, refused)
        return OpenAIChat(spec=spec, parameters=parameters), parameters
    await load_litellm()
    from graphcoder.models import litellm_chat

    parameters = parameters_for(spec, litellm_chat.table_entry(spec.name), refused)
    return litellm_chat.chat_model(spec, parameters), parameters


async def _ask(
    model: BaseChatModel,
    calling: Calling,
    messages: Sequence[BaseMessage],
    tools: Sequence[dict[str, Any]],
    listener: Listener,
    menu: Menu,
) -> Reply:
    reader: TextReader
    options: dict[str, Any]
    if calling == "schema" and (tools or menu.verdicts):
        reader = StepReader(listener, messages, tools)
        shape = {"name": "step", "schema": schema_of(tools, menu)}
        options = {"response_format": {"type": "json_schema", "json_schema": shape}}
    elif calling == "text" and tools:
        # A model that goes on after its calls makes their results up.
        reader, options = TextReader(listener, messages, tools), {"stop": [f"\n{RESULT}"]}
    else:
        return await _stream(model, messages, listener, {"tools": list(tools)} if tools else {})
    if tools:
        messages = plain_messages(messages, tools, constrained=calling == "schema")
    return reader.finished(await _stream(model, messages, reader, options))


async def _stream(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    listener: Listener,
    options: dict[str, Any],
) -> Reply:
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
