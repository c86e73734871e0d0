import json

import pytest

from graphcoder.batch.tasks import read_tasks
from graphcoder.errors import UsageError
from graphcoder.workspace.copies.origins import is_within

LINE = {"id": "a", "task": "fix the café\u2028now", "repository": "https://example.com/r.git"}


def read(tmp_path, *lines):
    path = tmp_path / "tasks.jsonl"
    path.write_text(
        "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    )
    return read_tasks(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, end):
    lines = ["", json.dumps(LINE, ensure_ascii=False), " ", json.dumps(LINE | {"id": 2})]
    (tmp_path / "t.jsonl").write_bytes(end.join(lines).encode(encoding))
    tasks, notices = read_tasks(tmp_path / "t.jsonl")
    assert [(task.id, task.task, task.commit) for task in tasks] == [
        ("a", LINE["task"], "HEAD"),
        ("2", LINE["task"], "HEAD"),
    ]
    assert notices == []


def test_swe_benchs_names_are_accepted(tmp_path):
    row = {
        "instance_id": "django__django-11099",
        "repo": "django/django",
        "base_commit": "d26b2424437dabeeca94d7900b37d2df4410da0c",
        "problem_statement": "A validator allows a trailing newline.",
        "FAIL_TO_PASS": '["test_ascii"]',
        **dict.fromkeys(("patch", "test_patch", "hints_text", "environment_setup_commit"), "x"),
    }
    [task], notices = read(tmp_path, row)
    assert (task.id, task.commit, task.checks) == (row["instance_id"], row["base_commit"], ())
    assert task.repository == "https://github.com/django/django.git"
    assert notices == []


@pytest.mark.parametrize(
    ("written", "checks"),
    [
        ("pytest -q", ("pytest -q",)),
        (["a", " ", "b"], ("a", "b")),
        ('["a", "b"]', ("a", "b")),
        ("['a', 'b']", ("a", "b")),
        ("[ -f x ]", ("[ -f x ]",)),
        (None, ()),
    ],
)
def test_checks_are_a_command_or_a_list(tmp_path, written, checks):
    assert read(tmp_path, LINE | {"checks": written})[0][0].checks == checks


def test_a_relative_path_starts_at_the_file_and_beats_github(tmp_path):
    (tmp_path / "repos/app/.git").mkdir(parents=True)
    [task], _ = read(tmp_path, LINE | {"repository": "repos/app"})
    assert task.repository == str(tmp_path.resolve() / "repos/app")


def test_a_misspelt_field_is_pointed_out(tmp_path):
    assert read(tmp_path, LINE | {"comit": "main"})[1] == [
        "Ignoring `comit` (line 1). Did you mean `commit`?"
    ]
    assert "Did you mean `commit`?" in read(tmp_path, LINE | {"branch": "dev"})[1][0]


def test_a_line_in_another_encoding_garbles_no_other(tmp_path):
    lines = (
        json.dumps(LINE | {"id": encoding, "task": "café"}, ensure_ascii=False).encode(encoding)
        for encoding in ("utf-8", "cp1252", "utf-8-sig")
    )
    (tmp_path / "t.jsonl").write_bytes(b"\r\n".join(lines))
    assert [task.task for task in read_tasks(tmp_path / "t.jsonl")[0]] == ["café"] * 3


def test_a_local_copy_stands_in_for_a_rows_repo(tmp_path):
    [task], _ = read(tmp_path, LINE | {"repo": "acme/app", "repository": "/srv/app"})
    assert task.repository == "/srv/app"


def test_every_bad_line_is_named(tmp_path):
    bad = {
        "not valid JSON": '{"id": "b",',
        "not a JSON object": "3",
        "on line 1 too": LINE,
        "`task` (or `problem_statement`) is missing": LINE | {"task": " "},
        "`id` must be 1 to 200": LINE | {"id": "a\x1b[2J"},
        "`id` and `instance_id` differ": LINE | {"instance_id": "b"},
        "`repository` is not a path": LINE | {"repository": "--upload-pack=touch x"},
        "is not a path or a git URL": LINE | {"repository": "ext::sh -c x"},
        "without a usable host": LINE | {"repository": "ssh://-oProxyCommand=x/r"},
        "holds a password": LINE | {"repository": "https://me:hunter2@example.com/r"},
        "a token": LINE | {"repository": "https://ghp_hunter2@example.com/r"},
        "or a query": LINE | {"repository": "https://example.com/r?private_token=hunter2"},
        "`checks` is there twice": json.dumps(LINE | {"checks": "a"})[:-1] + ', "Checks": "b"}',
        "`checks` and `check` differ": LINE | {"checks": "a", "check": "b"},
        "`task` and `problem_statement` differ": LINE | {"problem_statement": "other"},
        "`commit` is not a commit": LINE | {"commit": "--output=x"},
        "a branch or a tag": LINE | {"commit": "main:refs/heads/x"},
        "`commit` must be text": LINE | {"commit": 1234567},
        "`checks` must be a command": LINE | {"checks": [1]},
    }
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, LINE, "", *bad.values())
    reported = refusal.value.cause.splitlines()[1:]
    for number, (words, line) in enumerate(zip(bad, reported, strict=True), start=3):
        assert line.startswith(f"  line {number}: ") and words in line
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "holds no task"),
        ("[\n{}\n]", "JSON list"),
        (json.dumps(LINE, indent=2), "several lines"),
        ("PAR1\0\0", "not text"),
    ],
)
def test_a_file_of_another_shape_is_refused(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("origin", "place", "expected"),
    [
        ("https://example.com/acme/app.git", "https://example.com/acme/", True),
        ("https://example.com/acme/app.git", "https://example.com/acme/app", True),
        ("git@example.com:acme/.github", "git@example.com:acme", True),
        ("https://example.com/acme-two/app", "https://example.com/acme", False),
        ("https://example.com/acme/../other/app", "https://example.com/acme", False),
        ("https://example.com/acme/%2e%2e/app", "https://example.com/acme", False),
        ("https://example.com.git/app", "https://example.com", False),
        ("https://example.com@example.org/app", "https://example.com", False),
        ("/srv/git/app", "/srv/git", True),
        ("/srv/git/../app", "/srv/git", False),
        ("/srv/git/app", "https://example.com", False),
    ],
)
def test_what_lies_within_a_place(origin, place, expected):
    assert is_within(origin, place) is expected
