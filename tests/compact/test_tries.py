import json

from graphcoder.graph.compact.tries import MOST_TRIES, TEMPERATURE
from tests.compact.steps import step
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


def test_a_futile_fix_is_taken_back_and_the_next_try_knows_nothing_of_it(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("w - h"), FINISH, edit("w ** h"), edit("w * h"))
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
    provider.script(edit("w - h"), FINISH, edit("h - w"))
    assert llama.run(TASK, max_iterations=3).status == "max_iterations"
    assert (project / "shapes.py").read_text() == SHAPES.replace("w + h", "h - w")
    assert provider.requests[2].body["temperature"] == 0.3


def test_the_tries_have_a_limit(llama, provider, project):
    fill(project, FILES)
    provider.script(edit("w + 10"), FINISH, *(edit(f"w + {n}0") for n in range(2, MOST_TRIES + 1)))
    provider.script(edit("h + 1", "w + 80"), *[FINISH] * 3)
    assert llama.run(TASK).status == "checks_failed"


def test_an_edit_that_would_break_the_syntax_is_not_shown_again(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("w * * h"), edit("w * h"), FINISH)
    assert llama.run(TASK).status == "done"
    first, second = provider.requests[:2]
    assert second.body["messages"] == first.body["messages"]
    assert second.body["temperature"] == TEMPERATURE
