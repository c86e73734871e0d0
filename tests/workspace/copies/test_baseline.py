import asyncio
import time

import pytest
from graphcoder.workspace.copies.baseline import Work, fill_as_before, run_in, temporary_copy

from graphcoder.errors import ActionError
from graphcoder.workspace.copies.copy import Budget, Copy
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.sandbox.bubblewrap import Sandbox
from graphcoder.workspace.snapshots.history import Snapshots
from tests.support.programs import needs
from tests.support.repositories import commit, fill, fingerprint


def moment():
    """A time that file stamps, which are coarse, fall clearly before or after."""
    time.sleep(0.02)
    now = time.time()
    time.sleep(0.02)
    return now


@pytest.fixture
def rewind(project, tmp_path):
    fill(project, {".gitignore": "dist\n*.log\n", "dist/old.js": "", "node_modules/a/a.js": ""})

    def rewind(by_turn, by_checks):
        began = moment()
        fill(project, by_turn)
        checked = moment()
        fill(project, by_checks)
        copy = Copy(project, tmp_path / "scratch", mounted=False)
        work = Work([], {}, began, checked)
        fill_as_before(copy, Budget(), Snapshots(project, "t"), work, lambda path: False)
        return copy.folder

    return rewind


def test_what_checks_built_is_left_out_and_the_users_edit_stays(rewind):
    folder = rewind({"mine.txt": "", "dist/run.log": ""}, {"dist/new.js": ""})
    assert (folder / "mine.txt").exists()
    assert [path.name for path in folder.glob("dist/*.js")] == ["old.js"]


@pytest.mark.parametrize(
    ("by_turn", "by_checks"), [({"dist/old.js": "new"}, {}), ({}, {"node_modules/a/a.js": "new"})]
)
def test_ignored_files_that_cannot_be_taken_back_are_refused(rewind, by_turn, by_checks):
    with pytest.raises(ActionError, match="no snapshot holds it"):
        rewind(by_turn, by_checks)


def test_nothing_is_written_through_a_link(project, tmp_path):
    fill(tmp_path, {"outside/a": "mine"})
    (project / "link").symlink_to(tmp_path / "outside")
    copy = Copy(project, tmp_path / "scratch", mounted=True)
    copy.fill(Budget(), lambda path: False)
    with pytest.raises(ActionError, match="cannot be changed"):
        copy.put("link/a", 0o100644, b"theirs")
    assert (tmp_path / "outside/a").read_text() == "mine"


@needs("bwrap")
@needs("git")
def test_a_copy_runs_under_the_sandbox_at_the_workspaces_path(project):
    commit(project, {"a.txt": "new\n"})
    fill(project, {".env": "CANARY", "node_modules/b.js": "package\n"})
    workspace = Workspace(project, hidden=lambda path: path.name == ".env")
    sandbox = Sandbox(workspace, False, (), lambda path: path.name == ".claude")
    before = fingerprint(project)

    def make(copy, budget):
        copy.fill(budget, lambda path: False)
        copy.put("a.txt", 0o100644, b"old\n")

    async def scenario():
        command = "pwd; cat a.txt node_modules/b.js .env; git log --format=%s; rm -r *; touch ~/x"
        async with temporary_copy(project, sandbox, make) as copy:
            return await run_in(copy, command, 20, sandbox=sandbox, thread="t")

    printed, errors = asyncio.run(scenario()).output.split("\n[stderr]\n")
    assert printed.split() == [str(project), "old", "package", "Start"]
    assert "/x': Read-only file system" in errors
    assert fingerprint(project) == before
