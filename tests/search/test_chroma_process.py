"""Real Chroma, in its own process."""

import os
import signal
import subprocess
import sys

import pytest

from graphcoder.search.chroma_process import ChromaError, ChromaProcess, ChromaUnavailableError
from tests.support.processes import eventually, is_running


@pytest.fixture
def chroma():
    chroma = ChromaProcess()
    yield chroma
    chroma.stop()


def pid_of(chroma):
    return chroma._child[0].pid


@pytest.mark.parametrize(
    "content", [b"ALLOW_RESET=maybe\n", b"\xff\xfeA\0", b"CHROMA_CLIENT_AUTH_PROVIDER=a.B\n", None]
)
def test_a_projects_env_file_is_never_read(chroma, project, tmp_path, monkeypatch, content):
    if content is None:
        # Whoever opened this pipe would wait for ever.
        os.mkfifo(project / ".env")
    else:
        (project / ".env").write_bytes(content)
    (project / "chromadb.py").write_text("raise SystemExit(9)\n")
    monkeypatch.chdir(project)
    chroma.call(tmp_path / "db", "upsert", ids=["a"], embeddings=[[1.0, 0.0]])
    assert chroma.call(tmp_path / "db", "count") == 1


def test_a_child_that_ends_is_replaced_and_loses_no_vector(chroma, tmp_path):
    database = tmp_path / "db"
    chroma.call(database, "upsert", ids=["a"], embeddings=[[1.0, 0.0]])
    with pytest.raises(ChromaError, match="dimension"):
        chroma.call(database, "upsert", ids=["b"], embeddings=[[1.0]])
    os.kill(pid_of(chroma), signal.SIGKILL)
    os.waitid(os.P_PID, pid_of(chroma), os.WEXITED | os.WNOWAIT)
    assert chroma.call(database, "count") == 1


def test_a_chroma_that_cannot_start_says_why(chroma):
    os.environ["ALLOW_RESET"] = "maybe"
    with pytest.raises(ChromaUnavailableError, match="allow_reset"):
        chroma.start()


def test_the_child_ends_with_a_killed_parent():
    program = """
import os
from graphcoder.search.chroma_process import ChromaProcess
chroma = ChromaProcess()
chroma.start()
print(chroma._child[0].pid, flush=True)
os.kill(os.getpid(), 9)
"""
    child = int(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    assert eventually(lambda: not is_running(child))
