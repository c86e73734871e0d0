import os

import pytest

from tests.support.provider import call, say
from tests.support.repositories import fill


def stored_bytes(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


def test_storage_grows_linearly_and_deleting_frees_it(agent, provider, project, home):
    fill(project, {"big.txt": ("x" * 99 + "\n") * 600})
    # The window is small only to keep the scripted server's work small.
    provider.when("You are the summarizer", say("Reading on."))
    sizes = []
    for _ in range(2):
        provider.script(
            *[call("Read", file_path="big.txt", offset=n + 1, limit=200) for n in range(200)]
        )
        provider.script(say("Done."))
        assert agent.run("read", max_iterations=250, context_window=40_000).status == "done"
        sizes.append(stored_bytes(home))
    assert 200 * 20_000 < sizes[0] < 2 * 200 * 20_000
    assert sizes[1] < 2.2 * sizes[0]
    agent.delete()
    assert stored_bytes(home) < 10_000


@pytest.mark.usefixtures("store")
def test_nothing_is_left_in_the_project_and_the_data_is_private(agent, provider, project, home):
    os.umask(0o022)
    provider.script(call("Bash", command="echo 1 > a.txt"), say("Done."))
    agent.run("go")
    assert [path.name for path in project.iterdir()] == ["a.txt"]
    assert [path for path in (home, *home.rglob("*")) if path.stat().st_mode & 0o077] == []
