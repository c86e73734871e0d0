import os
import re
import sys
import venv

import pytest

from graphcoder.events import Check
from graphcoder.workspace import scratch
from graphcoder.workspace.copies import copy
from tests.support.agent import REVIEWER
from tests.support.processes import eventually
from tests.support.programs import needs
from tests.support.provider import call, say
from tests.support.repositories import fill, fingerprint

UNITTEST = "python3 -m unittest discover"
TESTS = """import unittest, lib
class T(unittest.TestCase):
    def test_old(self): self.assertEqual(lib.OLD, 1)
    def test_x(self): self.assertEqual(lib.X, 1)
"""
LIB = "OLD = 0\nX = 1\n"
GIVE_UP = [say(f"Done {n}.") for n in range(4)]


def bash(command):
    return call("Bash", command=command)


def is_told_of_a_regression(agent):
    return re.search("failures are new.*\n- .*test_x|It passed before", agent.requests()[2].last)


def makefile(recipe):
    return {"Makefile": f"test:\n\t@{recipe}\n"}


def test_an_old_failure_is_reported_and_left_alone(agent, provider, project, users_python, route):
    fill(project, {"lib.py": "OLD = X = 0\n", "test_lib.py": TESTS})
    seen = {}

    def done(request):
        seen.update(fingerprint(project))
        return say("Done.")

    provider.script(
        bash("sed -i '1i # moves every line' lib.py test_lib.py; echo X = 1 >> lib.py"), done
    )
    result = agent.run("go")
    assert (result.status, result.verified, result.review) == ("done", True, "approved")
    assert result.checks == (Check(command=UNITTEST, passed=False),)
    assert result.failed_before == (UNITTEST,)
    assert [(e.passed, e.failed_before) for e in agent.seen("checked")] == [(False, True)]
    assert "Failing as before: test_lib.py::T::test_old" in agent.requests(REVIEWER)[0].last
    assert fingerprint(project) == seen
    assert not list(scratch.root().glob("*/copy"))


def test_the_executor_is_told_only_of_new_failures(agent, provider, project, users_python):
    fill(project, {"lib.py": "OLD = X = 0\n", "test_lib.py": TESTS})
    provider.script(bash("echo X = 2 >> lib.py"), say("Done."))
    provider.script(bash("sed -i s/2/1/ lib.py"), say("Mended."))
    result = agent.run("go")
    news = agent.requests()[2].last.partition("These failures are new")[2]
    assert "test_x" in news
    assert "test_old" not in news
    assert (result.status, result.failed_before) == ("done", (result.checks[0].command,))


def test_an_editable_install_excuses_no_regression(agent, provider, project, users_python, route):
    fill(project, {"src/lib.py": "OLD = X = 1\n", "test_lib.py": TESTS})
    fill(users_python, {"lib.pth": f"{project}/src\n"})
    provider.script(bash("echo X = 2 >> src/lib.py"), *GIVE_UP)
    assert agent.run("go").status == "checks_failed"
    assert is_told_of_a_regression(agent)


@needs("make")
def test_a_venv_and_absolute_paths_lead_to_the_old_code(agent, provider, project, route):
    venv.create(project / ".venv", symlinks=True)
    packages = next(project.glob(".venv/lib/*/site-packages"))
    fill(packages, {"lib.pth": f"{project}/link\n"})
    (project / "link").symlink_to(project / "src")
    fill(project, {"src/lib.py": "OLD = X = 1\n", "suite.py": TESTS})
    fill(project, makefile(f"cd {project} && .venv/bin/python -m unittest suite"))
    provider.script(bash("echo X = 2 >> src/lib.py"), *GIVE_UP)
    assert agent.run("go").status == "checks_failed"
    assert is_told_of_a_regression(agent)


def test_an_import_of_the_changed_code_is_never_trusted(
    agent, provider, project, users_python, route
):
    fill(project, {"src/real.py": "OLD = X = 1\n", "test_lib.py": TESTS})
    fill(users_python, {"lib.py": f"exec(open('{project}/src/real.py').read())"})
    provider.script(bash("echo X = 2 >> src/real.py"), *GIVE_UP)
    assert agent.run("go").status == "checks_failed"


@needs("make")
def test_files_that_were_added_removed_or_made_runnable_are_put_back(
    agent, provider, project, route
):
    fill(project, {"gone/a": "", "script": "", "swap": ""})
    recipe = "test -f gone/a -a ! -x script -a ! -e new -a -f swap"
    fill(project, makefile(recipe))
    changes = "rm -r gone swap; chmod +x script; mkdir new swap; touch new/b swap/c"
    provider.script(bash(changes), *GIVE_UP)
    assert agent.run("go").status == "checks_failed"
    assert is_told_of_a_regression(agent)


