"""Discovering a provider's models, and keeping the list."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import pytest

from graphcoder.config.settings import Settings
from graphcoder.errors import GraphcoderError
from graphcoder.models import catalog
from graphcoder.models.catalog import cached_models, list_models, model_info
from graphcoder.models.routes import providers_of
from graphcoder.models.spec import ModelInfo, ModelSpec
from tests.models.asking import run
from tests.support.catalogs import listed, offer, serve_llama
from tests.support.provider import KEY, fail


def entry(server, kind, **more):
    settings = Settings(providers={"mine": {"kind": kind, "url": server.url, **more}})
    return providers_of(settings)["mine"]


def models(server, kind="openrouter", **options):
    return run(list_models("mine", entry(server, kind), **options))


def test_openrouter_is_built_in_and_a_variable_moves_it_unless_it_has_a_url():
    def built_in(**own):
        return providers_of(Settings(providers={"openrouter": own} if own else {}))["openrouter"]

    assert built_in().url == "https://openrouter.ai/api/v1"
    os.environ["OPENROUTER_API_URL"] = "http://proxy.invalid/v1/"
    moved = built_in(url="", default_model="a/b")
    assert (moved.kind, moved.url) == ("openrouter", "http://proxy.invalid/v1")
    assert (moved.default_model, moved.api_key_env) == ("a/b", "OPENROUTER_API_KEY")
    assert built_in(url="http://own.invalid").url == "http://own.invalid"


def test_openrouters_list_gives_prices_windows_and_vision(provider):
    os.environ["OPENROUTER_API_KEY"] = KEY
    painter = listed("a/painter") | {"architecture": {"output_modalities": ["image"]}}
    seer = listed("a/seer", inputs=("text", "image"), input_cache_read="0.0001")
    odd = {"id": "a/odd", "pricing": {"prompt": "nan"}, "top_provider": {"context_length": 99}}
    offer(provider, seer, listed("a/free", "0", "0"), listed("auto", "-1", "-1"), painter, odd, 7)

    assert models(provider) == [
        ModelInfo("a/seer", 64_000, 0.001, 0.002, 0.0001, images=True),
        ModelInfo("a/free", 64_000, 0.0, 0.0, images=False),
        ModelInfo("auto", 64_000, images=False),
        ModelInfo("a/odd", 99),
    ]
    assert provider.fetched == [("/v1/models", f"Bearer {KEY}")]


def test_further_pages_are_asked_of_the_same_server(provider):
    link = "http://elsewhere.invalid/api/v1/models?offset=1"
    provider.pages["/v1/models"] = {"data": [listed("a")], "links": {"next": link}}
    provider.pages["/v1/models?offset=1"] = {"data": [listed("b")], "links": {"next": None}}
    assert [model.id for model in models(provider)] == ["a", "b"]


def test_a_llama_router_is_read_without_loading_a_model(provider):
    def routed(name, value, *arguments):
        return {"id": name, "status": {"value": value, "args": ["llama-server", *arguments]}}

    provider.pages["/models"] = {
        "data": [
            routed("a b", "loaded", "--ctx-size", "8192"),
            routed("c", "unloaded", "-c", "2048"),
            routed("d", "sleeping", "--ctx-size=1024"),
            {"id": "e", "status": {"value": "unloaded", "failed": True}},
        ]
    }
    provider.pages["/props"] = {"default_generation_settings": {"n_ctx": 4096}}

    found = [(model.id, model.window, model.loaded) for model in models(provider, "llamacpp")]
    assert found == [
        ("a b", 4096, True),
        ("c", 2048, False),
        ("d", 1024, False),
        ("e", None, False),
    ]
    assert provider.fetched == [("/models", None), ("/props?model=a+b&autoload=false", None)]


@pytest.mark.parametrize("kind", ["llamacpp", "openai"])
def test_a_single_llama_model_is_described_by_its_props(provider, kind):
    serve_llama(provider, window=4096, vision=True)
    del provider.pages["/models"]
    described = ModelInfo("tiny", 4096, loaded=True, images=True, takes_schemas=True)
    assert models(provider, kind) == [described]


def test_a_list_is_kept_until_it_is_old_damaged_or_refreshed(provider):
    mine = entry(provider, "openrouter")
    assert cached_models(mine) == []
    offer(provider, listed("first"))
    assert models(provider) == cached_models(mine)

    offer(provider, listed("second"))
    assert models(provider)[0].id == "first"
    assert models(provider, refresh=True)[0].id == "second"
    offer(provider, listed("third"))
    os.utime(catalog.list_file(mine), (0, 0))
    assert models(provider)[0].id == "third"
    offer(provider, listed("fourth"))
    catalog.list_file(mine).write_text('[{"id": "third", "window": "wide"}]')
    assert models(provider)[0].id == "fourth"


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (fail(401), "Check MY_KEY"),
        (fail(503), "answered 503"),
        (None, "no list of models"),
        ({"data": [], "links": {"next": "?offset=0"}}, "over 50 pages"),
    ],
)
def test_a_failure_is_explained(provider, page, words):
    provider.pages["/v1/models"] = page
    with pytest.raises(GraphcoderError, match=words):
        run(list_models("mine", entry(provider, "openai", api_key_env="MY_KEY")))


def test_a_fresh_list_spares_the_request_and_an_old_one_stands_in_for_a_failure(provider):
    offer(provider, listed("a/b"))
    models(provider)
    provider.pages["/v1/models"] = fail(500)
    spec = ModelSpec("a/b", provider.url, kind="openrouter")

    assert run(model_info(spec)).input_price == 0.001
    assert len(provider.fetched) == 1
    os.utime(catalog.list_file(entry(provider, "openrouter")), (0, 0))
    catalog.served_infos.clear()
    assert run(model_info(spec)).input_price == 0.001
    assert len(provider.fetched) == 2


def test_a_variant_has_its_models_window_but_not_its_price(provider):
    offer(provider, listed("a/b"))
    info = run(model_info(ModelSpec("a/b:nitro", provider.url, kind="openrouter")))
    assert (info.window, info.is_priced) == (64_000, False)
    assert run(model_info(ModelSpec("c/d", provider.url, kind="openrouter"))) is None


def test_a_late_list_is_not_waited_for_and_is_used_once_it_comes(provider, monkeypatch):
    monkeypatch.setattr(catalog, "WAIT_SECONDS", 0.05)
    released = threading.Event()
    provider.pages["/v1/models"] = lambda: released.wait(10) and {"data": [listed("a/b")]}
    spec = ModelSpec("a/b", provider.url, kind="openrouter")

    async def story():
        assert await model_info(spec) is None
        released.set()
        deadline = time.monotonic() + 10
        while not await model_info(spec) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return await model_info(spec)

    assert run(story()).window == 64_000


def test_the_registry_and_its_table_are_light_to_import():
    code = "import sys, graphcoder.ui.models, graphcoder.models.routes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"langchain_core", "litellm", "httpx"} & set(loaded)
