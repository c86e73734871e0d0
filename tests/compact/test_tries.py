import json

import pytest

from graphcoder.graph.compact.tries import MOST_TRIES, TEMPERATURE
from tests.compact.steps import repair, step
from tests.support.agent import PYTHON
from tests.support.repositories import fill

SHAPES = "def area(w, h):\n    return w + h\n\n\ndef side(a):\n    return a\n"
TESTS = """import unittest, shapes
class T(unittest.TestCase):
    def test_area(self): self.assertEqual(shapes.area(2, 3), 6)
    def test_flat_area(self): self.assertEqual(shapes.area(2, 0), 0)
"""
FILES = {"shapes.py": SHAPES, "t.py": TESTS, "Makefile": f"test:\n\t{PYTHON} -m unittest t\n"}
TASK = "Fix area() in shapes.py"
FINISH = step("finish", answer="Fixed.")


def edit(new, old="w + h"):
    return step("Edit", file_path="shapes.py", old_string=old, new_string=new)


def retry(new):
    return repair("return w + h", f"return {new}")


def test_a_futile_fix_is_taken_back_and_the_next_try_knows_nothing_of_it(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("w - h"), FINISH, retry("w ** h"), retry("w * h"))
    result = llama.run(TASK)
    assert (result.status, result.verified) == ("done", True)
    assert result.text == "Hm.\nChanged shapes.py."
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")
    tries = provider.requests[:4]
    assert [each.body["temperature"] for each in tries] == [0.1, 0.1, TEMPERATURE, TEMPERATURE]
    assert "return w + h" in tries[3].last and "w ** h" not in json.dumps(tries[3].body)


def test_a_fix_that_mends_some_tests_stays(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("6"), FINISH, edit("return w * h", "return 6"), FINISH)
    assert llama.run(TASK).verified
    assert "return 6" in provider.requests[2].last


def test_the_last_try_is_left_to_look_at_and_the_users_temperature_holds(
    llama, provider, project, monkeypatch
):
    monkeypatch.setenv("GRAPHCODER_SAMPLER__TEMPERATURE", "0.3")
    fill(project, FILES)
    provider.script(edit("w - h"), FINISH, retry("h - w"))
    result = llama.run(TASK, max_iterations=3)
    assert (result.status, result.text) == ("max_iterations", "")
    assert (project / "shapes.py").read_text() == SHAPES.replace("w + h", "h - w")
    assert provider.requests[2].body["temperature"] == 0.3


def test_the_tries_have_a_limit(llama, provider, project):
    fill(project, FILES)
    later = ((retry if n % 4 else edit)(f"w + {n}0") for n in range(2, MOST_TRIES + 1))
    provider.script(edit("w + 10"), FINISH, *later)
    provider.script(edit("h + 1", "w + 80"), *[FINISH] * 3)
    assert llama.run(TASK).status == "checks_failed"


def test_an_edit_that_would_break_the_syntax_is_not_shown_again(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("w * * h"), retry("w * h"), FINISH)
    assert llama.run(TASK).status == "done"
    second = provider.requests[1]
    assert "w * * h" not in json.dumps(second.body)
    assert second.body["temperature"] == TEMPERATURE


@pytest.mark.parametrize("reads_again", [False, True])
def test_what_the_user_saved_meanwhile_is_never_taken_back(llama, provider, project, reads_again):
    def save(request):
        with (project / "shapes.py").open("a") as file:
            file.write("# Mine\n")
        return step("Read", file_path="shapes.py") if reads_again else FINISH

    fill(project, FILES)
    provider.script(edit("w - h"), save, *[FINISH] * reads_again)
    provider.script(edit("h - w", "w - h"), FINISH, edit("w * h", "h - w"), FINISH)
    assert llama.run(TASK).verified
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*") + "# Mine\n"


@pytest.mark.parametrize("task", ["Add a docstring to area()", "Fix the docstring of area()"])
def test_a_change_that_was_not_for_the_test_stays(llama, provider, project, task):
    fill(project, FILES)
    provider.script(edit('h):\n    """Area."""', "h):"), FINISH, edit("w * h"), FINISH)
    assert llama.run(task).verified
    assert "Area." in (project / "shapes.py").read_text()


def test_a_helper_goes_with_the_try_that_added_it(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("sub(w, h)\n\n\ndef sub(a, b):\n    return a - b"), FINISH, retry("w * h"))
    assert llama.run(TASK).verified
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")


def test_after_the_user_denies_it_nothing_more_is_taken_back(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("w - h"), FINISH, edit("h - w", "w - h"), FINISH)
    provider.script(edit("w * h", "h - w"), FINISH)
    denied = []

    def approve(question):
        is_back = "+    return w + h" in question.preview
        denied.extend([question] * is_back)
        return not is_back

    assert llama.run(TASK, approve, yes=False).verified
    assert len(denied) == 1


@pytest.mark.parametrize(("name", "check"), [("area", "shapes.X"), ("it", "shapes.BoxArea")])
def test_a_bugs_test_is_known_by_part_of_the_name_or_by_its_output(
    llama, provider, project, name, check
):
    test = f"import unittest, shapes\nclass T(unittest.TestCase):\n def test_{name}(self):\n"
    fill(project, FILES | {"shapes.py": "X = BoxArea = 0\n", "t.py": f"{test}  assert {check}\n"})
    provider.script(edit("0.0", "0"), FINISH, repair("X = BoxArea = 0", "X = BoxArea = 1"))
    assert llama.run("Fix BoxArea in shapes.py").verified


@pytest.mark.parametrize("named", [False, True])
def test_tests_that_passed_before_verify_nothing_unless_the_user_named_them(
    llama, provider, project, named
):
    fill(project, FILES | {"shapes.py": SHAPES.replace("+", "*")})
    provider.script(edit("return -a", "return a"), FINISH)
    result = llama.run("Fix side() in shapes.py", checks=["make test"] if named else None)
    assert (result.status, result.checks[0].passed, result.verified) == ("done", True, named)
