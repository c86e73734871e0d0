import asyncio
import base64
import json
import os
import re
from pathlib import Path

import pytest

from graphcoder.cli.threads import export
from graphcoder.errors import UsageError
from graphcoder.graph.context.request import build_request
from graphcoder.graph.control import Control
from graphcoder.storage import images
from graphcoder.storage.settings import choose_store
from graphcoder.threads.runner import drive
from graphcoder.threads.thread import read_state
from graphcoder.threads.transcript import describe, import_file
from tests.support.agent import SUMMARIZER
from tests.support.pictures import png
from tests.support.provider import KEY, call, calls, say
from tests.support.repositories import tree


def record(uuid, parent, kind, content, reply=None, **more):
    message = {"role": kind, "content": content} | ({"id": reply} if reply else {})
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "message": message, **more}


def use(call_id, command="touch ran"):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}


def result(call_id, content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


CLAUDE = [
    {"type": "summary", "summary": "A title"},
    record("u1", None, "user", "list files"),
    record("a1", "u1", "assistant", [{"type": "thinking", "thinking": "hm"}], "m1"),
    record("a2", "a1", "assistant", [use("t1")], "m1"),
    record("a3", "a2", "assistant", [use("t2")], "m1"),
    record("r1", "a2", "user", [result("t1", "one")]),
    record("r2", "a3", "user", [result("t2", [{"type": "text", "text": "two"}])]),
    {"type": "progress", "uuid": "p", "parentUuid": "r2"},
    record("a4", "p", "assistant", [{"type": "text", "text": "Two files."}], "m2"),
    record("u2", "a4", "user", "an abandoned branch"),
    record("u3", "a4", "user", "now delete them"),
    record("a5", "u3", "assistant", [use("t3")], "m3"),
    record("s1", None, "user", "a subagent's task", isSidechain=True),
]


@pytest.fixture
def load(agent, project, tmp_path):
    def load(lines, thread="story"):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (path := tmp_path / "in.jsonl").write_text("\n".join(texts))
        return asyncio.run(import_file(choose_store(), path, thread, project))

    return load


def entries_of(thread):
    return asyncio.run(describe(choose_store(), thread))["messages"]


def story_of(thread="story"):
    entries = entries_of(thread)
    return [(e["role"], e["text"] or len(e["calls"])) for e in entries]


def test_claude_codes_tree_is_read_and_none_of_its_calls_runs(load, agent, provider, project):
    assert load(CLAUDE).broken == 0
    assert story_of()[:-1] == [
        *[("user", "list files"), ("assistant", 2), ("tool", "one"), ("tool", "two")],
        *[("assistant", "Two files."), ("user", "now delete them"), ("assistant", 1)],
    ]
    provider.script(say("Carried on."))
    assert agent.run().text == "Carried on."
    assert "has no result" in provider.requests[0].last
    assert not tree(project)


@pytest.mark.usefixtures("store")
def test_an_imported_thread_can_be_forked_undone_and_continued(load, agent, provider):
    load(CLAUDE)
    agent.fork("branch", 1)
    assert story_of("branch")[4] == ("assistant", "Two files.")
    assert agent.undo().task == "now delete them"
    assert agent.shell("touch new").changed_files == ("new",)
    assert "Two files." in provider.requests[0].text
    assert "now delete them" not in provider.requests[0].text
    assert [agent.undo().turn, agent.undo().turn] == [2, 1]


def test_broken_lines_are_counted_and_cost_no_other_history(load):
    lines = [*CLAUDE[:7], '{"type": "progr', "[1]", '{"type": "user"}', "", *CLAUDE[8:]]
    imported = load([*lines, record("x", "a5", "asistant", "misspelled")])
    assert (imported.messages, imported.turns, imported.broken) == (8, 2, 4)


def test_mini_agents_file_is_read_in_order(load):
    os.environ["OPENAI_API_KEY"] = KEY
    said = [
        ("user", {"type": "text", "text": "<system-reminder>R</system-reminder>"}),
        ("user", f"use {KEY} \ud800"),
        ("assistant", {"type": "text", "text": "Looking."}),
        ("assistant", use("t1")),
        ("user", result("t1", "found")),
        ("assistant", "Done."),
    ]
    load(record(f"u{n}", None, *pair, sessionId="default") for n, pair in enumerate(said))
    assert story_of()[1:] == [
        ("user", "use [OPENAI_API_KEY hidden] \ufffd"),
        *[("assistant", "Looking."), ("tool", "found"), ("assistant", "Done.")],
    ]
    assert story_of()[0][0] == "note"


@pytest.mark.usefixtures("store")
def test_a_compacted_transcript_starts_at_its_summary_and_keeps_images(load, agent, provider):
    boundary = {"type": "system", "uuid": "b", "parentUuid": None, "logicalParentUuid": "a4"}
    image = {"type": "image", "source": {"data": base64.b64encode(png()).decode()}}
    summary = record("c", "b", "user", "THE SUMMARY", isCompactSummary=True)
    load([*CLAUDE[:9], boundary, summary, record("u", "c", "user", [image])])
    [(_, text)] = story_of()
    assert text.startswith("THE SUMMARY")
    assert (
        images.load(agent.store.folder("story"), images.MARKER.search(text)["reference"]) == png()
    )


@pytest.mark.usefixtures("store")
def test_a_file_that_is_no_transcript_makes_no_thread(load):
    with pytest.raises(UsageError, match="no message of a user and 1 broken line"):
        load(["# Notes"])
    assert not (choose_store().exists("story") or choose_store().folder("story").exists())


@pytest.fixture
def worked(agent, provider, project):
    """A thread with an image, reasoning, a failed call, a check and a compaction."""
    (project / "a.png").write_bytes(png())
    reads = calls(call("Read", file_path="a.png"), call("Read", file_path="none"), reasoning="hm")
    provider.script(reads, call("Write", file_path="a.txt", content="é\u2028\n"), say("Wrote."))
    agent.run("write ü", checks=["true"], review=False)
    provider.when(SUMMARIZER, say("THE SUMMARY"))
    job = agent.job(manual_action={"name": "compact", "text": ""})
    asyncio.run(drive(job, print, Control()))
    agent.shell(task="thanks")
    return agent.state()


@pytest.mark.usefixtures("store")
def test_the_round_trip_is_lossless(worked, project, tmp_path):
    export(thread="story", output=tmp_path / "out.jsonl")
    asyncio.run(import_file(choose_store(), tmp_path / "out.jsonl", "copy", project))
    copy = asyncio.run(read_state(choose_store(), "copy"))
    assert copy["messages"] == worked["messages"]
    assert entries_of("copy") == entries_of("story")
    sent = [build_request(state["messages"], state["view"])[1:] for state in (copy, worked)]
    assert sent[0] == sent[1]
    assert "THE SUMMARY" in sent[0][0].content
    reference = images.MARKER.match(copy["messages"][2].artifact["image"])["reference"]
    assert images.load(choose_store().folder("copy"), reference) == png()
    export(thread="story", output=tmp_path / "out.md")
    assert "## Turn 2\n\n> thanks" in (tmp_path / "out.md").read_text()


def test_anthropics_own_reader_reads_an_export(worked, project, monkeypatch):
    from claude_agent_sdk import get_session_messages

    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    session = "0f0e0d0c-0b0a-4908-8706-050403020100"
    folder = Path.home() / ".claude" / "projects" / re.sub("[^A-Za-z0-9]", "-", str(project))
    export(thread="story", output=folder / f"{session}.jsonl")
    read = get_session_messages(session, directory=str(project))
    assert len(read) == len([role for role, _ in story_of() if role != "note"])
    assert read[0].message["content"] == "write ü"
    assert [block["name"] for block in read[1].message["content"]] == ["Read", "Read"]
    assert read[3].message["content"][0]["is_error"] is True
    # The named check runs after the answer.
    assert read[-3].message["content"] == [{"type": "text", "text": "Done."}]
    assert read[-2].message["content"][0]["input"]["command"] == "true"


def test_resume_takes_a_file(cli, provider, project):
    (project / "old.jsonl").write_text("\n".join([*map(json.dumps, CLAUDE), "{"]))
    provider.script(say("Hello again."))
    done = cli.run("--resume", "old.jsonl", "where were we?")
    assert (done.returncode, done.stdout.strip()) == (0, "Hello again.")
    assert "Skipped 1 broken line" in done.stderr
    assert "Two files." in provider.requests[0].text


def test_the_shell_resumes_a_file(shell, provider, project):
    (project / "old.jsonl").write_text("\n".join(map(json.dumps, CLAUDE[:9])))
    terminal = shell("--resume", "old.jsonl")
    terminal.do("/resume old.jsonl", "Imported 5 messages in 1 turn")
    provider.script(say("Hello again."))
    terminal.do("where were we?", "Hello again.")
    assert "Two files." in provider.requests[0].text
    assert len(choose_store().cards()) == 2


def test_a_slash_command_that_became_a_prompt_is_a_task(load):
    command = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n"
    load(
        [
            record("u1", None, "user", "<command-name>/clear</command-name>"),
            record("u2", "u1", "user", "Caveat: these are local commands.", isMeta=True),
            record("u3", "u2", "user", "<bash-input>ls</bash-input>"),
            record("u4", "u3", "user", f"{command}<command-args>12</command-args>"),
            record("u5", "u4", "user", "Fix bug 12.", isMeta=True),
            record("a1", "u5", "assistant", "Fixed."),
        ]
    )
    assert [role for role, _ in story_of()] == ["note", "user", "note", "assistant"]
    assert story_of()[1] == ("user", "/fix 12")


def test_the_resume_command_takes_a_file(cli, provider, project):
    (project / "old.jsonl").write_text("\n".join(map(json.dumps, CLAUDE)))
    provider.script(say("Hello again."))
    code, outcome = cli.result("resume", "old.jsonl", "where were we?", *cli.model)
    assert (code, outcome["text"]) == (0, "Hello again.")
    assert "Two files." in provider.requests[0].text
    assert list(tree(project)) == ["old.jsonl"]


def test_resuming_a_file_without_a_message_carries_on_only_what_is_unfinished(
    cli, provider, project
):
    (project / "open.jsonl").write_text("\n".join(map(json.dumps, CLAUDE)))
    (project / "over.jsonl").write_text("\n".join(map(json.dumps, CLAUDE[:9])))
    code, outcome = cli.result("resume", "over.jsonl", *cli.model)
    assert (code, outcome["text"], provider.requests) == (0, "Two files.", [])
    provider.script(say("Carried on."))
    code, outcome = cli.result("resume", "open.jsonl", "--yes", *cli.model)
    assert (code, outcome["text"], outcome["changed_files"]) == (0, "Carried on.", [])
    assert "has no result" in provider.requests[0].last


def test_a_file_that_cannot_be_taken_up_leaves_no_thread(cli, project):
    (project / "old.jsonl").write_text("\n".join(map(json.dumps, CLAUDE)))
    for words, arguments in {
        "Cannot read": ["resume", "gone.jsonl", *cli.model],
        "No call of a transcript": ["resume", "old.jsonl", "--approve", *cli.model],
        "is not a folder": ["threads", "import", "old.jsonl", "--output-dir", "nowhere"],
    }.items():
        done = cli(*arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert choose_store().cards() == []
