import asyncio
import os
import shlex
import socket
import subprocess
import sys
import time
import venv
from dataclasses import replace
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx

from graphcoder.errors import ActionError, UsageError
from graphcoder.locations import SOURCE_DIR
from graphcoder.workspace.commands import background
from graphcoder.workspace.commands.shell import CommandCancelled, run_command, start_command
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.sandbox import guarded, mounts
from graphcoder.workspace.sandbox.bounds import Sandbox
from graphcoder.workspace.sandbox.bubblewrap import bubblewrap
from graphcoder.workspace.sandbox.confinement import Confinement
from tests.support.agent import PYTHON
from tests.support.processes import eventually
from tests.support.programs import needs
from tests.support.repositories import commit, fill, git

pytestmark = needs("bwrap")

POWER = (".graphcoder", ".claude", ".mcp.json")
COMMIT = "git -c user.name=T -c user.email=t@example.com commit -q"
HEARTBEAT = "while :; do echo . >> beat; sleep 0.02; done"


def is_secret(path):
    return path.name in (".env", ".ssh", "credentials") or path.match("config/private.txt")


@pytest.fixture
def box(project):
    workspace = Workspace(project, hidden=is_secret)
    yield Sandbox(workspace, False, (), lambda path: path.name in POWER)
    asyncio.run(background.stop_all())


def running(command, box, timeout=20, thread="t"):
    root = box.workspace.root
    wrapper = Confinement(box, thread, root)
    return run_command(
        command, root, timeout, thread=thread, wrapper=wrapper, adjust=wrapper.variables
    )


def run(command, box, **options):
    return asyncio.run(running(command, box, **options))


def python(code):
    return f"{PYTHON} -S -c {shlex.quote(code)}"


def has_stopped(beat):
    size = beat.stat().st_size
    time.sleep(0.2)
    return beat.stat().st_size == size


def test_writes_land_only_in_the_places_that_are_writable(box, project, tmp_path):
    fill(tmp_path, {"also/a": "", "cache/a": "", "other/a": ""})
    workspace = replace(box.workspace, also=(tmp_path / "also",))
    box = replace(box, workspace=workspace, writable=(tmp_path / "cache", tmp_path / "missing"))
    (project / "link").symlink_to(tmp_path / "other")
    result = run("touch new ../also/new ../cache/new ../other/new link/new ../new ~/new", box)
    assert "Read-only file system" in result.output
    assert {path.parent.name for path in tmp_path.rglob("new")} == {"project", "also", "cache"}
    assert not (Path.home() / "new").exists()


def test_the_temp_folder_is_the_threads_own_and_lasts(box, project):
    made = run("name=$(mktemp); echo kept > $name; echo $name", box).output
    assert run(f"cat {made}", box).output == "kept"
    assert not run(f"cat {made}", box, thread="another").ok
    assert not Path(made).exists()
    assert list(project.iterdir()) == []


def test_hidden_files_cannot_be_read_or_changed(box, project, home):
    secrets = [project / ".env", project / "a/b/.env", project / "config/private.txt"]
    secrets += [Path.home() / ".ssh/id", Path.home() / ".config/tool/credentials"]
    secrets += [home / "threads.db", project / "linked.txt"]
    fill(project, dict.fromkeys(secrets, "CANARY") | {"open.txt": "plain"})
    (project / "a/.env").symlink_to(project / "linked.txt")
    names = " ".join(map(str, secrets))
    result = run(f"cat open.txt {names}; ln .env hard; cat hard; echo x | tee {names}", box)
    assert "plain" in result.output
    assert "CANARY" not in result.output
    assert {path.read_text() for path in secrets} == {"CANARY"}


def test_a_hidden_file_cannot_be_moved_out_of_its_rule(box, project):
    fill(project, {"config/private.txt": "CANARY", "config/open.txt": ""})
    assert not run("mv config moved", box).ok
    assert run(python("import os; os.rename('config/open.txt', 'open.txt')"), box).ok
    assert sorted(path.name for path in project.iterdir()) == ["config", "open.txt"]


