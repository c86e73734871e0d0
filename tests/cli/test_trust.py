import os

import pytest
import typer
from typer.testing import CliRunner

from graphcoder import Options, UsageError
from graphcoder.cli.config import trust
from graphcoder.graph.setup import set_up
from tests.support.repositories import fill, fingerprint

FILE = ".graphcoder/config.toml"


@pytest.fixture
def run(project):
    app = typer.Typer()
    app.command()(trust)
    return lambda *words: CliRunner().invoke(app, ["--output-dir", str(project), *words])


def checks(project):
    return set_up(Options(workspace=project, model="m"), None)[0]["settings"].get("checks")


def test_trust_shows_what_it_enables_and_can_be_revoked(run, project):
    fill(project, {FILE: 'checks = ["make"]\nplanning = "off"\npermissions.allow = ["Bash"]'})
    before = fingerprint(project)
    shown = run("--yes").output
    assert 'checks = ["make"]' in shown
    assert 'permissions.allow = ["Bash"]' in shown
    assert "planning" not in shown
    assert (checks(project), fingerprint(project)) == (["make"], before)
    assert "already" in run().output
    assert "no longer trusted" in run("--revoke").output
    assert checks(project) is None


def test_without_a_terminal_nothing_is_agreed_to(run, project):
    fill(project, {FILE: 'checks = ["make"]'})
    done = run()
    assert isinstance(done.exception, UsageError)
    assert "make" in done.output
    assert checks(project) is None


@pytest.mark.parametrize(("answer", "expected"), [("y\n", ["make"]), ("\n", None)])
def test_at_a_terminal_only_a_yes_agrees(project, monkeypatch, answer, expected):
    fill(project, {FILE: 'checks = ["make"]'})
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "w", buffering=1) as keys, os.fdopen(terminal) as stdin:
        keys.write(answer)
        monkeypatch.setattr("sys.stdin", stdin)
        if expected:
            trust(output_dir=project)
        else:
            with pytest.raises(typer.Exit):
                trust(output_dir=project)
    assert checks(project) == expected


def test_control_codes_cannot_hide_a_setting(run, project):
    fill(project, {FILE: r'checks = ["touch m\u001b[2K\r\n\u009b\u202emake"]'})
    assert r"touch m\u001b[2K\r\n\x9b\u202emake" in run("--yes").output


def test_a_project_that_enables_nothing_needs_no_consent(run, project, home):
    fill(project, {FILE: 'permissions.deny = ["Bash"]'})
    assert "Nothing" in run().output
    assert not home.exists()
