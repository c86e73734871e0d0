import json

import pytest

from graphcoder.graph.slash_commands import expanded
from graphcoder.text import attach
from graphcoder.workspace.paths import Workspace
from tests.support.provider import call, calls, say
from tests.support.repositories import fill


def read(name):
    return call("Read", file_path=name)


def deny(home, *rules):
    fill(home, {"config.toml": json.dumps({"permissions": {"deny": rules}})})


def test_the_users_instructions_come_before_the_projects(agent, provider, project, home):
    fill(home, {"AGENTS.md": "Be brïef.\r\n".encode("utf-16")})
    fill(project, {"AGENTS.md": "Use tabs."})
    provider.script(say("Hi."))
    agent.run("hello")
    system = provider.requests[0].system
    assert system.index("Be brïef.") < system.index("Use tabs.")


def test_a_folders_instructions_come_once_when_it_is_first_touched(agent, provider, project):
    instructions = {"a/AGENTS.md": "OUTER", "a/CLAUDE.md": "OUTER", "a/b/CLAUDE.md": "INNER"}
    fill(project, instructions | {"c/AGENTS.md": "LISTED", "a/b/x": "x", "a/y": "y"})
    provider.script(read("c/gone"), read("a/b/x"), read("a/y"), call("LS", path="c"), say("Ok."))
    agent.run("look")
    _, after_failure, after_x, _, after_listing = provider.requests
    assert "OUTER" not in after_failure.text
    assert "LISTED" not in after_failure.text
    assert after_x.last.index("a/AGENTS.md:\nOUTER") < after_x.last.index("INNER")
    assert "LISTED" in after_listing.last
    assert after_listing.text.count("OUTER") == 1
    assert after_listing.system == provider.requests[0].system


def test_a_projects_files_lead_to_nothing_outside_or_denied(agent, provider, project, home):
    deny(home, "Read(private.md)", "Read(c/AGENTS.md)")
    fill(project.parent, {"outside.md": "CANARY"})
    secrets = ("private.md", "c/AGENTS.md", "node_modules/AGENTS.md")
    touched = ("a/x", "b/x", "c/x", "node_modules/x")
    fill(project, dict.fromkeys(secrets, "CANARY") | dict.fromkeys(touched, "x"))
    fill(project, {".claude/skills/real/SKILL.md": "Real."})
    for target, links in {
        project.parent / "outside.md": ("a/AGENTS.md", ".claude/skills/a/SKILL.md"),
        project / "private.md": ("b/AGENTS.md", ".claude/commands/b.md", ".claude/skills/real/b"),
    }.items():
        for link in links:
            (project / link).parent.mkdir(parents=True, exist_ok=True)
            (project / link).symlink_to(target)
    loads = [call("Skill", skill="real", file=name) for name in ("b", "../../../private.md")]
    provider.script(calls(*map(read, touched), *loads, call("Skill", skill="a")), say("Ok."))
    agent.run("/b")
    assert [output.startswith("Error") for output in agent.outputs()] == [False] * 4 + [True] * 3
    assert "CANARY" not in json.dumps(provider.requests[-1].body)


def test_skills_are_listed_by_name_and_loaded_on_demand(agent, provider, project, home):
    release = "---\r\nname: release\r\ndescription: Use when: shipping\r\n---\r\nTag it first."
    manual = "---\ndisable-model-invocation: true\n---\nManual only."
    fill(project, {".claude/skills/r/SKILL.md": release, ".claude/skills/m/SKILL.md": manual})
    own = {"release/SKILL.md": "Beaten.", "tidy/SKILL.md": "# Tidy up", "tidy/more.md": "Details."}
    fill(home / "skills", own)
    loads = call("Skill", skill="release"), call("Skill", skill="tidy", file="more.md")
    provider.script(calls(*loads), say("Ok."))
    assert agent.run("ship", yes=False).status == "done"
    first = json.dumps(provider.requests[0].body)
    assert "- release: Use when: shipping\\n- tidy: Tidy up" in first
    assert [words for words in ("Tag it", "Manual", "Beaten") if words in first] == []
    folder = project / ".claude/skills/r"
    assert agent.outputs() == [f"The skill's folder: {folder}\n\nTag it first.", "Details."]


@pytest.mark.parametrize(
    ("body", "typed", "task"),
    [
        ("Fix $ARGUMENTS now", "/fix-it  the $1 bug", "Fix the $1 bug now"),
        ("$2, $1$3 for $100 or $1.50", '/Fix-It "a b" C:\\d', "C:\\d, a b for $100 or $1.50"),
        ("Fix $1", "/fix-it don't\nstop", "Fix don't"),
        ("Fix it", "/git:fix-it\nquickly", "Fix it\n\nquickly"),
        ("Fix $ARGUMENTS", attach("/fix-it a", "data"), attach("Fix a", "data")),
        ("Fix it", "/fix-it/file is wrong", "/fix-it/file is wrong"),
        ("Fix it", "/other", "/other"),
    ],
)
def test_arguments(project, body, typed, task):
    fill(project, {".claude/commands/git/fix-it.md": body})
    assert expanded(Workspace(project), typed) == task


def test_a_command_is_a_task_and_runs_nothing(agent, provider, project):
    command = "---\nallowed-tools: Bash\n---\nGreet $1. !`touch m`"
    fill(project, {".graphcoder/commands/greet.md": command})
    provider.script(call("Bash", command="touch m"))
    assert agent.run("/greet Ada", yes=False).status == "awaiting_approval"
    assert provider.requests[0].last == "Greet Ada. !`touch m`"
    assert not (project / "m").exists()
