import json
import os
import shutil
import threading
from dataclasses import replace

import pytest

from graphcoder.attempts import winner
from graphcoder.cli.threads import diff, show
from tests.support.agent import APPROVE, EXECUTOR, REVIEWER
from tests.support.attempts import copies_in, number_of, script, write
from tests.support.processes import eventually
from tests.support.provider import call, say
from tests.support.repositories import fill, tree


def test_approvals_come_one_at_a_time_and_are_not_crossed(agent, provider, project):
    script(provider, ["echo A >> log", "echo B >> log"], ["echo C >> log", "echo D >> log"])
    asked = []

    def approve(question):
        asked.append((question.reason.split(":")[0], question.preview.split()[1]))
        return asked[-1][1] in "BC"

    result = agent.run("go", approve, attempts=2, yes=False, checks=["grep C log"], review=False)
    assert asked == [("Attempt 1", "A"), ("Attempt 2", "C"), ("Attempt 1", "B"), ("Attempt 2", "D")]
    assert (result.verified, (project / "log").read_text()) == (True, "C\n")


def test_an_attempts_reviewer_can_ask_too(agent, provider, project):
    fill(project.parent, {"notes": "NOTES"})
    provider.when(REVIEWER, call("Read", file_path="../notes"), APPROVE)
    script(provider, [write("a.txt", "1")], [])
    result = agent.run("go", lambda question: True, attempts=2, yes=False)
    assert (result.review, "NOTES" in agent.requests(REVIEWER)[1].last) == ("approved", True)
    assert sum(one["requests"] for one in agent.state()["spent"].values()) == 5


def test_the_command_line_answers_across_processes(cli, agent, provider, project, capsys):
    script(provider, ["echo A >> log"], ["echo B >> log"])
    assert agent.run("go", attempts=2, yes=False, review=False).waiting.preview == "echo A >> log"
    code, paused = cli.result("resume", "--deny")
    assert (code, paused["waiting"]["preview"], tree(project)) == (5, "echo B >> log", {})
    done = cli("resume", "--approve")
    assert (done.returncode, done.stdout) == (0, "Done by 2.\n")
    assert "[2] ● Bash echo B >> log" in done.stderr
    assert "Attempt 2 (applied): done, 1 file changed" in done.stderr
    assert ((project / "log").read_text(), len(provider.requests)) == ("B\n", 4)
    diff(thread=agent.thread, attempt=2)
    assert "+B" in capsys.readouterr().out
    show(thread=agent.thread)
    assert "Turn 1, attempt 1 done, 0 files changed" in capsys.readouterr().out


def test_a_kill_repeats_no_effect_and_no_finished_attempt(cli, agent, provider, project, home):
    log = project.parent / "log"
    slow = [f"echo right > a.txt; echo {number} >> {log}; sleep 60" for number in (2, 3)]
    script(provider, [f"echo right > a.txt; echo 1 >> {log}"], *([command] for command in slow))
    options = ["--attempts", "3", "--yes", "--thread", agent.thread, "--check", "grep right a.txt"]
    run = cli.start("go", *cli.model, *options, "--output-format", "stream-json")
    events = (json.loads(line) for line in run.stdout)
    ended = next(e for e in events if e["type"] == "attempt" and e["event"]["type"] == "result")
    assert (ended["attempt"], ended["event"]["text"]) == (1, "Done by 1.")
    assert "attempts" not in ended["event"], "only a result that has some lists them"
    assert eventually(lambda: len(log.read_text().split()) == 3)
    run.kill()
    run.wait()
    result = agent.run()
    assert (result.verified, (project / "a.txt").read_text()) == (True, "right\n")
    assert sorted(log.read_text().split()) == ["1", "2", "3"]
    assert sorted(map(number_of, agent.requests())) == [1, 1, 2, 2, 3, 3]
    spent = sum(account["requests"] for account in agent.state()["spent"].values())
    assert (spent, copies_in(home)) == (len(provider.requests), [])


def cancelled(agent, provider):
    """Attempt 1 has passed, and attempt 2 has written a file and waits for the model."""
    waiting = threading.Event()

    def never(request):
        waiting.set()
        return say("", pause=threading.Event())

    script(provider, ["echo long one >> a.txt"], ["echo 2 >> a.txt", never])
    events = agent.stream("go", attempts=2, review=False)
    next(e for e in events if e.type == "attempt" and e.event.type == "result")
    assert waiting.wait(30)
    events.close()
    assert (agent.state()["turn"]["status"], tree(agent.project)) == ("cancelled", {})


def test_a_cancelled_run_applies_nothing_and_goes_on(agent, provider, project):
    cancelled(agent, provider)
    result = agent.run()
    assert (result.usage.requests, (project / "a.txt").read_text()) == (1, "2\n")


@pytest.mark.parametrize("way", ["removed", "moved"])
def test_an_attempt_whose_copy_is_gone_begins_again(agent, provider, project, home, way):
    cancelled(agent, provider)
    if way == "removed":
        shutil.rmtree(home / "attempts")
    else:
        os.environ["GRAPHCODER_HOME"] = str(home.rename(home.with_name("moved")))
    script(provider, [], ["echo 3 >> a.txt"])
    assert (agent.run().usage.requests, (project / "a.txt").read_text()) == (2, "3\n")
    assert agent.state()["spent"]["executor scripted"]["requests"] == 6, "the cancelled one too"


@pytest.mark.parametrize("way", ["new task", "undo"])
def test_giving_attempts_up_removes_their_copies(agent, provider, project, home, way):
    cancelled(agent, provider)
    provider.when(EXECUTOR, say("Fine."))
    agent.undo() if way == "undo" else agent.run("never mind")
    assert (copies_in(home), tree(project)) == ([], {})


def test_a_fork_makes_attempts_of_its_own(agent, provider, project, home):
    cancelled(agent, provider)
    agent.fork("other")
    agent.thread = "other"
    script(provider, [write("b.txt", "1")], [])
    assert (agent.run().changed_files, len(copies_in(home))) == (("b.txt",), 1)


@pytest.mark.parametrize("then", ["resume", "undo"])
def test_a_crash_half_way_through_applying_is_mended(agent, provider, project, monkeypatch, then):
    fill(project, {"a": "old", "b": "old"})
    before, restore = tree(project), winner.restore

    def crash(snapshots, root, plan):
        restore(snapshots, root, replace(plan, files=plan.files[:1]))
        raise SystemError

    script(provider, ["mkdir A; echo new | tee A/c a b"], [])
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(winner, "restore", crash)
        agent.run("go", attempts=2, review=False)
    if then == "resume":
        assert agent.run().changed_files == ("A/c", "a", "b")
        assert (project / "b").read_text() == "new\n"
    agent.undo()
    assert tree(project) == before
