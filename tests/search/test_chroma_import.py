"""Importing Chroma, which only a fresh process shows."""

import os
import subprocess
import sys

import pytest

_START = """
from pathlib import Path
from graphcoder.search.embedders import VectorsError
from graphcoder.search.folder import Folder
from graphcoder.search.vectors import LocalVectors
folder = Folder.of(Path.cwd(), ())
vectors = LocalVectors(folder.for_embedder("any"), "any")
"""


def run_fresh(project, code):
    command = [sys.executable, "-P", "-c", _START + code]
    return subprocess.check_output(command, cwd=project, text=True)


@pytest.mark.parametrize(
    "content", [b"ALLOW_RESET=maybe\n", b"\xff\xfeA\0", b"CHROMA_CLIENT_AUTH_PROVIDER=a.B\n", None]
)
def test_a_projects_env_file_is_never_read(project, content):
    if content is None:
        # Whoever opened this pipe would wait for ever.
        os.mkfifo(project / ".env")
    else:
        (project / ".env").write_bytes(content)
    code = """
with folder.opened() as store:
    vectors.add(store, ["a"], [[1.0, 0.0]])
    print(vectors.nearest(store, [1.0, 0.0], 1))
vectors.close()
"""
    assert run_fresh(project, code) == "{'a': 1.0}\n"


def test_a_program_that_uses_chroma_itself_still_gets_its_env_file(project):
    (project / ".env").write_text("ALLOW_RESET=true\n")
    code = "vectors.load()\nimport chromadb\nprint(chromadb.config.Settings().allow_reset)"
    assert run_fresh(project, code) == "True\n"


def test_a_chroma_that_cannot_be_imported_says_why_each_time(project):
    os.environ["ALLOW_RESET"] = "maybe"
    code = """
for _ in range(2):
    try:
        vectors.load()
    except VectorsError as error:
        print(error.cause)
"""
    assert ["allow_reset" in line for line in run_fresh(project, code).splitlines()] == [True] * 2
