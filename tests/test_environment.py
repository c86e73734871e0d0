import os

import pytest

from graphcoder.environment import command_environment, load_keys, redact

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


def test_commands_get_only_the_keys_that_the_user_passes():
    os.environ.update(X_API_KEY=KEY, Y_API_KEY=KEY, COLOUR="red")
    environment = command_environment(passed=["Y_API_KEY"])
    assert "X_API_KEY" not in environment
    assert (environment["Y_API_KEY"], environment["COLOUR"]) == (KEY, "red")


def test_keys_are_hidden_in_text_but_placeholders_are_not():
    os.environ.update(X_API_KEY=KEY, Y_API_KEY="none")
    assert redact(f"{KEY} and none") == "[X_API_KEY hidden] and none"


def test_a_key_that_was_cut_in_two_is_hidden_too():
    os.environ["X_API_KEY"] = KEY
    assert redact(f"{KEY[:-2]}… …{KEY[2:]}") == "[X_API_KEY hidden]… …[X_API_KEY hidden]"
