import subprocess
import sys

import pytest

from graphcoder.config.settings import Settings
from graphcoder.text import clip_middle
from graphcoder.verify.detect import command_to_run
from graphcoder.verify.failures import is_no_worse, new_tests, read_failure
from tests.support.repositories import fill

PYTEST = """import logging, pytest
@pytest.fixture
def broken(): raise OSError
def test_error(broken): pass
@pytest.mark.parametrize("text", ["a - b"])
def test_param(text):
    logging.error("only a log line")
    assert not text
def test_fine(): pass
"""
UNITTEST = """import unittest
class T(unittest.TestCase):
    def test_error(self): raise OSError
    def test_sub(self):
        for n in (0, 1):
            with self.subTest(n=n): self.assertEqual(n, 0)
    @unittest.expectedFailure
    def test_known(self): self.fail()
"""
# For each runner: how it reports the failure of NAME, and its summary of COUNT failures.
SAMPLES = {
    "cargo": ("test m::NAME ... FAILED", "test result: FAILED. 1 passed; COUNT failed; TIMEs"),
    "go": ("--- FAIL: NAME (TIMEs)", "FAIL\nFAIL\texample.com/m\tTIMEs"),
    "tap": ("not ok COUNT - NAME", "# fail COUNT\n# duration_ms TIME"),
    "node": ("✖ NAME (TIMEms)", "ℹ fail COUNT"),
    "jest": ("FAIL a.test.js (TIME s)\n  ● sum › NAME", "Test Suites: 1 failed, 1 total"),
    "vitest": (" FAIL  a.test.ts > sum > NAME", " Test Files  1 failed (1)"),
    "mocha": ("  COUNT) sum\n       NAME:\n     Error: TIME", "  COUNT failing"),
    "rspec": ("rspec ./spec/a_spec.rb:1COUNT # sum NAME", "9 examples, COUNT failures"),
    "mix": ("  COUNT) test NAME (SumTest)", "9 tests, COUNT failures"),
    "maven": ("[ERROR] a.SumTest.NAME -- Time elapsed: TIME s <<< FAILURE!", "BUILD FAILURE"),
    "gradle": ("SumTest > NAME() FAILED", "> Task :test FAILED"),
}


def printed_by(folder, *arguments):
    command = [sys.executable, "-m", *arguments]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def sample(runner, names, time):
    each, summary = SAMPLES[runner]
    text = "\n".join([*(each.replace("NAME", name) for name in names), summary])
    return read_failure(text.replace("COUNT", str(len(names))).replace("TIME", time), 1)


def test_pytests_failures_are_named_without_their_messages(project):
    fill(project, {"test_a.py": PYTEST})
    output = printed_by(project, "pytest", "-q")
    expected = ["ERROR test_a.py::test_error", "FAILED test_a.py::test_param[a - b]"]
    assert read_failure(output, 1)["tests"] == expected
    assert read_failure(clip_middle(output, 600), 1)["tests"] == expected


def test_unittests_failures_include_subtests_and_are_unknown_once_cut(project):
    fill(project, {"test_a.py": UNITTEST})
    output = printed_by(project, "unittest")
    error, subtest = read_failure(output, 1)["tests"]
    assert error.startswith("ERROR: test_error")
    assert subtest.endswith("(n=1)")
    cut = read_failure(clip_middle(output, 400), 1)
    assert not is_no_worse(cut, cut)


@pytest.mark.parametrize("runner", SAMPLES)
def test_only_a_new_failing_test_makes_a_run_worse(runner):
    before = sample(runner, ["first", "second"], "0.11")
    assert is_no_worse(before, sample(runner, ["second"], "2.5"))
    swapped = sample(runner, ["second", "third"], "0.11")
    assert not is_no_worse(before, swapped)
    assert ["third" in name for name in new_tests(before, swapped)] == [True]


def test_a_crash_is_worse_than_failing_tests():
    before = sample("go", ["first"], "0.1")
    assert not is_no_worse(before, before | {"exit_code": 139})
    assert not is_no_worse(before, read_failure("syntax error", 1))


def test_unknown_output_may_differ_in_times_and_lines_but_not_in_counts():
    before = read_failure("12:00:01 a.c:10:5: 3 wrong at 0x7ffe12ab, took 1.5s", 1)
    assert is_no_worse(before, read_failure("12:09:44 a.c:12:5: 3 wrong at 0x7ffe99cd, took 2s", 1))
    assert not is_no_worse(
        before, read_failure("12:00:01 a.c:10:5: 4 wrong at 0x7ffe12ab, took 1.5s", 1)
    )


def test_a_run_that_stopped_early_is_never_no_worse(project):
    fill(project, {"test_a.py": PYTEST})
    stopped = read_failure(printed_by(project, "pytest", "-q", "-x"), 1)
    assert stopped["tests"]
    assert not is_no_worse(stopped, stopped)


@pytest.mark.parametrize("runner", [command_to_run("pytest -q", Settings()), "unittest"])
def test_another_exception_makes_a_failure_new(project, runner):
    fill(project, {"test_a.py": UNITTEST, "test_b.py": "import lib", "lib.py": "import absent\n"})
    fill(project, {"pytest.ini": "[pytest]\naddopts = -x -q -rs"})
    before = read_failure(printed_by(project, *runner.split()), 1)
    assert {"OSError", "ModuleNotFoundError 'absent'"} <= set(before["raised"].values())
    assert is_no_worse(before, before)
    fill(project, {"lib.py": "import absent\ndef (\n"})
    now = read_failure(printed_by(project, *runner.split()), 1)
    assert ["now with SyntaxError" in test for test in new_tests(before, now)] == [True]
    assert not is_no_worse(before, now)
