import json

import pytest

from graphcoder.graph.plans import needs_plan, parse_plan, split_task
from graphcoder.text import attach
from tests.support.agent import PLANNER, REVIEWER, SUMMARIZER
from tests.support.provider import call, fail, say
from tests.support.repositories import fill

TASK = "Create a calculator module in calc.py, then write tests for all of it"
STEPS = [
    {"goal": "Write calc.py.", "done_when": "it imports"},
    {"goal": "Write the tests.", "done_when": "they pass"},
]
PLAN = say(json.dumps({"subtasks": STEPS}))


def test_subtasks_are_done_in_turn_and_reviewed_together(agent, provider, project):
    fill(project, {"src/existing.py": ""})
    provider.when(PLANNER, PLAN).when(SUMMARIZER, say("calc.py has add()."))
    for name in ("calc.py", "notes.txt"):
        provider.script(call("Write", file_path=name, content="x = 1\n"), say(f"Wrote {name}."))
    result = agent.run(TASK)

    [planning] = agent.requests(PLANNER)
    assert TASK in planning.last
    assert "existing.py" in planning.last
    assert planning.body["temperature"] == 0.5
    assert "(now) Write calc.py. Done when: it imports" in agent.requests()[0].last
    assert "(now) Write the tests." in agent.requests()[2].last
    assert "Created calc.py" in agent.requests()[2].text, "with room to spare, the trace stays"
    assert [event.finished for event in agent.seen("plan")] == [0, 1, 2]
    assert (result.text, result.changed_files) == ("Wrote notes.txt.", ("calc.py", "notes.txt"))
    assert len(agent.requests(REVIEWER)) == 1


@pytest.mark.parametrize("summary", [say("It holds numbers. " * 100), fail(400)])
def test_past_a_quarter_of_the_window_a_summary_replaces_the_trace(
    agent, provider, project, summary
):
    fill(project, {"big.txt": "".join(f"line {n} of the file\n" for n in range(400))})
    provider.when(PLANNER, PLAN).when(SUMMARIZER, summary)
    provider.script(call("Read", file_path="big.txt"), say("It holds numbers."), say("Done."))
    assert agent.run(TASK, context_window=10_000).status == "done"
    last = agent.requests()[-1]
    assert "line 7 of the file" not in last.text
    [folded] = [m["content"] for m in last.body["messages"] if m["role"] == "assistant"]
    assert "It holds numbers." in folded
    assert len(folded) < 650
    assert any("line 7 of the file" in message.content for message in agent.state()["messages"])


def test_an_unusable_plan_falls_back_to_the_tasks_sequence_words(agent, provider):
    provider.when(PLANNER, say("Sure, I can help!")).when(SUMMARIZER, say("Done."))
    provider.script(say("One."), say("Two."))
    agent.run(TASK)
    expected = ("Create a calculator module in calc.py", "write tests for all of it")
    assert agent.seen("plan")[0].subtasks == expected


@pytest.mark.parametrize(("planning", "task", "planned"), [("off", TASK, 0), ("on", "hi", 1)])
def test_planning_can_be_forced_either_way(agent, provider, planning, task, planned):
    provider.when(PLANNER, say("no idea")).script(say("Done."))
    assert agent.run(task, planning=planning).text == "Done."
    assert len(agent.requests(PLANNER)) == planned


def test_a_turn_that_stopped_in_the_planner_or_between_subtasks_resumes_there(agent, provider):
    provider.when(PLANNER, fail(401), PLAN).when(SUMMARIZER, say("First is done."))
    provider.script(say("One."), say("Two."))
    assert agent.run(TASK).status == "error"
    assert agent.run(max_iterations=2).status == "max_iterations"
    assert agent.run().text == "Two."


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("fix the typo", False),
        ("create a fibonacci function in fib.py that returns the nth number", False),
        ("How does the parser build its tree, then add nodes and remove the empty ones?", False),
        ('Change the greeting to "create, then update, then delete" in the settings page', False),
        (attach("fix this", "add, remove, then build and write " * 20), False),
        ("Make the design of the login page match the rest, then stop", False),
        ("Design a schema for orders, scaffold the service and generate a client", True),
        (TASK, True),
        ("Add a cache to the client, update its docs and write tests for expiry", True),
        ("Please:\n- rename User to Account everywhere\n- update the migration guide", True),
    ],
)
def test_only_tasks_with_several_pieces_are_planned(task, expected):
    assert needs_plan(task) is expected


@pytest.mark.parametrize(
    ("reply", "goals"),
    [
        (f"Here [1] it is:\n```json\n{json.dumps(STEPS)}\n```", [step["goal"] for step in STEPS]),
        ("1. one\n2) two", ["one", "two"]),
        ('["a", "b", "c", "d", "e"]', ["a", "b", "c", "d Then: e"]),
        ('{"subtasks": [{"goal": "alone"}]}', []),
        ('{"subtasks": [null, 3]}', []),
        ('{"subtasks": [{"goal": "cut', []),
    ],
)
def test_plans_are_read_in_the_forms_that_models_give(reply, goals):
    assert [subtask["goal"] for subtask in parse_plan(reply)] == goals


def test_quoted_words_do_not_split_a_task():
    task = 'print "first, then second" and then exit'
    assert [part["goal"] for part in split_task(task)] == ['print "first, then second"', "exit"]
