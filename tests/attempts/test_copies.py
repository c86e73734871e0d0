import sys
import venv

import pytest

from graphcoder.attempts import copies
from graphcoder.policy import policy
from graphcoder.workspace.copies.copy import Budget
from graphcoder.workspace.copies.working import WorkingCopy, measure
from tests.support.agent import PYTHON, SUBAGENT
from tests.support.attempts import copies_in, outputs, script, write
from tests.support.programs import needs, unprivileged
from tests.support.provider import call, calls, say
from tests.support.repositories import commit, fill, fingerprint, git, tree

pytestmark = pytest.mark.usefixtures("one_round")

AS_TESTER = "git -c user.name=T -c user.email=t@example.com"


@pytest.fixture(params=[pytest.param("mounted", marks=needs("bwrap")), "rewritten"])
def kind(request, monkeypatch):
    """Both kinds of copy: the second is what a system without bubblewrap gets."""
    if request.param == "rewritten":
        monkeypatch.setattr(copies, "can_mount", lambda root, sandbox: False)
    return request.param


def discarded(agent, provider, *steps, **options):
    """What the first attempt's calls gave. Nothing is applied, since the check always fails."""
    script(provider, [*steps, say("Done.")], [])
    result = agent.run("go", attempts=2, checks=["false"], **options)
    assert result.status == "checks_failed"
    return outputs(agent, 1)


def test_git_works_in_a_copy_and_never_touches_the_users(agent, provider, project, kind):
    commit(project, {"a.txt": "old\n"}, "First")
    fill(project, {"a.txt": "uncommitted\n", "b.txt": "untracked\n"})
    before, history = tree(project), fingerprint(project / ".git")
    work = f"git add -A && {AS_TESTER} commit -qm Second && git log --format=%s && touch c"
    status, log, *_ = discarded(agent, provider, "git status -s; cat a.txt", work)
    assert status.split() == ["M", "a.txt", "??", "b.txt", "uncommitted"]
    assert log.split() == ["Second", "First"]
    assert (tree(project), fingerprint(project / ".git")) == (before, history)


@pytest.mark.parametrize(
    ("place", "kind"),
    [("worktree", "rewritten"), pytest.param("subfolder", "mounted", marks=needs("bwrap"))],
    indirect=["kind"],
)
def test_nor_when_the_repository_is_elsewhere(agent, provider, project, kind, place):
    commit(project, {"a.txt": "old\n", "sub/a.txt": "old\n", ".gitignore": "*.log\n"})
    root = project / "sub"
    if place == "worktree":
        git(project, "worktree", "add", root := project.parent / "linked")
    fill(project, {"a.txt": "mine\n"})
    fill(root, {"a.txt": "mine\n", "x.log": ""})
    before = tree(project.parent), fingerprint(project / ".git")
    work = f"git status -s && {AS_TESTER} stash -q && cat a.txt"
    assert discarded(agent, provider, work, workspace=root)[0].split() == ["M", "a.txt", "old"]
    assert (tree(project.parent), fingerprint(project / ".git")) == before


def test_checks_import_the_copy_despite_an_editable_install(agent, provider, project, kind):
    fill(project, {"src/shop.py": "PRICE = 1\n"})
    venv.create(project / ".venv", symlinks=True)
    packages = f".venv/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    fill(project, {f"{packages}/shop.pth": f"{project}/src\n"})
    read = call("Read", file_path=f"{packages}/shop.pth")
    script(provider, ["echo PRICE = 3 > src/shop.py"], [read, "echo PRICE = 2 > src/shop.py"])
    check = f"{project}/.venv/bin/python -c 'import shop; assert shop.PRICE == 2'"
    result = agent.run("go", attempts=2, checks=[check], review=False)
    assert [one.verified for one in result.attempts] == [False, True]
    assert (result.verified, result.changed_files) == (True, ("src/shop.py",))
    assert "/src" in outputs(agent, 2)[0]


def test_without_a_mount_a_check_that_reads_the_original_fails(
    agent, provider, project, monkeypatch
):
    monkeypatch.setattr(copies, "can_mount", lambda root, sandbox: False)
    fill(project, {"a.txt": "right"})
    script(provider, ["echo wrong > a.txt"], [])
    check = f"{PYTHON} -c \"assert open('{project.parent}' + '/project/a.txt').read() == 'right'\""
    assert agent.run("go", attempts=2, checks=[check]).status == "checks_failed"


def test_every_path_to_the_project_leads_into_the_copy(agent, provider, project, kind):
    fill(project, {"a.txt": "old\n", "sub/keep": ""})
    (project / "link").symlink_to(project / "sub")
    before = tree(project.parent)
    provider.when(SUBAGENT, write(project / "five", "5"), say("Written."))
    *_, outside, _, listing = discarded(
        agent,
        provider,
        calls(
            write(project / "one", "1"),
            write("link/two", "2"),
            write("../project/three", "3"),
            call("Bash", command=f"printf 4 > {project}/four"),
            call("Task", prompt="write"),
            write(project.parent / "outside", "x"),
            call("LS", path=str(project)),
            call("Bash", command="cat one sub/two three four five"),
        ),
    )[:9]
    assert ("An attempt cannot change" in outside, listing) == (True, "12345")
    assert tree(project.parent) == before


