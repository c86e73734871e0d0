import os

import pytest

from tests.support.repositories import fill


@pytest.mark.parametrize(
    "path", [".env", "a/.env.local", "~/.ssh/config", "a/id_ed25519", "tls/a.pem", "../b/.env"]
)
def test_secrets_can_be_neither_read_nor_written(gate, path):
    assert [gate(tool, path, yes=True) for tool in ("Read", "Grep", "Write")] == ["deny"] * 3


@pytest.mark.parametrize(
    "path", [".git/config", "a/.git", ".venv/a", "a/node_modules/b/c", "__pycache__/a", "a.pyc"]
)
def test_generated_folders_can_be_read_but_not_written(gate, path):
    assert (gate("Read", path), gate("Write", path, yes=True)) == ("allow", "deny")


@pytest.mark.parametrize("path", [".env.example", "id_rsa.pub", ".gitignore", "a/cacert.pem"])
def test_their_harmless_neighbours_are_free(gate, path):
    assert (gate("Read", path), gate("Write", path, yes=True)) == ("allow", "allow")


def test_a_virtual_environment_called_env_is_no_secret(gate, project):
    fill(project, {".env/pyvenv.cfg": "", ".env/lib/a.py": "", "b/.env/keys": ""})
    assert (gate("Read", ".env/lib/a.py"), gate("Read", "b/.env/keys")) == ("allow", "deny")


def test_the_default_lists_can_be_changed_but_not_by_an_allow_rule(gate, home):
    gate.set(allow=["Read(.env)"])
    assert gate("Read", ".env") == "deny"
    gate.set(unreadable=["!.env", "*.secret"], unwritable=["!node_modules/mine/", "dist/"])
    assert [gate("Read", p) for p in (".env", "a.secret", str(home / ".env"))] == [
        "allow",
        "deny",
        "deny",
    ]
    paths = ("node_modules/mine/a", "node_modules/other/a", "dist/a")
    assert [gate("Write", path, yes=True) for path in paths] == ["allow", "deny", "deny"]


def test_folders_above_the_workspace_do_not_count(gate, project):
    gate.project = project / ".claude" / "node_modules" / "[work]"
    assert gate("Write", "a.py", yes=True) == "allow"
    assert gate("Write", "node_modules/a.py", yes=True) == "deny"


@pytest.mark.parametrize("place", ["../elsewhere", "state", ".", ".."])
def test_graphcoders_own_files_are_protected_wherever_they_lie(gate, project, place):
    own = (project / place).resolve()
    os.environ["GRAPHCODER_HOME"] = str(own)
    for name in (".env", "threads/a/state.db", "snapshots/a"):
        assert gate("Read", str(own / name), yes=True) == "deny"
    assert gate("Write", str(own / "config.toml"), yes=True) == "ask"
    assert gate("Write", str(own / "consents/a/allow.txt"), yes=True) != "allow"
    assert (gate("Read", "a.py"), gate("Write", "a.py", yes=True)) == ("allow", "allow")


def test_files_that_grant_power_ask_whatever_else_allows_them(gate, project, home):
    fill(project, {"dotfiles/mine.toml": ""})
    home.mkdir()
    (home / "config.toml").symlink_to(project / "dotfiles/mine.toml")
    gate.set(allow=["Edit", "Edit(**)"], defaultMode="bypassPermissions")
    paths = (".graphcoder/config.toml", "a/.claude/x", ".mcp.json", "dotfiles/mine.toml")
    for path in (*paths, str(gate.file)):
        assert gate("Write", path, yes=True) == "ask", path


@pytest.mark.parametrize(
    ("pattern", "covered", "free"),
    [
        ("a.txt", ["a.txt", "x/y/a.txt"], ["aa.txt"]),
        ("docs", ["docs/a", "x/docs/y/a"], ["docs.md"]),
        ("src/**", ["src/a/b", "x/src/a"], ["srcs/a"]),
        ("src/*.py", ["src/a.py"], ["src/x/a.py", "x/src/a.py"]),
        ("./src/**/a?.[ch]", ["src/a1.c", "src/x/y/a2.h"], ["src/a1.o"]),
        ("~/notes/**", ["~/notes/a"], ["notes/a"]),
        ("/notes", ["~/notes/a"], ["notes/a"]),
        ("../outside/**", ["../outside/a"], ["outside/a"]),
        ("//nowhere/*.txt", ["/nowhere/a.txt"], ["nowhere/a.txt"]),
    ],
)
def test_what_a_deny_pattern_covers(gate, pattern, covered, free):
    gate.set(deny=[f"Read({pattern})"])
    assert {gate(tool, path, yes=True) for path in covered for tool in ("Read", "Edit")} == {"deny"}
    assert {gate("Read", path, yes=True) for path in free} == {"allow"}


def test_an_allow_pattern_reaches_no_further_than_it_says(gate):
    gate.set(allow=["Edit(src/**)", "Edit(*.md)", "Write(lib/**)"])
    assert {gate("Write", path) for path in ("src/a/b.py", "x/a.md")} == {"allow"}
    assert {gate("Write", path) for path in ("x/src/a", "../a.md", "src/../a", "lib/a")} == {"ask"}


def test_a_link_needs_both_ends_allowed_and_either_end_denied(gate, project):
    fill(project, {"src/a": "", "b": "", "private/c": ""})
    (project / "src/to_b").symlink_to("../b")
    (project / "to_a").symlink_to("src/a")
    (project / "to_c").symlink_to("private/c")
    (project / "private/to_b").symlink_to("../b")
    gate.set(allow=["Edit(src/**)"], deny=["Read(private)"])
    assert (gate("Write", "src/to_b"), gate("Write", "to_a")) == ("ask", "ask")
    assert (gate("Read", "to_c"), gate("Read", "private/to_b")) == ("deny", "deny")


def test_outside_paths_ask_unless_they_are_named(gate, project):
    gate.set(
        allow=["Read", "Edit"], defaultMode="acceptEdits", tools={"write": {"approval": "auto"}}
    )
    assert (gate("Read", "../lib/a"), gate("Write", "../lib/a")) == ("ask", "ask")
    assert gate.decide("Read", "../lib/a", yes=True).outside == project.parent / "lib/a"
    gate.set(allow=[f"Read(/{project.parent}/lib/**)"])
    assert (gate("Read", "../lib/a"), gate("Write", "../lib/a")) == ("allow", "ask")
    gate.set(additionalDirectories=["../lib"], defaultMode="acceptEdits")
    assert (gate("Write", "../lib/a"), gate("Bash", "cat ../lib/a")) == ("allow", "allow")
    assert (gate("Read", "../lib/.env"), gate("Read", "../other")) == ("deny", "ask")
