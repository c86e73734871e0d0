import json

from graphcoder.models.prompted.parse import StepReader
from graphcoder.models.reply import Listener
from tests.small_model.steps import LONG, offered, step
from tests.support.catalogs import configure
from tests.support.provider import call, fail, say
from tests.support.repositories import fill


def test_each_step_offers_what_makes_sense_and_extends_the_request(llama, provider, project):
    write, finish = step("Write", file_path="a.py", content='"x"\n'), step("finish", answer="Ok.")
    provider.script(write, finish)
    result = llama.run("Create a.py")
    assert (result.status, result.text, result.review) == ("done", "Ok.", "approved")
    assert (project / "a.py").read_text() == '"x"\n'
    first, second, _ = provider.requests
    assert offered(first).keys() == {"Read", "Grep", "Edit", "Write", "Bash", "finish"}
    replayed = {"role": "assistant", "content": write.text}
    assert second.body["messages"][:-1] == [*first.body["messages"], replayed]
    assert "".join(event.text for event in llama.seen("text")) == "Ok."
    assert [event.tool for event in llama.seen("tool_coming")] == ["Write"]


def test_a_repeated_call_is_taken_off_the_menu(llama, provider):
    provider.script(*[step("Bash", command="ls")] * 2, step("finish", answer="Nothing."))
    llama.run("Look around")
    assert ["Bash" in offered(request) for request in provider.requests] == [True, True, False]


def test_a_step_that_is_cut_off_never_runs(llama, provider, project):
    half = step("Write", file_path="a.py", content="def f(): pass").text[:-8]
    provider.script(say(half, finish="length"), step("finish", answer="No."))
    llama.run("go")
    assert "cut off" in provider.requests[1].last and not (project / "a.py").exists()


def test_a_server_that_refuses_or_ignores_the_schema_still_works(llama, provider):
    tagged = f"<tool_call>{step('Bash', command='touch m').text}</tool_call>"
    provider.script(say(tagged), fail(400, "unknown response_format"), say("Done."))
    result = llama.run("go", review=False)
    assert (result.text, result.changed_files) == ("Done.", ("m",))


def test_a_thread_moves_between_native_and_constrained_calls(llama, provider):
    provider.script(call("Bash", command="echo one"), say("One."))
    llama.run("go", profile="full")
    provider.script(step("Bash", command="echo two"), step("finish", answer="Two."), say("Three."))
    llama.run("again", profile="auto")
    assert llama.run("and again", profile="full").text == "Three."
    assert [len(turn.calls) for turn in provider.requests[-1].turns].count(1) == 2


def test_half_a_character_does_not_break_a_step():
    heard = []
    listener = Listener()
    listener.reasoning = heard.append
    StepReader(listener, [], []).text('{"thought": "a\ud83d')
    assert heard == ["a\ufffd"]


def test_a_schema_quotes_no_file_that_is_denied_by_now(llama, provider, project, home):
    fill(project, {"a.txt": "key = 1\n"})
    provider.script(step("finish", answer="A key."))
    llama.run("What is in a.txt?")
    fill(project, {"a.txt": "key = CANARY\n"})
    configure(home, permissions={"deny": ["Read(a.txt)"]})
    provider.script(*[step("Edit", file_path="a.txt", old_string="key = 1", new_string="x")] * 2)
    llama.run("Change the key", max_iterations=2)
    assert "CANARY" not in json.dumps(provider.requests[-1].body)


def test_after_a_failed_edit_only_real_text_can_be_quoted(llama, provider, project):
    fill(project, {"shapes.py": LONG})
    edit = step("Edit", file_path="shapes.py", old_string="return w+h", new_string="x")
    provider.script(edit, edit)
    llama.run("Fix area() in shapes.py", max_iterations=2)
    assert offered(provider.requests[1])["Edit"]["file_path"] == {"enum": ["shapes.py"]}
    choices = offered(provider.requests[1])["Edit"]["old_string"]["enum"]
    assert "return w + h" in choices and all(LONG.count(choice) == 1 for choice in choices)


def test_among_equal_places_it_picks_one_by_its_line(llama, provider, project):
    fill(project, {"a.toml": "[one]\nx = 1\n\n[two]\nx = 1\n"})
    edit = {"file_path": "a.toml", "old_string": "x = 1", "new_string": "x = 5"}
    provider.script(step("Edit", **edit), step("Edit", **edit, line=5))
    llama.run("Set x of two to 5 in a.toml", max_iterations=2)
    assert "line" not in offered(provider.requests[0])["Edit"]
    assert "line 5, in [two]: x = 1" in provider.requests[1].last
    assert offered(provider.requests[1])["Edit"]["line"] == {"enum": [2, 5]}
    assert (project / "a.toml").read_text() == "[one]\nx = 1\n\n[two]\nx = 5\n"
