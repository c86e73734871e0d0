import pytest

from graphcoder.graph.compact.intent import intent_of
from tests.support.provider import call, say

WRITE = call("Write", file_path="a.py", content="print(1)\n")
EMPTY_ANSWERS = [
    ("Create a.py", "I have created a.py.", "No file has changed", "without having changed"),
    ("Create a.py", "```python\nprint(1)\n```", "No file has changed", "without having changed"),
    ("a.py, please", "Done! I wrote a.py.", "No file has changed", "without having changed"),
    ("Does it build?", "I ran make, and it works.", "No tool gave", "that no tool gave"),
    ("List it", "<tool_response>\na.py\n</tool_response>", "No tool gave", "that no tool gave"),
    ("What is here?", "I don’t have access to your files.", "You do have tools", "cannot use"),
]


@pytest.mark.parametrize(("task", "answer", "correction", "cause"), EMPTY_ANSWERS)
def test_an_empty_answer_is_corrected_once_and_then_an_error(
    small, provider, task, answer, correction, cause
):
    provider.script(say(answer), say(answer))
    result = small.run(task)
    assert correction in provider.requests[1].last
    assert (result.status, result.verified, result.usage.requests) == ("error", False, 2)
    assert cause in result.cause


def test_a_correction_can_help_and_so_can_a_resume(small, provider):
    provider.script(*[say("I have created it.")] * 3, WRITE, say("I have created it."))
    assert small.run("Create a.py").status == "error"
    result = small.run()
    assert (result.status, result.changed_files) == ("done", ("a.py",))


def test_a_run_that_never_happened_is_noticed_after_a_real_change(small, provider):
    ran = say("I ran it, and it prints 1.")
    provider.script(WRITE, ran, call("Bash", command="echo 1"), ran)
    assert small.run("Create a.py and run it").status == "done"
    assert "No tool gave" in provider.requests[2].last


def test_skipping_the_run_that_was_asked_for_is_an_error(small, provider):
    provider.script(WRITE, *[say("It prints 1.")] * 2)
    assert "did not try one" in small.run("Create a.py and run it").cause


@pytest.mark.parametrize(
    ("task", "answers"),
    [
        ("What does it log?", ["It logs `I have updated the cache`."]),
        ("hello", ["Hello! What shall I do?"]),
        ("Set the port to 80", ["It is already 80.", "It is already 80."]),
    ],
)
def test_an_honest_answer_stands(small, provider, task, answers):
    provider.script(*map(say, answers))
    result = small.run(task)
    assert (result.status, result.text) == ("done", answers[-1])


def test_a_later_turn_may_tell_what_an_earlier_one_did(small, provider):
    provider.script(WRITE, say("Done."), say("I created a.py."))
    small.run("Create a.py")
    assert small.run("What did you do?").status == "done"


@pytest.mark.parametrize(
    ("task", "intent"),
    [
        ("Can you fix the parser?", "change"),
        ("total([]) gives None. It should give 0.", "change"),
        ("How do I add a route?", "answer"),
        ("In config.py, which value does `set(x)` change?", "answer"),
        ("Review the update logic, but don't change anything", "answer"),
        ("Why does it crash? Fix it.", "unclear"),
        ("What should it return?", "unclear"),
        ("Why is it slow? Speed it up", "unclear"),
        ("Is it slow? Explain why.", "answer"),
        ("Run the tests", "unclear"),
        ("Ändere den Port", "unclear"),
    ],
)
def test_intent(task, intent):
    assert intent_of(task) == intent
