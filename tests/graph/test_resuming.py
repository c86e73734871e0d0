"""Stopping and resuming must not let unchecked work pass for checked."""

import os

import pytest

from graphcoder import UsageError
from graphcoder.graph.cycles import WARNING
from tests.support.agent import REVIEWER
from tests.support.processes import eventually
from tests.support.provider import KEY, call, calls, say
from tests.support.repositories import commit, fill

IS_GOOD = "grep -q good a.txt"
GOOD = call("Write", file_path="a.txt", content="good")
BAD = call("Write", file_path="a.txt", content="bad")
EXCUSES = [say(f"Excuse {n}.") for n in range(4)]


def fail_the_checks(agent, *steps):
    agent.provider.script(*steps, *EXCUSES)
    assert agent.run("make a.txt good", checks=[IS_GOOD]).status == "checks_failed"


def test_failed_checks_stay_owed_after_the_change_is_taken_back(agent, provider, project):
    fail_the_checks(agent, BAD)
    (project / "a.txt").unlink()
    provider.script(*EXCUSES)
    assert agent.run().status == "checks_failed"


@pytest.mark.usefixtures("store")
def test_failed_checks_stay_owed_after_the_folder_moves(agent, provider, project):
    fail_the_checks(agent, BAD)
    provider.script(*EXCUSES)
    assert agent.run(workspace=project.rename(project.with_name("moved"))).status == "checks_failed"


def test_work_that_failed_its_checks_is_reviewed_with_the_fix(agent, provider, project):
    fill(project, {"test_a.py": "def test_a(): assert 0\n"})
    fail_the_checks(agent, call("Bash", command="rm test_a.py"))
    provider.script(say("Because a.txt is missing."), say("CANNOT: you only asked why."))
    question = agent.run("why did it fail?")
    assert (question.status, question.changed_files) == ("checks_failed", ())
    provider.script(GOOD, say("Done."))
    provider.script(say("That test was wrong."))
    assert agent.run("try again").changed_files == ("a.txt", "test_a.py")
    assert "-def test_a" in agent.requests(REVIEWER)[0].last


def test_a_claim_of_success_after_a_failed_edit_meets_the_named_checks(agent, project):
    fill(project, {"a.txt": "bad"})
    fail_the_checks(agent, GOOD)
    assert "have not read it" in agent.outputs()[0]


def test_an_ignored_file_that_a_command_changes_is_checked(agent, project):
    commit(project, {".gitignore": "a.txt\n"})
    fill(project, {"a.txt": "good"})
    fail_the_checks(agent, call("Bash", command="echo bad > a.txt"))


def test_a_finished_turn_is_verified_only_while_its_files_stand(agent, provider, project):
    provider.script(GOOD, say("Done."))
    agent.run("go", checks=[IS_GOOD])
    assert agent.run().verified
    fill(project, {"a.txt": "spoilt"})
    assert not agent.run().verified


def test_checks_named_on_resume_replace_the_one_that_was_waiting(agent, provider, project):
    fill(project, {"gradlew": "#!/bin/sh\n"})
    (project / "gradlew").chmod(0o755)
    provider.script(call("Write", file_path="A.java", content="class A {}"), *EXCUSES)
    assert agent.run("go", yes=False, permission_mode="acceptEdits").status == "awaiting_approval"
    assert agent.run(checks=[IS_GOOD]).status == "checks_failed"


def test_a_check_that_spoils_another_file_makes_the_checks_run_again(agent, provider, project):
    fill(project, {"lib.txt": "good"})
    provider.script(GOOD, *EXCUSES)
    result = agent.run("go", checks=["grep -q good lib.txt", "echo bad > lib.txt"])
    assert (result.status, result.verified) == ("checks_failed", False)


