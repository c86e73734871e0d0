import json
from dataclasses import replace

import pytest

from benchmarks.evaluation import folders, judge, sandbox
from benchmarks.evaluation.__main__ import main
from benchmarks.evaluation.halves import HALVES
from tests.support.programs import needs
from tests.support.provider import call, fail, say

TUNING = {task.id: task for task in HALVES["tuning"]}
OFFLINE = [task for tasks in HALVES.values() for task in tasks if not task.package]


def options(provider, output, *ids):
    tasks = [word for name in ids for word in ("--task", name)]
    return ["--model", "scripted", "--base-url", provider.url, "--output", str(output), *tasks]


def solved(task, folder):
    folders.create(task, folder)
    before = folders.contents(folder)
    for edit in task.solution:
        folders.apply(edit, folder)
    return before, folders.contents(folder)


# Numbered, so that a test run tells nothing of the tasks that are set aside.
@pytest.mark.parametrize("number", range(len(OFFLINE)))
def test_a_check_fails_before_its_solution_and_passes_after(number):
    assert judge.flaw(OFFLINE[number]) is None


def test_the_halves_hold_different_tasks_of_the_same_kinds():
    tuning, set_aside = ([task.kind for task in tasks] for tasks in HALVES.values())
    assert tuning == set_aside
    assert len({task.id for tasks in HALVES.values() for task in tasks}) == 24


def test_a_solution_fails_if_it_damages_another_file(tmp_path):
    task = TUNING["setting-log-level"]
    before, after = solved(task, tmp_path / "project")
    after["mailer/main.py"] += b"# changed\n"
    assert judge.fault(task, before, after, "") == "unrelated files changed: mailer/main.py"


def test_a_right_answer_fails_if_a_file_changed():
    fault = judge.fault(TUNING["question-status"], {}, {"answer.txt": b"423"}, "423")
    assert fault == "a question changed files: answer.txt"


def test_code_that_exits_early_does_not_pass():
    after = {"stats.py": b"raise SystemExit(0)\n"}
    assert judge.fault(TUNING["fix-median"], {}, after, "").startswith("the check failed")


def test_the_original_tests_are_the_ones_that_run(tmp_path):
    task = replace(TUNING["fix-median"], check="")
    before, after = solved(task, tmp_path / "project")
    after["stats.py"] += b"def mean(values): return 0\n"
    after["test_stats.py"] = b"def test_nothing(): pass\n"
    assert "test_mean" in judge.fault(task, before, after, "")


def test_a_run_is_scored_and_resumed(provider, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("GRAPHCODER_HOME")
    output = tmp_path / "results.jsonl"
    provider.script(
        call("Write", file_path="total.py", content="print(42)\n"),
        say("I wrote it."),
    )
    first = options(provider, output, "create-sum-lines")
    monkeypatch.setenv("GRAPHCODER_REVIEW", "false")
    assert main(first) == 0
    provider.script(call("Read", file_path="views.py"), say("It returns 423."))
    assert main([*first, "--task", "question-status"]) == 0

    wrong, right = map(json.loads, output.read_text().splitlines())
    assert (wrong["passed"], wrong["claimed"]) == (False, True)
    assert wrong["changed_files"] == ["total.py"]
    assert (right["passed"], right["requests"]) == (True, 2)
    assert right["input_tokens"] > 0 and right["agent_cpu_seconds"] > 0
    assert len(provider.requests) == 4
    assert provider.requests[0].body["temperature"] == 0.1
    assert provider.requests[0].body["max_tokens"] == 1024
    assert "views.py" in (tmp_path / "results.transcripts/question-status/stdout").read_text()

    capsys.readouterr()
    main(["--report", str(output)])
    row = "| tuning | graphcoder | scripted | 1 of 2 (10 not run) | 1 | 0 |"
    assert row in capsys.readouterr().out
    with pytest.raises(SystemExit, match="steps 10, not 3"):
        main([*first, "--steps", "3"])


def test_a_refused_key_is_not_scored(provider, tmp_path):
    provider.script(fail(401, "wrong key"))
    output = tmp_path / "results.jsonl"
    with pytest.raises(SystemExit, match="No reply from the model"):
        main(options(provider, output, "question-status"))
    assert not output.exists()


def test_a_file_that_holds_something_else_is_left_alone(provider, tmp_path):
    output = tmp_path / "notes.txt"
    output.write_text("my notes\n")
    with pytest.raises(SystemExit, match="is not a result"):
        main(options(provider, output))
    assert output.read_text() == "my notes\n"


def run_in_sandbox(scratch, script, timeout=60):
    with (scratch / "log").open("w") as log:
        ending = sandbox.Sandbox(scratch).run(
            ["sh", "-c", script], cwd=scratch, variables={}, timeout=timeout, stdout=log, stderr=log
        )
    return ending, (scratch / "log").read_text()


def test_a_command_is_stopped_at_its_time_limit(project):
    ending, _ = run_in_sandbox(project, "exec sleep 600", timeout=0.2)
    assert ending.timed_out


@needs("bwrap")
def test_the_sandbox_hides_the_tasks_and_keeps_writes_inside(project):
    script = f"touch inside ../outside 2>/dev/null; ls -A '{sandbox.HERE}'"
    _, listing = run_in_sandbox(project, script)
    assert listing == ""
    assert (project / "inside").exists()
    assert not (project.parent / "outside").exists()
