import pytest

from graphcoder.small_model.repair_edits import edit_for
from tests.small_model.steps import LONG, SHAPES
from tests.support.provider import call, calls, say
from tests.support.repositories import fill

BAG = "class Bag:\n    def size(self):\n        return 1\n"


def test_a_write_of_a_function_that_needs_the_rest_is_approved_and_run_as_an_edit(
    small, provider, project
):
    fill(project, {"shapes.py": SHAPES})
    content = "def area(w, h):\n    return side(w) * h"
    provider.script(call("Write", file_path="shapes.py", content=content))
    assert small.run("Fix area in shapes.py", yes=False).waiting.tool == "Edit"
    provider.script(say("Fixed."))
    small.run()
    assert (project / "shapes.py").read_text() == SHAPES.replace("w +", "side(w) *")


@pytest.mark.parametrize("others", ["", "\n\nclass Box:\n    pass\n"])
def test_a_write_of_a_method_goes_into_the_one_class_and_never_replaces_the_file(
    small, provider, project, others
):
    fill(project, {"a.py": BAG + others})
    method = "def drop(self, name):\n        return name\n"
    provider.script(call("Write", file_path="a.py", content=method))
    small.run("See a.py", max_iterations=1)
    assert (project / "a.py").read_text() == (BAG + others if others else f"{BAG}\n    {method}")


@pytest.mark.parametrize(
    "other",
    [
        "class Box:\n    def area(self):\n        pass\n",
        "class Box:\n    @staticmethod\n    def area():\n        pass\n",
        "def main():\n    def area():\n        pass\n",
    ],
)
def test_an_edit_with_no_old_text_adds_a_function_and_replaces_no_namesake_elsewhere(
    small, provider, project, other
):
    fill(project, {"a.py": other})
    new = "def area():\n    return 7\n"
    provider.script(call("Edit", file_path="a.py", old_string="", new_string=new))
    small.run("See a.py", max_iterations=1)
    assert (project / "a.py").read_text() == f"{other}\n\n{new}"


def test_an_edit_that_builds_on_the_one_before_it_is_left_alone(small, provider, project):
    fill(project, {"shapes.py": SHAPES})
    new = "def disc(r):\n    return r"
    first = call("Edit", file_path="shapes.py", old_string="def side", new_string="DISC\ndef side")
    provider.script(
        calls(first, call("Edit", file_path="shapes.py", old_string="DISC", new_string=new))
    )
    small.run("See shapes.py", max_iterations=1)
    assert (project / "shapes.py").read_text() == SHAPES.replace("def side", f"{new}\ndef side")


BOX = "class Box:\n    # Its size.\n    @property\n    def size(self):\n        return 1\n"
QUERY = 'return f"""\nSELECT {self.size}\n  FROM box\n"""'


@pytest.mark.parametrize(
    ("text", "fragment", "after"),
    [
        (BOX, "# New\n\ndef size(self):\n    return 2", BOX.replace("1", "2")),
        (BOX, "def more(self):\n    pass\n", f"{BOX}\n    def more(self):\n        pass\n"),
        (BOX, "def more():\n    pass\n", f"{BOX}\n\ndef more():\n    pass\n"),
        (BOX + BOX.replace("Box", "Bag"), "def size(self):\n    return 2", None),
        (BOX + "class Bag:\n    pass\n", "def more(self):\n    pass", None),
        (BOX, "def one():\n    pass\nprint(one())", None),
        (
            BOX,
            "def size(self):\n    return 1\ndef m(self): pass",
            f"{BOX}\n    def m(self): pass\n",
        ),
        (BOX, "def size(self):\n    return 2\ndef m(self): pass", None),
        ("print(1)\n", "def one():\n    pass", None),
        (BOX, f"def m(self):\n    {QUERY}", f"{BOX}\n    def m(self):\n        {QUERY}\n"),
        (BOX, f"    def m(self):\n        {QUERY}", f"{BOX}\n    def m(self):\n        {QUERY}\n"),
        (
            BOX,
            'def m(self):\n    """One.\n\n    Two.\n    """',
            f'{BOX}\n    def m(self):\n        """One.\n\n        Two.\n        """\n',
        ),
    ],
)
def test_a_function_goes_only_where_it_clearly_belongs(text, fragment, after):
    edit = edit_for("a.py", text, fragment)
    assert (edit and text.replace(*edit)) == after


@pytest.mark.parametrize("new", ["return -a", "if w:\n    return -w"])
def test_an_edit_lands_in_the_code_that_was_shown_with_its_indentation(
    small, provider, project, new
):
    fill(project, {"shapes.py": LONG})
    old, place = ("return a", "side") if new == "return -a" else ("return w + h", "area")
    provider.script(call("Edit", file_path="shapes.py", old_string=old, new_string=new))
    small.run(f"Fix {place}() in shapes.py", max_iterations=1)
    assert (project / "shapes.py").read_text() == LONG.replace(old, new.replace("\n", "\n    "), 1)


def test_lines_quoted_from_the_margin_and_a_patterns_boundary_are_amended(small, provider, project):
    fill(project, {"a.py": "def f(a):\n    if a:\n        return 1\n"})
    old, new = "if a:\n    return 1", "if a:\n    return r'\bx'"
    provider.script(call("Edit", file_path="a.py", old_string=old, new_string=new))
    small.run("Fix f() in a.py", max_iterations=1)
    assert (project / "a.py").read_text() == "def f(a):\n    if a:\n        return r'\\bx'\n"


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("class Box:\n    def size(\n        self,\n    ):\n        pass\n", "def size(a): pass"),
        ("def size(a):\n    pass\nclass Box:\n    x = 1\n", "async def size(self): pass"),
    ],
)
def test_a_function_and_a_method_do_not_replace_each_other(text, fragment):
    edit = edit_for("a.py", text, fragment)
    assert edit is None or text.replace(*edit).startswith(text)
