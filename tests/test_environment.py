import os

import pytest

from graphcoder import environment
from graphcoder.config.settings import RunSettings
from graphcoder.environment import command_environment, load_keys
from graphcoder.models.routes import hide_keys
from graphcoder.redaction import redact

KEY = "sk-test-0123456789abcdef"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", ["X_API_KEY={}", 'export X_API_KEY="{}"', "X_API_KEY = {} # mine"])
def test_a_key_file_loads_however_it_was_saved(home, encoding, line):
    home.mkdir()
    (home / ".env").write_bytes(f"{line.format(KEY)}\r\n".encode(encoding))
    load_keys()
    assert os.environ["X_API_KEY"] == KEY


def test_the_environment_beats_the_key_file(home):
    home.mkdir()
    (home / ".env").write_text("X_API_KEY=from-the-file\n")
    os.environ["X_API_KEY"] = KEY
    load_keys()
    assert os.environ["X_API_KEY"] == KEY


def test_commands_get_the_projects_keys_but_only_those_of_models_that_the_user_passes():
    ours = ("OPENAI_API_KEY", "GRAPHCODER_API_TOKEN")
    others = ("GROQ_API_KEY", "SHOP_API_KEY", "GITHUB_TOKEN")
    os.environ.update(dict.fromkeys([*ours, *others], KEY))
    given = command_environment(passed=["GROQ_API_KEY"])
    assert {name for name, value in given.items() if value == KEY} == set(others)


def test_a_key_with_other_uses_is_withheld_once_a_model_needs_it(monkeypatch):
    monkeypatch.setattr(environment, "_named_keys", set())
    names = {"AWS_SECRET_ACCESS_KEY", "NEBIUS_API_KEY", "HF_TOKEN"}
    os.environ.update(dict.fromkeys(names, KEY))
    assert names <= command_environment().keys()
    hide_keys(RunSettings(model="bedrock/a", roles={"planner": {"model": "nebius/b"}}))
    assert names & command_environment().keys() == {"HF_TOKEN"}


def test_keys_are_hidden_in_text_but_placeholders_are_not():
    os.environ.update(X_API_KEY=KEY, Y_API_KEY="none")
    assert redact(f"{KEY} and none") == "[X_API_KEY hidden] and none"


def test_a_key_that_was_cut_in_two_is_hidden_too():
    os.environ["X_API_KEY"] = KEY
    assert redact(f"{KEY[:-2]}… …{KEY[2:]}") == "[X_API_KEY hidden]… …[X_API_KEY hidden]"
