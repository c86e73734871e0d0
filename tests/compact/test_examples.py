import pytest

from graphcoder.graph.compact.examples import Example, example_in
from tests.compact.steps import repair, step
from tests.support.agent import PYTHON
from tests.support.repositories import fill

SHAPES = "def area(w, h):\n    return w + h\n"
TASK = "area(2, 3) gives 5, and it should give 6."
FINISH = step("finish", answer="Fixed.")
RIGHT = repair("return w + h", "return w * h")
FLAT = "import shapes\nassert shapes.area(0, 0) == 0\n"
SUITE = {"t.py": FLAT, "Makefile": f"test:\n\t{PYTHON} -B t.py\n"}


class Left(Exception):
    pass


def edit(new, path="shapes.py"):
    return step("Edit", file_path=path, old_string="w + h", new_string=new)


@pytest.mark.parametrize(
    ("task", "expression", "expected"),
    [
        (TASK, "area(2, 3)", 6),
        ("In a.py, `pad('a)', n=3)` returns 'a' instead of `'a) '`.", "pad('a)', n=3)", "a) "),
        (
            "V.parse('1.2').up() gives 1.3.2, but it should be 1.3.0.",
            "V.parse('1.2').up()",
            "1.3.0",
        ),
        ("pad(5) is '5'. It should have three digits: '005'. Fix pad()", "pad(5)", "005"),
        ("split(x=[1, 2]) drops one; I expected [[1], [2]]", "split(x=[1, 2])", [[1], [2]]),
        ("Write up(text), so that up('a') gives 'A'.", "up('a')", "A"),
        ("ok(-1) should be False, since it is negative", "ok(-1)", False),
    ],
)
def test_an_example_is_read(task, expression, expected):
    example = example_in(task)
    assert (example.setup, example.expression, example.expected) == ((), expression, expected)


def test_an_example_may_have_several_steps():
    task = "With s = Stack(); s.push(1); s.limit = 2, s.size is 0. It should be 1."
    assert example_in(task) == Example(
        ("s = Stack()", "s.push(1)", "s.limit = 2"), "s.size", 1, (0,)
    )


@pytest.mark.parametrize(
    "task",
    [
        "area(2, 3) should not be 5.",
        "area(2, 3) should be less than 7.",
        "area(2, 3) should be 2 times as large.",
        "area(-1, 3) should raise ValueError instead of 2.",
        "area() should be 6.",
        "The timeout should be 6.",
        "wait(10) gives 20. That is too short: RETRIES should be 5.",
        "With RATE = 3, total(2) gives 5, and it should give 6.",
        "last(3) gives 0, 1, 2 and should give 1, 2, 3.",
        "f(1)" + ".a" * 900 + " should be 2.",
        "area(2, 3 should be 6.",
        "f(" * 2000 + " should be 6.",
    ],
    ids=lambda task: task[:40],
)
def test_other_wishes_are_no_examples(task):
    assert example_in(task) is None


@pytest.mark.parametrize("path", ["shapes.py", "src/geo/shapes.py", "geo/__init__.py"])
def test_a_fix_that_fails_the_example_is_taken_back(llama, provider, project, path):
    fill(project, {path: SHAPES})
    provider.script(edit("w - h", path), FINISH, RIGHT)
    result = llama.run(TASK)
    assert (project / path).read_text() == SHAPES.replace("+", "*")
    assert (result.status, result.changed_files) == ("done", (path,))
    assert [check.passed for check in result.checks] == [True]
    assert not result.verified


def test_a_fix_that_passes_the_example_and_breaks_a_test_is_taken_back(llama, provider, project):
    fill(project, {"shapes.py": SHAPES, **SUITE})
    provider.script(edit("6"), FINISH, RIGHT)
    result = llama.run(TASK)
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")
    assert [check.passed for check in result.checks] == [True, True]
    assert not result.verified


def test_a_turn_that_stopped_at_the_example_resumes_there(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("w - h"), FINISH, RIGHT)

    def leave(question):
        if question.tool == "Bash":
            raise Left
        return True

    with pytest.raises(Left):
        llama.run(TASK, leave, yes=False)
    assert "w - h" in (project / "shapes.py").read_text()
    result = llama.run(yes=True)
    assert (result.status, [check.passed for check in result.checks]) == ("done", [True])
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")


