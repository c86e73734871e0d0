import json
import os

import pytest

from graphcoder import Options, UsageError
from graphcoder.config import layers
from graphcoder.config.consents import save_allow_rule
from graphcoder.config.sources import from_file
from graphcoder.graph.setup import policy_of, set_up
from tests.support.programs import needs
from tests.support.provider import call
from tests.support.repositories import commit, fill

PROJECT = ".graphcoder/config.toml"


def start(project, earlier=None, **options):
    return set_up(Options(workspace=project, model="m", **options), earlier)


def test_rule_lists_add_up_and_each_is_anchored_to_its_source(home, project):
    fill(home, {"config.toml": 'permissions.deny = ["Read(/a)"]'})
    fill(project, {PROJECT: 'permissions.deny = ["Read(/b)"]'})
    fill(project, {"ci/named.json": '{"permissions": {"deny": ["Read(/c)"], "ask": []}}'})
    os.environ["GRAPHCODER_PERMISSIONS__DENY"] = "Read(/d)"
    setup, _ = start(project, config=project / "ci/named.json")
    hidden = policy_of(setup).hidden
    assert all(map(hidden, [home / "a", project / "b", project / "ci/c", project / "d"]))
    assert not any(map(hidden, [project / "a", project / "ci/b", project / "c"]))


def test_the_mode_follows_the_usual_order_and_is_not_remembered(home, project):
    def mode(earlier=None, **options):
        return policy_of(start(project, earlier, **options)[0]).mode

    assert mode(start(project, permission_mode="bypassPermissions")[0]) == "default"
    fill(home, {"config.toml": 'permissions.defaultMode = "plan"'})
    assert mode() == "plan"
    os.environ["GRAPHCODER_PERMISSIONS__DEFAULTMODE"] = "dontAsk"
    assert (mode(), mode(permission_mode="acceptEdits")) == ("dontAsk", "acceptEdits")


def test_a_resume_keeps_the_named_file_and_later_edits_can_only_tighten_it(project):
    fill(project, {"a.toml": '[permissions]\ndeny = ["Bash(rm *)"]\nallow = ["Bash"]'})
    earlier, _ = start(project, config=project / "a.toml")
    fill(project, {"a.toml": '[permissions]\ndeny = ["Bash(mv *)"]\nallow = ["Edit"]'})
    kept = {"deny": ["Bash(rm *)", "Bash(mv *)"], "allow": ["Bash"]}
    assert start(project, earlier)[0]["settings"]["permissions"] == kept


@needs("bwrap")
def test_a_thread_stays_sandboxed_until_the_flag_says_otherwise(project):
    earlier, _ = start(project, sandbox=True)
    fill(project, {"a.toml": "sandbox = false"})
    os.environ["GRAPHCODER_SANDBOX"] = "false"
    assert start(project, earlier, config=project / "a.toml")[0]["settings"]["sandbox"]
    assert not start(project, earlier, sandbox=False)[0]["settings"]["sandbox"]


@pytest.mark.parametrize("stored", [False, "auto"])
def test_a_thread_remembers_no_other_sandbox_than_the_strict_one(project, stored):
    earlier, _ = start(project)
    del earlier["sandbox"]
    earlier["settings"]["sandbox"] = stored
    assert policy_of(earlier).settings.sandbox == stored
    assert policy_of(start(project, earlier)[0]).settings.sandbox == "auto"
    os.environ["GRAPHCODER_SANDBOX"] = "false"
    assert policy_of(start(project, earlier)[0]).sandbox() is None


def test_restrictions_at_the_top_of_the_repository_hold_in_a_subfolder(project):
    rules = ["Bash(touch *)", "Read(/a/b/one)", "Read(a/b/two)", "Read(./a/b/three)", "Read(*.db)"]
    rules += ["Read(/four)", "Read(b/five)", "Edit(a/)"]
    settings = {"permissions": {"deny": rules, "allow": ["Bash"]}, "hooks": {"Stop": []}}
    commit(project, {".claude/settings.json": json.dumps(settings)})
    fill(project, {f"a/{PROJECT}": 'permissions.ask = ["Bash(make *)"]'})
    fill(project.parent, {PROJECT: 'permissions.deny = ["Bash(ls *)"]'})
    policy = policy_of(start(here := project / "a/b")[0])
    names = ["one", "two", "three", "deep/x.db", "four", "five"]
    assert [name for name in names if policy.hidden(here / name)] == names[:4]
    assert policy.edit_denial(here / "any")
    assert policy.deny.for_command(["touch x"])
    assert policy.ask.for_command(["make"])
    assert not (policy.deny.for_command(["ls"]) or policy.allow.for_tool("Bash"))