def test_failures_are_compared_even_if_the_model_sees_only_a_few(
    agent, provider, project, users_pytest
):
    os.environ["PYTEST_ADDOPTS"] = "--tb=no"
    cases = "@pytest.mark.parametrize('n', range(400))\ndef test_n(n): assert lib.ok(n)"
    fill(
        project,
        {"lib.py": "ok = lambda n: n == 200\n", "test_lib.py": f"import lib, pytest\n{cases}"},
    )
    provider.script(bash("sed -i s/200/201/ lib.py"), say("Done."))
    agent.run("go", max_iterations=3)
    report, _, news = agent.requests()[2].last.partition("These failures are new")
    assert "test_n[200]" not in report
    assert re.findall(r"^- (\S+):", news, re.MULTILINE) == ["test_lib.py::test_n[200]"]


def test_pytest_is_compared_whatever_its_settings_say(agent, provider, project, users_pytest):
    fill(project, {"lib.py": LIB, "test_lib.py": TESTS, "test_extra.py": "import absent"})
    settings = "[pytest]\naddopts = -x -q -rs --junitxml=out.xml"
    fill(project, {"pytest.ini": settings, ".gitignore": "*.xml\n.pytest_cache"})
    provider.script(bash("echo X = 2 >> lib.py; touch out.xml coverage.xml"), say("Done."))
    provider.script(bash("sed -i '$d' lib.py; echo OLD = 1 >> lib.py"), say("Mended."))
    result = agent.run("go")
    news = agent.requests()[2].last.partition("These failures are new")[2]
    assert re.findall(r"^- (\S+):", news, re.MULTILINE) == ["test_lib.py::T::test_x"]
    assert (result.status, result.failed_before) == ("done", ("python -m pytest -q",))


@needs("make")
@pytest.mark.parametrize(("change", "status"), [("b", "inconclusive"), ("a", "checks_failed")])
def test_unknown_output_is_compared_as_text(agent, provider, project, route, change, status):
    fill(project, {"a": "broken\n"} | makefile("cat a; echo $$PWD took 0.$$$$s; false"))
    provider.script(bash(f"echo worse >> {change}"), *GIVE_UP)
    assert agent.run("go").status == status


def test_a_named_check_must_pass_whatever_was_before(agent, provider, project, users_python):
    fill(project, {"lib.py": LIB, "test_lib.py": TESTS})
    provider.script(bash("touch a"), *GIVE_UP)
    result = agent.run("go", checks=[UNITTEST])
    assert result.status == "checks_failed"
    assert agent.seen("experimenting") == []


@pytest.mark.parametrize(
    ("also", "reason"),
    [
        ("echo more >> dev.db", "dev.db has changed too"),
        ("sleep 30 >/dev/null 2>&1 &", "background command"),
        (
            "touch ../env/lib/python{}.{}/site-packages/new.py".format(*sys.version_info),
            "installed",
        ),
    ],
)
def test_in_doubt_an_old_failure_is_not_excused(
    agent, provider, project, users_python, also, reason
):
    fill(project, {"lib.py": "OLD = X = 0\n", "test_lib.py": TESTS, "dev.db": ""})
    fill(project, {".gitignore": "dev.db"})
    provider.script(bash(f"echo X = 1 >> lib.py; {also}"), *GIVE_UP)
    result = agent.run("go")
    assert (result.status, reason in result.cause) == ("inconclusive", True)


@needs("make")
def test_without_a_copy_a_failure_is_new(agent, provider, project, monkeypatch):
    monkeypatch.setattr(copy, "MAX_BYTES", 1000)
    fill(project, {"big": "x" * 1001} | makefile("false"))
    provider.script(bash("echo 1 > b"), *GIVE_UP)
    assert agent.run("go").status == "checks_failed"
    assert "is not known: the workspace has over" in agent.requests()[2].last


@needs("make")
def test_cancelling_ends_the_earlier_run_and_removes_the_copy(agent, provider, project, tmp_path):
    began = tmp_path / "began"
    fill(project, makefile(f"test -e new || test -e {began} || (touch {began}; sleep 60); false"))
    provider.script(bash("echo 1 > new"), *GIVE_UP)
    for event in agent.stream("go"):
        if event.type == "experimenting":
            assert eventually(began.exists)
            break
    assert agent.state()["turn"]["status"] == "cancelled"
    assert not list(scratch.root().glob("*/copy"))
    assert "fails in the same way" in agent.run().cause
