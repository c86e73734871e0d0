import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock

from graphcoder.search.folder import indexes_dir
from tests.support import chroma
from tests.support.embeddings import Embeddings

# Read before any test has a home of its own, so that all share one download.
_HUB = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
_ENVIRONMENT = os.environ | {"HF_HOME": _HUB}
_DOWNLOAD = "from graphcoder.search.embedders import LocalEmbedder; LocalEmbedder().prepare()"


@pytest.fixture(scope="session")
def download():
    done = subprocess.run(
        [sys.executable, "-c", _DOWNLOAD], env=_ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode and not os.environ.get("CI"):
        pytest.skip("the embedding model cannot be downloaded from Hugging Face")
    assert done.returncode == 0, done.stderr


@pytest.fixture
def model(download, home, monkeypatch):
    """The real embedder, for this process and for those that it starts."""
    from huggingface_hub import constants

    cache = os.environ.setdefault("HF_HUB_CACHE", f"{_HUB}/hub")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", cache)


@pytest.fixture
def embeddings(home):
    """A hosted embedder on loopback, which records what it is sent."""
    with Embeddings() as server:
        os.environ.update(server.environment())
        yield server


@pytest.fixture(scope="session")
def chroma_server(tmp_path_factory):
    with chroma.serving(tmp_path_factory.mktemp("chroma")) as server:
        yield server


@pytest.fixture
def served(chroma_server, home):
    """A real `chroma run` with no collections, which holds this test's vectors."""
    os.environ["GRAPHCODER_CHROMA_URL"] = chroma_server.url
    yield chroma_server
    chroma_server.empty()


@pytest.fixture(params=["embedded", "served"])
def vectors(request):
    """Runs a test on each kind of Chroma."""
    if request.param == "served":
        request.getfixturevalue("served")


@pytest.fixture
def until():
    def wait(condition):
        while not (result := condition()):
            time.sleep(0.05)
        return result

    yield wait
    for lock in indexes_dir().glob("*/*.lock"):
        with FileLock(lock):
            pass
