import pytest

from graphcoder.workspace.instructions import instruction_files
from graphcoder.workspace.paths import Workspace
from tests.support.repositories import fill


def test_instructions_are_decoded_not_repeated_and_bounded(project):
    fill(project, {"AGENTS.md": "Règle.\r\n".encode("utf-16"), "MAP.md": "x" * 50_000})
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    files = instruction_files(Workspace(project), "MAP.md")
    assert (list(files), files["AGENTS.md"]) == (["AGENTS.md", "MAP.md"], "Règle.")
    assert files["MAP.md"].endswith("x\n[Cut here. Read MAP.md for the rest.]")


@pytest.mark.parametrize("denied", ["CLAUDE.md", "notes.md"])
def test_linked_instructions_are_skipped_if_either_name_is_denied(project, denied):
    fill(project, {"notes.md": "CANARY"})
    (project / "CLAUDE.md").symlink_to("notes.md")
    assert instruction_files(Workspace(project, hidden=lambda path: path.name == denied), "") == {}
