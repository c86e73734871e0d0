import pytest

from graphcoder.verify.detect import usual_test_command
from tests.support.repositories import fill

NODE = '{"scripts": {"test": "vitest run"}}'


def install(folder, programs):
    fill(folder, dict.fromkeys(programs, ""))
    for name in programs:
        (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("files", "programs", "expected"),
    [
        ({"tests/unit/test_a.py": ""}, ["python", "pytest"], "python -m pytest -q"),
        ({"test_a.py": ""}, ["pytest"], "pytest -q"),
        ({"test_a.py": "", "uv.lock": 'name = "pytest"'}, ["uv", "pytest"], "uv run pytest -q"),
        (
            {"tests/test_a.py": "import unittest"},
            ["python3"],
            "python3 -m unittest discover -s tests",
        ),
        ({"test_a.py": "def test_a(): ..."}, ["python3"], None),
        ({"a.py": ""}, ["pytest"], None),
        ({"package.json": NODE}, ["npm"], "npm test"),
        ({"package.json": NODE, "pnpm-lock.yaml": ""}, ["npm", "pnpm"], "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, ["npm"], None),
        ({"package.json": "[broken"}, ["npm"], None),
        ({"Cargo.toml": ""}, ["cargo"], "cargo test"),
        ({"Cargo.toml": ""}, [], None),
        ({"Makefile": "all:\r\ntest: all\r\n"}, ["make"], "make test"),
        ({"Makefile": "test := 1\n"}, ["make"], None),
    ],
)
def test_the_usual_test_command_is_detected(project, tmp_path, files, programs, expected):
    fill(project, files)
    install(tmp_path / "bin", programs)
    assert usual_test_command(project, str(tmp_path / "bin")) == expected


def test_the_projects_own_virtualenv_comes_first(project):
    fill(project, {"test_a.py": ""})
    install(project / ".venv/bin", ["python", "pytest"])
    assert usual_test_command(project) == ".venv/bin/python -m pytest -q"
