import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx

from graphcoder.errors import ActionError
from graphcoder.locations import SOURCE_DIR
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.shell import CommandCancelled, run_command, start_command
from tests.support.processes import eventually, is_running, written_pid
from tests.support.programs import needs
from tests.support.repositories import commit, fill, git


@pytest.fixture(autouse=True)
def _leave_nothing_running():
    yield
    asyncio.run(background.stop_all())


def run(command, cwd, timeout=20, passed=()):
    return asyncio.run(run_command(command, cwd, timeout, passed))


def test_a_command_reports_both_streams_and_its_exit_code(project):
    result = run("pwd; echo oops >&2; exit 3", project)
    assert result.output == f"{project}\n[stderr]\noops"
    assert (result.exit_code, result.ok, result.timed_out) == (3, False, False)


def test_death_by_a_signal_reads_as_in_a_shell(project):
    assert run("kill -9 $$", project).exit_code == 137


def test_a_child_that_holds_the_pipe_is_not_waited_for(project):
    result = run("sleep 60 & echo $! > pid; echo done", project)
    assert (result.output, result.exit_code) == ("done", 0)
    assert is_running(written_pid(project / "pid"))


def test_a_child_left_behind_can_go_on_printing(project):
    run("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch survived) &", project)
    (project / "go").touch()
    assert eventually((project / "survived").exists)


def test_a_command_that_closes_its_output_is_still_waited_for(project):
    assert run("exec >&- 2>&-; sleep 0.1; exit 4", project).exit_code == 4


def test_a_timeout_ends_the_whole_group_and_keeps_the_output(project):
    result = run("echo start; sh -c 'echo $$ > pid; sleep 60' | cat", project, timeout=1)
    assert (result.output, result.exit_code, result.timed_out) == ("start", None, True)
    assert not is_running(written_pid(project / "pid"))


def cancel_once_started(command, project):
    async def scenario():
        task = asyncio.create_task(run_command(command, project, 60))
        pid = await asyncio.to_thread(written_pid, project / "pid")
        task.cancel()
        with pytest.raises(CommandCancelled) as raised:
            await task
        assert task.cancelled()
        return pid, raised.value.output

    return asyncio.run(scenario())


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'echo $$ > pid; sleep 60' | cat",
        "trap '' TERM; sleep 60 & echo $! > pid; wait",
        "sleep 60 & kill -STOP $!; echo $! > pid; sleep 60",
        pytest.param("timeout 60 sh -c 'echo $$ > pid; sleep 60' | cat", marks=linux_only),
        pytest.param("setsid sh -c 'echo $$ > pid; sleep 60' & wait", marks=linux_only),
    ],
)
def test_cancelling_ends_every_process_and_keeps_the_output(project, command):
    pid, output = cancel_once_started(f"echo so far; {command}", project)
    assert output.startswith("so far")
    assert not is_running(pid)


def test_a_command_may_clean_up_before_it_is_killed(project):
    _, output = cancel_once_started(
        "trap 'echo tidied; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done", project
    )
    assert "tidied" in output


def test_cancelling_at_the_very_start_leaves_nothing(project):
    async def scenario():
        task = asyncio.create_task(run_command("sleep 60", project, 60, thread="early"))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(CommandCancelled):
            await task

    asyncio.run(scenario())
    assert not background.running("early")


@needs("git")
@pytest.mark.parametrize(
    "command",
    [
        "read x",
        "read x </dev/tty",
        "git commit",
        "$EDITOR a.txt",
        "printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill",
    ],
)
def test_what_would_wait_for_a_person_fails_at_once(project, command):
    commit(project, {"a.txt": "a"})
    settings = "[user]\nname=T\nemail=t@example.com\n[core]\neditor=sleep 60 #\naskPass=sleep 60\n"
    fill(Path.home(), {".gitconfig": settings})
    fill(project, {"a.txt": "b"})
    git(project, "add", "a.txt")
    result = run(command, project)
    assert result.exit_code not in (0, None)


