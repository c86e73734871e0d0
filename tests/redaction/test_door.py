"""What the door hides, and what it leaves alone."""

import base64
import hashlib
import json
import os
import random
import re
import string
import time
from importlib.resources import files
from urllib.parse import quote

import pytest

from graphcoder.policy.credentials import text_of
from graphcoder.redaction import known, redact, values
from graphcoder.redaction.door import added_marker
from graphcoder.text import clip, clip_middle
from graphcoder.workspace.commands.output import Capture
from tests.support.secrets import github_token, made_up, private_key

SECRET = made_up("door")


def learn(name, text):
    known.learn(values.in_file(name, text), of_project=True)


@pytest.mark.parametrize(
    "name",
    ["GITHUB_TOKEN", "STRIPE_SECRET_KEY", "PGPASSWORD", "SECRET_KEY_BASE", "MY_KEY", "DB_PW"],
)
def test_a_variable_with_a_secret_name_is_hidden_by_that_name(name):
    os.environ[name] = SECRET
    assert redact(f"got {SECRET}.") == f"got [{name} hidden]."


def test_only_the_password_of_an_address_is_hidden_however_it_is_spelled():
    password = 'p@ss/"' + SECRET
    os.environ["DATABASE_URL"] = f"postgres://app:{quote(password, safe='')}@db.local/app"
    assert redact(os.environ["DATABASE_URL"]) == "postgres://app:[DATABASE_URL hidden]@db.local/app"
    assert redact(f"{password} {json.dumps(password)}") == '{0} "{0}"'.format(
        "[DATABASE_URL hidden]"
    )


def test_ordinary_settings_do_not_mangle_ordinary_text():
    commit = hashlib.sha1(b"a").hexdigest()
    settings = {
        "MODE": "development",
        "API_HOST": "d1x7k2m9q4w8z3v6.cloudfront.net",
        "TOKEN_URL": "https://login.example.com/oauth2/token",
        "TOKEN_TTL": "86400000",
        "AUTH_ENABLED": "true",
        "CACHE_KEY": "user_profile_cache",
        "SSH_AUTH_SOCK": "/tmp/ssh-Xq7Zk2/agent.4211",
        "PRIVATE_KEY": "./certs/server.key",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/shop-4f9a1c2b7d.json",
        "RELEASE_COMMIT": commit,
        "POSTGRES_USER": "shop_backend",
        "POSTGRES_PASSWORD": "shop_backend",
        "JWT_SECRET": "secret",
        "REDIS_PASSWORD": "${OTHER_PASSWORD}",
    }
    learn(".env", "".join(f"{name}={value}\n" for name, value in settings.items()))
    text = " and ".join(settings.values())
    assert redact(text) == text


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("PWD", "/home/me/src/click"),
        ("PWD", f"/tmp/{SECRET}/c++"),
        ("CREDENTIALS", "~/.gcp/sa1"),
        ("DB_SECRET", "/srv/k8s/db/pw"),
    ],
)
def test_a_path_is_no_secret(name, path):
    os.environ[name] = path
    assert redact(f"in {path}") == f"in {path}"


def test_the_comments_and_samples_of_a_dotenv_do_not_mangle_code():
    lines = [
        "# The token: see the documentation",
        "PORT=1 # The password must be long",
        f"# Old password: {SECRET}.",
        'DB_PASSWORD="password"',
        "DB_HOST=localhost",
        "SESSION_SECRET=session_secret",
        "SHOP_KEY_SECRET=your-shop-key-here",
    ]
    learn(".env", "\n".join(lines))
    text = """def login(session_secret="your-shop-key-here"):
        # The password must be long; see the documentation, and set DB_HOST=localhost."""
    assert redact(text) == text
    assert redact(f"{SECRET} {lines[5]}") == (
        "[password hidden] SESSION_SECRET=[SESSION_SECRET hidden]"
    )


