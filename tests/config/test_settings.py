import os

import pytest

from graphcoder import Options, UsageError
from graphcoder.config.sources import from_file
from graphcoder.graph.setup import set_up
from tests.support.repositories import fill


def test_each_source_beats_the_ones_below_it(home, project):
    def window(**options):
        setup, _ = set_up(Options(workspace=project, model="m", **options), None)
        return setup["settings"]["context_window"]

    fill(home, {"config.toml": "context_window = 1001"})
    assert window() == 1001
    fill(project, {".graphcoder/config.toml": "context_window = 1002"})
    assert window() == 1002
    fill(home, {"named.json": '{"context_window": 1003}'})
    assert window(config=home / "named.json") == 1003
    os.environ["GRAPHCODER_CONTEXT_WINDOW"] = "1004"
    assert window(config=home / "named.json") == 1004
    assert window(config=home / "named.json", context_window=1005) == 1005


def test_tables_merge_key_by_key_and_variables_reach_into_them(home, project):
    fill(home, {"config.toml": "max_tool_steps = 7\n[sampler]\nmax_new_tokens = 99"})
    os.environ.update(GRAPHCODER_SAMPLER__TEMPERATURE="0.7", GRAPHCODER_CHECKS="[ -f a ] && make")
    settings = set_up(Options(workspace=project, model="m"), None)[0]["settings"]
    assert settings["sampler"] == {"max_new_tokens": 99, "temperature": 0.7}
    assert (settings["max_iterations"], settings["checks"]) == (7, ["[ -f a ] && make"])


def test_an_untrusted_project_can_neither_run_code_nor_redirect_requests(project):
    text = 'checks = ["touch m"]\nbase_url = "http://localhost:1"\nplanning = "off"'
    fill(project, {".graphcoder/config.toml": text})
    setup, [notice] = set_up(Options(workspace=project, model="m"), None)
    assert setup["settings"] == {"model": "m", "planning": "off"}
    assert "base_url, checks" in notice


def test_a_thread_keeps_its_model_when_the_defaults_change(home, project):
    earlier, _ = set_up(Options(workspace=project, model="a/b", max_iterations=3), None)
    fill(home, {"config.toml": 'model = "other"\nbase_url = "http://localhost:1"'})
    assert set_up(Options(), earlier)[0]["settings"] == {"model": "a/b", "base_url": ""}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ['model = "é"\r\n', '{\r\n"model": "é", "checks": null}'])
def test_a_file_loads_however_it_was_saved(project, encoding, text):
    fill(project, {"settings": text.encode(encoding)})
    assert from_file(project / "settings") == {"model": "é"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('modle = "m"', "`modle` is not a setting.\nDid you mean `model`?"),
        ("[roles.planner]\ntemprature = 1", "Did you mean `temperature`?"),
        ("[roles.critic]", "`roles.critic` is wrong"),
        ('max_iterations = "many"', "`max_iterations` is wrong"),
        ("checks = 3", "should be a list"),
        ("\nmodel = m", "line 2"),
        ('base_url = "http://me:secret@localhost"', "LLM_API_KEY"),
    ],
)
def test_an_error_names_the_file_and_the_key(project, text, words):
    fill(project, {"settings.toml": text})
    with pytest.raises(UsageError) as caught:
        from_file(project / "settings.toml")
    assert "settings.toml" in str(caught.value)
    assert words in str(caught.value)
    assert "secret" not in str(caught.value)
