import pytest

from tests.support.batches import obeying, read_results, write_tasks
from tests.support.repositories import commit


@pytest.fixture
def source(tmp_path):
    """A repository that tasks name."""
    folder = tmp_path.resolve() / "source"
    commit(folder, {"a.txt": "one\n"})
    return folder


@pytest.fixture
def batch(cli, provider, project):
    """Runs the real command on some tasks. Gives the process and the results."""
    obeying(provider)

    def run(tasks, *options):
        done = cli.run("batch", write_tasks(project / "tasks.jsonl", *tasks), *options)
        output = project / "results.jsonl"
        return done, read_results(output) if output.exists() else None

    return run
