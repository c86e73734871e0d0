"""`uv run --extra local pytest -m real_model -n0`. The model is kept in the usual data folder."""

import os
import subprocess
import sys

import pytest

from graphcoder.locations import data_dir

# Read before the tests get a home of their own.
MODELS = os.environ.get("GRAPHCODER_LOCAL_FOLDER") or str(data_dir() / "models")


@pytest.mark.real_model
@pytest.mark.timeout(3600)
def test_the_default_model_writes_a_program_that_works(cli, project):
    os.environ["GRAPHCODER_LOCAL_FOLDER"] = MODELS
    task = "create fib.py that prints the first 10 Fibonacci numbers, starting at 0, and run it"
    code, result = cli.result("--model", "local", "--yes", task, cold=True)
    assert (code, result["changed_files"]) == (0, ["fib.py"])
    printed = subprocess.check_output([sys.executable, "fib.py"], cwd=project, text=True)
    numbers = printed.translate(dict.fromkeys(b"[],", " ")).split()
    assert numbers[-10:] == ["0", "1", "1", "2", "3", "5", "8", "13", "21", "34"]
    assert result["usage"]["cached_tokens"] > 0