@pytest.mark.parametrize(
    "value", ["P@ssword", "hunter2", "plum.tree.garden", "x7$(K{q${9z", "/" + SECRET]
)
def test_a_password_that_a_person_chose_is_hidden(value):
    learn(".env", f"DB_PASSWORD='{value}'")
    assert redact(f"tried {value} twice") == "tried [DB_PASSWORD hidden] twice"


def test_a_password_that_is_a_common_word_is_hidden_only_beside_its_name():
    learn(".env", "DB_PASSWORD=postgres\nURL=redis://me:letmein@cache/0\n")
    shown = redact(
        "postgres letmein DB_PASSWORD=postgres {'DB_PASSWORD': 'postgres'} me:letmein@cache"
    )
    assert shown == (
        "postgres letmein DB_PASSWORD=[DB_PASSWORD hidden] {'DB_PASSWORD': '[DB_PASSWORD hidden]'} "
        "me:[URL hidden]@cache"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_dotenv_is_understood_however_it_was_saved(project, encoding):
    lines = ["A_TOKEN={}", 'export B_TOKEN="{}"', "C_TOKEN = '{}' # mine", "# D_TOKEN={}", "E={}"]
    secrets = [f"{made_up(line)}ü" for line in lines]
    text = "\r\n".join(map(str.format, lines, secrets))
    (project / ".env").write_bytes(text.encode(encoding))
    learn(".env", text_of(project / ".env"))
    names = [*(f"{letter}_TOKEN" for letter in "ABCD"), "E"]
    assert [redact(secret) for secret in secrets] == [f"[{name} hidden]" for name in names]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".npmrc", "//registry.example.com/:_authToken={}"),
        (".pypirc", "[pypi]\nusername = __token__\npassword = {}"),
        (".netrc", "machine example.com login me password {}"),
        (".netrc", "machine example.com\npassword\n  {}"),
        (".pgpass", "db:5432:*:me:{}"),
        (".git-credentials", "https://me:{}@example.com"),
        ("pip.conf", "[global]\nindex-url = https://me:{}@example.com/simple"),
        ("settings.xml", "<server><password>{}</password></server>"),
        ("NuGet.Config", '<add key="ClearTextPassword" value="{}" />'),
        ("hosts.yml", "github.com:\n    oauth_token: {}"),
        ("config.json", '{{"auths":{{"example.com":{{"auth":"{}"}}}}}}'),
        ("master.key", "{}"),
        (".env", "DB=Server=db;Password={};Pooling=true"),
        (".env", "ALERT_WEBHOOK_URL=https://chat.example.com/hooks/{}"),
        (".env", 'SIGNING_KEY="first line\n{}"'),
    ],
)
def test_the_value_in_each_kind_of_credential_file_is_learned(name, text):
    learn(name, text.format(SECRET))
    assert re.fullmatch(r"got \[\S+ hidden\]", redact(f"got {SECRET}"))


def test_no_piece_survives_a_cut():
    os.environ["APP_SECRET"] = SECRET
    for size in range(7, len(SECRET)):
        assert redact(clip(SECRET, size)) == "[APP_SECRET hidden]…"
    shown = redact(clip_middle(f"{SECRET} and {SECRET}", 16)).split("\n")
    assert shown[::2] == ["[APP_SECRET hidden]"] * 2


def test_a_secret_that_arrives_in_two_reads_is_held_back():
    os.environ["APP_SECRET"] = SECRET
    capture = Capture()
    capture.add(f"ready {SECRET[:10]}".encode())
    assert capture.take(more_to_come=True) == "ready "
    capture.add(f"{SECRET[10:]} go".encode())
    assert capture.take(more_to_come=True) == "[APP_SECRET hidden] go"