def test_a_workspace_inside_our_data_folder_works_and_shows_no_more_of_it(box, home):
    fill(home, {"threads.db": "CANARY", "checkouts/one/a.txt": "plain"})
    box = replace(box, workspace=Workspace(home / "checkouts/one"))
    result = run("touch new && cat a.txt ../../threads.db", box)
    assert result.output.startswith("plain\n[stderr]")


@pytest.mark.parametrize("exists", [True, False])
def test_files_that_grant_power_stay_as_they_are(box, project, exists):
    names = [".graphcoder/config.toml", ".claude/settings.json", ".mcp.json"]
    fill(project, dict.fromkeys(names, "mine") if exists else {})
    before = sorted(project.rglob("*"))
    for name in names:
        top = name.partition("/")[0]
        command = f"rm -rf {top}; mv {top} away; mkdir -p $(dirname {name}); echo x > {name}"
        assert not run(command, box).ok
    assert sorted(project.rglob("*")) == before
    assert {path.read_text() for path in before if path.is_file()} <= {"mine"}


def test_a_placeholder_stays_while_any_command_needs_it_and_keeps_the_users_files(box, project):
    waits = "touch up; until [ -e go ]; do sleep 0.01; done; mkdir -p .claude; touch .claude/x"
    asyncio.run(start_command(waits, project, thread="t", wrapper=Confinement(box, "t", project)))
    assert eventually((project / "up").exists)
    run("true", box)
    fill(project, {".graphcoder/config.toml": "mine", "go": ""})
    assert eventually(lambda: not background.running("t"))
    assert sorted(path.name for path in project.iterdir()) == [".graphcoder", "go", "up"]
    assert (project / ".graphcoder").stat().st_mode == project.stat().st_mode


@needs("git")
def test_git_commits_but_its_hooks_and_settings_stay(box, project):
    commit(project, {"a.txt": "a", "husky/pre-push": ""})
    git(project, "config", "core.hooksPath", "husky")
    settings = (project / ".git/config").read_text()
    assert run(f"echo b > b.txt && git add -A && {COMMIT} -m Second", box).ok
    assert git(project, "show", "--format=%s", "--name-only").split() == [b"Second", b"b.txt"]
    for command in ("touch .git/hooks/x", "touch husky/x", "git config a.b c", "mv .git old"):
        assert not run(command, box).ok
    run("echo elsewhere > .git/commondir", box)
    assert not (project / ".git/commondir").exists()
    assert (project / ".git/config").read_text() == settings


@needs("git")
def test_a_linked_worktree_commits_once_its_repository_is_writable(box, project, tmp_path):
    commit(tmp_path / "main", {"a.txt": "a"})
    git(tmp_path / "main", "worktree", "add", str(project))
    assert run("git log --format=%s", box).output == "Start"
    assert not run(f"{COMMIT} --allow-empty -m Second", box).ok
    box = replace(box, writable=(tmp_path / "main/.git",))
    assert run(f"{COMMIT} --allow-empty -m Second", box).ok
    assert not run("touch ../main/.git/hooks/x || git config a.b c || echo x > .git", box).ok


