import json
import re

import pytest

from graphcoder.graph.compact.fragments import edit_for
from tests.compact.steps import offered, step
from tests.support.agent import PYTHON, SMALL_REVIEWER
from tests.support.provider import call, say
from tests.support.repositories import fill

SHAPES = "def area(w, h):\n    return w + h\n\n\ndef side(a):\n    return a\n"
LONG = SHAPES + "".join(f"\n\ndef step_{n}(a):\n    return a\n" for n in range(60))
TEST = "from shapes import area\n\ndef test_area():\n    assert area(2, 3) == 6\n"


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("import math\ndef area(w, h):\n    return w * h\n", "delete side"),
        (SHAPES + "def (", "syntax error"),
    ],
)
def test_a_change_that_plainly_does_harm_is_refused(small, provider, project, content, error):
    fill(project, {"shapes.py": SHAPES})
    provider.script(call("Write", file_path="shapes.py", content=content))
    small.run("Fix area in shapes.py", max_iterations=1)
    assert error in small.outputs()[-1] and (project / "shapes.py").read_text() == SHAPES


def test_a_write_of_one_function_is_approved_and_run_as_the_edit_it_means(small, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(
        call("Write", file_path="shapes.py", content="def area(w, h):\n    return w * h")
    )
    assert small.run("Fix area in shapes.py", yes=False).waiting.tool == "Edit"
    provider.script(say("Fixed."))
    small.run()
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")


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


def test_a_fragment_does_not_replace_a_settings_file(small, provider, project):
    fill(project, {"a.toml": "[one]\nx = 1\ny = 2\n[two]\nx = 1\n"})
    provider.script(call("Write", file_path="a.toml", content="[two]\nx = 5\n"))
    assert small.run("Set x of two to 5 in a.toml", max_iterations=1).changed_files == ()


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


def test_code_may_go_if_the_task_says_so(small, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(call("Write", file_path="shapes.py", content="\n"), say("Removed."))
    assert small.run("Remove the functions in shapes.py").changed_files == ("shapes.py",)


def test_after_a_fragment_the_file_must_be_written_from_its_start(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(*[step("Write", file_path="shapes.py", content="MORE = 1\n")] * 2)
    llama.run("Add more() to shapes.py", max_iterations=2)
    assert "Edit" not in offered(provider.requests[1])
    pattern = offered(provider.requests[1])["Write"]["content"]["pattern"]
    assert re.match(pattern, json.dumps(SHAPES)[1:-1]) and not re.match(pattern, "MORE")


def test_after_a_failed_edit_only_real_text_can_be_quoted(llama, provider, project):
    fill(project, {"shapes.py": LONG})
    edit = step("Edit", file_path="shapes.py", old_string="return w+h", new_string="x")
    provider.script(edit, edit)
    llama.run("Fix area() in shapes.py", max_iterations=2)
    assert offered(provider.requests[0])["Edit"]["file_path"] == {"enum": ["shapes.py"]}
    choices = offered(provider.requests[1])["Edit"]["old_string"]["enum"]
    assert "return w + h" in choices and all(LONG.count(choice) == 1 for choice in choices)


def test_among_equal_places_it_picks_one_by_its_line(llama, provider, project):
    fill(project, {"a.toml": "[one]\nx = 1\n\n[two]\nx = 1\n"})
    edit = {"file_path": "a.toml", "old_string": "x = 1", "new_string": "x = 5"}
    provider.script(step("Edit", **edit), step("Edit", **edit, line=5))
    llama.run("Set x of two to 5 in a.toml", max_iterations=2)
    assert "line" not in offered(provider.requests[0])["Edit"]
    assert "line 5, in [two]: x = 1" in provider.requests[1].last
    assert offered(provider.requests[1])["Edit"]["line"] == {"enum": [2, 5]}
    assert (project / "a.toml").read_text() == "[one]\nx = 1\n\n[two]\nx = 5\n"


def test_a_failed_check_brings_the_task_the_code_and_the_failure_only(llama, provider, project):
    fill(project, {"shapes.py": SHAPES, "test_shapes.py": TEST})
    for sign in "-*":
        write = step("Write", file_path="shapes.py", content=SHAPES.replace("+", sign))
        provider.script(write, step("finish", answer="Fixed."))
    result = llama.run("Fix area() in shapes.py", checks=[f"{PYTHON} -m pytest -q"])
    assert (result.status, result.verified) == ("done", True)
    again = provider.requests[2]
    assert len(again.turns) == 1 and "finish" not in offered(again)
    assert re.search(r"return w - h.*Task: Fix area.*assert -1 == 6", again.last, re.DOTALL)


@pytest.mark.parametrize(("name", "status"), [("area", "checks_failed"), ("side", "done")])
def test_an_old_failure_counts_if_the_task_names_its_code(small, provider, project, name, status):
    old_failure = "import unittest\nclass T(unittest.TestCase):\n  def test_area(self): self.fail()"
    fill(project, {"shapes.py": SHAPES, "Makefile": f"test:\n\t{PYTHON} -m unittest t\n"})
    fill(project, {"t.py": old_failure})
    write = call("Write", file_path="shapes.py", content=f"{SHAPES}# Mended\n")
    provider.script(write, *[say("Fixed.")] * 5)
    assert small.run(f"Fix {name}() in shapes.py").status == status


def test_a_small_reviewer_only_advises_and_a_rewrite_keeps_the_last_newline(
    small, provider, project
):
    fill(project, {"a.cfg": "x = 1\r\n"})
    provider.when(SMALL_REVIEWER, say("It should be 3.\nVERDICT: REQUEST_CHANGES"))
    provider.script(call("Write", file_path="a.cfg", content="x = 2"), say("Set."))
    result = small.run("Set x to 2 in a.cfg")
    assert (result.status, result.review) == ("done", "changes_requested")
    assert (project / "a.cfg").read_bytes() == b"x = 2\r\n"


@pytest.mark.parametrize(
    ("old", "lines"),
    [("30", ["WAIT = 30", "retry(30)"]), ("`INFO`", ["LEVEL = 'INFO'"]), ("7", None)],
)
def test_a_change_from_a_value_begins_where_that_value_is(llama, provider, project, old, lines):
    fill(project, {"a.py": "WAIT = 30\nSIZE = 300\nLEVEL = 'INFO'\nretry(30)\n"})
    provider.script(step("Edit", file_path="a.py", old_string="WAIT = 30", new_string="WAIT = 60"))
    provider.script(step("finish", answer="Done."))
    assert llama.run(f"In a.py, change it from {old} to 60").status == "done"
    first, second = (offered(each)["Edit"]["old_string"] for each in provider.requests[:2])
    assert (first.get("enum"), second.get("enum")) == (lines, None)