def test_the_copys_path_is_not_left_in_the_files(agent, provider, project, kind):
    fill(project, {"paths": f"{project}/one\n"})
    script(provider, ["echo $PWD/two >> paths"], [])
    agent.run("go", attempts=2, review=False)
    assert (project / "paths").read_text() == f"{project}/one\n{project}/two\n"


def test_rules_hold_in_a_copy_however_they_name_a_file(agent, provider, project, home):
    fill(project, {"one": "CANARY", "two": "CANARY", ".env": "CANARY", "../near": "CANARY"})
    rules = f'"Read(one)", "Read(/{project}/two)", "Edit(/{project}/kept)", "Read(../near)"'
    fill(home, {"config.toml": f"[permissions]\ndeny = [{rules}]"})
    reads = [call("Read", file_path=name) for name in ("one", "two", ".env", "../near")]
    commands = ["cat two", f"cat {project}/one", "cat ../near", "echo x > kept"]
    others = [call("Grep", pattern="CANAR."), write("kept", "x"), write("new", "x")]
    given = discarded(agent, provider, calls(*reads), *commands, calls(*others))
    assert sum("is denied" in output for output in given) == 9
    assert all("CANARY" not in request.text for request in provider.requests)


def test_graphcoders_own_source_is_not_writable_in_a_copy(agent, provider, project, monkeypatch):
    monkeypatch.setattr(policy, "SOURCE_DIR", project / "own")
    script(provider, [write("own/gate.py", "")], [])
    agent.run("go", attempts=2, review=False)
    assert (tree(project), "is denied" in outputs(agent, 1)[0]) == ({}, True)


@needs("bwrap")
def test_the_sandbox_holds_in_a_copy(agent, provider, project, home):
    commit(project, {"sub/kept": "kept", "a.txt": ""})
    fill(project, {".env": "CANARY"})
    fill(home, {"config.toml": '[permissions]\ndeny = ["Edit(sub/kept)"]'})
    tries = [
        "cat .env",
        "echo x > sub/kept",
        "mv sub moved",
        "mkdir -p .claude; touch .claude/settings.json",
        "echo x >> .git/config",
        f"ls {home}/attempts/*",
        f"touch {project}/made && git add made && git status -s made",
    ]
    fill(project, {"try.sh": "".join(f"({line}) 2>/dev/null || echo no\n" for line in tries)})
    script(provider, ["sh try.sh"], [])
    result = agent.run("go", attempts=2, sandbox=True, review=False)
    assert outputs(agent, 1)[0].split() == ["no"] * 6 + ["A", "made"]
    assert result.changed_files == ("made",)


def test_hooks_work_on_the_copy(agent, provider, project, home, kind):
    hook = f'{{type = "command", command = "echo formatted >> {project}/a.txt"}}'
    fill(home, {"config.toml": f"[[hooks.PostToolUse]]\nhooks = [{hook}]"})
    script(provider, [write("a.txt", "1\n")], [write("a.txt", "22\n")])
    agent.run("go", attempts=2, review=False)
    assert (project / "a.txt").read_text() == "1\nformatted\n"


def test_each_has_its_own_background_commands(agent, provider, project):
    serve = call("Bash", command="sleep 60", run_in_background=True)
    script(provider, [serve, write("a.txt", "1")], [call("BashOutput", bash_id="none")])
    assert agent.run("go", attempts=2, checks=["grep 1 a.txt"], review=False).verified
    assert "Start one with Bash" in outputs(agent, 2)[0]


def test_a_test_that_failed_before_does_not_count_against_an_attempt(agent, provider, project):
    fill(project, {"Makefile": "test:\n\t@echo broken; false\n"})
    script(provider, [write("a.conf", "1")], [])
    result = agent.run("go", attempts=2)
    assert (result.status, (project / "a.conf").read_text()) == ("inconclusive", "1")


@unprivileged
def test_what_cannot_be_read_is_left_out(project, tmp_path):
    fill(project, {"data/base": "", "locked": "", "a.txt": ""})
    for name in ("data", "locked"):
        (project / name).chmod(0)
    measure(project, Budget(), mounted=True)
    copy = WorkingCopy(project, tmp_path / "home", mounted=True)
    copy.make(Budget())
    assert list(tree(copy.folder)) == ["a.txt"]


def test_a_workspace_that_is_too_large_is_refused(agent, provider, project, home):
    with (project / "huge").open("wb") as file:
        file.truncate(2 * 1024**3)
    result = agent.run("go", attempts=2)
    assert (result.status, "1,073,741,824 bytes" in result.cause) == ("error", True)
    assert (provider.requests, copies_in(home)) == ([], [])
    provider.script(say("In place."))
    assert agent.run(attempts=1).text == "In place."
