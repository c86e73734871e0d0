import pytest

from graphcoder.tools.edit import WRITE
from tests.support.file_tools import Caller


def report(project, name, before, after):
    call = Caller(project)
    if before is not None:
        call.having_read(name, before)
    return call(WRITE, file_path=name, content=after).content


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", "x = 1\n", "x = 1\ndef f(:\n"),
        ("a.py", "x = 1\r", "x = 1\nreturn x\n"),
        ("a.py", None, "x = 1\n  y\n"),
        ("a.json", "\ufeff{}", '{\n"a": }'),
        ("a.json", "", '{\n"a": }'),
        ("a.toml", "a = 1\n", "a = 1\na = 2\n"),
    ],
)
def test_a_new_error_is_reported_with_its_line(project, name, before, after):
    warning = report(project, name, before, after).split("\n")[1]
    assert "syntax error" in warning
    assert "line 2" in warning


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", "print 'a'\n", "\nprint 'b'\n"),
        ("a.py", b"# coding: latin-1\n'\xe9'\n", "# coding: latin-1\n'è'\n"),
        ("a.py", "x = 1\n", "x = '\\d' is 1\n"),
        ("a.json", None, "[" * 100_000 + "]" * 100_000),
        ("tsconfig.json", "{}", "// strict\n{}"),
        ("a.txt", "a", "def f(:"),
    ],
    ids=["old error", "legacy", "compiler warning", "too deep", "comments allowed", "unknown"],
)
def test_nothing_else_is_reported(project, recwarn, name, before, after):
    assert "Warning" not in report(project, name, before, after)
    assert not recwarn.list
