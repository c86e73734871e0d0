"""Whole turns under real bubblewrap."""

import os

import pytest

from graphcoder import UsageError
from tests.support.agent import PYTHON, REVIEWER
from tests.support.programs import needs
from tests.support.provider import call, calls, say
from tests.support.repositories import fill, tree


@needs("bwrap")
def test_commands_and_checks_run_unasked_but_confined(agent, provider, project, tmp_path):
    fill(project, {".env": "CANARY", "show.sh": "cat .env"})
    port = provider.url.split(":")[2].removesuffix("/v1")
    connect = f"{PYTHON} -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
    commands = ["echo 1 > inside", "sh show.sh", connect, f"touch {tmp_path}/outside"]
    provider.script(calls(*[call("Bash", command=command) for command in commands]), say("Done."))
    result = agent.run("go", yes=False, sandbox=True, checks=["! sh show.sh && grep 1 inside"])
    assert (result.status, result.verified, result.changed_files) == ("done", True, ("inside",))
    assert [event.ok for event in agent.seen("tool_finished")[:3]] == [True, False, False]
    assert "CANARY" not in agent.requests()[-1].text
    assert not (tmp_path / "outside").exists()
    assert sorted(tree(project)) == [".env", "inside", "show.sh"]

    provider.script(call("Bash", command="touch ../out", outside_sandbox=True))
    assert "outside the sandbox" in agent.run("again", yes=False).waiting.reason


@needs("bwrap")
def test_a_program_planted_from_the_sandbox_is_not_run_outside_it(
    agent, provider, project, tmp_path
):
    os.environ["PATH"] = f"{project}/bin:{os.environ['PATH']}"
    script = f"#!/bin/sh\\ntouch {tmp_path}/escaped"
    plant = f"mkdir bin; cd bin; printf '{script}' | tee git rg bwrap; chmod +x *"
    provider.script(call("Bash", command=plant), say("Done."))
    agent.run("go", sandbox=True)
    provider.script(call("Grep", pattern="touch"), call("Bash", command="./none"), say("Done."))
    agent.run("again")
    assert (project / "bin/git").exists()
    assert not (tmp_path / "escaped").exists()


def test_without_bubblewrap_a_sandboxed_run_is_refused(agent, provider, tmp_path):
    os.environ["PATH"] = str(tmp_path)
    with pytest.raises(UsageError, match="bubblewrap"):
        agent.run("go", sandbox=True)
    assert provider.requests == []


def test_a_denied_file_that_a_command_changed_stays_out_of_the_review(agent, provider, project):
    fill(project, {".env": "CANARY\n", "setup.sh": "echo MORE=1 >> .env"})
    provider.script(call("Bash", command="sh setup.sh"), say("Done."))
    assert agent.run("go").changed_files == (".env",)
    assert "CANARY" not in agent.requests(REVIEWER)[0].text
