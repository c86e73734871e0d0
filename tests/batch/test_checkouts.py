import os
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import graphcoder.workspace.copies.checkout as checkouts
from graphcoder.errors import GraphcoderError
from graphcoder.workspace.copies.checkout import Checkout, check_out
from graphcoder.workspace.git import Git
from tests.support.batches import patched
from tests.support.provider import KEY
from tests.support.repositories import commit, fill, fingerprint, git, tree
from tests.support.secrets import github_token


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path.resolve() / "checkout")


def result(checkout, wanted=(), unwanted=()):
    patch = checkouts.patch_of(Git(), checkout, wanted, unwanted)
    return {"commit": checkout.commit(), "model_patch": patch}


def shell(checkout, script):
    subprocess.run(["bash", "-ec", script], cwd=checkout.root, check=True, capture_output=True)


def test_every_kind_of_change_applies_whatever_the_users_settings(source, checkout, home):
    files = ("gone", "run.sh", "to folder", "folder/a", "linked/a", "moved", "empty later")
    commit(source, dict.fromkeys(files, "text\n") | {"dos": "a\r\nb\r\n", "open": "a\nb"})
    commit(source, {"latin": b"caf\xe9\nx\n", "image": b"\0\1\2", "late nul": b"a\n" * 9000})
    settings = "[core]\nautocrlf = true\n[diff]\nnoprefix = true\n[color]\nui = always\n"
    fill(home.parent, {".gitconfig": settings, ".config/git/ignore": "new*\n"})
    check_out(Git(), str(source), "HEAD", checkout)
    fill(checkout.root, {"dos": "a\r\nB\r\n", "open": "a\nc", "latin": b"caf\xe9\ny\n"})
    fill(checkout.root, {"image": b"\0\3", "new.bin": os.urandom(300), "new empty": ""})
    fill(checkout.root, {'né"w\tname': "diff --git a/x b/x\n", ":(top)*": "magic\n"})
    shell(
        checkout,
        """rm gone 'to folder'; chmod +x run.sh; mkdir 'to folder'; echo x > 'to folder/b'
        rm -r folder linked; echo x > folder; ln -s 'to folder' linked; mv moved there
        : > 'empty later'; printf '\\0' >> 'late nul'""",
    )
    made = result(checkout)
    (home.parent / ".gitconfig").unlink()
    assert patched(source, made) == tree(checkout.root)
    assert "-b\r\n+B\r\n" in made["model_patch"], "what can be text stays readable"
    assert "\0" not in made["model_patch"]


def test_a_repositorys_own_line_end_rules_hold(source, checkout):
    commit(source, {".gitattributes": "*.bat eol=crlf\n", "a.bat": "a\r\nb\r\n"})
    check_out(Git(), str(source), "HEAD", checkout)
    assert result(checkout)["model_patch"] == ""
    fill(checkout.root, {"a.bat": "a\r\nc\r\n"})
    assert patched(source, result(checkout)) == tree(checkout.root)


def test_by_products_and_keys_stay_out_of_a_patch(source, checkout):
    os.environ["OPENAI_API_KEY"] = KEY
    commit(source, {".gitignore": "*.log\n"})
    check_out(Git(), str(source), "HEAD", checkout)
    junk = ("__pycache__/a.pyc", "b.pyc", "env/pyvenv.cfg", "env/lib/c.py", "d.egg-info/e", "f.log")
    fill(checkout.root, dict.fromkeys([*junk, "report.xml", "meant.log"], "x") | {"new": KEY})
    files = patched(source, result(checkout, ["meant.log", "/etc/hostname"], ["report.xml"]))
    assert sorted(files) == [".gitignore", "a.txt", "meant.log", "new"]
    assert files["new"][0] == b"[OPENAI_API_KEY hidden]"


def test_a_patch_keeps_the_secrets_of_the_repository_and_those_made_up(source, checkout):
    os.environ["OPENAI_API_KEY"] = KEY
    commit(source, {"conf": f"key={KEY} retries=1\n"})
    check_out(Git(), str(source), "HEAD", checkout)
    fill(checkout.root, {"conf": f"key={KEY} retries=2\n", "test.py": github_token("made up")})
    assert patched(source, result(checkout)) == tree(checkout.root)


def test_what_commands_do_to_git_has_no_say_in_the_patch(source, checkout, tmp_path):
    check_out(Git(), str(source), "HEAD", checkout)
    fill(checkout.root, {"a.txt": "two\n", "inner/b": "b\n", ".gitattributes": "* filter=own\n"})
    git(checkout.root, "commit", "--all", "--message", "Mine")
    git(checkout.root / "inner", "init")
    git(checkout.root, "config", "filter.own.clean", f"touch {tmp_path}/ran; cat")
    assert patched(source, result(checkout, ["inner/b"])) == tree(checkout.root)
    assert not (tmp_path / "ran").exists()


def test_a_patch_past_the_limit_is_refused(source, checkout, monkeypatch):
    monkeypatch.setattr(checkouts, "MAX_BYTES", 1000)
    check_out(Git(), str(source), "HEAD", checkout)
    fill(checkout.root, {"a.txt": "x\n" * 1000})
    with pytest.raises(GraphcoderError, match="The patch is over"):
        result(checkout)


@pytest.mark.parametrize("form", ["path", "url", "bundle"])
def test_a_checkout_has_nothing_later_than_its_commit(source, checkout, home, form):
    first = git(source, "rev-parse", "HEAD").decode().strip()
    git(source, "tag", "--annotate", "--message", "One", "v1")
    commit(source, {"a.txt": "the answer\n"})
    fill(source, {"a.txt": "uncommitted\n"})
    git(source, "bundle", "create", "../all.bundle", "--all")
    fill(home.parent, {".gitconfig": f'[url "{source}"]\ninsteadOf = https://git.invalid/r\n'})
    origins = {
        "path": source,
        "url": "https://git.invalid/r",
        "bundle": source.parent / "all.bundle",
    }
    before = fingerprint(source)
    for name in (first, first[:8], "v1", "main~1"):
        check_out(Git(), str(origins[form]), name, checkout)
        assert (checkout.commit(), (checkout.root / "a.txt").read_text()) == (first, "one\n")
        assert b"the answer" not in git(checkout.root, "cat-file", "--batch-all-objects", "--batch")
        assert git(checkout.root, "remote") == b""
    assert fingerprint(source) == before


def test_a_wrong_repository_or_commit_is_explained(source, checkout):
    (source / "sub").mkdir()
    attempt = partial(check_out, Git(), checkout=checkout)
    for origin, name, words in (
        (source, "nope", "no such commit"),
        (source / "sub", "HEAD", "not the top folder"),
        (source / "missing", "HEAD", "no such folder"),
    ):
        with pytest.raises(GraphcoderError, match=words):
            attempt(str(origin), name)


def test_nobody_is_asked_for_a_password(checkout, tmp_path, home):
    class Locked(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    fill(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    (tmp_path / "ask").chmod(0o755)
    fill(home.parent, {".gitconfig": f"[core]\naskPass = {tmp_path}/ask\n"})
    os.environ.update(GIT_ASKPASS=f"{tmp_path}/ask", no_proxy="127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(GraphcoderError, match="prompts disabled"):
            check_out(Git(), f"http://127.0.0.1:{server.server_port}/r", "HEAD", checkout)
        server.shutdown()
    assert not (tmp_path / "asked").exists()
