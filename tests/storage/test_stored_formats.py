"""Threads that earlier releases stored must open whole. See scripts/store_fixture.py."""

import asyncio
import tarfile
import zlib

import pytest

from graphcoder.errors import GraphcoderError
from graphcoder.storage.database import Serializer
from graphcoder.storage.settings import choose_store
from graphcoder.storage.sqlite_database import MIGRATIONS
from graphcoder.threads.thread import hold
from graphcoder.threads.transcript import describe
from graphcoder.workspace.snapshots.store import store_path, stores_dir
from scripts.store_fixture import FIXTURES, WORKSPACE
from tests.support import attempts
from tests.support.provider import say
from tests.support.repositories import fill, tree

FORMATS = range(1, len(MIGRATIONS) + 1)


@pytest.fixture(params=FORMATS)
def stored(request, home):
    unpack(f"format-{request.param}", home)


def unpack(name, home):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                fill(home, {member.name: archive.extractfile(member).read()})
            else:
                (home / member.name).mkdir(parents=True, exist_ok=True)
    # Where /tmp is a link, the store has another name.
    next(stores_dir().iterdir()).rename(store_path(WORKSPACE))


def test_its_card_history_and_snapshots_are_whole(stored, agent):
    [card] = choose_store().cards()
    assert (card.id, card.title, card.turns) == ("story", "first task", 3)
    thread = asyncio.run(describe(agent.store, "story"))
    assert thread["status"] == "awaiting_approval"
    tasks = [entry["text"] for entry in thread["messages"] if entry["role"] == "user"]
    assert tasks == ["first task", "second task", "third task"]
    tools = [call["tool"] for entry in thread["messages"] for call in entry.get("calls", [])]
    assert tools == ["Read", "Edit", "Bash", "Bash", "Write", "Bash", "Bash"]
    diff = agent.diff(every=True)
    assert ("-one\n+two\n" in diff, "+made\n" in diff, "c.txt" in diff) == (True, True, False)


def test_its_waiting_call_runs_and_the_turn_ends(stored, agent, provider, project):
    fill(project, {"a.txt": "two\n", "b.txt": "made\n"})
    provider.script(say("Appended."))
    result = agent.run(model="another")
    assert (result.status, result.changed_files) == ("done", ("b.txt",))
    assert [(check.command, check.passed) for check in result.checks] == [("grep two a.txt", True)]
    assert (project / "b.txt").read_text() == "made\nlate\n"
    assert "Both are done." in provider.requests[0].text


@pytest.mark.parametrize("version", FORMATS)
def test_its_attempts_are_shown_and_their_winner_applied(version, agent, provider, project, home):
    unpack(f"attempts-{version}", home)
    state = agent.state()
    shown = [
        (one["status"], one["applied"])
        for one in asyncio.run(describe(agent.store, "story"))["attempts"]
    ]
    assert shown == [
        ("checks_failed", False),
        ("done", True),
        ("done", False),
        ("awaiting_approval", False),
    ]
    assert "+one" in agent.diff(turn=1, attempt=2)

    async def move_to_the_project():
        record = state["turn"]["attempts"] | {"origin": str(project)}
        async with hold(choose_store(), "story") as thread:
            await thread.write({"turn": {"attempts": record}})

    asyncio.run(move_to_the_project())
    store_path(WORKSPACE).rename(store_path(project))
    fill(project, {"a.txt": "one\n"})
    attempts.script(provider, [], [])
    result = agent.run()
    assert (result.status, result.text, result.usage.requests) == ("done", "Done by 1.", 1)
    assert [(check.command, check.passed) for check in result.checks] == [("test -s a.txt", True)]
    assert sorted(tree(project)) == ["a.txt", "new", "new/b.txt"]


def test_a_shared_store_of_each_format_migrates_to_what_a_new_one_is(database, agent):
    from graphcoder.storage.postgres import schema

    assert choose_store().cards() == []
    new = database.shape()
    for version in range(1, len(schema.MIGRATIONS) + 1):
        database.empty()
        database.sql("SET ROLE agent;" + (FIXTURES / f"postgres-{version}.sql").read_text())
        assert agent.shell(f"touch {version}").changed_files == (str(version),)
        assert database.shape() == new, "a change of the schema needs a migration of its own"


def test_a_large_value_is_stored_deflated_and_its_damage_is_reported():
    serializer, text = Serializer("here"), "line\n" * 20_000
    kind, blob = serializer.dumps_typed(text)
    assert (kind, zlib.decompress(blob)) == ("msgpack+zlib", b"\xdb\0\1\x86\xa0" + text.encode())
    assert serializer.loads_typed((kind, blob)) == text
    with pytest.raises(GraphcoderError, match="damaged"):
        serializer.loads_typed((kind, blob[:-5]))