@pytest.mark.parametrize(
    ("kind", "token"),
    [
        ("github-pat", github_token(1)),
        ("gitlab-pat", "glpat" + "-" + made_up(2, 20)),
        ("aws-access-token", "AK" + "IA" + made_up(3, 16, string.ascii_uppercase + "234567")),
        ("stripe-access-token", "sk_" + "live_" + made_up(4, 24)),
        ("npm-access-token", "npm" + "_" + made_up(5, 36)),
        ("huggingface-access-token", "hf" + "_" + made_up(6, 34, string.ascii_letters)),
        ("anthropic-api-key", "sk-ant-" + "api03-" + made_up(7, 93) + "AA"),
        ("jwt", ".".join(["eyJ" + made_up(8), "eyJ" + made_up(9), made_up(10)])),
    ],
    ids=lambda value: value[:3],
)
def test_a_vendors_token_is_hidden_by_its_shape(kind, token):
    for frame in ("{}", "é login({}, 1)", '"{}"', "a\n{}\nb"):
        shown = redact(frame.format(token))
        marker = re.search(rf"\[{kind} \w{{4}} hidden\]", shown)[0]
        assert shown == frame.format(marker) == redact(shown)
        assert added_marker("", shown) == marker


@pytest.mark.parametrize(
    "frame",
    [
        "DB_PASSWORD={}",
        '  "clientSecret": "{}",',
        "api_key: str = '{}'",
        "amqp://guest:{}@broker:5672",
        "> Authorization: Bearer {}",
        "GET /a?access_token={}&page=2",
    ],
)
def test_random_text_in_a_secrets_place_is_hidden(frame):
    shown = redact(frame.format(SECRET))
    assert re.sub(r"\[\S+ \w+ hidden\]", "{}", shown) == frame


def test_a_private_key_is_hidden_line_by_line_even_if_one_end_is_missing():
    key, lines = private_key("a")
    numbered = "".join(f"{n}\t+{line}\n" for n, line in enumerate(key.split("\n"), 1))
    for text in (key, json.dumps(key), numbered, key[:-110], key[93:], key.replace("\n", "\r\n")):
        shown = redact(text)
        assert [line for line in lines if line in shown] == []
        assert shown.count("\n") == text.count("\n")


def test_code_hashes_and_data_pass_untouched():
    digest = hashlib.sha256(b"a")
    integrity = base64.b64encode(hashlib.sha512(b"a").digest()).decode()
    text = f"""
        {base64.encodebytes(random.Random(0).randbytes(200_000)).decode()}
        "js-tokens": {{"version": "4.0.0", "integrity": "sha512-{integrity}"}},
        "registry-auth-token": "5.0.2-beta.1a2b3c4d5e",
        {{ name = "secretstorage", hash = "sha256:{digest.hexdigest()}" }},
        commit {digest.hexdigest()[:40]} key = "{digest.hexdigest()}"
        token = tokenizer.next_token_v2(); password = form.password1
        twitter_handle = "someAccountNameGoesHere12"
        url = "postgres://user:password@localhost:5432/db https://${{USER}}:${{TOKEN}}@host"
        if key.startswith("-----BEGIN PRIVATE {"KEY"}-----"): tss_create_thread_local_storage()
    """
    assert redact(text) == text


def test_text_that_only_resembles_a_marker_is_none():
    assert (
        added_marker("", "input[aria hidden] [3 hidden] [password hidden] [DETAILS hidden]") is None
    )
    assert added_marker("", "[FORMER_API_KEY hidden]") == "[FORMER_API_KEY hidden]"


def test_every_rule_compiles():
    rules = json.loads(files("graphcoder.redaction").joinpath("rules.json").read_text())["rules"]
    assert (
        len([re.compile(rule["regex"]) for rule in rules if rule["keywords"]]) == len(rules) > 300
    )


@pytest.mark.parametrize("piece", ["key", "://a:", "ey1", "token=a1 ", "sk_live_1", "A"])
def test_repetitive_text_does_not_take_long(piece):
    os.environ["APP_SECRET"] = "A" * 30 + "1"
    began = time.process_time()
    redact(piece * (60_000 // len(piece)))
    assert time.process_time() - began < 2