@needs("git")
def test_a_pager_does_not_hold_a_command_up(project, monkeypatch):
    monkeypatch.setenv("PAGER", "sleep 60")
    commit(project, {"a.txt": "line\n" * 500})
    assert run("git --paginate log --patch | $PAGER", project).output.endswith("+line")


def test_only_the_models_keys_that_are_passed_reach_a_command(project, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "one")
    monkeypatch.setenv("XAI_API_KEY", "two")
    result = run('echo "[$LLM_API_KEY][$XAI_API_KEY]"', project, passed=["XAI_API_KEY"])
    assert result.output == "[][two]"


def test_bytecode_cannot_hide_a_quick_edit(project, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    show = f"touch -t 202001010000 m.py; '{sys.executable}' -c 'import m; print(m.x)'"
    result = run(f"echo x=1 > m.py; {show}; echo x=2 > m.py; {show}", project)
    assert result.output == "1\n2"


def test_sh_stands_in_for_a_missing_bash(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    assert run("echo $0", project).output == "/bin/sh"


@needs("bash")
def test_bash_runs_in_its_usual_mode(project):
    result = run("echo $0 $#; shopt -qo posix || cat <(echo usual)", project)
    assert result.output == f"{shutil.which('bash')} 0\nusual"


@needs("bash")
@pytest.mark.parametrize("name", ["usual", "with.dot", "with-dash", "é"])
def test_a_variable_of_any_name_reaches_a_command(project, monkeypatch, name):
    monkeypatch.setenv(name, "kept")
    assert run(f"printenv {name}", project).output == "kept"


@needs("bash")
def test_a_variable_that_dash_rejects_does_no_harm(project, monkeypatch):
    monkeypatch.setenv("OPTIND", "")
    assert run("echo fine", project).output == "fine"


def test_our_own_virtualenv_steps_aside_in_another_project(project, monkeypatch):
    ours = (SOURCE_DIR.parent / "some-venv").resolve()
    monkeypatch.setattr(sys, "prefix", str(ours))
    monkeypatch.setenv("VIRTUAL_ENV", str(ours))
    monkeypatch.setenv("PATH", f"{ours}/bin:/usr/bin:/bin")
    show = 'echo "[$VIRTUAL_ENV] $PATH"'
    assert run(show, project).output == f"[] /usr/bin:/bin:{ours}/bin"
    assert run(show, SOURCE_DIR).output == f"[{ours}] {ours}/bin:/usr/bin:/bin"


def test_a_virtualenv_of_the_users_stays_active(project, tmp_path, monkeypatch):
    theirs = tmp_path / "environments" / "work"
    monkeypatch.setattr(sys, "prefix", str(theirs))
    monkeypatch.setenv("VIRTUAL_ENV", str(theirs))
    monkeypatch.setenv("PATH", f"{theirs}/bin:/usr/bin:/bin")
    assert run("echo $VIRTUAL_ENV $PATH", project).output == f"{theirs} {os.environ['PATH']}"


@pytest.mark.parametrize(
    ("command", "folder", "advice"),
    [
        ("echo \0", ".", "NUL"),
        ("echo \ud800", ".", "broken character"),
        ("#" * 3_000_000, ".", "too long"),
        ("true", "missing", "Cannot start"),
    ],
    ids=["nul", "surrogate", "long", "no folder"],
)
def test_a_command_that_cannot_start_says_why(project, command, folder, advice):
    with pytest.raises(ActionError, match=advice):
        run(command, project / folder)


def test_nothing_blocks_the_event_loop(project):
    async def scenario():
        with blockbuster_ctx():
            await start_command("sleep 60", project, thread="t")
            await background.stop_all("t")
            return await run_command("echo fine", project, 20)

    assert asyncio.run(scenario()).output == "fine"
