import os
import shutil

import pytest

from graphcoder.workspace.snapshots import compare
from tests.support.programs import needs
from tests.support.repositories import fill, git


@pytest.fixture
def diff_of(project, snapshots):
    def diff_of(old, new):
        fill(project, old)
        token = snapshots.take()
        fill(project, new)
        return snapshots.diff(snapshots.files(snapshots.change_since(token)))

    return diff_of


def test_a_change_is_a_unified_diff(diff_of):
    assert diff_of({"a.py": "x\ny\n"}, {"a.py": "x\nz\n"}) == (
        "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n x\n-y\n+z\n"
    )


@needs("git")
def test_git_can_apply_the_diff(project, tmp_path, snapshots):
    odd = os.fsdecode(b'new\nline"\xff')
    fill(project, {"gone": "g\n", "crlf": "a\r\nb\r\n", "open": "a\fb", "run": "", odd: "1\n"})
    copy = shutil.copytree(project, tmp_path / "copy")
    token = snapshots.take()
    fill(project, {"crlf": "a\r\nB\r\n", "open": "a\fb\n", "a b/é": "new", "empty": "", odd: "2\n"})
    (project / "gone").unlink()
    (project / "run").chmod(0o755)
    (project / "link").symlink_to("run")
    change = snapshots.change_since(token)

    git(copy, "apply", input=snapshots.diff(snapshots.files(change)).encode())
    assert type(snapshots)(copy, "thread").take() == change["after"]


def test_binary_files_are_named_only(diff_of):
    text = diff_of({"a.png": b"\x89PNG\0one"}, {"a.png": b"\x89PNG\0two"})
    assert text.endswith("Binary files a/a.png and b/a.png differ\n")


def test_other_encodings_are_readable(diff_of):
    old = {"wide": "é\n".encode("utf-16"), "legacy": b"caf\xe9\n", "saved": "x".encode("utf-16")}
    text = diff_of(old, {"wide": "è\n".encode("utf-16"), "legacy": b"caf\xe8\n", "saved": "x"})
    assert "-é\n+è\n" in text
    assert "-caf\\xe9\n+caf\\xe8\n" in text
    assert "Only the encoding of b/saved changed" in text


def test_a_long_diff_is_cut_and_says_so(diff_of, monkeypatch):
    monkeypatch.setattr(compare, "MAX_DIFF_CHARS", 400)
    text = diff_of({}, {"a": "long\n" * 500, **{f"b{number}": "x\n" for number in range(9)}})
    assert "characters of changes are not shown" in text
    assert "+++ b/b0" in text
    assert text.endswith("more files …]\n")
    assert len(text) < 600
