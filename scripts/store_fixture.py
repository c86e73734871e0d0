"""Stores a thread in today's format, for every later release to open. Run it once per format."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from graphcoder.storage.migrations import MIGRATIONS
from tests.support.agent import PLANNER, SUMMARIZER, Agent
from tests.support.provider import Provider, call, calls, say
from tests.support.repositories import fill

WORKSPACE = Path("/tmp/graphcoder-fixture")
"""Snapshots are filed under their workspace's path, so this one is fixed."""
FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"


def tell_the_story(agent, provider):
    fill(WORKSPACE, {"a.txt": "one\n"})
    provider.when(PLANNER, say("1. Change a.txt\n2. Make b.txt")).when(SUMMARIZER, say("Changed."))
    edit = call("Edit", file_path="a.txt", old_string="one", new_string="two")
    provider.script(calls(call("Read", file_path="a.txt"), reasoning="Look."), edit, say("Edited."))
    provider.script(call("Bash", command="echo made > b.txt"), say("Both are done."))
    agent.run("first task", planning="on", checks=["grep two a.txt"])
    provider.script(call("Write", file_path="c.txt", content="undone\n"), say("Wrote c.txt."))
    agent.run("second task", planning="off")
    agent.undo(files_only=True)
    provider.script(call("Bash", command="echo late >> b.txt"))
    agent.run("third task", yes=False, planning="off")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    WORKSPACE.mkdir()
    try:
        with tempfile.TemporaryDirectory() as home, Provider() as provider:
            os.environ["GRAPHCODER_HOME"] = home
            tell_the_story(Agent(provider, WORKSPACE), provider)
            with tarfile.open(FIXTURES / f"format-{len(MIGRATIONS)}.tar.xz", "x:xz") as archive:
                for name in ("threads", "snapshots"):
                    archive.add(Path(home, name), name, filter=anonymous)
    finally:
        shutil.rmtree(WORKSPACE)


if __name__ == "__main__":
    main()
