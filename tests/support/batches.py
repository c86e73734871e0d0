"""Tasks for a batch, a scripted model that does them, and a check that their patches apply."""

import json
import re
import tempfile
from pathlib import Path

from tests.support.agent import APPROVE, EXECUTOR, REVIEWER
from tests.support.provider import call, say
from tests.support.repositories import git, tree


def obey(request):
    """The model runs the task's `$ command` lines in turn, and then answers."""
    commands = re.findall(r"^\$ (.*)$", request.text, re.MULTILINE)
    done = sum(len(turn.calls) for turn in request.turns)
    return call("Bash", command=commands[done]) if done < len(commands) else say("Done.")


def obeying(provider, reply=obey):
    return provider.when(EXECUTOR, reply).when(REVIEWER, APPROVE)


def task(name, repository, *commands, **more):
    text = "\n".join([f"Task {name}.", *(f"$ {command}" for command in commands)])
    return {"id": name, "task": text, "repository": str(repository)} | more


def write_tasks(path, *tasks):
    path.write_text("".join(json.dumps(line) + "\n" for line in tasks))
    return str(path)


def read_results(path):
    """By ID. Fails if a task has two."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    results = {line["id"]: line for line in lines}
    assert len(results) == len(lines)
    return results


def patched(repository, result):
    """The files of a fresh clone, once `git apply` has taken the result's patch."""
    with tempfile.TemporaryDirectory() as name:
        git(name, "clone", "--no-local", "--no-checkout", str(repository), ".")
        git(name, "checkout", result["commit"])
        git(name, "apply", input=result["model_patch"].encode())
        return tree(Path(name))


def contents(repository, result):
    files = patched(repository, result)
    return {name: file[0] for name, file in files.items() if isinstance(file, tuple)}
