"""What holds for every route and wire format."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graphcoder.models.client import complete
from graphcoder.models.errors import ModelError
from graphcoder.models.reply import Listener, call_problems
from tests.models.asking import (
    RAW_ARGUMENT_ROUTES,
    ROUTES,
    TASK,
    TOOLS,
    Recorder,
    answered,
    ask,
    calls_of,
    route_to,
    run,
)
from tests.support.provider import KEY, call, calls, raw_call, say

HALF_A_FILE = '{"path":"a.py","content":"def f('
with_raw_arguments = pytest.mark.parametrize("spec", RAW_ARGUMENT_ROUTES, indirect=True)


def checkpointed(messages):
    serializer = JsonPlusSerializer()
    return serializer.loads_typed(serializer.dumps_typed(messages))


def test_text_and_reasoning_are_streamed(provider, spec):
    provider.script(say("It prints é and 🙂, then exits.", reasoning="The file is short."))
    heard = Recorder()

    reply = ask(spec, listener=heard)

    assert reply.message.content == "".join(heard.said) == "It prints é and 🙂, then exits."
    assert len(heard.said) > 1
    assert "".join(heard.thought) == "The file is short."
    assert not reply.cut_off
    [request] = provider.requests
    assert (request.system, request.last) == ("Be brief.", "Look at a.py.")
    assert request.tools == ["Read", "Write"]
    assert KEY in str(request.headers)


def test_usage_includes_cached_tokens(provider, spec):
    provider.script(say("x" * 40, cached_tokens=30))

    usage = ask(spec).usage

    assert usage.input_tokens == provider.requests[0].tokens
    assert (usage.output_tokens, usage.cached_tokens) == (10, 30)


def test_calls_arrive_whole_and_in_order(provider, spec):
    provider.script(calls(call("Read", path="é.py"), call("Write"), text="Looking."))
    heard = Recorder()

    reply = ask(spec, listener=heard)

    assert calls_of(reply) == [("Read", {"path": "é.py"}), ("Write", {})]
    assert heard.tools == ["Read", "Write"]
    assert call_problems(reply.message) == {}


def test_reasoning_goes_back_after_a_resume(provider, spec):
    provider.script(
        calls(call("Read", path="a"), call("Read", path="b"), reasoning="Both matter."),
        say("Fine.", reasoning="Nothing is wrong."),
        say("Yes."),
    )
    history = checkpointed(TASK + answered(ask(spec)))
    history = checkpointed([*history, ask(spec, history).message, HumanMessage("Sure?")])

    assert ask(spec, history).message.content == "Yes."
    assert provider.rejections == []
    signed = [turn.role for turn in provider.requests[-1].turns if turn.signature]
    assert signed == ["assistant", "assistant"]


def test_a_history_passes_through_every_provider_and_back(provider):
    history = list(TASK)
    for route in ROUTES * 2:
        provider.script(calls(call("Read", path=route), reasoning=f"Private to {route}."))
        history += answered(ask(route_to(provider, route), history))

        body = json.dumps(provider.requests[-1].body)
        assert [other for other in ROUTES if other != route and f"to {other}." in body] == []
    assert provider.rejections == []


def test_reasoning_does_not_reach_another_model_of_the_same_provider(provider, spec):
    provider.script(calls(call("Read"), reasoning="Private."), say("Done."))
    history = TASK + answered(ask(spec))

    ask(replace(spec, name=spec.name.replace("flash", "pro") + "-2"), history)

    assert not any(turn.signature for turn in provider.requests[-1].turns)
    assert "Private." not in json.dumps(provider.requests[-1].body)


def test_an_untidy_history_is_accepted(provider, spec):
    odd_call = {"name": "docs.find it", "args": {"q": "\ud800"}, "id": "functions.find:0" * 4}
    step = [AIMessage(" ", tool_calls=[odd_call]), ToolMessage("", tool_call_id=odd_call["id"])]
    history = [
        *TASK,
        AIMessage(""),
        HumanMessage("\n"),
        *step,
        *step,
        SystemMessage("Hurry \udc00"),
    ]
    provider.script(say("Done."))

    assert ask(spec, history).message.content == "Done."


def test_a_history_with_calls_can_be_sent_without_tools(provider, spec):
    provider.script(calls(call("Read"), reasoning="Read first."), say("A summary."))
    history = [*TASK, *answered(ask(spec)), HumanMessage("Summarise.")]

    assert ask(spec, history, tools=[]).message.content == "A summary."


@with_raw_arguments
@pytest.mark.parametrize("arguments", ['{"path": }', "null", "[]"])
def test_a_malformed_call_is_marked_and_can_be_answered(provider, spec, arguments):
    provider.script(calls(raw_call("Read", arguments), call("Read", path="b")), say("Sorry."))

    reply = ask(spec)

    [message] = checkpointed([reply.message])
    assert calls_of(reply) == [("Read", {}), ("Read", {"path": "b"})]
    assert message.invalid_tool_calls == []
    assert list(call_problems(message)) == [message.tool_calls[0]["id"]]
    assert ask(spec, TASK + answered(reply)).message.content == "Sorry."


@with_raw_arguments
@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_cut_off_call_never_looks_valid(provider, spec, finish):
    provider.script(calls(call("Read", path="a.py"), raw_call("Write", HALF_A_FILE, finish)))

    reply = ask(spec)

    assert reply.cut_off
    assert calls_of(reply) == [("Read", {"path": "a.py"}), ("Write", {})]
    [(call_id, problem)] = call_problems(reply.message).items()
    assert call_id == reply.message.tool_calls[1]["id"]
    assert "cut off" in problem


@pytest.mark.parametrize("arguments", ["", '{"path": "closed by the server"}'])
def test_the_last_call_before_the_limit_is_not_trusted(provider, spec, arguments):
    provider.script(raw_call("Write", arguments, finish="length"))

    reply = ask(spec)

    assert calls_of(reply) == [("Write", {})]
    assert "cut off" in "".join(call_problems(reply.message).values())


def test_a_call_that_gemini_withholds_is_asked_for_again(provider):
    provider.script(raw_call("Read", '{"path": }'), call("Read", path="a.py"))

    assert calls_of(ask(route_to(provider, "gemini"))) == [("Read", {"path": "a.py"})]


def test_cut_off_text_is_kept_and_marked(provider, spec):
    provider.script(say("The answer is", finish="length"))

    reply = ask(spec)

    assert (reply.message.content, reply.cut_off) == ("The answer is", True)


def test_a_filtered_reply_is_not_an_empty_answer(provider, spec):
    provider.script(say("", finish="content_filter"))

    with pytest.raises(ModelError, match="content filter"):
        ask(spec)


def test_lone_surrogates_are_not_stored(provider, spec):
    provider.script(calls(call("Write", path="a\ud83d"), text="b\udc00", reasoning="c\ud800"))

    reply = ask(spec)

    assert reply.message.content == "b\ufffd"
    assert calls_of(reply) == [("Write", {"path": "a\ufffd"})]
    assert json.dumps(reply.message.model_dump(), ensure_ascii=False).encode()


def test_cancelling_ends_a_stalled_stream_and_the_next_request_works(provider, spec):
    provider.script(say("Working", pause=threading.Event()), say("Again."))

    async def cancel_then_ask():
        class Canceller(Listener):
            def text(self, chunk):
                asyncio.get_running_loop().call_later(0.02, task.cancel)

        task = asyncio.create_task(complete(spec, TASK, TOOLS, Canceller()))
        await asyncio.wait([task])
        assert task.cancelled()
        return await complete(spec, TASK, TOOLS)

    assert run(cancel_then_ask()).message.content == "Again."


def test_one_connection_serves_many_requests(provider, spec):
    provider.when("Be brief", say("Yes."))

    async def three_times():
        return [await complete(spec, TASK, TOOLS) for _ in range(3)]

    assert len({reply.message.id for reply in run(three_times())}) == 3
    assert len(provider.connections) == 1