def test_a_sandbox_that_is_unavailable_refuses_the_run(project):
    os.environ["PATH"] = str(project)
    with pytest.raises(UsageError, match="bubblewrap"):
        start(project, sandbox=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('permissions.deny = ["Bash(rm"]', "'Bash(rm'"),
        ('sandbox = "always"', '"auto", true or false'),
        ('permissions.ask = ["Bash()"]', "'Bash()'"),
        ('permissions.allow = ["*"]', "must name its tool"),
        ('permissions.deny = ["Read(!a)"]', "no exceptions"),
        ('permissions.defaultMode = "always"', "acceptEdits"),
        ("permissions.additionalDirs = []", "Did you mean `additionalDirectories`?"),
        ('tools.bash.approval = "never"', "'ask' or 'auto'"),
        ('tools.bash.aproval = "ask"', "approval"),
    ],
)
def test_an_error_names_the_file_and_the_rule(project, text, words):
    fill(project, {"settings.toml": text})
    with pytest.raises(UsageError) as caught:
        from_file(project / "settings.toml")
    assert "settings.toml" in str(caught.value)
    assert words in str(caught.value)


def test_rules_for_unknown_tools_load_and_useless_ones_are_pointed_out(home, project):
    rules = '["WebFetch(domain:example.com)", "mcp__*", "Agent(Explore)", "Write(a)"]'
    fill(home, {"config.toml": f"permissions.deny = {rules}"})
    assert start(project)[1] == ["The rule Write(a) has no effect. Write it as Edit(a)."]


def test_an_untrusted_project_can_only_tighten(project):
    text = """
        sandbox_network = true
        tools = {bash.approval = "auto", read.approval = "ask"}
        [permissions]
        allow = ["Bash"]
        ask = ["Read(a)"]
        deny = ["Read(b)"]
        defaultMode = "bypassPermissions"
        additionalDirectories = ["/"]
        unreadable = ["!.env"]
    """
    fill(project, {PROJECT: text})
    setup, [notice] = start(project)
    assert setup["settings"] == {
        "model": "m",
        "permissions": {"ask": ["Read(a)"], "deny": ["Read(b)"]},
        "tools": {"Read": {"approval": "ask"}},
    }
    assert "permissions.allow" in notice
    assert "permissions.deny" not in notice


def test_consent_is_bound_to_the_folder_and_the_content(project):
    twin = project.parent / "twin"
    for folder in (project, twin):
        fill(folder, {PROJECT: 'checks = ["make"]'})
    layers.Project.read(project).trust()
    assert start(project)[0]["settings"]["checks"] == ["make"]
    assert "checks" not in start(twin)[0]["settings"]
    fill(project, {PROJECT: 'checks = ["make all"]'})
    setup, [notice] = start(project)
    assert "checks" not in setup["settings"]
    assert "changed since it was trusted" in notice


def test_a_saved_rule_holds_for_that_project_and_is_kept_outside_it(home, project):
    for rule in ("Bash(make *)", "Edit(/a.py)", "Bash(make *)"):
        path = save_allow_rule(project, rule)
    assert start(project)[0]["settings"]["permissions"] == {
        "allow": ["Bash(make *)", "Edit(/a.py)"]
    }
    assert "permissions" not in start(project.parent / "other")[0]["settings"]
    assert (path.is_relative_to(home), path.stat().st_mode & 0o777) == (True, 0o600)
    assert list(project.iterdir()) == []
    for rule in ("Bash(", "Bash(a)\nBash(b)"):
        with pytest.raises(UsageError):
            save_allow_rule(project, rule)


def test_without_a_sandbox_the_auto_mode_asks_about_commands(cli, provider, project):
    provider.script(call("Write", file_path="a.txt", content=""), call("Bash", command="touch b"))
    code, result = cli.result("go", "--permission-mode", "auto", "--no-sandbox", *cli.model)
    assert (code, result["changed_files"], result["waiting"]["tool"]) == (5, ["a.txt"], "Bash")
