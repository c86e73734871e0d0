import pytest

import graphcoder
from tests.support.repositories import commit, fill


@pytest.fixture
def judge(project):
    """Commits some files, changes others, and verifies that change. None removes a file."""

    def run(before, after, *checks, sandbox=None, **excuses):
        if before:
            commit(project, before)
        for name in (name for name, content in after.items() if content is None):
            (project / name).unlink()
        fill(project, {name: content for name, content in after.items() if content is not None})
        options = graphcoder.Options(workspace=project, checks=checks or None, sandbox=sandbox)
        return graphcoder.verify(None, options, **excuses)

    return run
