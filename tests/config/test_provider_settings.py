"""Which provider and model a run gets."""

import json
import os

import pytest

from graphcoder import Options, UsageError
from graphcoder.config.settings import RunSettings
from graphcoder.graph.setup import set_up
from graphcoder.models.catalog import check_model
from graphcoder.models.routes import model_for
from tests.models.asking import run
from tests.support.catalogs import configure
from tests.support.provider import KEY
from tests.support.repositories import fill

# Nothing here sends a request.
LOCAL = {"kind": "llamacpp", "url": "http://local.invalid/v1", "default_model": "my-model"}
OPENROUTER = {
    "kind": "openrouter",
    "url": "https://openrouter.ai/api/v1",
    "api_key_env": "OPENROUTER_API_KEY",
    "default_model": "openai/gpt-5.2-codex",
}
ASKING = dict.fromkeys(("bash", "write", "edit"), "ask")
APPROVALS = ASKING | dict.fromkeys(("read", "web_search", "fetch_webpage"), "auto")
AGENT_JSON = {
    "provider": "openrouter",
    "model": "openai/gpt-5.2-codex",
    "providers": {"openrouter": OPENROUTER},
    "sampler": {"max_new_tokens": 32768},
    "tools": {name: {"approval": approval} for name, approval in APPROVALS.items()},
    "active_prompt": None,
    "index_file": "INDEX.md",
    "max_tool_steps": 100,
}


@pytest.fixture
def thread(project):
    """Sets up one run after another, and gives a role's model."""

    def next_run(role="executor", **options):
        next_run.setup, next_run.notices = set_up(
            Options(workspace=project, **options), next_run.setup
        )
        return model_for(role, RunSettings.model_validate(next_run.setup["settings"]))

    next_run.setup = None
    return next_run


def route(spec):
    return spec.provider, spec.name, spec.base_url


def test_an_agent_json_loads_and_its_variables_work(thread, home):
    fill(home, {"agent.json": json.dumps(AGENT_JSON)})
    os.environ["LLM_API_TIMEOUT"] = "30"
    spec = thread(config=home / "agent.json")
    assert route(spec) == ("openrouter", "openai/gpt-5.2-codex", OPENROUTER["url"])
    assert (spec.max_tokens, spec.timeout) == (32768, 30)
    with pytest.raises(UsageError, match="needs OPENROUTER_API_KEY"):
        run(check_model(spec))

    os.environ["GRAPHCODER_REQUEST_TIMEOUT"] = "5"
    assert thread().timeout == 5
    os.environ["LLM_API_TIMEOUT"] = "soon"
    with pytest.raises(UsageError, match="LLM_API_TIMEOUT"):
        thread()


def test_a_file_with_only_providers_starts_on_openrouter(thread, home):
    providers = {"openrouter": OPENROUTER, "local": LOCAL | {"api_key_env": "LLM_API_KEY"}}
    fill(home, {"agent.json": json.dumps({"providers": providers})})
    os.environ.update(OPENROUTER_API_KEY=KEY, GEMINI_API_KEY=KEY)
    assert route(thread(config=home / "agent.json"))[:2] == ("openrouter", "openai/gpt-5.2-codex")
    assert route(thread(provider="local")) == ("local", "my-model", LOCAL["url"])


def test_a_thread_keeps_its_provider_until_it_is_switched_or_left(thread, home):
    configure(home, model="anthropic/usual", providers={"local": LOCAL})
    assert thread(provider="local", context_window=2000).name == "my-model"
    assert route(thread(model="other")) == ("local", "other", LOCAL["url"])
    assert '--provider "" leaves it' in thread.notices[0]
    assert thread().name == thread(provider="local").name == "other"
    assert route(thread(base_url="http://b.invalid")) == ("", "other", "http://b.invalid")
    assert route(thread(provider="local")) == ("local", "my-model", LOCAL["url"])
    assert route(thread(provider="")) == ("", "anthropic/usual", None)
    assert "context_window" not in thread.setup["settings"]

    configure(home, provider="local", providers={"local": LOCAL})
    assert route(thread()) == ("", "anthropic/usual", None)


def test_a_thread_outlives_the_entry_of_its_provider(thread, home):
    configure(home, providers={"local": LOCAL})
    before = thread(provider="local")
    configure(home)
    assert thread() == before


def test_a_new_config_file_moves_a_thread(thread, home):
    thread(base_url="http://b.invalid", model="first")
    fill(home, {"a.json": json.dumps({"provider": "local", "providers": {"local": LOCAL}})})
    fill(home, {"b.toml": 'base_url = "http://c.invalid"\nmodel = "third"'})
    assert route(thread(config=home / "a.json")) == ("local", "my-model", LOCAL["url"])
    assert route(thread(config=home / "b.toml")) == ("", "third", "http://c.invalid")
    assert route(thread()) == ("", "third", "http://c.invalid")


def test_each_role_may_have_its_own_provider(thread, home):
    roles = {
        "summarizer": {"provider": "local"},
        "reviewer": {"provider": "", "model": "anthropic/strict"},
        "planner": {"model": "a/planner"},
    }
    configure(home, provider="openrouter", model="a/b", providers={"local": LOCAL}, roles=roles)
    assert route(thread("summarizer")) == ("local", "my-model", LOCAL["url"])
    assert route(thread("reviewer")) == ("", "anthropic/strict", None)
    assert route(thread("planner"))[:2] == ("openrouter", "a/planner")


def test_an_untrusted_project_can_neither_add_a_provider_nor_raise_the_cap(thread, project):
    own = {"provider": "local", "providers": {"local": LOCAL}, "max_cost": 99}
    fill(project, {".graphcoder/config.toml": json.dumps(own)})
    assert route(thread(model="a/b")) == ("", "a/b", None)
    assert thread.setup["settings"] == {"model": "a/b"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"provider": "locl", "providers": {"local": LOCAL}}, "Did you mean local?"),
        ({"provider": "a", "providers": {"a": {"url": LOCAL["url"]}}}, "no default_model"),
        ({"provider": "a", "providers": {"a": {"default_model": "m"}}}, "`providers.a.url`"),
        ({"provider": "openrouter", "base_url": LOCAL["url"]}, "only one"),
        ({"providers": {"a": {"kind": "olama"}}}, "`providers.a.kind` is wrong"),
        ({"providers": {"a": {"ulr": ""}}}, "Did you mean `url`?"),
        ({"providers": {"a": {"api_key_env": "sk-secret"}}}, "not the key itself"),
        ({"model": "m", "roles": {"planner": {"provider": "b"}}}, "no provider 'b'"),
        ({"provider": "openrouter", "roles": {"planner": {"provider": ""}}}, "names no model"),
        ({"max_cost": -1}, "`max_cost` is wrong"),
    ],
)
def test_a_mistake_is_explained(thread, home, settings, words):
    configure(home, **settings)
    with pytest.raises(UsageError) as caught:
        thread()
    assert words in str(caught.value)
    assert "secret" not in str(caught.value)
