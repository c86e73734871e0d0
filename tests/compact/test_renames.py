import pytest

from graphcoder.graph.compact.renames import old_name
from tests.compact.steps import offered, step
from tests.support.provider import call, say
from tests.support.repositories import fill

RENAME = step("Edit", file_path="a.py", old_string="old_name", new_string="new", replace_all=True)
FAR = "# A line between.\n" * 70


@pytest.mark.parametrize("other", ["", "old_names = 1\n"])
def test_one_edit_renames_a_file_and_leaves_longer_names_alone(llama, provider, project, other):
    fill(project, {"a.py": f"{other}def old_name(): pass\n{other}old_name()\n"})
    provider.script(RENAME)
    llama.run("Rename old_name to new", max_iterations=1)
    assert (project / "a.py").read_text() == f"{other}def new(): pass\n{other}new()\n"
    menu = offered(provider.requests[0])
    assert list(menu) == ["Edit"]
    assert menu["Edit"]["old_string"] == {"enum": ["old_name"]}
    assert menu["Edit"]["new_string"] == {"enum": ["to", "new"]}


def test_after_renaming_what_is_gone_it_can_only_run_something_or_finish(llama, provider, project):
    fill(project, {"a.py": "def old_name(): pass\n"})
    provider.script(RENAME, RENAME, step("finish", answer="Renamed."))
    assert llama.run("Rename old_name to new").status == "done"
    assert "Edit" in offered(provider.requests[1])
    assert list(offered(provider.requests[2])) == ["Bash", "finish"]


def test_a_rename_that_keeps_some_uses_may_end(llama, provider, project):
    fill(project, {"a.py": "def old_name(): pass\n", "b.py": "old_name()\n"})
    provider.script(RENAME, step("finish", answer="Renamed."))
    llama.run("Rename old_name to new, except in b.py", max_iterations=2)
    assert "finish" in offered(provider.requests[1])


def test_far_apart_and_among_longer_names_each_place_takes_an_edit(llama, provider, project):
    fill(project, {"a.py": f"def old_name(): pass\n{FAR}old_names = old_name()\n"})
    provider.script(step("Edit", file_path="a.py", old_string="f old_name", new_string="f new"))
    llama.run("Rename old_name to new", max_iterations=1)
    olds = ["def old_name(): pass", "old_names = old_name()"]
    assert offered(provider.requests[0])["Edit"]["old_string"] == {"enum": olds}


def test_a_plain_word_is_found_and_may_be_left_where_it_means_something_else(
    llama, provider, project
):
    fill(project, {"a.py": "def load(): pass\n", "b.py": "yaml.load\n", "c.py": "a.load()\n"})
    edit = {"old_string": "load", "new_string": "read", "replace_all": True}
    provider.script(*(step("Edit", file_path=name, **edit) for name in ("a.py", "c.py")))
    provider.script(*[step("finish", answer="Renamed.")] * 2)
    assert llama.run("Rename load to read").changed_files == ("a.py", "c.py")
    assert "finish" in offered(provider.requests[2])


def test_a_rename_leaves_the_standard_librarys_namesake_alone(llama, provider, project):
    code = "import json\ndef load(f): return json.load(f)\nmy.json.load(0)\n"
    fill(project, {"a.py": code})
    edit = {"old_string": "load", "new_string": "read", "replace_all": True}
    provider.script(step("Edit", file_path="a.py", **edit), step("finish", answer="Renamed."))
    assert llama.run("Rename load to read").status == "done"
    assert (
        project / "a.py"
    ).read_text() == "import json\ndef read(f): return json.load(f)\nmy.json.read(0)\n"


def test_what_a_rename_leaves_is_pointed_out_once(small, provider, project):
    fill(project, {"a.py": "def old_name(): pass\n", "b.py": "old_name()\n", "NEWS": "old_name\n"})
    provider.script(call("Write", file_path="a.py", content="def new_name(): pass\n"), say("Done."))
    provider.script(call("Write", file_path="b.py", content="new_name()\n"), *[say("Done.")] * 2)
    assert small.run("Rename old_name to new_name").status == "done"
    assert "b.py: old_name()" in provider.requests[2].last
    assert small.seen("notice")[-1].text == "old_name still occurs:\nNEWS: old_name"


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("Rename the function `load` in io.py to read", "load"),
        ("please rename class OldThing to NewThing", "OldThing"),
        ("Rename Cart.total() to amount everywhere", "total"),
        ("Rename Cart.sum to amount", "sum"),
        ("Rename the load function to read", "load"),
        ("Change the name of the class Item to Product", "Item"),
        ("Names matter. The class Item should be called Product, in all files.", "Item"),
        ("MAX_SZ has a poor name. Call it MAX_BYTES instead.", "MAX_SZ"),
        ("get_x() in a.py misleads; rename it to `read_x`.", "get_x"),
        ("Add a helper beside get_x, and call it read_x", None),
        ("Copy load_user and call it load_admin.", None),
        ("I need a function like load_user for admins. Call it load_admin.", None),
        ("load_user fails if I call it N times. Fix it.", None),
        ("get_x is slow, so call it once", None),
        ("save() should be called twice.", None),
        ("save() must be called before load()", None),
        ("close_db should be called here.", None),
        ("The log_file should be named App.log", None),
        ("Change the name of the default_user to admin", None),
        ("Rename a.py to b.py", None),
        ("Add a rename command", None),
    ],
)
def test_the_old_name(task, name):
    assert old_name(task) == name
