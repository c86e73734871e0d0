import os

import pytest

from graphcoder.environment import command_environment

_OUTSIDE_SETTINGS = ("GRAPHCODER_", "LANGSMITH_", "LANGCHAIN_", "GIT_", "LLM_")
_PROVIDER_ADDRESSES = ("_API_BASE", "_BASE_URL", "_API_URL")


@pytest.fixture(autouse=True)
def home(tmp_path_factory):
    """A private home folder, and an environment with none of the developer's keys or settings."""
    folder = tmp_path_factory.mktemp("home").resolve()
    saved = dict(os.environ)
    keyless = command_environment()
    for name in saved:
        is_setting = name.startswith(_OUTSIDE_SETTINGS) or name.endswith(_PROVIDER_ADDRESSES)
        if is_setting or name not in keyless:
            del os.environ[name]
    os.environ.update(HOME=str(folder), GRAPHCODER_HOME=str(folder / "graphcoder"))
    os.environ.pop("XDG_CONFIG_HOME", None)
    yield folder / "graphcoder"
    os.environ.clear()
    os.environ.update(saved)


@pytest.fixture
def project(tmp_path):
    """An empty folder to work in."""
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    return folder
