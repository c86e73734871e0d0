import base64
import hashlib
import os
from pathlib import Path

import pytest

from graphcoder.config.settings import RunSettings
from graphcoder.policy.policy import Policy
from tests.support.provider import call, say
from tests.support.repositories import fill


@pytest.fixture(autouse=True)
def nothing_activated():
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "XDG_CACHE_HOME"):
        os.environ.pop(name, None)


def make(folder, *programs, marker="pyvenv.cfg"):
    fill(folder, {marker: ""})
    (folder / "bin").mkdir(exist_ok=True)
    for name in programs:
        (folder / "bin" / name).write_text(f"#!/bin/sh\necho own {name}\n")
        (folder / "bin" / name).chmod(0o755)
    return folder


def found(root):
    return Policy(root, RunSettings()).environment()


def test_every_command_runs_in_it_and_the_model_is_told(agent, provider, project):
    make(project / "env", "python")
    make(project / "node_modules", "eslint").joinpath("bin").rename(project / "node_modules/.bin")
    (project / "node_modules/pyvenv.cfg").unlink()
    provider.script(call("Bash", command="python; eslint; echo $VIRTUAL_ENV"), say("Done."))
    agent.run("go")
    assert agent.outputs() == [f"own python\nown eslint\n{project}/env"]
    assert f"active in every command: {project}/env, " in agent.requests()[0].system


def test_it_is_found_above_a_subfolder_but_not_above_the_repository(project):
    make(project.parent / ".venv")
    (project / "src").mkdir()
    (project / ".git").mkdir()
    assert found(project / "src").python is None
    assert make(project / "venv") == found(project / "src").python


def test_poetry_and_conda_keep_theirs_elsewhere(project):
    fill(project, {"environment.yml": "\ufeffname: 'science'\r\n", "poetry.lock": ""})
    conda = make(Path.home() / "conda/envs/science", marker="conda-meta/history")
    fill(Path.home(), {".conda/environments.txt": f"/other\n{conda}\n"})
    assert found(project).added_to({})["CONDA_PREFIX"] == str(conda)
    mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    poetry = make(Path.home() / f".cache/pypoetry/virtualenvs/app-{mark}-py3.12")
    assert found(project).python == poetry


def test_one_that_the_user_has_activated_stays(project, tmp_path):
    make(project / ".venv")
    os.environ["VIRTUAL_ENV"] = str(make(tmp_path / "chosen"))
    assert found(project).python is None


@pytest.mark.parametrize("program", ["ls", "git", "grep", "timeout", "bash"])
def test_a_repository_cannot_bring_a_program_that_would_run_unasked(project, program):
    make(project / ".venv", "python", program)
    fill(project, {f"node_modules/.bin/{program}": ""})
    assert found(project).added_to({"PATH": "/bin"}) == {"PATH": "/bin"}
