import pytest

from graphcoder.errors import ActionError
from graphcoder.workspace.patterns import FilePattern, IgnoreFile


@pytest.mark.parametrize(
    ("glob", "match", "miss"),
    [
        ("*.py", "src/.a.py", "a.pyc"),
        ("./*.py", "a.py", "src/a.py"),
        ("src/*.py", "src/a.py", "src/deep/a.py"),
        ("src/**/*.py", "src/a.py", "lib/src/a.py"),
        ("**/a/**/b/*", "x/a/b/y/b/z", "x/a/b/y/z"),
        ("src/", "src/a/b", "src"),
        ("{src,lib/{a,b}}/*.{js, ts}", "lib/b/x.ts", "lib/c/x.ts"),
        ("[!a-c]?.txt", "d1.txt", "b1.txt"),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", "app/id/page.tsx"),
        ("a[(+{", "a[(+{", "a"),
        ("*a" * 30 + "*b", "a" * 200 + "b", "a" * 200),
        ("**/a/" * 30 + "b", "a/" * 100 + "b", "a/" * 100 + "c"),
    ],
)
def test_what_a_glob_matches(glob, match, miss):
    assert FilePattern(glob).matches(match)
    assert not FilePattern(glob).matches(miss)


def test_folders_that_cannot_hold_a_match_are_known():
    pattern = FilePattern("src/app*/**/*.py")
    folders = ["src", "src/apps/x", "src/lib", "sr", "docs"]
    assert list(filter(pattern.may_match_under, folders)) == ["src", "src/apps/x"]


def test_braces_cannot_multiply_without_end():
    with pytest.raises(ActionError, match="alternatives"):
        FilePattern("{a,b}" * 40)


@pytest.mark.parametrize(
    ("rule", "folder", "name", "verdict"),
    [
        (b"key[[:digit:]]", b"", b"key1", True),
        (rb"[a\-c]", b"", b"-", True),
        (b"[z-a]", b"", b"z", True),
        (b"*.pem", b"new\nline/", b"a.pem", True),
        (b"a", b"", b"a\n", None),
        (b"a[!x]b", b"a/", b"b", None),
        (b"?", b"", "é".encode(), None),
        (b"*\n!a", b"", b"a", False),
        (b"*a" * 30 + b"*b", b"", b"a" * 200, None),
        (b"**/a/" * 30 + b"b/?", b"a/" * 100, b"c", None),
    ],
)
def test_what_an_ignore_rule_matches(rule, folder, name, verdict):
    assert IgnoreFile(rule).verdict(folder, name, is_folder=False) is verdict
