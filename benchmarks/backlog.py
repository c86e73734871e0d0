"""What the batch benchmarks share: a repository, its tasks, and a slow scripted model."""

import os
import re
import subprocess
import time
from pathlib import Path

from tests.support.batches import contents, obeying, read_results, write_tasks
from tests.support.provider import call, say
from tests.support.repositories import commit

REPLY_SECONDS = 1
MODULES = 100


def module(number, value):
    return f"def answer_{number}():\n    return {value}\n"


def make_backlog(folder, count):
    """Returns the repository and the file of tasks."""
    source = folder / "source"
    commit(source, {f"app/m{n}.py": module(n, None) for n in range(max(count, MODULES))})
    tasks = [
        {
            "id": f"t{n}",
            "task": f"Make app/m{n}.py return {n}.",
            "repository": str(source),
            "checks": [f"grep -q 'return {n}$' app/m{n}.py"],
        }
        for n in range(count)
    ]
    return source, write_tasks(folder / "tasks.jsonl", *tasks)


def script(provider):
    """Four replies a task: read, edit, answer, and the review."""

    def work(request):
        time.sleep(REPLY_SECONDS)
        path, number = re.search(r"Make (\S+) return (\d+)", request.text).groups()
        edit = call("Edit", file_path=path, old_string="None", new_string=number)
        done = sum(len(turn.calls) for turn in request.turns)
        return [call("Read", file_path=path), edit, say("Done.")][done]

    def review(request):
        time.sleep(REPLY_SECONDS)
        return say("VERDICT: APPROVE")

    obeying(provider, work).when("You are the reviewer", review)


def count_good(source, output):
    """How many results there are, and how many are verified with a patch that does the task."""
    results = read_results(output)
    return len(results), sum(_is_good(source, result) for result in results.values())


def environment(home):
    own = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHCODER_")}
    own.pop("PYTHONDONTWRITEBYTECODE", None)
    return own | {"GRAPHCODER_HOME": str(home)}


def load():
    return Path("/proc/loadavg").read_text().split()[0]


def _is_good(source, result):
    number = int(result["id"][1:])
    try:
        files = contents(source, result) if result["verified"] else {}
    except subprocess.CalledProcessError:
        return False
    changed = {name: data for name, data in files.items() if b"None" not in data}
    return changed == {f"app/m{number}.py": module(number, number).encode()}
