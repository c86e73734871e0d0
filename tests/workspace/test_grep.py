import os
import shutil

import pytest

from graphcoder.errors import ActionError
from graphcoder.workspace import grep
from graphcoder.workspace.grep import Search
from graphcoder.workspace.walk import Deadline
from tests.support.programs import needs
from tests.support.repositories import fill

FILES = {
    "plain": "one\nTwo words\n\nx <one> a&b {1, 2} --flag",
    "crlf": "one\r\ntwo\r\n",
    "cr": "zero\rone\r",
    "separators": "a\fone\u2028b\none\n",
    "legacy": b"caf\xe9\none\n",
    "utf8": "\ufeffone\nCAFÉ\n",
    "utf16": "café\none\n".encode("utf-16"),
    "utf32": "café\none\n".encode("utf-32"),
    "binary": b"one\n\0",
    "other": "nothing\n",
    "-dash": "one\n",
}
PATTERNS = [
    *("one", "^one$", "café", "caf.$", "^$", "", "one|zero", r"\bwords?\b", "(?i)two", "--flag"),
    *(r"(?<=<)one", r"(o)\w+\1", r"\<one\>", r"[[:upper:]]wo", r"\p{Lu}", "[a&&b]", "{1, 2}"),
    *(r"\ATwo", r"words\Z", r"one\ntwo", r"words(?!\s)", "o{,1}ne", "\0"),
]


def found(project, pattern, ignore_case=False):
    search = Search(pattern, ignore_case, Deadline())
    paths = search.candidates(sorted(project.iterdir()))
    return [(path.name, *hit) for path in paths for hit in search.hits(path)]


@needs("rg")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_results_are_the_same_with_and_without_ripgrep(project, monkeypatch, pattern):
    fill(project, FILES)
    with_ripgrep = [found(project, pattern, ignore_case) for ignore_case in (False, True)]
    monkeypatch.setenv("PATH", "")
    assert [found(project, pattern, ignore_case) for ignore_case in (False, True)] == with_ripgrep


@pytest.mark.parametrize(
    "pattern", [r"\ATwo", r"words\Z", r"words(?!\s)", r"words\s*+$", "^Two.*s$"]
)
def test_a_pattern_sees_one_line_at_a_time(project, pattern):
    fill(project, {"a": "one\nTwo words\nthree"})
    assert found(project, pattern) == [("a", 2, "Two words")]


def test_lines_are_the_lines_that_read_shows(project):
    fill(project, FILES)
    assert {name: number for name, number, _ in found(project, "^one$")} == {
        **dict.fromkeys(["plain", "crlf", "utf8", "-dash"], 1),
        **dict.fromkeys(["cr", "separators", "legacy", "utf16", "utf32"], 2),
    }


@needs("rg")
def test_ripgrep_rules_files_out_without_the_users_config_or_keys(project, tmp_path, monkeypatch):
    wrapper = f'#!/bin/sh\nenv > "{tmp_path}/env"\nexec "{shutil.which("rg")}" "$@"\n'
    fill(tmp_path, {"bin/rg": wrapper, "config": "--invert-match\n"})
    (tmp_path / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(tmp_path / "config"))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    fill(project, {"a": "needle\n", "b": "hay\n"})
    candidates = Search("needle", False, Deadline()).candidates(sorted(project.iterdir()))
    assert list(candidates) == [project / "a"]
    assert "made-up-key" not in (tmp_path / "env").read_text()


def test_a_catastrophic_pattern_is_given_up(project, monkeypatch):
    monkeypatch.setattr(grep, "LINE_SECONDS", 0.05)
    fill(project, {"a": "a" * 100 + "!"})
    search = Search("^(a|aa)+$", False, Deadline())
    assert list(search.hits(project / "a")) == []
    assert search.too_slow == [project / "a"]


@pytest.mark.parametrize("pattern", ["call(", "*.py", "(a{9999}){9999}", "(" * 2000])
def test_an_unusable_pattern_is_explained(pattern):
    with pytest.raises(ActionError, match="The pattern"):
        Search(pattern, False, Deadline())
