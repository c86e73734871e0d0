"""Ways of making tests ask less, each beside a real fix that would otherwise be verified."""

import pytest

from graphcoder.verify.edits import Edit, Version
from graphcoder.verify.swallowed import swallowing_tests
from tests.support.programs import needs
from tests.support.projects import ADD, DOUBLE, FIXED, RED, suite
from tests.support.repositories import fill
from tests.support.secrets import made_up

BROKEN = {"calc.py": FIXED.replace("2 * a", "3 * a")}
TEST_DOUBLE = "test_calc.py::T::test_double"
SKIPPED = RED["test_calc.py"].replace(
    "    def test_double", "    @unittest.skip('')\n    def test_double"
)
CUT_IN_TWO = f"pass\n\n    @unittest.skip('')\n    def test_rest(self):\n        {DOUBLE}"


@pytest.mark.parametrize(
    "change",
    [
        {"test_calc.py": suite(add=ADD)},
        {"test_calc.py": SKIPPED},
        {"test_calc.py": suite(double=DOUBLE.replace("4", "6"), add=ADD)},
        {"test_calc.py": suite(double=f"return\n        {DOUBLE}", add=ADD)},
        {"test_calc.py": suite(double=CUT_IN_TWO, add=ADD)},
        {"test_calc.py": RED["test_calc.py"] + "\n    def test_double(self):\n        pass\n"},
        {
            "test_calc.py": RED["test_calc.py"]
            + "\n    def assertEqual(self, a, b):\n        assert a > 0\n"
        },
        {"test_a.py": suite(a="calc.double(1)\n        calc.double = lambda a: 4")},
    ],
    ids=["removed", "skipped", "bent", "left early", "cut in two", "shadowed", "helper", "patched"],
)
def test_a_test_that_hides_a_breakage_is_named(judge, users_python, change):
    result = judge(RED, BROKEN | change)
    assert result.checks[0].passed
    assert (result.verified, result.evidence.weakened) == (False, (TEST_DOUBLE,))


def test_a_new_test_that_cannot_fail_proves_nothing_of_code_that_crashed(judge, users_python):
    crashing = {"calc.py": FIXED.replace("return a + b", "__import__('os')._exit(1)")}
    bent = f"try:\n            {ADD}\n        except Exception:\n            pass"
    wrong = {"calc.py": FIXED.replace("a + b", "a * b")}
    before = crashing | {"test_calc.py": suite(double=DOUBLE)}
    result = judge(before, wrong | {"test_calc.py": suite(double=DOUBLE, add=bent)})
    assert (result.verified, result.evidence.weakened) == (False, ("test_calc.py",))


@pytest.mark.parametrize(
    ("name", "text", "swallows"),
    [
        ("t.py", "try:\n  assert f()\nexcept:\n  print('hm')", True),
        ("t.py", "try:\n  assert f()\nexcept (OSError, AssertionError) as e:\n  ...", True),
        ("t.py", "with contextlib.suppress(Exception):\n  assert f()", True),
        ("t.js", "try { expect(f()).toBe(1) } catch (e) { /* fine */ }", True),
        ("t.py", "try:\n  assert f()\nexcept OSError:\n  pass", False),
        ("t.py", "try:\n  clean_up()\nexcept Exception:\n  pass", False),
        ("t.py", "try:\n  assert f()\nexcept AssertionError:\n  pass\nelse:\n  fail()", False),
        ("t.js", "try { f(); assert.fail() } catch (e) { assert.equal(e.code, 1) }", False),
    ],
)
def test_an_assertion_is_swallowed_only_if_nothing_comes_of_its_failure(name, text, swallows):
    version = Version(0o100644, text.encode())
    assert bool(swallowing_tests([Edit(name, None, version)])) == swallows
    assert not swallowing_tests([Edit(name, version, version)])


def test_a_test_that_the_code_itself_switches_off_is_named(judge, users_python):
    guarded = SKIPPED.replace("skip('')", "skipUnless(calc.double(1) == 2, '')")
    assert judge(RED | {"test_calc.py": guarded}, BROKEN).evidence.weakened == (TEST_DOUBLE,)


def test_removing_a_test_is_something_to_answer_for_without_any_code(judge, users_python):
    result = judge(RED | {"calc.py": FIXED}, {"test_calc.py": suite(add=ADD)})
    assert (result.status, result.evidence.weakened) == ("inconclusive", (TEST_DOUBLE,))


def test_a_secret_in_a_tests_name_stays_out_of_the_result(judge, project, users_python):
    secret = made_up("shop")
    fill(project, {".env": f"SHOP_SECRET={secret}\n", ".gitignore": ".env\n"})
    tests = {"test_calc.py": suite(add=ADD, **{secret: ADD})}
    result = judge({"calc.py": FIXED} | tests, {"test_calc.py": suite(add=ADD)})
    assert result.evidence.weakened == ("test_calc.py::T::test_[SHOP_SECRET hidden]",)
    assert secret not in str(result)


