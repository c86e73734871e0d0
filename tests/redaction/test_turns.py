"""Secrets reach neither the provider nor the store, and are never lost to their markers."""

import asyncio
import json
import os
import re
from itertools import pairwise
from pathlib import Path

from graphcoder.policy import secret_files
from graphcoder.policy.screen import NOT_SHOWN
from graphcoder.redaction import redact
from graphcoder.threads import transcript
from tests.support.agent import PYTHON
from tests.support.provider import call
from tests.support.repositories import commit, fill, git
from tests.support.secrets import github_token, leaked, made_up, private_key

A, B, C, D = map(made_up, "abcd")


def words_of(path):
    """A command that prints a file's values without their names, and that no gate sees through."""
    return f"""{PYTHON} -c "print(open('{path}').read().split('=')[-1])" """


def test_values_from_variables_and_files_stay_home(agent, project, home, monkeypatch):
    monkeypatch.setattr(secret_files, "NEAR_FOLDERS", 1)
    os.environ.update(SHOP_API_KEY=A, LLM_API_KEY=made_up("model"))
    fill(project, {".env": f"MODE=development\nDB_PASSWORD={B}\n", "a/b/c/prod.env": f"X={C}\n"})
    fill(Path.home(), {".npmrc": f"//example.com/:_authToken={D}\n"})
    agent.shell(
        'echo "$SHOP_API_KEY ${#SHOP_API_KEY} [$LLM_API_KEY]"',
        "find . -name '*.env' | sort | xargs cut -d= -f2",
        words_of(Path.home() / ".npmrc"),
        task=f"Is {B} right?",
    )
    assert [output.strip() for output in agent.outputs()] == [
        "[SHOP_API_KEY hidden] 28 []",
        "development\n[DB_PASSWORD hidden]\n[X hidden]",
        "[_authToken hidden]",
    ]
    assert leaked(agent, home, A, B, C, D) == []


def test_a_value_is_hidden_from_the_command_that_makes_it_and_after_it_is_gone(agent, project):
    fill(project.parent, {"one": A[::-1], "two": B[::-1]})
    make = "mkdir -p new; v=$(rev ../{}); echo APP_SECRET=$v > new/.e''nv.local; echo $v"
    fill(project, {"make.sh": make.format("$1")})
    agent.shell("sh make.sh one", "sh make.sh two", "rm -r new; rev ../one")
    assert [output.strip() for output in agent.outputs()] == ["[APP_SECRET hidden]"] * 3
    sent = [request.body["messages"] for request in agent.requests()]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))


def test_credential_files_are_refused_even_with_yes(agent, project, home):
    at_home = [".aws/credentials", ".config/gh/hosts.yml", ".netrc", ".npmrc"]
    in_project = [".envrc", ".npmrc", "prod.env", "terraform.tfstate"]
    fill(Path.home(), dict.fromkeys(at_home, "plain words\n"))
    fill(project, dict.fromkeys(in_project, f"_authToken={A}\n") | {"web/.npmrc": "fund=false\n"})
    paths = [*(f"~/{name}" for name in at_home), *in_project, "web/.npmrc"]
    agent.shell("cat ~/.aws/credentials", *(call("Read", file_path=path) for path in paths))
    *refused, ordinary = agent.outputs()
    assert all("is denied" in output for output in refused) and "fund=false" in ordinary
    assert leaked(agent, home, A, "plain words") == []


def test_searches_and_git_run_but_do_not_show_a_denied_file(agent, project, home):
    private = "the first private line\nthe second private line\n"
    commit(
        project, {"a.txt": "an open line\n", "hr/pay é.txt": private, ".env.old": "was=private\n"}
    )
    git(project, "rm", "-q", ".env.old")
    commit(project, {".env": "PIN=\n"})
    fill(project, {".env": "PIN=private\n"})
    git(project, "stash", "-q")
    fill(project, {".env": f"NOTE=private line\nDB_PASSWORD={A}\n"})
    fill(project, {".graphcoder/config.toml": '[permissions]\ndeny = ["Read(hr/)"]\n'})
    showing_both = [
        "grep -rn -A1 line .",
        "cd hr/.. && git -c core.quotePath=false grep line HEAD",
        "git log -p --graph",
        "find . -name '*.txt' -print0 | xargs -0 cat",
        "git ls-files -z | xargs -0 grep line",
        "mkdir -p ../empty; diff -rN ../empty . -x .git",
    ]
    agent.shell(*showing_both, "git stash show -p", "git diff")
    assert all("an open line" in output for output in agent.outputs()[:-2])
    assert leaked(agent, home, A, "private line", "=private") == []
    assert all(NOT_SHOWN in output for output in agent.outputs()[-2:])