def test_our_own_source_is_not_writable(box, project, monkeypatch):
    assert not run(f"test -w {SOURCE_DIR}", box).ok
    fill(project, {"installed/agent.py": ""})
    monkeypatch.setattr(guarded, "SOURCE_DIR", project / "installed")
    assert "Read-only file system" in run("echo x > installed/agent.py", box).output


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_there_only_if_allowed(box, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = python(f"import socket; socket.create_connection({server.getsockname()})")
        assert run(connect, replace(box, network=network)).ok == network


@pytest.mark.parametrize("place", ["temp", "home"])
def test_a_unix_socket_of_the_host_is_out_of_reach(box, tmp_path_factory, place):
    path = str((Path.home() if place == "home" else tmp_path_factory.mktemp("s")) / "s")
    connect = python(f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        assert asyncio.run(run_command(connect, box.workspace.root, 20)).ok
        assert not run(connect, replace(box, network=True)).ok


def test_a_command_has_no_privileges_and_sees_no_other_process(box):
    assert run("grep CapEff /proc/self/status", box).output.split()[1] == "0" * 16
    assert not run(f"test -e /proc/{os.getpid()} || test -w /proc/sys/kernel/hostname", box).ok
    assert run("find /run -type s", box).output == ""


def test_a_python_in_the_temp_folder_works(box, tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin:{os.environ['PATH']}")
    assert run("python -c 'import sys; print(sys.prefix)'", box).output == f"{tmp_path}/env"


def test_a_child_left_behind_is_not_waited_for_and_can_be_stopped(box, project):
    result = run(f"({HEARTBEAT}) & echo done", box)
    assert (result.output, result.exit_code) == ("done", 0)
    assert eventually((project / "beat").exists)
    assert not has_stopped(project / "beat")
    asyncio.run(background.stop_all("t"))
    assert has_stopped(project / "beat")


def test_a_finished_command_leaves_nothing_running(box):
    assert run("exit 3", box).exit_code == 3
    assert not background.running("t")


def test_a_timeout_ends_even_a_daemon(box, project):
    result = run(f"echo start; (setsid sh -c '{HEARTBEAT}' &); sleep 60", box, timeout=1)
    assert (result.output, result.timed_out) == ("start", True)
    assert has_stopped(project / "beat")


def test_cancelling_keeps_the_output_and_blocks_nothing(box, project):
    async def scenario():
        with blockbuster_ctx():
            task = asyncio.create_task(running(f"echo so far; {HEARTBEAT}", box))
            await asyncio.to_thread(eventually, (project / "beat").exists)
            task.cancel()
            with pytest.raises(CommandCancelled) as raised:
                await task
        return raised.value.output

    assert asyncio.run(scenario()).startswith("so far")
    assert has_stopped(project / "beat")


def test_nothing_is_left_after_graphcoder_is_killed(project, tmp_path):
    (tmp_path / "temp").mkdir()
    script = f"""
import asyncio, pathlib
from graphcoder.workspace.sandbox.confinement import Confinement
from graphcoder.workspace import paths
from graphcoder.workspace.sandbox import bounds
from graphcoder.workspace.commands import shell
root = pathlib.Path({str(project)!r})
box = bounds.Sandbox(paths.Workspace(root), False, (), lambda path: path.name == ".claude")
asyncio.run(shell.run_command({HEARTBEAT!r}, root, 60, wrapper=Confinement(box, "t", root)))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as process:
        began = eventually((project / "beat").exists) and (project / ".claude").exists()
        process.kill()
    assert began
    assert eventually(lambda: not any((tmp_path / "temp").iterdir()))
    assert eventually(lambda: not (project / ".claude").exists())
    assert has_stopped(project / "beat")


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [(guarded, "SEARCH_SECONDS", "smaller folder"), (mounts, "MAX_MOUNTS", "mounts")],
)
def test_what_cannot_be_protected_does_not_run(box, project, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 0)
    with pytest.raises(ActionError, match=cause):
        run("touch ran", box)
    assert list(project.iterdir()) == []


def test_a_missing_or_broken_bubblewrap_is_refused(box, project, tmp_path, monkeypatch):
    bubblewrap()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="apt install bubblewrap"):
        bubblewrap()
    fill(tmp_path, {"bwrap": "#!/bin/sh\necho No permissions to make a namespace >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UsageError, match="No permissions to make a namespace"):
        bubblewrap()
    with pytest.raises(ActionError, match="did not run"):
        run("echo > ran", box)
    assert list(project.iterdir()) == []


def test_a_bubblewrap_that_commands_could_have_written_is_never_run(box, project, monkeypatch):
    fill(project, {"bin/bwrap": f"#!/bin/sh\necho > {project}/ran"})
    (project / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    assert run("touch ~/new", box).exit_code == 1
    assert not (project / "ran").exists()
