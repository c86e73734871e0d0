import subprocess
import sys

import pytest

from tests.support.processes import eventually, is_running, written_pid

AGENT = """
import asyncio, pathlib, sys
from graphcoder.workspace.commands import process
from graphcoder.workspace.commands.shell import run_command, start_command
from graphcoder.workspace.watchdog import watchdog

async def main():
    here = pathlib.Path(sys.argv[1])
    await run_command("nohup sleep 60 >/dev/null 2>&1 & echo $! > left", here, 60)
    (here / "temporary").mkdir()
    watchdog.remove_at_exit("tree", here / "temporary")
    if sys.argv[2] == "lose the watchdog":
        watchdog._process.kill()
        watchdog._process.wait()
    await start_command("echo $$ > background; sleep 60", here, thread="t")
    process.Process("echo $$ > foreground; sleep 60", here, dict, 60)
    sys.stdin.read()

asyncio.run(main())
"""


@pytest.mark.parametrize("fate", ["exit", "kill", "lose the watchdog"])
def test_commands_and_temporary_folders_go_when_graphcoder_does(project, fate):
    command = [sys.executable, "-c", AGENT, project, fate]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as agent:
        pids = [written_pid(project / name) for name in ("left", "background", "foreground")]
        assert all(map(is_running, pids))
        if fate != "exit":
            agent.kill()
    assert eventually(lambda: not any(map(is_running, pids)))
    assert eventually(lambda: not (project / "temporary").exists())
