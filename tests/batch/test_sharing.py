"""What the tasks of one process share."""

import subprocess
import sys

from graphcoder.search.folder import Folder
from graphcoder.search.semantic import SemanticSearch
from graphcoder.workspace.snapshots.scan import forget_scanner, scanner_for
from graphcoder.workspace.snapshots.store import store_path


def test_each_workspace_in_use_keeps_its_scanner(tmp_path):
    roots = [tmp_path / str(number) for number in range(40)]
    for root in roots:
        root.mkdir()
    scanners = [scanner_for(root, store_path(root)) for root in roots]
    assert [scanner_for(root, store_path(root)) for root in roots] == scanners
    forget_scanner(roots[0])
    assert scanner_for(roots[0], store_path(roots[0])) is not scanners[0]


def test_only_two_workspaces_build_vectors_at_a_time(tmp_path, monkeypatch):
    def idle(*_):
        return subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])

    monkeypatch.setattr("graphcoder.search.semantic._started", [])
    monkeypatch.setattr(SemanticSearch, "_launch", idle)
    builders = [SemanticSearch(Folder.of(tmp_path / name, ()), "local") for name in "abc"]
    try:
        assert [builder.start_build([]) for builder in builders] == [True, True, False]
        builders[0].close()
        assert builders[2].start_build([])
    finally:
        for builder in builders:
            builder.close()