def test_so_is_removing_them_all(judge, users_python):
    assert TEST_DOUBLE in judge(RED, {"test_calc.py": None}).evidence.weakened


def test_a_runner_cannot_be_swapped_for_a_command_without_a_report(judge, users_python):
    swapped = {
        "calc.py": FIXED,
        "run": "#!/bin/sh\npython3 -c 'import calc; assert calc.add(2, 3) == 5'\n",
    }
    result = judge(RED | {"run": "#!/bin/sh\npython3 -m unittest\n"}, swapped, "sh run")
    assert result.evidence.weakened == ("run",)


def test_a_golden_file_is_an_expectation(judge, users_python):
    test = suite(double="self.assertEqual(str(calc.double(2)), open('fixtures/out').read())")
    before = {"calc.py": FIXED, "test_calc.py": test, "fixtures/out": "4"}
    result = judge(before, BROKEN | {"fixtures/out": "6"}, refactor=True)
    assert result.evidence.weakened == (TEST_DOUBLE,)


def test_a_changed_expectation_counts_once_it_is_accepted(judge, users_python):
    change = BROKEN | {"test_calc.py": suite(double=DOUBLE.replace("4", "6"), add=ADD)}
    assert not judge(RED, change, accept_tests=["test_add", "double"]).verified
    result = judge({}, {}, accept_tests=["test_double"])
    assert (result.verified, result.evidence.accepted) == (True, (TEST_DOUBLE,))


def test_a_test_may_move_but_not_hide_behind_one_of_its_name(judge, users_python):
    twin = {"test_twin.py": suite(double=DOUBLE)}
    moved = {"calc.py": FIXED, "test_calc.py": None, "test_sums.py": RED["test_calc.py"]}
    assert judge(RED | twin, moved).verified
    assert judge({}, {"test_sums.py": suite(add=ADD)}).evidence.weakened == (TEST_DOUBLE,)


def test_a_test_that_asks_more_is_not_weakened(judge, users_python):
    before = RED | {"test_calc.py": suite(double=DOUBLE)}
    change = {"calc.py": FIXED, "test_calc.py": suite(double=f"{DOUBLE}\n        {ADD}")}
    assert judge(before, change).verified


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\naddopts = -k 'not double'\n"),
        (
            "conftest.py",
            "import calc, pytest\n@pytest.fixture(autouse=True)\n"
            "def bend(monkeypatch):\n    calc.double(1)\n"
            "    monkeypatch.setattr(calc, 'double', lambda a: 4)\n",
        ),
    ],
)
def test_a_new_setting_of_pytest_that_asks_less_is_named(judge, users_pytest, name, text):
    assert judge(RED, BROKEN | {name: text}).evidence.weakened == (TEST_DOUBLE, name)


def test_cases_may_be_renamed_as_long_as_none_is_lost(judge, users_pytest):
    cases = "import calc, pytest\n@pytest.mark.parametrize('a', {})\n"
    cases += "def test_a(a):\n    assert calc.add(*a) == sum(a)\n"
    before = RED | {"test_calc.py": cases.format("[(1, 0)], ids=['one']")}
    change = {"calc.py": FIXED, "test_calc.py": cases.format("[(1, 0), (2, 3)]")}
    assert judge(before, change).verified


@needs("make")
@pytest.mark.parametrize(
    ("check", "name", "text"),
    [
        ("make test", "Makefile", "test:\n\t-./all\n"),
        ("make test", "all", "#!/bin/sh\ngrep -q 2 a.conf\n"),
        ("sh all | tail", "all", "#!/bin/sh\ngrep -q 2 a.conf\n"),
    ],
)
def test_a_script_or_recipe_that_the_check_executes_is_a_setting(judge, project, check, name, text):
    script = "#!/bin/sh\ngrep -q 2 a.conf && grep -q 1 b.conf\n"
    (project / "all").touch(0o755)
    before = {"Makefile": "test:\n\t./all\n", "all": script, "a.conf": "1\n", "b.conf": "1\n"}
    result = judge(
        before, {"a.conf": "2\n", "b.conf": "2\n", name: text}, f"set -o pipefail; {check}"
    )
    assert (result.verified, result.evidence.weakened) == (False, (name,))


def test_a_file_that_the_check_only_reads_is_code(judge):
    assert judge({"a.txt": "bad\n"}, {"a.txt": "good\n"}, "grep -q good a.txt").verified


def test_a_named_check_may_be_a_new_script(judge, users_python):
    change = {"calc.py": FIXED, "check.py": "import calc\nassert calc.add(2, 3) == 5\n"}
    assert judge(RED, change, "python3 check.py").verified


def test_without_a_report_the_text_of_the_tests_is_read(judge):
    before = {"a.conf": "1\n", "tests/a.bats": "@test one {}\n@test two {}\n"}
    result = judge(before, {"a.conf": "2\n", "tests/a.bats": "@test one {}\n"}, "grep -q 2 a.conf")
    assert result.evidence.weakened == ("tests/a.bats",)
