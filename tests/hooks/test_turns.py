import asyncio
import os

import pytest

from graphcoder.errors import UsageError
from graphcoder.graph.control import Control
from graphcoder.graph.hooks import turn_hooks
from graphcoder.storage.settings import choose_store
from graphcoder.threads.runner import drive
from tests.support.agent import SUMMARIZER
from tests.support.hooks import answer, specific
from tests.support.processes import is_running, written_pid
from tests.support.provider import call, say

WRITE = call("Write", file_path="a.txt", content="one\n")


def no_secrets(hooks):
    hooks.add("UserPromptSubmit", f"! tail -1 {hooks.log} | grep -q SECRET || exit 2")


def compact(agent, events):
    job = agent.job(manual_action={"name": "compact", "text": "names"})
    return asyncio.run(drive(job, events.append, Control()))


def test_context_surrounds_the_prompt_and_a_session_starts_once(agent, hooks, provider):
    hooks.add("SessionStart", "echo HELLO")
    hooks.add("UserPromptSubmit", specific(additionalContextPre="PRE", additionalContext="POST"))
    agent.shell(task="TASK")
    text = agent.requests()[0].last
    assert text.index("HELLO") < text.index("PRE") < text.index("TASK") < text.index("POST")
    agent.shell(task="second")
    turn_hooks._sessions.clear()  # As in a new process.
    agent.shell(task="third")
    assert hooks.inputs("source") == ["startup", None, None, "resume", None]
    assert hooks.inputs("prompt") == [None, "TASK", "second", None, "third"]


def test_a_blocked_first_prompt_leaves_no_thread(agent, hooks):
    hooks.add("UserPromptSubmit", "exit 2")
    with pytest.raises(UsageError, match="A hook blocked the prompt"):
        agent.run("go")
    assert choose_store().cards() == []


def test_a_blocked_prompt_leaves_no_turn(agent, hooks, provider):
    no_secrets(hooks)
    with pytest.raises(UsageError, match="A hook blocked the prompt"):
        agent.run("my SECRET")
    assert (choose_store().cards(), provider.requests) == ([], [])
    provider.script(WRITE, say("Done."))
    agent.run("write", yes=False, review=False)
    with pytest.raises(UsageError):
        agent.run("my SECRET")
    assert agent.run().changed_files == ("a.txt",), "the waiting call is still there"
    assert agent.state()["turn"]["number"] == 1
    assert "SECRET" not in provider.requests[-1].text


def test_what_is_typed_during_a_turn_passes_the_hook_too(agent, hooks, provider):
    no_secrets(hooks)
    control = Control()
    control.inbox = ["my SECRET", "and more"]
    provider.script(say("Done."))
    asyncio.run(drive(agent.job(task="go"), print, control))
    assert provider.requests[0].last == "go\n\nand more"


def test_a_stop_hook_sends_the_agent_back_and_its_changes_count(agent, hooks, provider):
    hooks.add("Stop", "test -f a.txt && echo 1 > made || { echo WRITE IT >&2; exit 2; }")
    provider.script(say("Nothing to do."), WRITE, say("Done."))
    result = agent.run("go", checks=["test -f made"], review=False)
    assert (result.changed_files, result.verified) == (("a.txt", "made"), True)
    assert "WRITE IT" in agent.requests()[1].last
    assert hooks.inputs("stop_hook_active") == [False, True]
    assert hooks.inputs("last_assistant_message") == ["Nothing to do.", "Done."]


def test_a_stop_hook_is_overruled_in_the_end(agent, hooks, provider):
    hooks.add("Stop", answer(decision="block", reason="again"))
    provider.script(*[say("Done.")] * 9)
    result = agent.run("go")
    assert (result.status, result.usage.requests) == ("done", 9)
    assert "overruled" in agent.seen("notice")[-1].text


def test_hooks_block_a_compaction_or_add_to_it(agent, hooks, provider, tmp_path):
    hooks.add("PreCompact", f"test -f {tmp_path}/may || exit 2", "manual")
    hooks.add("SessionStart", "echo REMEMBER", "compact")
    provider.when(SUMMARIZER, say("THE SUMMARY"))
    agent.shell()
    compact(agent, events := [])
    assert "blocked the compaction" in next(e.text for e in events if e.type == "notice")
    assert agent.requests(SUMMARIZER) == []
    (tmp_path / "may").touch()
    compact(agent, events)
    agent.shell()
    assert "THE SUMMARY\n\nA hook says: REMEMBER" in agent.requests()[-1].last
    assert hooks.inputs("custom_instructions") == ["names", "names", None]


def test_blocking_an_automatic_compaction_stops_the_turn(agent, hooks, provider):
    hooks.add("PreCompact", "echo KEEP IT >&2; exit 2", "auto")
    provider.script(say("word " * 8000))
    agent.run("talk", context_window=8000, profile="full")
    result = agent.run("more")
    assert (result.status, "KEEP IT" in result.cause) == ("context_full", True)


def test_async_hooks_get_a_moment_at_the_exit_and_leave_nothing(cli, hooks, provider, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    os.environ["TMPDIR"] = str(scratch)
    hooks.add("Stop", f"sleep 0.5; touch {tmp_path}/rung", **{"async": True})
    hooks.add("Stop", f"echo $$ > {tmp_path}/pid; exec sleep 60", **{"async": True})
    provider.script(say("Done."))
    assert cli.run("go", cold=True).returncode == 0
    assert (tmp_path / "rung").exists()
    assert not is_running(written_pid(tmp_path / "pid"))
    assert list(scratch.iterdir()) == []
