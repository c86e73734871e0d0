import pytest

from tests.support.provider import call
from tests.support.repositories import fill

SHAPES = '"""Shapes."""\n\n@cache\ndef side(a):\n    return a\n'


@pytest.mark.parametrize(
    ("content", "written"),
    [
        ("print(sys.argv)\n", "import sys\n\n\nprint(sys.argv)\n"),
        (
            "#!/bin/python\nimport os\nPath(re.escape(os.sep))\n",
            "#!/bin/python\nimport re\nfrom pathlib import Path\nimport os\n"
            "Path(re.escape(os.sep))\n",
        ),
        ("from os import *\nprint(sys.argv, sep)\n", "from os import *\nprint(sys.argv, sep)\n"),
    ],
)
def test_a_new_file_gets_the_imports_that_it_lacks(small, provider, project, content, written):
    provider.script(call("Write", file_path="a.py", content=content))
    small.run("Create a.py", max_iterations=1)
    assert (project / "a.py").read_text() == written


def test_an_added_function_gets_its_import_in_an_edit_of_its_own(small, provider, project):
    fill(project, {"shapes.py": SHAPES})
    disc = "def disc(r):\n    return math.pi * r * r\n"
    provider.script(call("Write", file_path="shapes.py", content=disc))
    small.run("Add disc() to shapes.py", max_iterations=1)
    expected = SHAPES.replace("@cache", "import math\n\n\n@cache") + f"\n\n{disc}"
    assert (project / "shapes.py").read_text() == expected


@pytest.mark.parametrize(
    ("content", "name"), [("print(total)\n", "total"), ("token.strip()\n", "token")]
)
def test_a_name_that_nothing_defines_is_refused(small, provider, project, content, name):
    provider.script(call("Write", file_path="a.py", content=content))
    assert small.run("Create a.py", max_iterations=1).changed_files == ()
    assert f"{name} would be undefined" in small.outputs()[-1]


BOX = "class Box{}:\n    kind = 1\n    def __init__(self): self.items = []\n    def f(self): {}\n"


@pytest.mark.parametrize(
    ("bases", "body", "is_refused"),
    [
        ("", "return [item for item in self.items if item == self.item]", True),
        ("", "return self.items, self.kind, self.f, self.__class__", False),
        ("", "self.size = 1; return self.size", False),
        ("", "setattr(self, 'size', 1); return self.size", False),
        ("", "return self.size\nclass Big(Box): size = 9", False),
        ("(dict)", "return self.keys()", False),
    ],
)
def test_an_attribute_that_nothing_sets_is_refused(
    small, provider, project, bases, body, is_refused
):
    provider.script(call("Write", file_path="a.py", content=BOX.format(bases, body)))
    small.run("Create a.py", max_iterations=1)
    assert ("self.item would be undefined" in small.outputs()[-1]) is is_refused
    assert (project / "a.py").exists() is not is_refused


@pytest.mark.parametrize(
    ("usage", "content", "is_written"),
    [
        ("python a.py 100", "print(100 * 2)\n", False),
        ("python a.py 100", "print(sys.argv[1])\n", True),
        ("python a.py < FILE", "print(input())\n", True),
        ("python a.py -v", "unittest.main()\n", True),
        ("python a.py", "print(2)\n", True),
    ],
)
def test_a_script_must_read_the_arguments_that_the_task_gives_it(
    small, provider, project, usage, content, is_written
):
    provider.script(call("Write", file_path="a.py", content=content))
    small.run(f"Create a.py, for use as `{usage}`", max_iterations=1)
    assert (project / "a.py").exists() is is_written


def test_a_refusal_that_may_be_mistaken_gives_way_the_third_time(small, provider, project):
    script = "from app import run\nrun()\n"
    provider.script(*[call("Write", file_path="a.py", content=script)] * 3)
    small.run("Create a.py, for use as `python a.py FILE`", max_iterations=3)
    assert ["sys.argv" in output for output in small.outputs()] == [True, True, False]
    assert (project / "a.py").read_text() == script