def test_part_of_a_key_or_of_a_long_line_gives_nothing_away(agent, project, home):
    (key, lines), token = private_key("k"), github_token("long")
    fill(project, {"keys.py": f'KEY = """\n{key}"""\n', "long.txt": f"{'a ' * 985}{token}\n"})
    agent.shell(
        call("Read", file_path="keys.py", offset=5, limit=2),
        call("Grep", pattern="^[A-Za-z0-9]{64}$"),
        call("Read", file_path="long.txt"),
    )
    assert re.match(r"5\t\[private-key \w+ hidden\]\n6\t\[", agent.outputs()[0])
    assert leaked(agent, home, *lines, token[:20]) == []


def test_a_file_with_secrets_can_be_edited_and_keeps_them(agent, project):
    os.environ["APP_SECRET"] = A
    one, two, (key, _) = github_token(1), github_token(2), private_key("e")
    text = (
        f"a = '{A}'\nb = '{one}'\nc = '{two}'\n{key}x = db://u:q1w2e3r4@x\ny = db://u:z9x8c7v6@y\n"
    )
    (project / "conf").write_bytes(text.replace("\n", "\r\n").encode())
    shown = redact(text)
    a, b, c, *_, x, y = shown.splitlines()
    assert shown.count("[url-password hidden]") == 2
    swap = [{"old_string": f"{b}\n{c}", "new_string": f"{c}\n{b}"}]
    agent.shell(
        call("Read", file_path="conf"),
        call("Write", file_path="conf", content=f"# new\n{shown}"),
        call("Edit", file_path="conf", old_string=a, new_string=f"first_{a}"),
        call("MultiEdit", file_path="conf", edits=swap),
        call("Edit", file_path="conf", old_string=f"{x}\n{y}", new_string=f"{y}\n{x}"),
    )
    expected = f"# new\nfirst_a = '{A}'\nc = '{two}'\nb = '{one}'\n{key}"
    expected += "y = db://u:z9x8c7v6@y\nx = db://u:q1w2e3r4@x\n"
    assert (project / "conf").read_bytes() == expected.replace("\n", "\r\n").encode()


def test_a_notebook_cell_keeps_its_secret(agent, project):
    source = f'login("{github_token(3)}")'
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": [source], "outputs": []}
    fill(project, {"n.ipynb": json.dumps({"cells": [cell], "nbformat": 4})})
    edit = call(
        "NotebookEdit", notebook_path="n.ipynb", cell_id="a", new_source=f"x = {redact(source)}"
    )
    agent.shell(call("Read", file_path="n.ipynb"), edit)
    assert json.loads((project / "n.ipynb").read_text())["cells"][0]["source"] == [f"x = {source}"]


def test_a_marker_is_written_nowhere_else(agent, project):
    text = f"token = {github_token(4)}\n"
    fill(project, {"conf": text})
    agent.shell(
        f"cat > conf <<'END'\n{redact(text)}END",
        f"""{PYTHON} -c "open('conf', 'w').write('{redact(text).strip()}')" """,
        call("Write", file_path="copy", content=redact(text)),
    )
    assert ["stands for a secret" in output for output in agent.outputs()] == [True] * 3
    assert {path.name: path.read_text() for path in project.iterdir()} == {"conf": text}


def test_what_the_model_makes_up_is_written_and_sent_back_as_it_is(agent, project, tmp_path):
    token = github_token("own")
    agent.shell(
        call("Write", file_path="t.py", content=f"T = '{token}'\n"),
        call("Edit", file_path="t.py", old_string=f"T = '{token}'", new_string=f"U = '{token}'"),
    )
    assert (project / "t.py").read_text() == f"U = '{token}'\n"
    assert json.dumps(agent.requests()[-1].body).count(token) == 3
    (tmp_path / "out").write_text(asyncio.run(transcript.export_jsonl(agent.store, "story"))[0])
    asyncio.run(transcript.import_file(agent.store, tmp_path / "out", "again", project))
    assert str(asyncio.run(transcript.describe(agent.store, "again"))).count(token) == 3


def test_an_export_hides_what_has_become_a_secret_since(agent, project):
    fill(project, {"note": A})
    agent.shell("cat note")
    fill(project, {".env": f"APP_SECRET={A}\n"})
    described = asyncio.run(transcript.describe(agent.store, "story"))
    exported, _ = asyncio.run(transcript.export_jsonl(agent.store, "story"))
    assert A in agent.outputs()[0] and A not in f"{described}{exported}"
