"""Undo takes back what commands did to git's state, unless the user has built on it."""

import os
import subprocess

import pytest

from graphcoder.workspace.undo import restore
from tests.support.programs import needs
from tests.support.repositories import IDENTITY, commit, fill, git, git_state, tree

pytestmark = needs("git")
COMMIT = "echo agent > a; git commit -qam agent"
MINE = "echo mine > mine; git add mine; git commit -qm mine"


@pytest.fixture(autouse=True)
def repository(project, home):
    os.environ.update(IDENTITY)
    commit(project, {"a": "1", "sub/b": "1"})
    git(project, "branch", "packed")
    git(project, "gc", "--quiet")
    commit(project, {"a": "2"}, "Second")
    git(project, "branch", "wip")
    fill(project, {"a": "stashed"})
    git(project, "stash")
    fill(project, {"staged": "1"})
    git(project, "add", "staged")


def user(project, command):
    subprocess.run(command, shell=True, cwd=project, check=True, capture_output=True)


def subjects(project, revision="HEAD"):
    return git(project, "log", "--format=%s", revision).decode().split()


@pytest.mark.parametrize(
    "command",
    [
        f"git switch -qc new; {COMMIT}; git tag v1",
        "git reset --hard HEAD~1; git branch -D wip packed; git stash drop; git reflog expire "
        "--expire=now --all; git gc -q --prune=now",
        "rm -rf .git && git init -q && git add -A && git commit -qm anew",
        "git reset -q --hard packed; echo x > a; git commit -qam x; git merge wip",
    ],
)
@pytest.mark.usefixtures("recording")
def test_gits_state_comes_back(agent, project, command):
    before = (git_state(project), tree(project))
    agent.shell(command)
    after = (git_state(project), tree(project))
    assert after[0] != before[0], agent.outputs()
    user(project, "touch a; git status")
    assert (agent.undo().is_complete, git_state(project), tree(project)) == (True, *before)
    git(project, "fsck")
    assert (agent.redo().is_complete, git_state(project), tree(project)) == (True, *after)


@pytest.mark.parametrize("folder", ["sub", "../linked"])
@pytest.mark.usefixtures("recording")
def test_a_git_folder_outside_the_workspace_is_covered(agent, project, folder):
    git(project, "worktree", "add", "../linked", "wip")
    agent.defaults["workspace"] = place = (project / folder).resolve()
    before = git_state(place)
    agent.shell("echo agent > c; git add c; git commit -qm agent; git branch -D packed")
    assert subjects(place)[0] == "agent"
    assert (agent.undo().is_complete, git_state(place)) == (True, before)


def test_no_object_is_deleted(agent, project):
    agent.shell(COMMIT)
    made = git(project, "rev-parse", "HEAD").decode().strip()
    assert ".git/refs/heads/main" in agent.undo().git
    assert subjects(project, made) == ["agent", *subjects(project)]


@pytest.mark.parametrize("first", ["", "git switch -qc new;"])
def test_a_checkout_that_the_user_has_committed_on_stays(agent, project, first):
    agent.shell(f"{first} {COMMIT}; git branch -D wip")
    user(project, "echo mine > mine; git add mine; git commit -m mine")
    report = agent.undo()
    assert (report.is_complete, subjects(project)[:2]) == (False, ["mine", "agent"])
    assert git(project, "status", "--short") == b" M a\n"
    assert subjects(project, "wip") == ["Second", "Start"]


def test_an_index_that_the_user_has_added_to_stays(agent, project):
    agent.shell(COMMIT)
    user(project, "echo mine > mine; git add mine")
    assert agent.undo().gaps == [".git/index (it has changed since)"]
    assert (subjects(project)[0], b"mine" in git(project, "ls-files")) == ("Second", True)


def test_a_new_branch_that_the_user_has_switched_to_stays(agent, project):
    agent.shell("git branch new")
    user(project, "git switch new")
    assert (agent.undo().is_complete, subjects(project)[0]) == (False, "Second")


def test_a_ref_that_has_been_packed_since_goes_back(agent, project):
    agent.shell(COMMIT)
    user(project, "git pack-refs --all")
    assert (agent.undo().is_complete, subjects(project)[0]) == (True, "Second")


@pytest.mark.parametrize("is_used", [False, True])
def test_a_repository_that_the_turn_made_goes_unless_it_has_been_used(agent, project, is_used):
    agent.shell("git init -q new")
    if is_used:
        commit(project / "new", {"mine": "1"}, "mine")
    assert agent.undo().is_complete != is_used
    assert subjects(project / "new") == ["mine"] if is_used else not (project / "new").exists()


@pytest.mark.parametrize(
    ("command", "since", "question", "answer"),
    [
        ("git gc -q", f"{MINE}; git gc -q", "log -1 --format=%s", "mine"),
        ("echo agent > a; git add a", "git commit -qm mine", "diff --cached --name-only", ""),
        ("git stash drop", "git gc -q --prune=now", "log -1 --all --format=%s --grep=WIP", ""),
        ("git worktree add -q linked wip", f"cd linked; {MINE}", "-C linked status -s", ""),
        (
            "git clone -q --bare . out.git",
            f"{MINE}; git push -q out.git main",
            "-C out.git log --format=%s main",
            "mine Second Start",
        ),
    ],
)
def test_what_the_user_has_built_on_is_left_in_working_order(
    agent, project, command, since, question, answer
):
    fill(project, {".git/info/exclude": "linked\nout.git\n"})
    agent.shell(command)
    user(project, since)
    assert not agent.undo().is_complete
    assert git(project, *question.split()).decode().split() == answer.split()
    git(project, "fsck")


def test_a_merge_that_the_user_has_moved_on_from_is_not_reopened(agent, project):
    user(project, f"git commit -m staged; git switch packed; {COMMIT}; git merge main || true")
    agent.shell("git merge --abort")
    user(project, MINE)
    agent.undo()
    assert not (project / ".git/MERGE_HEAD").exists()


def test_a_git_folder_of_another_name_keeps_its_objects(agent, project):
    user(project, "git clone --bare . ../.bare; git -C ../.bare worktree add ../main main")
    agent.defaults["workspace"] = place = project.parent / "main"
    agent.shell(COMMIT)
    user(place, MINE)
    agent.undo()
    assert subjects(place) == ["mine", "agent", "Second", "Start"]


def test_redo_brings_back_objects_that_git_has_pruned(agent, project):
    agent.shell(COMMIT)
    agent.undo()
    user(project, "git prune")
    assert (agent.redo().is_complete, subjects(project)[0]) == (True, "agent")


@pytest.mark.parametrize(
    ("command", "has_pushed"),
    [("echo 'Then git push' >> a", False), ("git -C . push -q . main:other", True)],
)
def test_a_push_is_admitted(agent, command, has_pushed):
    agent.shell(command)
    assert agent.undo().gaps == ["what `git push` sent"] * has_pushed


@pytest.mark.parametrize("written", [1, 4, 7, 10])
def test_an_undo_that_was_killed_at_any_file_is_finished(agent, project, monkeypatch, written):
    before, put = git_state(project), restore._put
    agent.shell(f"git switch -qc new; {COMMIT}; git branch -D packed; git pack-refs --all")
    countdown = iter(range(written, -1, -1))

    def dying(*arguments):
        if not next(countdown):
            raise SystemError
        put(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(restore, "_put", dying)
        agent.undo()
    assert (agent.undo().is_complete, git_state(project)) == (True, before)
