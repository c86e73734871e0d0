from tests.compact.steps import offered, step
from tests.support.provider import call, fail, say
from tests.support.repositories import fill


def test_each_step_offers_what_makes_sense_and_extends_the_request(llama, provider, project):
    write, finish = step("Write", file_path="a.py", content='"x"\n'), step("finish", answer="Ok.")
    provider.script(write, finish)
    result = llama.run("Create a.py")
    assert (result.status, result.text, result.review) == ("done", "Ok.", "approved")
    assert (project / "a.py").read_text() == '"x"\n'
    first, second, _ = provider.requests
    assert offered(first).keys() == {"Read", "Grep", "Write"}
    assert "finish" in offered(second)
    replayed = {"role": "assistant", "content": write.text}
    assert second.body["messages"][:-1] == [*first.body["messages"], replayed]
    assert "".join(event.text for event in llama.seen("text")) == "Ok."
    assert [event.tool for event in llama.seen("tool_coming")] == ["Write"]


def test_a_question_is_offered_no_way_to_write(llama, provider, project):
    fill(project, {"a.py": "x = 1\n"})
    provider.script(step("finish", answer="1"))
    llama.run("What is x in a.py?")
    assert offered(provider.requests[0]).keys() == {"Read", "Grep", "Bash", "finish"}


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


def test_renaming_a_file_is_offered_a_command(llama, provider, project):
    fill(project, {"a.py": "x = 1\n"})
    provider.script(step("Bash", command="mv a.py b.py"), step("finish", answer="Renamed."))
    assert llama.run("Rename a.py to b.py").changed_files == ("a.py", "b.py")
    assert "Bash" in offered(provider.requests[0])


def test_a_run_that_the_task_asks_for_comes_before_the_answer(llama, provider):
    for code in ("exit 1", "true"):
        provider.script(
            step("Write", file_path="a.sh", content=code), step("Bash", command="sh a.sh")
        )
    provider.script(step("finish", answer="It works."))
    assert llama.run("Create a.sh, and run it", review=False).status == "done"
    assert ["finish" in offered(request) for request in provider.requests] == [False] * 4 + [True]
