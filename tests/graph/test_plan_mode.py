import json

from tests.support.agent import PLANNER, PYTHON, SUBAGENT, SUMMARIZER
from tests.support.provider import call, calls, say
from tests.support.repositories import fill, tree

WRITE = call("Write", file_path="m", content="")
BY_SHELL = call("Bash", command=f"{PYTHON} -c \"open('m','w')\"")
PLAN = call("ExitPlanMode", plan="Make m.")


def todo_write(**statuses):
    return call("TodoWrite", todos=[{"content": c, "status": s} for c, s in statuses.items()])


def test_nothing_changes_in_plan_mode_by_shell_or_subagent_either(agent, provider, project):
    provider.when(SUBAGENT, calls(WRITE, BY_SHELL), say("Refused."))
    provider.script(calls(WRITE, BY_SHELL, call("Task", prompt="make m")), say("I cannot."))
    result = agent.run("go", permission_mode="plan", checks=["false"])
    assert (result.status, tree(project)) == ("done", {})
    assert "Plan mode is on" in provider.requests[0].last
    assert "ExitPlanMode" in provider.requests[0].tools


def test_plan_mode_holds_across_resumes_until_the_plan_is_accepted(cli, provider, project, home):
    fill(home, {"config.toml": 'review = false\npermissions.allow = ["Edit", "ExitPlanMode"]'})
    provider.script(PLAN, WRITE, PLAN, WRITE, say("Done."))
    code, paused = cli.result("go", *cli.model, "--permission-mode", "plan")
    assert (code, paused["waiting"]["preview"]) == (5, "Make m.")
    assert cli("resume", paused["thread_id"], "think again", "--deny").returncode == 5
    assert tree(project) == {}
    assert cli("resume", "--approve").returncode == 0
    assert list(tree(project)) == ["m"]
    assert "ExitPlanMode" not in provider.requests[-1].tools


def test_the_checklist_survives_compaction_and_open_items_are_recalled(agent, provider):
    provider.when(SUMMARIZER, say("A summary."))
    talk = [calls(call("Grep", pattern=f"w{n}"), text="Words. " * 600) for n in range(9)]
    provider.script(todo_write(ALPHA="completed", BETA="in_progress"), *talk, say("Paused."))
    agent.run("go", context_window=10_000)
    assert agent.seen("plan")[0].statuses == ("completed", "in_progress")
    assert "[x] ALPHA\n[>] BETA" in agent.requests()[-1].body["messages"][1]["content"]

    provider.script(todo_write(BETA="completed"), say("Done."), say("Hello."))
    agent.run("carry on")
    assert "[>] BETA" in agent.requests()[-2].last
    agent.run("hi")
    assert agent.requests()[-1].last == "hi"


def test_todo_write_takes_over_the_planners_checklist(agent, provider):
    provider.when(PLANNER, say("1. one\n2. two\n3. three"))
    provider.script(todo_write(one="completed", rest="pending"), say("All done."))
    assert agent.run("go", planning="on").text == "All done."
    lists = [event.subtasks for event in agent.seen("plan")]
    assert lists == [("one", "two", "three"), ("one", "rest")]


def test_a_reminder_in_the_middle_of_a_turn_extends_the_request(agent, provider):
    steps = [call("Grep", pattern=f"w{n}") for n in range(12)]
    provider.script(todo_write(ALPHA="pending"), *steps, say("Done."))
    agent.run("go")
    *_, before, last = [request.body["messages"] for request in provider.requests]
    assert last[: len(before)] == before
    assert [m["role"] for m in last if "[ ] ALPHA" in (m["content"] or "")] == ["tool"]


def test_with_nobody_there_the_model_is_not_offered_questions(agent, provider):
    provider.script(say("Hello."))
    agent.run("hi")
    assert "AskUserQuestion" not in provider.requests[0].tools
    assert len(json.dumps(provider.requests[0].body)) < 10_000
