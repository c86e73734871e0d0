import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcoder.workspace import diff as line_diff
from graphcoder.workspace.text import split_lines
from tests.support.programs import needs

some_lines = st.lists(st.sampled_from("abcdefgh"), max_size=12)


@pytest.mark.parametrize("difflib_pairs", [0, 9, 1000])
@settings(derandomize=True, database=None, deadline=None)
@given(some_lines, some_lines)
def test_the_changes_turn_old_into_new_by_every_method(difflib_pairs, old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_diff, "_DIFFLIB_PAIRS", difflib_pairs)
        found = line_diff.changes(old, new)
    for change in reversed(found):
        old[change.old_start : change.old_end] = new[change.new_start : change.new_end]
    assert old == new


def test_many_changes_in_a_large_file_are_told_apart():
    old = [f"{number}\n" for number in range(30_000)]
    new = [line for number, line in enumerate(old) if number % 3]
    assert len(line_diff.changes(old, new)) == 10_000


@needs("git")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (None, "a\n"),
        ("a\n", ""),
        ("a\fb\u2028c", "a\fb\u2028c\n"),
        ("a\n" + "-\n" * 20 + "b\n-\nc", "A\n\n" + "-\n" * 20 + "-\nC"),
    ],
)
def test_git_applies_the_diff(project, old, new):
    if old is not None:
        (project / "f").write_bytes(old.encode())
    diff = line_diff.unified("f", old and split_lines(old), split_lines(new))
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    subprocess.run(["git", "apply"], cwd=project, input=diff.encode(), check=True)
    assert (project / "f").read_bytes() == new.encode()
