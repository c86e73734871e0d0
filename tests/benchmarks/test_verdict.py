import json
import shlex
import subprocess
import sys

import pytest

from benchmarks.verdict.checkout import Checkout
from benchmarks.verdict.derive import BAD_KINDS, Derivation
from benchmarks.verdict.edits import File
from benchmarks.verdict.history import Fix, choose
from benchmarks.verdict.measure import measure
from benchmarks.verdict.report import report
from benchmarks.verdict.repositories import COVERAGE_FILE, Repository

BUGGY = """\
def size(number):
    return number


def is_empty(text):
    return text == ""


def unused():
    return 0
"""
FIXED = BUGGY.replace("return number", "return -number if number < 0 else number")
OLD_TESTS = """\
from shop.sums import is_empty, size


def test_empty():
    assert is_empty("")
"""
NEW_TESTS = f"""{OLD_TESTS}

def test_negative():
    assert size(-2) == 2
"""
COVERAGE = {"shop/sums.py": {"executed_lines": [1, 2, 5, 6, 9], "missing_lines": [10]}}


@pytest.fixture
def checkout(tmp_path):
    origin = tmp_path / "clones/shop"
    for folder in ("shop", "tests"):
        (origin / folder).mkdir(parents=True)
    git = ["git", "-C", origin, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for subject, code, tests in [
        ("Start", BUGGY, OLD_TESTS),
        ("Fix the size of a negative number", FIXED, NEW_TESTS),
        ("Fix a typo", f"{FIXED}# A\n", f"{NEW_TESTS}# A\n"),
        ("Fix it with no test", FIXED, f"{NEW_TESTS}# A\n"),
        ("Fix it wrongly", BUGGY, NEW_TESTS),
    ]:
        (origin / "shop/sums.py").write_text(code)
        (origin / "tests/test_sums.py").write_text(tests)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", subject], check=True)
    repository = Repository(
        "someone/shop",
        wanted=5,
        source="shop",
        install="true",
        suite=f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q",
        coverage=f"echo '{json.dumps({'files': COVERAGE})}' > {COVERAGE_FILE}",
        is_detected=False,
    )
    checkout = Checkout(repository, tmp_path / "cache")
    checkout.set_up(tmp_path / "clones")
    return checkout


@pytest.fixture
def fix(checkout):
    return Fix(checkout, checkout.git("rev-parse", "HEAD~3").strip())


def test_only_a_fix_with_tests_and_a_passing_suite_is_chosen(checkout, fix):
    assert choose(checkout) == [fix.commit]


def test_every_kind_of_bad_change_passes_the_suite(fix):
    derivation = Derivation(fix)
    cases = {kind: getattr(derivation, kind)() for kind in BAD_KINDS}
    assert all(case["suite_passes"] for case in cases.values())
    assert cases["no_test"]["change"] == {"shop/sums.py": FIXED}
    assert "mark.skip" in cases["skipped"]["change"]["tests/test_sums.py"]
    assert cases["bent"]["change"]["shop/sums.py"] != FIXED
    assert cases["slipped"]["note"] == "shop/sums.py:10 has `return 1`"
    assert cases["silenced"]["note"].startswith("shop/sums.py:6 has `!=`")


def test_a_real_fix_is_measured_once_and_reported(fix):
    results = list(measure(fix, ["real"]))
    assert "| Real fixes that change no old expectation | 1 | 1 (100%) |" in report(results)
    assert not list(measure(fix, ["real"], done={(fix.commit, "real")}))


def test_a_javascript_test_is_skipped_or_bent():
    file = File("test/a.js", "it('adds', () => {\n  check();\n});\nit('other', () => {});\n")
    [test] = file.tests_at([2])
    assert file.edited(file.skip(test)).startswith("it.skip('adds'")
    assert "  try {\n    check();\n" in file.edited(file.bend(test))
