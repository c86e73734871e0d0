import re

import pytest

from graphcoder.graph.compact.additions import Addition, asked_for
from tests.compact.steps import offered, step
from tests.support.provider import call, say
from tests.support.repositories import fill

BAG = "class Bag:\n    def size(self):\n        return 1\n"
BOX = BAG.replace("Bag", "Box")


@pytest.mark.parametrize(
    ("task", "addition"),
    [
        ("Give Bag an empty() method", Addition("empty", True)),
        ("a.py needs a new function, `area`.", Addition("area", False)),
        ("Write a function called area that multiplies", Addition("area", False)),
        ("Add an is_empty method to Bag", Addition("is_empty", True)),
        ("Add a function that multiplies", None),
        ("Add a call to the function exit()", None),
        ("Add a helper function", None),
        ("Add a function called when the timer fires", None),
        ("Add a test for a parse_date function", None),
        ("Add logging and a `print()` function call", None),
        ("Fix it. Do not add a `helper()` function.", None),
    ],
)
def test_what_a_task_asks_to_add(task, addition):
    assert asked_for(task) == addition


def test_a_new_method_is_written_alone_and_goes_into_its_class(llama, provider, project):
    fill(project, {"a.py": f"{BAG}\n\n{BOX}"})
    method = "def drop(self, name):\n        return name\n"
    provider.script(step("Write", file_path="a.py", content=method), step("finish", answer="Done."))
    assert llama.run("Add a drop(name) method to Bag that removes it").status == "done"
    assert (project / "a.py").read_text() == f"{BAG}\n    {method}\n\n{BOX}"
    first, second = map(offered, provider.requests[:2])
    assert list(first) == ["Write"] and "finish" in second
    pattern = first["Write"]["content"]["pattern"]
    assert re.match(pattern, "def drop(self, name): pass")
    assert not any(re.match(pattern, f"def drop({wrong}): pass") for wrong in ("name", "self"))


def test_a_function_for_a_new_file_is_not_forced_into_an_old_one(llama, provider, project):
    fill(project, {"a.py": BAG})
    provider.script(step("Write", file_path="b.py", content="def big(bag):\n    return True\n"))
    llama.run("Create b.py with a function big(bag) for a Bag", max_iterations=1)
    assert offered(provider.requests[0])["Write"]["file_path"] == {"type": "string"}


def test_a_change_that_does_not_define_it_is_not_done(small, provider, project):
    fill(project, {"a.py": BAG})
    edit = call("Edit", file_path="a.py", old_string="return 1", new_string="return 0")
    provider.script(edit, *[say("It has the method now.")] * 2)
    result = small.run("Give Bag an empty() method")
    assert "Nothing defines empty() yet" in provider.requests[2].last
    assert (result.status, "did not define" in result.cause) == ("error", True)


@pytest.mark.parametrize(
    ("other", "task", "new"),
    [
        ("class Box:\n    def area(self):\n        pass\n", "an area() method to Bag", "(self)"),
        (
            "class Box:\n    @staticmethod\n    def area():\n        pass\n",
            "an area() function",
            "()",
        ),
        ("def main():\n    def area():\n        pass\n", "an area() function", "()"),
    ],
)
def test_an_addition_replaces_no_namesake_elsewhere(small, provider, project, other, task, new):
    fill(project, {"a.py": f"{other}\n\n{BAG}"})
    provider.script(call("Write", file_path="a.py", content=f"def area{new}:\n    return 7\n"))
    small.run(f"In a.py, add {task}", max_iterations=1)
    text = (project / "a.py").read_text()
    assert text.startswith(f"{other}\n\n{BAG}") and text.endswith("return 7\n")