def test_a_background_write_after_the_checks_takes_verified_away(agent, provider, project):
    def review_slowly(request):
        fill(project.parent, {"go": ""})
        eventually(lambda: (project / "a.txt").read_text() == "late\n")
        return say("VERDICT: APPROVE")

    late = "until [ -e ../go ]; do sleep 0.01; done; echo late > a.txt"
    provider.when(REVIEWER, review_slowly)
    provider.script(GOOD, call("Bash", command=late, run_in_background=True), say("Done."))
    result = agent.run("go", checks=[IS_GOOD])
    assert (result.status, result.verified) == ("done", False)


def test_a_background_write_before_a_pause_is_not_forgotten(cli, provider, project):
    def after_the_write(request):
        fill(project.parent, {"go": ""})
        eventually((project / "a.txt").exists)
        return call("Bash", command="./other")

    late = "until [ -e ../go ]; do sleep 0.01; done; echo late > a.txt"
    provider.script(
        call("Bash", command=late, run_in_background=True), after_the_write, say("Done.")
    )
    cli.run("go", "--no-review")
    cli("resume", "--approve")
    assert cli.result("resume", "--deny")[1]["changed_files"] == ["a.txt"]


def test_a_denial_beats_yes_and_its_message_holds_no_key(cli, provider, project, home):
    os.environ["LLM_API_KEY"] = KEY
    provider.script(call("Bash", command="touch denied"), say("Fine."))
    cli.run("go", "--thread", "t")
    assert cli("resume", "t", f"use {KEY}", "--deny", "--yes").returncode == 0
    assert not (project / "denied").exists()
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("thread.db*"))


def test_pauses_for_approval_do_not_hide_a_cycle(cli, provider):
    provider.script(*[call("Bash", command="./missing", description=f"try {n}") for n in range(3)])
    cli.run("go")
    assert [cli("resume", "--approve").returncode for _ in range(3)] == [5, 5, 3]
    assert WARNING in provider.requests[2].last


def test_one_call_repeated_within_a_reply_earns_the_warning(agent, provider):
    provider.script(calls(*[call("LS")] * 4), call("LS"))
    assert agent.run("go").status == "cycle"
    assert WARNING in provider.requests[1].last


def test_a_thread_remembers_its_flags_and_its_config_file(agent, provider, tmp_path):
    config = '[roles.executor]\nmodel = "special"\n[permissions]\ndeny = ["Bash(touch *)"]'
    fill(tmp_path, {"c.toml": config})
    provider.script(GOOD, call("Bash", command="touch m"), say("Done."))
    agent.run("go", yes=False, review=False, config=tmp_path / "c.toml")
    agent.defaults = {"yes": True}
    result = agent.run()
    assert (result.review, result.changed_files) == ("skipped", ("a.txt",))
    assert {request.body["model"] for request in provider.requests} == {"special"}


@pytest.mark.usefixtures("store")
def test_a_task_that_was_refused_does_not_run_later(agent, provider, project):
    provider.script(GOOD, say("Done."))
    agent.run("go", yes=False)
    with pytest.raises(UsageError):
        agent.run("REFUSED", config="missing.toml")
    assert agent.run().changed_files == ("a.txt",)
    assert "REFUSED" not in agent.requests()[-1].text


def test_a_hidden_key_is_never_written_over_the_real_one(agent, provider, project):
    os.environ["LLM_API_KEY"] = KEY
    fill(project, {"settings.ini": f"key={KEY}\n"})
    write = call("Write", file_path="settings.ini", content="key=[LLM_API_KEY hidden]\ndebug=1\n")
    provider.script(call("Read", file_path="settings.ini"), write, say("Done."))
    agent.run("go")
    assert (project / "settings.ini").read_text() == f"key={KEY}\ndebug=1\n"


def test_a_key_in_a_check_is_refused_rather_than_stored(agent):
    os.environ["LLM_API_KEY"] = KEY
    with pytest.raises(UsageError, match="pass_env"):
        agent.run("go", checks=[f"TOKEN={KEY} make"])
