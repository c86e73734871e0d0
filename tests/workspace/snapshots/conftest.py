import pytest

from graphcoder.workspace.snapshots.history import Snapshots


@pytest.fixture
def snapshots(project):
    return Snapshots(project, "thread")


@pytest.fixture
def changed():
    """What changed since a token, as each path's bytes before and after."""

    def changed(snapshots, token):
        change = snapshots.change_since(token)
        return {
            file.path: tuple(entry and snapshots.read(entry) for entry in (file.before, file.after))
            for file in (snapshots.files(change) if change else [])
        }

    return changed
