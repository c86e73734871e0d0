"""Where a heuristic of the compact profile must stand back."""

import json

import pytest

from graphcoder.graph.compact.fragments import edit_for
from graphcoder.graph.compact.intent import intent_of
from graphcoder.graph.compact.renames import names_that_go, old_name
from graphcoder.graph.compact.retrying import brief
from graphcoder.models.prompted.readers import StepReader
from graphcoder.models.reply import Listener
from graphcoder.search.mentions.words import names_in
from graphcoder.text import attach
from tests.compact.steps import step
from tests.support.agent import PLANNER, SUMMARIZER
from tests.support.catalogs import configure
from tests.support.provider import call, say
from tests.support.repositories import fill

WRITE = call("Write", file_path="a.py", content="print(1)\n")


@pytest.mark.parametrize(
    "task",
    [
        "Fix rename so that it returns the path as a string",
        "The rename function fails to handle blanks",
        "Add a command to rename a user to admin",
        "Don't rename old_name to new_name, only document it",
        attach("Fix this", "TODO: rename old_name to new_name"),
    ],
)
def test_a_mention_of_renaming_asks_for_none(task):
    assert old_name(task) is None


def test_each_name_that_the_task_changes_may_go(small, provider, project):
    assert names_that_go("Add a docstring to one") == set()
    fill(project, {"a.py": "def one(): pass\ndef two(): pass\n"})
    provider.script(call("Write", file_path="a.py", content="def a(): pass\ndef b(): pass\nb()\n"))
    result = small.run("In a.py, change the names: one to a, and `two` to b", max_iterations=1)
    assert result.changed_files == ("a.py",)


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("class Box:\n    def size(\n        self,\n    ):\n        pass\n", "def size(a): pass"),
        ("def size(a):\n    pass\nclass Box:\n    x = 1\n", "async def size(self): pass"),
    ],
)
def test_a_function_and_a_method_do_not_replace_each_other(text, fragment):
    assert edit_for("a.py", text, fragment) is None


def test_a_banner_does_not_hide_the_failure():
    assert "1 !== 2" in brief("> app@1.0.0 test\n> node --test\n\nAssertionError: 1 !== 2\n")


def test_long_runs_in_a_task_are_taken_in_stride():
    assert names_in("Fix net_price " + "a" * 1_000_000) == ["net_price"]
    assert intent_of("Hm." + "\n" * 4900 + "So. Fix it") == "change"


def test_half_a_character_does_not_break_a_step():
    heard = []
    listener = Listener()
    listener.reasoning = heard.append
    StepReader(listener, [], []).text('{"thought": "a\ud83d')
    assert heard == ["a\ufffd"]


def test_a_rename_shows_no_line_that_a_read_would_ask_about(small, provider, project, home):
    fill(project, {"a.py": "old_name = 1\n", "asked.txt": "old_name CANARY\n"})
    configure(home, permissions={"ask": ["Read(asked.txt)"]})
    provider.script(call("Write", file_path="a.py", content="new_name = 1\n"), *[say("Done.")] * 2)
    assert small.run("Rename old_name to new_name").status == "done"
    assert not any("CANARY" in request.text for request in provider.requests)


def test_a_schema_quotes_no_file_that_is_denied_by_now(llama, provider, project, home):
    fill(project, {"a.txt": "key = 1\n"})
    provider.script(step("finish", answer="A key."))
    llama.run("What is in a.txt?")
    fill(project, {"a.txt": "key = CANARY\n"})
    configure(home, permissions={"deny": ["Read(a.txt)"]})
    provider.script(*[step("Edit", file_path="a.txt", old_string="key = 1", new_string="x")] * 2)
    llama.run("Change the key", max_iterations=2)
    assert "CANARY" not in json.dumps(provider.requests[-1].body)


def test_the_model_is_not_pushed_to_make_a_change_that_the_user_denied(small, provider):
    provider.script(WRITE, say("Then it stays as it is."))
    assert small.run("Create a.py", approve=lambda call: False, yes=False).status == "done"


def test_a_denied_command_has_not_run(small, provider):
    provider.script(call("Bash", command="touch m"), *[say("I ran it, and it works.")] * 2)
    result = small.run("Run the build", approve=lambda call: False, yes=False)
    assert "no tool gave" in result.cause


def test_work_in_git_needs_no_changed_file(small, provider):
    provider.script(call("Bash", command="git init -q && git checkout -qb next"), say("It exists."))
    assert small.run("Create a git branch named next").status == "done"


def test_a_plan_may_be_called_written(small, provider):
    provider.script(say("I have written a plan: add a.py."))
    assert small.run("Create a.py", permission_mode="plan").status == "done"


def test_an_early_subtask_may_only_read(small, provider):
    provider.when(PLANNER, say("1. Look at the project\n2. Create a.py"))
    provider.when(SUMMARIZER, say("The step is done."))
    provider.script(say("The project is empty."), WRITE, say("Done."))
    assert small.run("Create a.py", planning="on").status == "done"
    assert not any("No file has changed" in request.text for request in provider.requests)
