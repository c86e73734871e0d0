import os
import re

from graphcoder.workspace import git as git_module
from graphcoder.workspace.git import git_state
from tests.support.programs import needs
from tests.support.repositories import commit, fill, fingerprint, git

pytestmark = needs("git")


def test_the_state_has_branch_changes_and_commits(project):
    commit(project, {"a.py": "a"}, "Add a")
    fill(project, {"a.py": "changed", "né.txt": ""})
    assert re.fullmatch(
        r"Branch: main\nChanged files:\n M a.py\n\?\? né.txt\nLast commits:\n\w+ Add a",
        git_state(project),
    )


def test_there_is_no_state_without_a_repository_or_without_git(project, monkeypatch):
    assert git_state(project) == ""
    commit(project, {"a.py": "a"})
    monkeypatch.setenv("PATH", str(project))
    assert git_state(project) == ""


def test_a_new_repository_and_a_detached_head(project):
    git(project, "init", "--initial-branch=trunk")
    assert git_state(project) == "Branch: trunk\nChanged files: none"
    commit(project, {"a.py": "a"})
    git(project, "checkout", "--detach")
    assert "detached" in git_state(project)


def test_a_subfolder_shows_its_own_changes(project, monkeypatch):
    commit(project, {"top.py": "a", "sub/inner.py": "a"})
    fill(project, {"top.py": "bb", "sub/inner.py": "bb"})
    monkeypatch.setenv("GIT_DIR", str(project / "elsewhere"))
    assert "Changed files:\n M inner.py\nLast" in git_state(project / "sub")


def test_the_state_is_short_and_plain(project):
    commit(project, {"a.py": "a"}, "\x1b[2J" + "long " * 500)
    fill(project, {f"new{number}.txt": "" for number in range(100)})
    state = git_state(project)
    assert "… and 80 more files" in state
    assert len(state) < 1000
    assert "\x1b" not in state


def test_nothing_is_written_and_nothing_of_the_repository_runs(project, tmp_path):
    commit(
        project, {"a.txt": "a", "b.md": "b", ".gitattributes": "*.txt filter=x\n*.md filter=y=z"}
    )
    hook = project / ".git/hooks/post-index-change"
    fill(project, {hook: f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    hook.chmod(0o755)
    for setting in ("core.fsmonitor", "filter.x.clean", "filter.y=z.process", "core.pager"):
        git(project, "config", setting, str(hook))
    git(project, "config", "filter.x.required", "true")
    for name in ("a.txt", "b.md"):
        os.utime(project / name, (1, 1))
    before = fingerprint(project)

    assert "Changed files: none" in git_state(project)
    assert fingerprint(project) == before
    assert not (tmp_path / "ran").exists()


def test_a_git_that_hangs_is_given_up_on(project, tmp_path, monkeypatch):
    fill(tmp_path, {"bin/git": "#!/bin/sh\nexec sleep 600\n"})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(git_module, "READ_SECONDS", 0.1)
    assert git_state(project) == ""
