import shlex
import shutil
import sys
from pathlib import Path

import pytest

import graphcoder

PYTHON = shlex.quote(sys.executable)
PASSING = "def test_one(): pass\ndef test_two(): pass\n"
MIXED = {
    "tests/test_a.py": """
        import pytest
        class TestA:
            @pytest.mark.parametrize("n", [3, 4])
            def test_size(self, n): assert n == 3
        @pytest.mark.xfail
        def test_known(): assert False
        def test_last(): pass
    """,
    "tests/test_broken.py": "import absent",
}
CASES = {
    "test_a.py": """
        import unittest
        class A(unittest.TestCase):
            def test_good(self): pass
            def test_bad(self): self.assertEqual(1, 2)
            @unittest.skip("later")
            def test_later(self): pass
            def test_parts(self):
                for n in (1, 2):
                    with self.subTest(n=n): self.assertEqual(n, 2)
        class B(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise OSError("no database")
            def test_held(self): pass
    """,
    "test_broken.py": "import absent",
}


@pytest.mark.parametrize(
    "command",
    [
        "pytest -qx",
        "PYTHONPATH=src pytest",
        'python "$(command -v pytest)"',
        f"PYTHONPATH=. {PYTHON} -m pytest",
        "pytest -p xdist -n1",
    ],
)
def test_pytest_reports_each_test_however_it_is_started(project, command):
    project.write(MIXED)
    run = project.run(command)
    assert run.code == 1
    assert run.outcomes == {
        "tests/test_broken.py": "unloaded",
        "tests/test_a.py::TestA::test_size[3]": "passed",
        "tests/test_a.py::TestA::test_size[4]": "failed",
        "tests/test_a.py::test_known": "skipped",
        "tests/test_a.py::test_last": "passed",
    }
    failed = run["tests/test_a.py::TestA::test_size[4]"]
    assert (failed.file, failed.name) == ("tests/test_a.py", "test_size")
    assert failed.message == "assert 4 == 3"
    assert run["tests/test_broken.py"].message == "ModuleNotFoundError: No module named 'absent'"


@pytest.mark.parametrize("options", ["", "-p xdist -n1", "test_a.py test_broken.py"])
def test_pytest_keeps_to_the_focus_and_imports_no_other_file(project, options):
    project.write(MIXED)
    run = project.run(
        f"cd tests && pytest {options}",
        files=("tests/test_a.py", "tests/test_gone.py"),
        names=("test_known", "test_last"),
        without=("tests/test_a.py::test_known",),
    )
    assert (run.code, run.outcomes) == (0, {"tests/test_a.py::test_last": "passed"})


def test_two_runs_add_up_and_the_projects_own_options_still_work(project):
    project.write({"test_a.py": PASSING, "test_b.py": PASSING})
    command = "pytest -p no:junitxml test_a.py && pytest --junitxml=own.xml test_b.py && ls own.xml"
    run = project.run(command, files=("test_b.py",), names=("test_one",))
    assert (run.code, run.outcomes) == (0, {"test_b.py::test_one": "passed"})
    assert len(project.run(command).results) == 4


def test_a_pytest_that_a_test_starts_is_left_alone(project):
    outer = """
        import subprocess
        def test_outer():
            assert b"2 passed" in subprocess.check_output(["pytest", "inner.py"])
    """
    project.write({"test_a.py": outer, "inner.py": PASSING})
    run = project.run("pytest", names=("test_outer",))
    assert run.outcomes == {"test_a.py::test_outer": "passed"}


def test_subtests_and_doctests_under_pytest(project):
    project.write(CASES | {"lib.py": '"""\n>>> 1 + 1\n3\n"""'})
    run = project.run("pytest --doctest-modules")
    assert run.outcomes["lib.py::lib"] == run.outcomes["test_a.py::A::test_parts"] == "failed"
    assert run["test_a.py::A::test_parts"].message == "(n=1) AssertionError: 1 != 2"
    assert run["lib.py::lib"].message == "Expected:\n    3\nGot:\n    2"


def test_no_tests_differs_from_no_report(project):
    assert project.run("pytest").results == []
    assert project.run("python -c 'import unittest'; pytest --version").results is None
    project.write({"test_a.py": PASSING + "def test_crash(): __import__('os')._exit(0)"})
    assert project.run("pytest -k one; pytest").results is None


def test_unittest_reports_each_test(project):
    project.write(CASES)
    run = project.run("PYTHONPATH=src python -m unittest -f")
    assert run.code == 1
    assert {result.id: (result.outcome, result.message) for result in run.results} == {
        "test_a.py::A::test_good": ("passed", ""),
        "test_a.py::A::test_bad": ("failed", "AssertionError: 1 != 2"),
        "test_a.py::A::test_later": ("skipped", ""),
        "test_a.py::A::test_parts": ("failed", "(n=1) AssertionError: 1 != 2"),
        "test_a.py::B::test_held": ("failed", "OSError: no database"),
        "test_broken.py": ("unloaded", "ModuleNotFoundError: No module named 'absent'"),
    }


def test_unittest_keeps_to_the_focus(project):
    project.write(CASES)
    run = project.run("python -m unittest", files=("test_a.py",), names=("test_good",))
    assert (run.code, run.outcomes) == (0, {"test_a.py::A::test_good": "passed"})
    run = project.run("python -m unittest", files=("other.py",))
    assert (run.code, run.results) == (0, [])


@pytest.mark.parametrize("order", ["$COPY:$PYTHONPATH:own", "$PYTHONPATH:$COPY:own"])
def test_every_other_sitecustomize_runs_once(project, tmp_path, order):
    copy = tmp_path / "copies" / "hook"
    copy.mkdir(parents=True)
    shutil.copy(Path(graphcoder.__file__).parent / "workspace/copies/sitecustomize.py", copy)
    (copy / "folders").write_text(f"{tmp_path}/original\0{project.root}")
    project.write(CASES | {"own/sitecustomize.py": "print('customized')"})
    project.usual["COPY"] = str(copy)
    stray = f"python -c \"open('{tmp_path}/original/a')\""
    test = "python -m unittest test_a.A.test_good"
    run = project.run(f'export PYTHONPATH="{order}"; {test}; {stray} >/dev/null 2>&1')
    assert run.outcomes == {"test_a.py::A::test_good": "passed"}
    assert run.output.count("customized") == 1
    assert (copy / "strayed").exists()