def test_new_code_that_fails_its_example_is_sent_back(llama, provider, project):
    provider.script(step("Write", file_path="shapes.py", content=SHAPES), FINISH)
    provider.script(edit("w * h"), FINISH)
    assert llama.run("Create shapes.py, so that shapes.area(2, 3) gives 6.").status == "done"
    assert "got 5" in provider.requests[2].last


@pytest.mark.parametrize(
    "task",
    [
        "Make area(2, 3) give 6 instead of 5.",
        "area(2, 3) is too small, it should be '6 m²'.",
        "area(2, 3) gives 4, and it should give 7.",
        "area(2, 3, 4) gives 9, and it should give 24.",
    ],
)
def test_an_example_that_does_not_show_the_bug_takes_nothing_back(llama, provider, project, task):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("w * h"), FINISH)
    result = llama.run(task)
    assert (result.status, result.checks) == ("done", ())
    assert "checked nothing" in llama.seen("notice")[-1].text


def test_the_example_is_text_to_the_shell(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("h + w"), FINISH)
    result = llama.run("""area('$(touch x)', '"') is wrong. It should be '"$(touch x)'.""")
    assert [check.passed for check in result.checks] == [True]
    assert not (project / "x").exists()


def test_the_example_is_not_run_beside_a_named_check(llama, provider, project):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("w - h"), FINISH)
    assert [check.command for check in llama.run(TASK, checks=["true"]).checks] == ["true"]


def test_an_example_that_was_set_aside_keeps_the_work_from_being_verified(llama, provider, project):
    fill(project, {"shapes.py": SHAPES, **SUITE, "t.py": FLAT.replace("0, 0) == 0", "1, 1) == 1")})
    provider.script(edit("w"), FINISH)
    result = llama.run("area(2, 3) gives 4, and it should give 6.")
    assert (result.status, result.verified) == ("done", False)
    assert [check.passed for check in result.checks] == [True]


def test_a_fix_stays_when_a_test_asserts_the_bug(llama, provider, project):
    fill(project, {"shapes.py": SHAPES, **SUITE, "t.py": FLAT.replace("0, 0) == 0", "2, 3) == 5")})
    provider.script(edit("w * h"), *[FINISH] * 4)
    assert llama.run(TASK).status == "checks_failed"
    assert (project / "shapes.py").read_text() == SHAPES.replace("+", "*")


def test_a_task_with_more_to_do_is_not_cut_short(llama, provider, project):
    fill(project, {"shapes.py": f"{SHAPES}A = 1\nB = 1\n"})
    more = (step("Edit", file_path="shapes.py", old_string=f"{n} = 1", new_string="") for n in "AB")
    provider.script(edit("w * h"), *more, FINISH)
    assert llama.run(f"{TASK} Also remove A and B.").text == "Fixed."


@pytest.mark.parametrize(
    ("name", "code", "checks"),
    [
        ("m.js", "round = (w, h) => w + h\n", []),
        ("m.py", "def round(w, h): return w + h\n", [True]),
    ],
)
def test_a_builtin_does_not_stand_in_for_the_projects_function(
    llama, provider, project, name, code, checks
):
    fill(project, {name: code})
    provider.script(edit("w * h", name), FINISH)
    result = llama.run(f"round(2, 3) in {name} gives 5, and it should give 6.")
    assert [check.passed for check in result.checks] == checks


@pytest.mark.parametrize(
    ("task", "right"),
    [
        ("area(0.1, 0.2) gives 0.30000000000000004. It should be 0.3.", "round(w + h, 9)"),
        ("area(2, 3) gives 5. It should be '5'.", "str(w + h)"),
        ("area((1,), (2,)) gives (1, 2). It should be [1, 2].", "list(w + h)"),
    ],
)
def test_a_bug_of_type_or_precision_is_compared_exactly(llama, provider, project, task, right):
    fill(project, {"shapes.py": SHAPES})
    provider.script(edit("(w + h)"), FINISH, repair("return w + h", f"return {right}"))
    assert llama.run(task).status == "done"
    assert right in (project / "shapes.py").read_text()
