import os

import pytest
from huggingface_hub import constants

from graphcoder.models.local.job import Job
from tests.support.hub import Hub
from tests.support.tiny_model import tiny_files


@pytest.fixture
def hub(home, monkeypatch):
    with Hub() as hub:
        cache = str(home.parent / "hub")
        os.environ.update(HF_ENDPOINT=hub.url, HF_HUB_CACHE=cache)
        # The client has read those variables already.
        address = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)
        yield hub


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    from graphcoder.models.local.convert import convert

    folder = tmp_path_factory.mktemp("tiny")
    for name, data in (files := tiny_files()).items():
        (folder / name).write_bytes(data)
    quiet = Job(print, lambda *_: None)
    convert("test/tiny", {name: folder / name for name in files}, folder / "tiny.gguf", quiet)
    return folder / "tiny.gguf"
