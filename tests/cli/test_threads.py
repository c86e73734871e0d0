import json

import pytest

from tests.support.provider import call, say


@pytest.mark.usefixtures("store")
def test_threads_are_listed_shown_and_deleted(cli, agent, provider):
    provider.script(call("Bash", command="echo [/x]"), say("It echoes."), say("Second."))
    agent.thread = "../first [b]"
    agent.run("try [red]echo\x1b[2J")
    agent.thread = "second"
    agent.run("another task")

    header, latest, oldest = cli("threads", "list").stdout.splitlines()
    assert (header.split()[0], latest.split()[0]) == ("ID", "second")
    assert oldest.startswith("../first [b]")
    assert oldest.endswith("try [red]echo\\x1b[2J")

    shown = cli("threads", "show", "../f").stdout
    assert all(part in shown for part in ("1> try [red]echo", "Bash echo [/x]", "It echoes."))
    latest = json.loads(cli("threads", "show", "--output-format", "json").stdout)
    assert [entry["text"] for entry in latest["messages"]] == ["another task", "Second."]

    assert cli("threads", "delete", "sec").returncode == 0
    left = json.loads(cli("threads", "list", "--output-format", "json").stdout)
    assert [(card["id"], card["status"]) for card in left] == [("../first [b]", "done")]


@pytest.mark.usefixtures("store")
def test_an_ambiguous_prefix_names_its_matches(cli, agent, provider):
    for agent.thread in ("fix-a", "fix-b"):
        provider.script(say("Done."))
        agent.run("go")
    done = cli("threads", "delete", "fix")
    assert done.returncode == 2
    assert "fix-b, fix-a" in done.stderr
